/* Strict JSON (RFC 8259), read into json-c values. Free a result with json_object_put.
 *
 * Every string in a result is valid UTF-8: other bytes are an error, and an escaped half of a
 * surrogate pair becomes U+FFFD. An integer beyond 64 bits becomes a double, so no value is
 * ever clamped. Of two members with one key, the later value wins. */
#pragma once

#include <json.h>

#include "base/buffer.h"
#include "base/error.h"

#define JSON_MAX_DEPTH 256
#define JSON_MAX_TREE_MIB 256

/* One whole document, after an optional byte order mark. JSON's null is a NULL `*value`.
 * Refuses a NUL in a key, and values that would fill more than about JSON_MAX_TREE_MIB.
 * An error's field is the outermost key on the way to the fault. */
bool json_parse(const char *text, size_t length, json_object **value, baton_error *error);
/* About the most memory that json_parse's result would take. It allocates nothing. */
size_t json_measure(const char *text, size_t length);
/* A model's file, which must hold an object and may be of any size. Python's Infinity and NaN
 * are allowed there. Keys are C strings, so a NUL in one is kept as the bytes C0 80, which no
 * valid text holds. Errors name the path. */
json_object *json_read_object(const char *path, baton_error *error);

/* NULL when `object` is no object, or the member is absent or null. */
json_object *json_member(const json_object *object, const char *key);
/* NULL unless the member is a string. */
const char *json_member_string(const json_object *object, const char *key);
/* 0 unless it is an array. */
size_t json_item_count(const json_object *list);
/* A copy of the text. NULL when memory runs out, now or while the text was built. */
json_object *json_string_of(const buffer *text);
/* Hands `value` to an object, or with a NULL key to an array. A NULL `value` stands for a failed
 * allocation, so a constructor's result can be passed straight in. On failure it is freed. */
bool json_adopt(json_object *parent, const char *key, json_object *value, baton_error *error);
/* The same for a builder that checks only at its end: once `*failed` is set, it only frees the
 * value. Returns the value, or NULL after a failure. */
json_object *json_put(bool *failed, json_object *parent, const char *key, json_object *value);
