/* A finished batch's vectors, as JSON. */
#pragma once

#include "server/api/embeddings/batch.h"

typedef enum {
    VECTOR_FLOAT,
    VECTOR_INT8, /* Of the vector at unit length, times 127. */
    VECTOR_UINT8,
    VECTOR_BINARY, /* A bit for each number, set if it is positive, the first one highest. */
    VECTOR_UBINARY,
} vector_type;

typedef struct {
    vector_type type;
    bool in_base64; /* Its bytes, rather than an array. */
} vector_format;

#define PLAIN_FLOATS ((vector_format){.type = VECTOR_FLOAT})

/* One of the words that Cohere, Jina, OpenAI and Voyage have for these, if `at` is present. */
bool vector_format_read(field at, vector_format *format);

/* `number` counts inputs, or with no pooling the tokens of all. */
void vector_write(const embed_batch *batch, size_t number, vector_format format, const char *key,
                  buffer *out);
/* An array of `count` vectors from `first` on. */
void vectors_write(const embed_batch *batch, size_t first, size_t count, vector_format format,
                   const char *key, buffer *out);
/* How many an input has. */
size_t vectors_of_input(const embed_batch *batch, size_t index);
