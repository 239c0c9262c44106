/* A message's content. A conversation may have begun with any provider, so the parts of all of
 * them are read on every route. */
#pragma once

#include "server/api/common/conversation/message_builder.h"

/* Thinking that is not to be shown travels in its signature, as base64 after this. */
#define OMITTED_THINKING "omitted:"

/* A string, a part, or an array of those. A tool's result may be any JSON. It may be absent. */
bool content_read(message_builder *self, field content);
/* Reasoning, in any of its shapes. It may be absent. */
bool content_read_reasoning(message_builder *self, field reasoning);
/* A call, in the shape of any protocol. */
bool content_read_call(message_builder *self, field call);
/* Makes the message that has begun the result that `holder` describes: its call, its tool and
 * whether it failed. */
bool content_describe_result(message_builder *self, field holder);
/* Shows the model a value as JSON, without the members that only their provider can read. */
bool content_add_json(message_builder *self, json_object *value);
