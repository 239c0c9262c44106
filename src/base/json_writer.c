#include "base/json_writer.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "base/utf8.h"

static void escape_character(buffer *out, int32_t code_point, bool ascii_only)
{
    static const char named[] = "\"\\\b\f\n\r\t";
    const char *name = code_point > 0 && code_point < 0x80 ? strchr(named, code_point) : NULL;
    if (name)
        buffer_printf(out, "\\%c", "\"\\bfnrt"[name - named]);
    else if (code_point >= ' ' && !ascii_only)
        utf8_append(out, code_point);
    else if (code_point < 0x10000)
        buffer_printf(out, "\\u%04x", code_point);
    else
        buffer_printf(out, "\\u%04x\\u%04x", 0xD800 + ((code_point - 0x10000) >> 10),
                      0xDC00 + (code_point & 0x3FF));
}

static bool is_plain(char byte)
{
    return byte >= ' ' && byte <= '~' && byte != '"' && byte != '\\';
}

void json_escape(buffer *out, const char *bytes, size_t length, bool ascii_only)
{
    for (size_t at = 0; at < length;) {
        size_t start = at;
        while (at < length && is_plain(bytes[at]))
            at++;
        buffer_append(out, bytes + start, at - start);
        if (at < length) {
            int32_t code_point;
            at += utf8_decode(bytes + at, length - at, &code_point);
            escape_character(out, code_point < 0 ? UTF8_REPLACEMENT : code_point, ascii_only);
        }
    }
}

static void quote(buffer *out, const char *bytes, size_t length)
{
    buffer_append_byte(out, '"');
    json_escape(out, bytes, length, false);
    buffer_append_byte(out, '"');
}

static void begin_value(buffer *out, const char *key)
{
    if (out->length > 0 && !strchr("{[: \n", out->bytes[out->length - 1]))
        buffer_append_byte(out, ',');
    if (key) {
        quote(out, key, strlen(key));
        buffer_append_byte(out, ':');
    }
}

static void write_literal(buffer *out, const char *key, const char *literal)
{
    begin_value(out, key);
    buffer_append_string(out, literal);
}

void json_open_object(buffer *out, const char *key)
{
    write_literal(out, key, "{");
}

void json_open_array(buffer *out, const char *key)
{
    write_literal(out, key, "[");
}

void json_close_object(buffer *out)
{
    buffer_append_byte(out, '}');
}

void json_close_array(buffer *out)
{
    buffer_append_byte(out, ']');
}

void json_write_raw(buffer *out, const char *key, const buffer *json)
{
    out->failed |= json->failed;
    if (json->length > 0)
        write_literal(out, key, json->bytes);
}

void json_write_key(buffer *out, const char *key, size_t length)
{
    json_write_bytes(out, NULL, key, length);
    buffer_append_byte(out, ':');
}

void json_write_string(buffer *out, const char *key, const char *string)
{
    if (string)
        json_write_bytes(out, key, string, strlen(string));
    else
        json_write_null(out, key);
}

void json_write_bytes(buffer *out, const char *key, const char *bytes, size_t length)
{
    begin_value(out, key);
    quote(out, bytes, length);
}

void json_write_integer(buffer *out, const char *key, int64_t value)
{
    begin_value(out, key);
    buffer_printf(out, "%" PRId64, value);
}

void json_write_byte_values(buffer *out, const char *key, const char *bytes, size_t length)
{
    json_open_array(out, key);
    for (size_t i = 0; i < length; i++)
        json_write_integer(out, NULL, (uint8_t)bytes[i]);
    json_close_array(out);
}

void json_write_number(buffer *out, const char *key, double value)
{
    if (!isfinite(value)) {
        json_write_null(out, key);
        return;
    }
    begin_value(out, key);
    buffer_printf(out, "%.9g", value);
}

void json_write_bool(buffer *out, const char *key, bool value)
{
    write_literal(out, key, value ? "true" : "false");
}

void json_write_null(buffer *out, const char *key)
{
    write_literal(out, key, "null");
}
