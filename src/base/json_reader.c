/* json-c's own tokener, even when strict, accepts NaN and single quotes, clamps large integers
 * and cuts keys at a NUL. So the text is read here, and json-c only holds the values. */
#include "base/json_reader.h"

#include <errno.h>
#include <limits.h>
#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"
#include "base/numeric.h"
#include "base/utf8.h"

/* About what json-c allocates for each. */
enum {
    VALUE_BYTES = 96,
    OBJECT_BYTES = 768,
};

typedef struct {
    const char *start;
    const char *at;
    const char *end;
    bool model_file;
    size_t tree_bytes;
    buffer scratch; /* A stack: the keys of the open objects, then the scalar being read. */
    baton_error *error;
} reader;

static bool read_value(reader *in, unsigned depth, json_object **value);

static bool refuse(const reader *in, const char *problem)
{
    size_t line = 1;
    for (const char *at = in->start; at < in->at; at++)
        line += *at == '\n';
    char place[32] = "";
    if (line > 1)
        snprintf(place, sizeof place, ", line %zu", line);
    return error_set(in->error, BATON_ERROR_INVALID, "invalid JSON at byte %td%s: %s",
                     in->at - in->start, place,
                     in->at == in->end ? "the text ends too soon" : problem);
}

/* For a fault outside a string. It names what people write there, where it can tell. */
static bool refuse_stray(const reader *in, const char *expected)
{
    static const struct {
        const char *opening;
        const char *problem;
    } slips[] = {
        {"//", "JSON has no comments"},
        {"/*", "JSON has no comments"},
        {"#", "JSON has no comments"},
        {"'", "JSON has no single quotes"},
        {"\xE2\x80\x9C", "a curly quote stands for a straight one"},
        {"\xC2\xA0", "a no-break space stands for a plain one"},
        {"```", "a Markdown fence is not part of JSON"},
        {"True", "JSON spells it true"},
        {"False", "JSON spells it false"},
        {"None", "JSON spells it null"},
        {"\x1F\x8B", "it is compressed with gzip"},
        {"version https://git-lfs", "it is a Git LFS pointer; run `git lfs pull`"},
    };
    size_t left = (size_t)(in->end - in->at);
    if (utf8_looks_wide(in->start, (size_t)(in->end - in->start)))
        return refuse(in, "it is UTF-16 or UTF-32, and must be UTF-8");
    for (size_t i = 0; i < COUNT_OF(slips); i++) {
        size_t length = strlen(slips[i].opening);
        if (left >= length && memcmp(in->at, slips[i].opening, length) == 0)
            return refuse(in, slips[i].problem);
    }
    return refuse(in, expected);
}

static bool take(reader *in, char byte)
{
    bool found = in->at < in->end && *in->at == byte;
    in->at += found;
    return found;
}

static bool take_word(reader *in, const char *word)
{
    size_t length = strlen(word);
    bool found = (size_t)(in->end - in->at) >= length && memcmp(in->at, word, length) == 0;
    in->at += found ? length : 0;
    return found;
}

static bool take_digits(reader *in)
{
    const char *first = in->at;
    while (in->at < in->end && *in->at >= '0' && *in->at <= '9')
        in->at++;
    return in->at > first;
}

static void skip_space(reader *in)
{
    while (take(in, ' ') || take(in, '\n') || take(in, '\r') || take(in, '\t'))
        continue;
}

static bool take_after_space(reader *in, char byte)
{
    skip_space(in);
    return take(in, byte);
}

/* The value of a \uXXXX at the cursor, or -1. */
static int32_t peek_code_unit(const reader *in)
{
    char digits[5] = {0};
    if (in->end - in->at < 6 || in->at[0] != '\\' || in->at[1] != 'u')
        return -1;
    memcpy(digits, in->at + 2, 4);
    return strspn(digits, "0123456789abcdefABCDEF") == 4 ? (int32_t)strtol(digits, NULL, 16) : -1;
}

static bool read_escape(reader *in, bool is_key)
{
    static const char names[] = "\"\\/bfnrt";
    const char *name = in->end - in->at > 1 ? memchr(names, in->at[1], sizeof names - 1) : NULL;
    if (name) {
        buffer_append_byte(&in->scratch, "\"\\/\b\f\n\r\t"[name - names]);
        in->at += 2;
        return true;
    }
    int32_t unit = peek_code_unit(in);
    if (unit < 0)
        return refuse(in, "a bad escape");
    if (unit == 0 && is_key && !in->model_file)
        return refuse(in, "a key holds a NUL character");
    in->at += 6;
    int32_t next = peek_code_unit(in);
    if (unit >= 0xD800 && unit < 0xDC00 && next >= 0xDC00 && next < 0xE000) {
        utf8_append(&in->scratch, 0x10000 + ((unit - 0xD800) << 10) + (next - 0xDC00));
        in->at += 6;
    } else if (unit == 0 && is_key) {
        buffer_append_string(&in->scratch, "\xC0\x80");
    } else {
        utf8_append(&in->scratch, unit >= 0xD800 && unit < 0xE000 ? UTF8_REPLACEMENT : unit);
    }
    return true;
}

/* Pushes a string's bytes on the scratch stack. The cursor is past its opening quote. */
static bool read_characters(reader *in, bool is_key)
{
    for (;;) {
        const char *run = in->at;
        while (in->at < in->end && (uint8_t)*in->at >= ' ' && *in->at != '"' && *in->at != '\\')
            in->at++;
        size_t valid = utf8_valid_length(run, (size_t)(in->at - run));
        if (run + valid < in->at) {
            in->at = run + valid;
            return refuse(in, "the text is not UTF-8");
        }
        buffer_append(&in->scratch, run, valid);
        if (take(in, '"'))
            return !in->scratch.failed || error_no_memory(in->error);
        if (in->at == in->end || *in->at != '\\')
            return refuse(in, "a control character in a string must be escaped");
        if (!read_escape(in, is_key))
            return false;
    }
}

static bool read_string(reader *in, json_object **value)
{
    size_t mark = in->scratch.length;
    if (!read_characters(in, false))
        return false;
    *value = json_object_new_string_len(in->scratch.bytes + mark, (int)(in->scratch.length - mark));
    buffer_truncate(&in->scratch, mark);
    return true;
}

static json_object *number_from_text(const char *text, bool whole)
{
    errno = 0;
    if (whole && *text == '-') {
        int64_t number = strtoll(text, NULL, 10);
        if (errno == 0)
            return json_object_new_int64(number);
    } else if (whole) {
        uint64_t number = strtoull(text, NULL, 10);
        if (errno == 0)
            return number > INT64_MAX ? json_object_new_uint64(number)
                                      : json_object_new_int64((int64_t)number);
    }
    return json_object_new_double_s(strtod(text, NULL), text);
}

static bool read_number(reader *in, json_object **value)
{
    const char *first = in->at;
    take(in, '-');
    if (in->model_file && (take_word(in, "Infinity") || take_word(in, "NaN"))) {
        *value = json_object_new_double(strtod(first, NULL));
        return true;
    }
    if (!take(in, '0') && !take_digits(in))
        return refuse_stray(in, "expected a value");
    const char *integer_end = in->at;
    if (take(in, '.') && !take_digits(in))
        return refuse(in, "expected a digit");
    if (take(in, 'e') || take(in, 'E')) {
        if (!take(in, '+'))
            take(in, '-');
        if (!take_digits(in))
            return refuse(in, "expected a digit");
    }
    size_t mark = in->scratch.length;
    buffer_append(&in->scratch, first, (size_t)(in->at - first));
    if (!in->scratch.failed)
        *value = number_from_text(in->scratch.bytes + mark, in->at == integer_end);
    buffer_truncate(&in->scratch, mark);
    return true;
}

/* Unlike json_adopt, this takes a NULL `value` for JSON's null. */
static bool add_value(json_object *parent, const char *key, json_object *value, baton_error *error)
{
    int failure =
        key ? json_object_object_add(parent, key, value) : json_object_array_add(parent, value);
    if (!failure)
        return true;
    json_object_put(value);
    return error_no_memory(error);
}

static bool read_member(reader *in, unsigned depth, json_object *object)
{
    size_t mark = in->scratch.length;
    if (!take_after_space(in, '"'))
        return refuse_stray(in, "expected a key in double quotes");
    if (!read_characters(in, true))
        return false;
    buffer_append_byte(&in->scratch, '\0');
    if (!take_after_space(in, ':'))
        return refuse_stray(in, "expected ':'");
    json_object *value;
    bool ok = read_value(in, depth, &value);
    const char *key = in->scratch.bytes + mark;
    if (!ok && depth == 1 && in->error)
        error_fill(in->error, in->error->status, key, "%s (in '%.95s')", in->error->message, key);
    ok = ok && add_value(object, key, value, in->error);
    buffer_truncate(&in->scratch, mark);
    return ok;
}

static bool read_item(reader *in, unsigned depth, json_object *array)
{
    json_object *value;
    return read_value(in, depth, &value) && add_value(array, NULL, value, in->error);
}

/* The cursor is past the opening bracket. */
static bool read_container(reader *in, unsigned depth, bool is_object, json_object **value)
{
    char closer = is_object ? '}' : ']';
    if (depth > JSON_MAX_DEPTH)
        return error_set(in->error, BATON_ERROR_INVALID, "the JSON nests more than %d deep",
                         JSON_MAX_DEPTH);
    in->tree_bytes += is_object ? OBJECT_BYTES : VALUE_BYTES;
    *value = is_object ? json_object_new_object() : json_object_new_array_ext(2);
    if (!*value || take_after_space(in, closer))
        return true;
    do {
        skip_space(in);
        if (in->at < in->end && *in->at == closer)
            return refuse(in, "a comma comes before the closing bracket");
        if (!(is_object ? read_member : read_item)(in, depth, *value))
            return false;
    } while (take_after_space(in, ','));
    return take(in, closer) ||
           refuse_stray(in, is_object ? "expected ',' or '}'" : "expected ',' or ']'");
}

/* The readers that this calls leave `*value` NULL when it cannot be allocated. */
static bool read_value(reader *in, unsigned depth, json_object **value)
{
    *value = NULL;
    in->tree_bytes += VALUE_BYTES;
    if (!in->model_file && in->tree_bytes >> 20 >= JSON_MAX_TREE_MIB)
        return error_set(in->error, BATON_ERROR_INVALID, "the JSON holds too many values");
    bool ok = true;
    if (take_after_space(in, '"'))
        ok = read_string(in, value);
    else if (take(in, '{') || take(in, '['))
        ok = read_container(in, depth + 1, in->at[-1] == '{', value);
    else if (take_word(in, "null"))
        return true;
    else if (take_word(in, "true"))
        *value = json_object_new_boolean(true);
    else if (take_word(in, "false"))
        *value = json_object_new_boolean(false);
    else
        ok = read_number(in, value);
    if (ok)
        return *value || error_no_memory(in->error);
    json_object_put(*value);
    *value = NULL;
    return false;
}

static bool read_document(const char *text, size_t length, bool model_file, json_object **value,
                          baton_error *error)
{
    *value = NULL;
    if (length >= INT_MAX)
        return error_set(error, BATON_ERROR_INVALID, "the JSON is larger than 2 GiB");
    /* A program that embeds the library may have chosen a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain)
        return error_no_memory(error);
    locale_t previous = uselocale(plain);
    reader in = {.start = text,
                 .at = text + utf8_bom_length(text, length),
                 .end = text + length,
                 .model_file = model_file,
                 .error = error};
    bool ok = read_value(&in, 0, value);
    skip_space(&in);
    if (ok && in.at < in.end) {
        json_object_put(*value);
        *value = NULL;
        ok = refuse_stray(&in, "more text follows the value");
    }
    buffer_free(&in.scratch);
    uselocale(previous);
    freelocale(plain);
    return ok;
}

bool json_parse(const char *text, size_t length, json_object **value, baton_error *error)
{
    return read_document(text, length, false, value, error);
}

size_t json_measure(const char *text, size_t length)
{
    const size_t most = (size_t)JSON_MAX_TREE_MIB << 20;
    size_t bytes = VALUE_BYTES;
    bool in_string = false;
    for (size_t at = 0; at < length && bytes < most; at++) {
        if (text[at] == '"')
            in_string = !in_string;
        else if (in_string)
            at += text[at] == '\\';
        else if (text[at] == '{')
            bytes += OBJECT_BYTES + VALUE_BYTES;
        else if (text[at] == '[')
            bytes += VALUE_BYTES + VALUE_BYTES;
        else if (text[at] == ',')
            bytes += VALUE_BYTES;
    }
    return bytes + length;
}

json_object *json_read_object(const char *path, baton_error *error)
{
    buffer text = {0};
    json_object *value = NULL;
    bool ok = file_read(path, &text, error) &&
              (read_document(buffer_string(&text), text.length, true, &value, error) ||
               error_context(error, "%s", path));
    buffer_free(&text);
    if (ok && !json_object_is_type(value, json_type_object)) {
        error_fill(error, BATON_ERROR_INVALID, NULL, "%s: does not hold a JSON object", path);
        json_object_put(value);
        return NULL;
    }
    return value;
}

json_object *json_member(const json_object *object, const char *key)
{
    json_object *member = NULL;
    json_object_object_get_ex(object, key, &member);
    return member;
}

const char *json_member_string(const json_object *object, const char *key)
{
    json_object *member = json_member(object, key);
    return json_object_is_type(member, json_type_string) ? json_object_get_string(member) : NULL;
}

json_object *json_string_of(const buffer *text)
{
    return text->failed ? NULL : json_object_new_string_len(buffer_string(text), (int)text->length);
}

bool json_adopt(json_object *parent, const char *key, json_object *value, baton_error *error)
{
    return value ? add_value(parent, key, value, error) : error_no_memory(error);
}

json_object *json_put(bool *failed, json_object *parent, const char *key, json_object *value)
{
    if (*failed)
        json_object_put(value);
    else
        *failed = !json_adopt(parent, key, value, NULL);
    return *failed ? NULL : value;
}

size_t json_item_count(const json_object *list)
{
    return json_object_is_type(list, json_type_array) ? json_object_array_length(list) : 0;
}
