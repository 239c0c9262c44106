/* The pools on a device. Each state of each layer has its own tensors, in which a page is a run of
 * rows. */
#pragma once

#include "backend/ggml/common/resident.h"
#include "base/numeric.h"
#include "compute/backend.h"

/* Fused attention is fastest over a multiple of this many positions, so the pools have one. */
#define CELL_UNIT 256
#define UNIT_PAGES (CELL_UNIT / PAGE_TOKENS)

#define STATE_PARTS 3 /* The most tensors of one state, such as its keys and its values. */

typedef struct {
    node *tensor; /* NULL if the state has no such part. */
    uint32_t group;
    size_t stride; /* Bytes from one page to the next... */
    size_t bytes;  /* ...and those of them that are copied and exported. */
} page_part;

typedef struct {
    const backend_options *options;
    resident_set memory;
    page_part *parts; /* By tower_state_number, then by part. */
    struct ggml_context *views;
} device_state;

/* Those beyond the limits. A recurrent pool's is never written, and sequences start from it. */
static inline size_t state_spare_pages(step_limits limits, pool_kind pool)
{
    size_t pages = limits_pages(limits, pool);
    return pool == POOL_RECURRENT ? 1 : round_up(MAX(pages, 1), UNIT_PAGES) - pages;
}

/* It starts with no parts. Close it even when this fails. */
bool device_state_open(device_state *state, ggml_backend_dev_t device,
                       const backend_options *options);
void device_state_close(device_state *state);
/* Masks cannot hide a NaN from every device, so all starts as zeros. */
bool state_allocate(device_state *state);

/* The STATE_PARTS of the state that an op of that layer uses. */
static inline page_part *state_parts(const device_state *state, uint32_t layer_number,
                                     const op *item)
{
    return &state->parts[tower_state_number(state->options->tower, layer_number, item) *
                         STATE_PARTS];
}

/* A page is `lasting_rows` that are copied and exported, and then `spare_rows` that are not. */
page_part state_declare(device_state *state, uint32_t group, enum ggml_type type, size_t columns,
                        size_t lasting_rows, size_t spare_rows);

/* Over the backend's own layers. */
size_t state_page_bytes(const device_state *state, uint32_t group);
size_t state_page_stride(const device_state *state, uint32_t group);
/* The group's first part after `last`, which is NULL to start; or NULL. An exported page has them
 * in this order. */
const page_part *state_part_after(const device_state *state, uint32_t group, const page_part *last);
void state_copy(const device_state *state, ggml_backend_t stream, step_copy copy);
