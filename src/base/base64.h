/* Base64, in the standard alphabet of RFC 4648. Running out of memory sets `out->failed`. */
#pragma once

#include "base/buffer.h"

/* Appends the text, with padding. */
void base64_encode(buffer *out, const void *bytes, size_t length);
/* Appends the bytes. Padding is optional. False if the text is not base64, or has blanks. */
bool base64_decode(buffer *out, const char *text, size_t length);
