/* Unicode normalisation form C. No state. */
#pragma once

#include "base/buffer.h"

/* Appends the normal form of valid UTF-8. Running out of memory sets `out->failed`. */
void nfc_append(buffer *out, const char *text, size_t length);
