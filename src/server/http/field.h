/* Reading a request's JSON with checks. A field is a value that knows its place in the body, so
 * each refusal names it: "'messages[2].content' must be a string".
 *
 * Null is the same as absent, and a reader leaves its result alone when the field is absent.
 * A field points to its parent, so it must not outlive it. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/json_reader.h"

typedef struct field {
    json_object *value; /* NULL when absent. */
    const struct field *parent;
    const char *key; /* NULL for an array's item. */
    size_t index;
    baton_error *error; /* Where refusals go. */
} field;

field field_member(const field *object, const char *key);
/* The first of these members that is there; or else the first. `keys` ends with NULL. */
field field_first(const field *object, const char *const *keys);
#define FIELD_FIRST(object, ...) field_first(object, (const char *const[]){__VA_ARGS__, NULL})
field field_item(const field *array, size_t index);
bool field_is(field at, json_type type);
/* An array's items or a string's bytes; otherwise 0. */
size_t field_length(field at);
/* Whether it is exactly this string. */
bool field_equals(field at, const char *string);
/* The same, in any letter case. */
bool field_is_word(field at, const char *word);
/* Whether it is an array with an integer among its items. */
bool field_holds_ids(field at);

/* Fills the error with "'<place>' <formatted>". The macro is false, like error_set. */
void field_fill_error(field at, const char *format, ...) PRINTF_LIKE(2, 3);
#define field_refuse(at, ...) (field_fill_error(at, __VA_ARGS__), error_false())

/* Its place, for errors that come after it is gone. NULL when memory has run out. */
const char *field_place(field at, arena *memory);

/* It is absent or of this type. */
bool field_allow(field at, json_type type);
/* It is present and of this type. */
bool field_require(field at, json_type type);

/* These take a boolean or a number in quotes too, as forms and environment variables give them. */
bool field_is_bool(field at);
bool field_is_true(field at);
/* NaN for anything else. */
double field_number(field at);
bool field_bool(field at, bool *result);
/* 3.0 counts as 3. */
bool field_integer(field at, int64_t lowest, int64_t highest, int64_t *result);
bool field_float(field at, double lowest, double highest, float *result);
/* Any integer that 64 bits hold, signed or not. */
bool field_bits(field at, uint64_t *result);
/* A string with no NUL in it, of at most `longest` bytes. */
bool field_name(field at, size_t longest, const char **result);
/* A required array of token ids. `tokens` has room for field_length of them. */
bool field_tokens(field at, uint32_t vocabulary_size, baton_token *tokens);
/* A required string that is one of `names`. */
bool field_one_of(field at, const char *const *names, size_t count, size_t *index);

/* Writes a member into a reply under its own key. `absent` is the JSON for when there is none. */
void field_echo(field at, const char *absent, buffer *out);
