/* Tensors that stay on the device. They are declared first, which takes none of its memory and is
 * enough to build and measure graphs, and are allocated together later. */
#pragma once

#include <ggml-backend.h>

#include "base/error.h"

typedef struct ggml_tensor node;

typedef struct {
    ggml_backend_buffer_type_t type;
    struct ggml_context *context;
    ggml_backend_buffer_t memory;
    uint64_t bytes;
} resident_set;

/* Close it even when this fails. */
bool resident_open(resident_set *set, ggml_backend_buffer_type_t type, size_t most_tensors);
void resident_close(resident_set *set);

node *resident_declare(resident_set *set, enum ggml_type type, size_t columns, size_t rows,
                       size_t planes);
bool resident_allocate(resident_set *set);

/* Holds that many tensors' descriptions and `more_bytes`, but no data. NULL without memory. */
struct ggml_context *context_open(size_t tensors, size_t more_bytes);
/* A tensor of so many bytes from the start of an allocated one, all within its buffer. NULL if the
 * device refuses. */
node *bytes_from(struct ggml_context *context, const node *first, size_t count);
