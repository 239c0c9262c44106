/* The pools on a device. Each layer has its own tensors, in which a page is a run of rows. */
#pragma once

#include "backend/ggml/common/resident.h"
#include "base/numeric.h"
#include "compute/backend.h"

/* Fused attention is fastest over a multiple of this many positions, so the pools have one. */
#define CELL_UNIT 256
#define UNIT_PAGES (CELL_UNIT / PAGE_TOKENS)

/* A page of a tape has the inputs of the last few positions, then those of the guessed rows, and
 * then a row for the last guess to keep. Only the first part outlasts the next span. */
#define TAPE_SPARE_ROWS (RECURRENT_MAX_GUESSES + 1)

typedef enum {
    PART_KEYS, /* A row for each position, of all its heads. */
    PART_VALUES,
    PART_TAPE,
    PART_MATRICES, /* A row for each page. */
    LAYER_PARTS,
} part_kind;

typedef struct {
    node *tensor; /* NULL if the layer has no such part. */
    uint32_t group;
    size_t stride; /* Bytes from one page to the next... */
    size_t bytes;  /* ...and those of them that are copied and exported. */
} page_part;

typedef struct {
    const backend_options *options;
    resident_set memory;
    page_part *parts; /* By the tower's layer number, then by kind. */
    struct ggml_context *views;
} device_state;

/* Those beyond the limits. A recurrent pool's is never written, and sequences start from it. */
static inline size_t state_spare_pages(step_limits limits, pool_kind pool)
{
    size_t pages = limits_pages(limits, pool);
    return pool == POOL_RECURRENT ? 1 : round_up(MAX(pages, 1), UNIT_PAGES) - pages;
}

/* Declares the tensors. Close it even when this fails. */
bool state_open(device_state *state, ggml_backend_dev_t device, const backend_options *options);
void state_close(device_state *state);
/* Masks cannot hide a NaN from every device, so all starts as zeros. */
bool state_allocate(device_state *state);

static inline page_part *state_part(const device_state *state, uint32_t number, part_kind kind)
{
    return &state->parts[(size_t)number * LAYER_PARTS + kind];
}

/* Over the backend's own layers. */
size_t state_page_bytes(const device_state *state, uint32_t group);
size_t state_page_stride(const device_state *state, uint32_t group);
void state_export(const device_state *state, uint32_t group, page_id page, uint8_t *bytes);
void state_import(const device_state *state, uint32_t group, page_id page, const uint8_t *bytes);
void state_copy(const device_state *state, ggml_backend_t stream, step_copy copy);

/* The sizes that heads are padded to, with zeros, to suit ggml's blocks and kernels. */
size_t stored_head_size(const backend_options *options, const attend_op *attend);
size_t delta_head_size(const delta_op *delta);

/* A row of a delta net's tape has these, then the strengths and the decays. */
static inline size_t delta_channels(const delta_op *delta)
{
    return 2 * (size_t)delta->key_heads * delta->key_size +
           (size_t)delta->value_heads * delta->value_size;
}
