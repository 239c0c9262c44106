/* Seeded weights and towers in memory, and a hand-driven way to run steps on them. */
#pragma once

#include "backend/devices.h"
#include "base/arena.h"
#include "support/testing.h"

/* Every code and group scale is random; the values come out near +-`size`. The data lies at an
 * odd address, as it may in a file. */
weight *random_weight(arena *memory, random_source *random, tensor_type type, uint32_t rows,
                      uint32_t columns, float size);
/* With an order and signs. */
const input_basis *random_basis(arena *memory, random_source *random, uint32_t width,
                                uint32_t block);

/* Sets every byte of each quantised row to the row's number, apart from its blocks' floats. */
void flatten_rows(weight *matrix);

typedef struct {
    uint32_t width;
    uint32_t hidden;
    uint32_t heads;
    uint32_t kv_heads;
    uint32_t head_size;
    uint32_t vocabulary;
    uint32_t window;      /* For the middle of the three layers; 0 for none. */
    bool extras;          /* Biases, head norms, and neighbour pairs over half the head. */
    tensor_type types[3]; /* The matrices take these in turn. */
} tower_shape;

const tower *random_tower(arena *memory, uint64_t seed, tower_shape shape);
/* Its heads of values are of another size than its keys'. With the extras, they are gated too. */
const tower *uneven_tower(arena *memory, uint64_t seed, tower_shape shape, uint32_t value_size);

static inline value_id value_add(tower *made, uint32_t width)
{
    require(made->value_count < TOWER_MAX_VALUES);
    made->value_widths[made->value_count] = width;
    return made->value_count++;
}

typedef struct {
    const baton_token *tokens; /* The whole sequence. */
    const page_id *pages;
    uint32_t position;
    uint32_t rows;
    uint32_t outputs;
} test_span;

step *make_step(arena *memory, const test_span *spans, uint32_t count);

static inline void page_export(backend *from, uint32_t group, page_id page, void *bytes)
{
    from->transfer_pages(from, &(page_transfer){group, page, false, bytes}, 1);
}

static inline void page_import(backend *to, uint32_t group, page_id page, void *bytes)
{
    to->transfer_pages(to, &(page_transfer){group, page, true, bytes}, 1);
}
