/* A schema in the plain form that templates walk: references are inlined, `allOf` is merged,
 * "X or null" is X with `nullable`, and sloppy keywords are repaired. It is for a model to read,
 * and nothing is enforced by it. */
#pragma once

#include <json.h>
#include <stdbool.h>

typedef struct {
    json_object *schema; /* The caller frees it. It shares values with the source. */
    bool is_partial;     /* Something is left out, for which the source must be shown too. */
    size_t bytes;        /* About those of its JSON, which grow no faster than the source's. */
} plain_schema;

/* False when memory runs out. */
bool plain_schema_make(json_object *source, plain_schema *plain);

typedef enum {
    HOLDS_NO_SCHEMA,
    HOLDS_SCHEMA,
    HOLDS_SCHEMA_LIST,
    HOLDS_SCHEMA_MAP,
} keyword_content;

/* What a keyword with this value holds. */
keyword_content plain_schema_content(const char *key, json_object *value);
/* Adds the words to the object's description, unless it is the whole of that already. */
bool plain_schema_describe(json_object *object, const char *words);
