/* Strict JSON parsing on top of json-c. Free a result with json_object_put. */
#pragma once

#include <json.h>

#include "base/error.h"

#define JSON_MAX_DEPTH 256

/* One whole document, after an optional byte order mark. JSON's null is a NULL `*value`. */
bool json_parse(const char *text, size_t length, json_object **value, baton_error *error);
/* A model's file, which must hold an object. Python's Infinity and NaN are allowed there.
 * Errors name the path. */
json_object *json_read_object(const char *path, baton_error *error);

/* NULL when `object` is no object, or the member is absent or null. */
json_object *json_member(const json_object *object, const char *key);
/* NULL unless the member is a string. */
const char *json_member_string(const json_object *object, const char *key);
