/* Compact JSON, written straight into a buffer. Commas are added as needed, going by the byte
 * before: a value may open the buffer, or follow '[', ':', a space or a newline. */
#pragma once

#include "base/buffer.h"

/* Each takes the member's key, or NULL inside an array and at the top. */
void json_open_object(buffer *out, const char *key);
void json_open_array(buffer *out, const char *key);
void json_close_object(buffer *out);
void json_close_array(buffer *out);
/* A value that is already JSON, or in an array several with commas between. May be empty. */
void json_write_raw(buffer *out, const char *key, const buffer *json);
/* The key of the next value, which then takes a NULL key. For keys that may hold NUL. */
void json_write_key(buffer *out, const char *key, size_t length);
void json_write_string(buffer *out, const char *key, const char *string); /* NULL is null. */
void json_write_bytes(buffer *out, const char *key, const char *bytes, size_t length);
/* An array of the bytes' values, for text that may not be UTF-8. */
void json_write_byte_values(buffer *out, const char *key, const char *bytes, size_t length);
void json_write_integer(buffer *out, const char *key, int64_t value);
/* Nine digits, so a float survives the trip. Anything not finite is null. */
void json_write_number(buffer *out, const char *key, double value);
void json_write_bool(buffer *out, const char *key, bool value);
void json_write_null(buffer *out, const char *key);

/* The inside of a JSON string, escaped as Python does it. Bad UTF-8 becomes U+FFFD. */
void json_escape(buffer *out, const char *bytes, size_t length, bool ascii_only);
