#include "chat/reply/arguments.h"

#include <string.h>

#include "base/json_reader.h"
#include "base/json_writer.h"
#include "base/numeric.h"
#include "text/json_schema/types.h"

void arguments_start(arguments_reader *reader, const tool_format *format, json_object *schema)
{
    buffer_truncate(&reader->held, 0);
    *reader = (arguments_reader){
        .format = format,
        .schema = schema,
        .place = format->syntax == ARGUMENTS_TAGGED || format->syntax == ARGUMENTS_PYTHON
                     ? ARGUMENTS_AT_KEY
                     : ARGUMENTS_AT_VALUE,
        .held = reader->held,
    };
}

void arguments_free(arguments_reader *reader)
{
    buffer_free(&reader->held);
}

/* Follows JSON text by one byte. True if that byte is outside every string. */
static bool follow_quotes(arguments_reader *reader, char byte)
{
    bool was_inside = reader->in_quotes;
    if (byte == '"' && !reader->escaped)
        reader->in_quotes = !was_inside;
    reader->escaped = was_inside && byte == '\\' && !reader->escaped;
    return !was_inside && !reader->in_quotes;
}

static match read_json(arguments_reader *reader, slice *text, buffer *out)
{
    for (; text->length > 0; *text = slice_from(*text, 1)) {
        char byte = text->bytes[0];
        if (reader->depth == 0 && byte != '{')
            return MATCH_NO;
        buffer_append_byte(out, byte);
        if (!follow_quotes(reader, byte))
            continue;
        reader->depth += byte == '{';
        if (byte == '}' && --reader->depth == 0) {
            *text = slice_from(*text, 1);
            return MATCH_YES;
        }
    }
    return MATCH_MAYBE;
}

/* Python's, and JSON's. */
static const char *const words[][2] = {{"True", "true"}, {"False", "false"}, {"None", "null"}};

/* A value that is no string, as JSON spells it. */
static slice translate_word(const tool_format *format, slice word)
{
    for (size_t i = 0; i < COUNT_OF(words) && format->python_words; i++) {
        if (word.length == strlen(words[i][0]) && marked_starts(word, words[i][0]) == MATCH_YES)
            return (slice){words[i][1], strlen(words[i][1])};
    }
    return word;
}

static void write_quoted(buffer *out, slice text)
{
    buffer_append_byte(out, '"');
    json_escape(out, text.bytes, text.length, false);
    buffer_append_byte(out, '"');
}

/* Passes on a raw string up to its end. True once that has been taken too. */
static bool read_string(slice *text, const char *end, buffer *out)
{
    size_t found;
    size_t length = marked_find(*text, &end, 1, &found);
    json_escape(out, text->bytes, length, false);
    *text = slice_from(*text, length + (found == 0 ? strlen(end) : 0));
    if (found == 0)
        buffer_append_byte(out, '"');
    return found == 0;
}

/* ---- Quoted. Each step is MATCH_YES when it has moved on. ---- */

static match read_bracket(arguments_reader *reader, slice *text, buffer *out)
{
    char byte = text->bytes[0];
    buffer *open = &reader->held;
    if (byte == '{' || byte == '[')
        buffer_append_byte(open, byte);
    else if (byte == '}' || byte == ']')
        buffer_truncate(open, open->length - 1);
    buffer_append(out, byte == ',' ? ", " : text->bytes, byte == ',' ? 2 : 1);
    *text = slice_from(*text, 1);
    bool in_object = open->length > 0 && open->bytes[open->length - 1] == '{';
    reader->place =
        in_object && (byte == '{' || byte == ',') ? ARGUMENTS_AT_KEY : ARGUMENTS_AT_VALUE;
    return open->failed ? MATCH_NO : MATCH_YES;
}

/* A key, or a value that is neither a string nor a container. */
static match read_word(arguments_reader *reader, slice *text, buffer *out)
{
    static const char *const ends[] = {":", ",", "}", "]"};
    bool is_key = reader->place == ARGUMENTS_AT_KEY;
    size_t count = is_key ? 1 : COUNT_OF(ends), found;
    slice word = {text->bytes, marked_find(*text, ends, count, &found)};
    if (found == count)
        return MATCH_MAYBE;
    *text = slice_from(*text, word.length + (found == 0));
    if (is_key) {
        write_quoted(out, word);
    } else {
        word = translate_word(reader->format, word);
        buffer_append(out, word.bytes, word.length);
    }
    buffer_append_string(out, found == 0 ? ": " : "");
    reader->place = ARGUMENTS_AT_VALUE;
    return MATCH_YES;
}

static match step_quoted(arguments_reader *reader, slice *text, buffer *out)
{
    const char *quote = reader->format->quote;
    if (reader->place == ARGUMENTS_IN_STRING) {
        if (!read_string(text, quote, out))
            return MATCH_MAYBE;
        reader->place = ARGUMENTS_AT_VALUE;
        return MATCH_YES;
    }
    if (reader->held.length == 0 && text->bytes[0] != '{')
        return MATCH_NO;
    if (slice_span(*text, reader->place == ARGUMENTS_AT_KEY ? "}" : "{}[],") > 0)
        return read_bracket(reader, text, out);
    match quoted = marked_starts(*text, quote);
    if (quoted == MATCH_YES) {
        *text = slice_from(*text, strlen(quote));
        buffer_append_byte(out, '"');
        reader->place = ARGUMENTS_IN_STRING;
    }
    return quoted == MATCH_NO ? read_word(reader, text, out) : quoted;
}

static match read_quoted(arguments_reader *reader, slice *text, buffer *out)
{
    while (text->length > 0) {
        match result = step_quoted(reader, text, out);
        if (result != MATCH_YES || reader->held.length == 0)
            return result;
    }
    return MATCH_MAYBE;
}

/* ---- Tagged. Each step is true when it has moved on. ---- */

static bool read_key(arguments_reader *reader, slice *text, buffer *out)
{
    const tool_format *format = reader->format;
    const char *const ends[] = {format->after_key, format->after_string_key};
    slice rest = slice_from(*text, strlen(format->before_key));
    size_t found;
    slice key = {rest.bytes, marked_find(rest, ends, COUNT_OF(ends), &found)};
    if (found == COUNT_OF(ends))
        return false;
    *text = slice_from(rest, key.length + strlen(ends[found]));
    buffer_append_string(out, reader->members++ > 0 ? ", " : "{");
    write_quoted(out, key);
    buffer_append_string(out, ": ");

    const unsigned string = TYPE_BIT(json_type_string);
    buffer_append(&reader->held, key.bytes, key.length);
    if (format->after_string_key)
        reader->types = found == 1 ? string : ~string;
    else
        reader->types = schema_member_types(reader->schema, buffer_string(&reader->held), NULL);
    buffer_truncate(&reader->held, 0);
    reader->place = reader->types == string ? ARGUMENTS_IN_STRING : ARGUMENTS_IN_UNTYPED;
    buffer_append_string(out, reader->types == string ? "\"" : "");
    return true;
}

/* It is JSON if it reads as something other than a string that the schema allows. */
static void write_untyped(arguments_reader *reader, buffer *out)
{
    slice raw = slice_of(&reader->held);
    slice json = translate_word(reader->format, raw);
    json_object *value;
    bool parses = slice_span(json, BLANKS "\r") + slice_span_back(json, BLANKS "\r") == 0 &&
                  json.bytes[0] != '\xEF' && json_parse(json.bytes, json.length, &value, NULL);
    unsigned type = parses ? TYPE_BIT(json_object_get_type(value)) : 0;
    const unsigned string = TYPE_BIT(json_type_string);
    if (type & reader->types & ~string || (parses && !(reader->types & string)))
        buffer_append(out, json.bytes, json.length);
    else
        write_quoted(out, raw);
    if (parses)
        json_object_put(value);
    out->failed |= reader->held.failed;
    buffer_truncate(&reader->held, 0);
}

static bool read_untyped(arguments_reader *reader, slice *text, buffer *out)
{
    const char *end = reader->format->after_value;
    bool is_json = !(reader->types & TYPE_BIT(json_type_string));
    for (; text->length > 0; *text = slice_from(*text, 1)) {
        match ends = reader->in_quotes ? MATCH_NO : marked_starts(*text, end);
        if (ends == MATCH_MAYBE)
            return false;
        if (ends == MATCH_YES) {
            *text = slice_from(*text, strlen(end));
            write_untyped(reader, out);
            return true;
        }
        if (is_json)
            follow_quotes(reader, text->bytes[0]);
        buffer_append_byte(&reader->held, text->bytes[0]);
    }
    return false;
}

static match read_tagged(arguments_reader *reader, slice *text, buffer *out)
{
    for (;;) {
        if (reader->place == ARGUMENTS_AT_KEY) {
            match more = marked_starts(*text, reader->format->before_key);
            if (more == MATCH_NO)
                break;
            if (more == MATCH_MAYBE || !read_key(reader, text, out))
                return MATCH_MAYBE;
        }
        if (reader->place == ARGUMENTS_IN_STRING
                ? !read_string(text, reader->format->after_value, out)
                : !read_untyped(reader, text, out))
            return MATCH_MAYBE;
        reader->place = ARGUMENTS_AT_KEY;
    }
    buffer_append_string(out, reader->members > 0 ? "}" : "{}");
    return MATCH_YES;
}

/* ---- Python. Each step is true when it has moved on. ---- */

static bool read_keyword(arguments_reader *reader, slice *text, buffer *out)
{
    const char *end = "=";
    size_t found, skipped = reader->members > 0 ? slice_span(*text, ",") : 0;
    slice rest = slice_from(*text, skipped);
    rest = slice_from(rest, MIN(slice_span(rest, " "), skipped));
    slice key = {rest.bytes, marked_find(rest, &end, 1, &found)};
    if (found > 0)
        return false;
    *text = slice_from(rest, key.length + strlen(end));
    buffer_append_string(out, reader->members++ > 0 ? ", " : "{");
    write_quoted(out, key);
    buffer_append_string(out, ": ");
    reader->place = ARGUMENTS_AT_VALUE;
    return true;
}

/* JSON has the same escapes but for that of a single quote. */
static bool read_character(arguments_reader *reader, slice *text, buffer *out)
{
    size_t length = text->bytes[0] == '\\' ? 2 : 1;
    if (text->length < length)
        return false;
    char last = text->bytes[length - 1];
    if (length == 1 && last == reader->quote) {
        buffer_append_byte(out, '"');
        reader->place = ARGUMENTS_AT_VALUE;
    } else if (length == 2 && last != '\'') {
        buffer_append(out, text->bytes, length);
    } else if (last == '"' || (uint8_t)last < ' ') {
        json_escape(out, &last, 1, false);
    } else {
        buffer_append_byte(out, last);
    }
    *text = slice_from(*text, length);
    return true;
}

static bool read_literal(arguments_reader *reader, slice *text, buffer *out)
{
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        match result = marked_starts(*text, words[i][0]);
        if (result == MATCH_YES) {
            buffer_append_string(out, words[i][1]);
            *text = slice_from(*text, strlen(words[i][0]));
        }
        if (result != MATCH_NO)
            return result == MATCH_YES;
    }
    char byte = text->bytes[0];
    if (reader->depth == 0 && (byte == ',' || byte == ')')) {
        reader->place = ARGUMENTS_AT_KEY;
        return true;
    }
    if (byte == '"' || byte == '\'') {
        reader->quote = byte;
        reader->place = ARGUMENTS_IN_STRING;
    }
    reader->depth += byte == '[' || byte == '{';
    reader->depth -= reader->depth > 0 && (byte == ']' || byte == '}');
    buffer_append(out, byte == '\'' ? "\"" : text->bytes, 1);
    *text = slice_from(*text, 1);
    return true;
}

static match read_python(arguments_reader *reader, slice *text, buffer *out)
{
    static bool (*const steps[])(arguments_reader *, slice *, buffer *) = {
        [ARGUMENTS_AT_KEY] = read_keyword,
        [ARGUMENTS_AT_VALUE] = read_literal,
        [ARGUMENTS_IN_STRING] = read_character,
    };
    while (text->length > 0) {
        if (reader->place == ARGUMENTS_AT_KEY && text->bytes[0] == ')') {
            buffer_append_string(out, reader->members > 0 ? "}" : "{}");
            return MATCH_YES;
        }
        if (!steps[reader->place](reader, text, out))
            break;
    }
    return MATCH_MAYBE;
}

match arguments_read(arguments_reader *reader, slice *text, buffer *out)
{
    switch (reader->format->syntax) {
    case ARGUMENTS_QUOTED:
        return read_quoted(reader, text, out);
    case ARGUMENTS_TAGGED:
        return read_tagged(reader, text, out);
    case ARGUMENTS_PYTHON:
        return read_python(reader, text, out);
    default:
        return read_json(reader, text, out);
    }
}
