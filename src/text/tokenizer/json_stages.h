/* The stages that tokenizer.json lists around its model, read into a tokenizer's description. */
#pragma once

#include "base/json_reader.h"
#include "text/tokenizer/description.h"

/* The normalizer and the pre-tokenizer. They settle the alphabet, so read them first. */
bool json_stages_read_text(tokenizer *t, const json_object *root, baton_error *error);
/* The post-processor. It names tokens, so read it once the vocabulary is there. */
bool json_stages_read_frame(tokenizer *t, const json_object *root, baton_error *error);

/* A member that is not a boolean counts as absent. */
static inline bool json_member_flag(const json_object *object, const char *key, bool absent)
{
    json_object *member = json_member(object, key);
    return json_object_is_type(member, json_type_boolean) ? json_object_get_boolean(member)
                                                          : absent;
}
