/* Undoing a request body's Content-Encoding, piece by piece as it arrives. One thread's. */
#pragma once

#include "base/error.h"

#define DECOMPRESS_CODINGS "gzip, deflate, zstd"

typedef struct decompressor decompressor;

/* Takes some decoded bytes. False ends the decoding. */
typedef bool decompress_sink(void *context, const char *bytes, size_t length);

/* `coding` is the header, or NULL. `*result` is NULL for a body that is not compressed. Any other
 * coding than those above is BATON_ERROR_UNSUPPORTED. */
bool decompressor_open(const char *coding, decompressor **result, baton_error *error);
void decompressor_free(decompressor *self);
/* The memory that it uses beyond a small fixed amount: its window, as far as that is filled. */
size_t decompressor_bytes(const decompressor *self, size_t decoded_bytes);
/* False when the sink says so, or with the error filled when the data is damaged. */
bool decompressor_feed(decompressor *self, const char *bytes, size_t length, decompress_sink *sink,
                       void *context, baton_error *error);
/* Refuses data that was cut short. */
bool decompressor_finish(const decompressor *self, baton_error *error);
