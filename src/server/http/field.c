#include "server/http/field.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "base/json_writer.h"

#define LARGEST_EXACT_DOUBLE 9007199254740991.0
#define LONGEST_NUMBER 64

static const char *const type_names[] = {
    [json_type_null] = "null",        [json_type_boolean] = "true or false",
    [json_type_double] = "a number",  [json_type_int] = "an integer",
    [json_type_object] = "an object", [json_type_array] = "an array",
    [json_type_string] = "a string",
};

field field_member(const field *object, const char *key)
{
    return (field){json_member(object->value, key), object, key, 0, object->error};
}

field field_first(const field *object, const char *const *keys)
{
    for (const char *const *key = keys; *key; key++) {
        if (json_member(object->value, *key))
            return field_member(object, *key);
    }
    return field_member(object, keys[0]);
}

field field_item(const field *array, size_t index)
{
    return (field){json_object_array_get_idx(array->value, index), array, NULL, index,
                   array->error};
}

bool field_is(field at, json_type type)
{
    return json_object_is_type(at.value, type);
}

size_t field_length(field at)
{
    return field_is(at, json_type_array) ? json_object_array_length(at.value)
                                         : (size_t)json_object_get_string_len(at.value);
}

bool field_equals(field at, const char *string)
{
    return field_is(at, json_type_string) && field_length(at) == strlen(string) &&
           strcmp(json_object_get_string(at.value), string) == 0;
}

static void write_place(buffer *out, const field *at)
{
    if (!at->parent)
        return;
    write_place(out, at->parent);
    if (at->key)
        buffer_printf(out, "%s%.64s", out->length ? "." : "", at->key);
    else
        buffer_printf(out, "[%zu]", at->index);
}

void field_fill_error(field at, const char *format, ...)
{
    char problem[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(problem, sizeof problem, format, arguments);
    va_end(arguments);
    buffer place = {0};
    write_place(&place, &at);
    error_fill(at.error, BATON_ERROR_INVALID, place.bytes, "'%s' %s", buffer_string(&place),
               problem);
    buffer_free(&place);
}

const char *field_place(field at, arena *memory)
{
    buffer place = {0};
    write_place(&place, &at);
    const char *kept =
        place.failed ? NULL : arena_copy(memory, buffer_string(&place), place.length);
    buffer_free(&place);
    if (!kept)
        (void)error_no_memory(at.error);
    return kept;
}

bool field_allow(field at, json_type type)
{
    return !at.value || field_is(at, type) || field_refuse(at, "must be %s", type_names[type]);
}

bool field_require(field at, json_type type)
{
    return at.value ? field_allow(at, type)
                    : field_refuse(at, "is required, and must be %s", type_names[type]);
}

bool field_is_word(field at, const char *word)
{
    return field_is(at, json_type_string) && field_length(at) == strlen(word) &&
           strcasecmp(json_object_get_string(at.value), word) == 0;
}

bool field_is_bool(field at)
{
    return field_is(at, json_type_boolean) || field_is_word(at, "true") ||
           field_is_word(at, "false");
}

bool field_is_true(field at)
{
    return field_is(at, json_type_boolean) ? json_object_get_boolean(at.value)
                                           : field_is_word(at, "true");
}

bool field_bool(field at, bool *result)
{
    if (!field_is_bool(at))
        return field_allow(at, json_type_boolean);
    *result = field_is_true(at);
    return true;
}

/* The field with its own reference to the value that a short string spells, or else to its own. */
static field unquoted(field at)
{
    if (field_is(at, json_type_string) && field_length(at) <= LONGEST_NUMBER)
        json_parse(json_object_get_string(at.value), field_length(at), &at.value, NULL);
    else
        json_object_get(at.value);
    return at;
}

double field_number(field at)
{
    at = unquoted(at);
    bool is_number = field_is(at, json_type_double) || field_is(at, json_type_int);
    double number = is_number ? json_object_get_double(at.value) : NAN;
    json_object_put(at.value);
    return number;
}

/* False for anything but an integer that int64_t holds. */
static bool signed_value(field at, int64_t *number)
{
    if (field_is(at, json_type_int)) {
        *number = json_object_get_int64(at.value);
        return json_object_get_uint64(at.value) <= INT64_MAX;
    }
    double real = field_is(at, json_type_double) ? json_object_get_double(at.value) : NAN;
    bool whole = fabs(real) <= LARGEST_EXACT_DOUBLE && real == floor(real);
    *number = whole ? (int64_t)real : 0;
    return whole;
}

bool field_integer(field at, int64_t lowest, int64_t highest, int64_t *result)
{
    int64_t number;
    if (!at.value)
        return true;
    field plain = unquoted(at);
    bool whole = signed_value(plain, &number);
    json_object_put(plain.value);
    if (!whole || number < lowest || number > highest)
        return field_refuse(at, "must be an integer from %" PRId64 " to %" PRId64, lowest, highest);
    *result = number;
    return true;
}

bool field_float(field at, double lowest, double highest, float *result)
{
    if (!at.value)
        return true;
    double number = field_number(at);
    if (!(number >= lowest && number <= highest))
        return field_refuse(at, "must be a number from %g to %g", lowest, highest);
    *result = (float)number;
    return true;
}

bool field_bits(field at, uint64_t *result)
{
    int64_t number;
    field plain = unquoted(at);
    bool is_signed = signed_value(plain, &number);
    bool fits = is_signed || field_is(plain, json_type_int);
    if (fits)
        *result = is_signed ? (uint64_t)number : json_object_get_uint64(plain.value);
    json_object_put(plain.value);
    return fits || !at.value || field_refuse(at, "must be an integer that fits in 64 bits");
}

bool field_name(field at, size_t longest, const char **result)
{
    if (!field_is(at, json_type_string))
        return field_allow(at, json_type_string);
    const char *text = json_object_get_string(at.value);
    if (field_length(at) > longest || strlen(text) < field_length(at))
        return field_refuse(at, "must be at most %zu bytes, with no NUL", longest);
    *result = text;
    return true;
}

bool field_tokens(field at, uint32_t vocabulary_size, baton_token *tokens)
{
    if (!field_require(at, json_type_array))
        return false;
    for (size_t i = 0; i < field_length(at); i++) {
        field item = field_item(&at, i);
        int64_t token;
        if (!signed_value(item, &token) || token < 0 || token >= vocabulary_size)
            return field_refuse(item, "must be a token id from 0 to %u", vocabulary_size - 1);
        tokens[i] = (baton_token)token;
    }
    return true;
}

bool field_one_of(field at, const char *const *names, size_t count, size_t *index)
{
    for (*index = 0; *index < count; ++*index) {
        if (field_equals(at, names[*index]))
            return true;
    }
    buffer list = {0};
    for (size_t i = 0; i < count; i++)
        buffer_printf(&list, "%s%s", i == 0 ? "" : i + 1 < count ? ", " : " or ", names[i]);
    field_fill_error(at, "must be %s", buffer_string(&list));
    buffer_free(&list);
    return false;
}

void field_echo(field at, const char *absent, buffer *out)
{
    const char *json =
        at.value ? json_object_to_json_string_ext(at.value, JSON_C_TO_STRING_NOSLASHESCAPE)
                 : absent;
    json_write_key(out, at.key, strlen(at.key));
    buffer_append_string(out, json ? json : "");
    out->failed |= !json;
}

bool field_holds_ids(field at)
{
    size_t count = field_is(at, json_type_array) ? field_length(at) : 0;
    for (size_t i = 0; i < count; i++) {
        if (field_is(field_item(&at, i), json_type_int))
            return true;
    }
    return false;
}
