/* One batch of work for a backend. It is a single block with no pointers inside, so the same
 * bytes can be sent to another process:
 *
 *     step | spans | copies | tokens | places | given rows | page ids
 */
#pragma once

#include "base/error.h"
#include "compute/tower.h"

/* Copies a whole page, in order, before any span runs. */
typedef struct {
    uint32_t group;
    page_id from;
    page_id to;
} step_copy;

typedef struct {
    uint32_t spans;
    uint32_t copies;
    uint32_t rows; /* One token a row, span after span. */
    uint32_t pages;
    uint32_t places; /* One a row; or none, and each row's place is its position. */
    /* A row with a negative token starts from the next of the given rows of the stream. To any
     * other use of its token, it is the complement. */
    uint32_t given_floats;
} step_counts;

typedef struct {
    step_counts count;
    uint32_t words[];
} step;

/* Set a step's counts first: they fix its size and where each array starts. */
static inline size_t step_bytes(step_counts count)
{
    return sizeof(step) + count.spans * sizeof(step_span) + count.copies * sizeof(step_copy) +
           count.rows * sizeof(baton_token) + count.places * sizeof(step_place) +
           count.given_floats * sizeof(float) + count.pages * sizeof(page_id);
}

/* As with strchr, the result is writable if the step is. */
static inline step_span *step_spans(const step *work)
{
    return (step_span *)work->words;
}

static inline step_copy *step_copies(const step *work)
{
    return (step_copy *)(step_spans(work) + work->count.spans);
}

static inline baton_token *step_tokens(const step *work)
{
    return (baton_token *)(step_copies(work) + work->count.copies);
}

static inline step_place *step_places(const step *work)
{
    return (step_place *)(step_tokens(work) + work->count.rows);
}

static inline float *step_given(const step *work)
{
    return (float *)(step_places(work) + work->count.places);
}

static inline page_id *step_pages(const step *work)
{
    return (page_id *)(step_given(work) + work->count.given_floats);
}

static inline uint32_t step_outputs(const step *work)
{
    uint32_t outputs = 0;
    for (uint32_t i = 0; i < work->count.spans; i++)
        outputs += step_spans(work)[i].outputs;
    return outputs;
}

_Static_assert(BATON_MAX_ADAPTERS <= 64, "a set of adapters is 64 bits");

/* A bit for each adapter that some span of a checked step has. */
static inline uint64_t step_adapters(const step *work)
{
    uint64_t found = 0;
    for (uint32_t i = 0; i < work->count.spans; i++) {
        const adapter_mix *mix = &step_spans(work)[i].adapters;
        for (uint32_t item = 0; item < mix->count; item++)
            found |= UINT64_C(1) << mix->items[item].id;
    }
    return found;
}

/* A bit for each `sequence` that a span may have. */
typedef struct {
    uint64_t words[BATON_MAX_SLOTS / 64];
} sequence_set;

static inline void sequence_set_add(sequence_set *set, uint32_t number)
{
    set->words[number % BATON_MAX_SLOTS / 64] |= UINT64_C(1) << number % 64;
}

static inline bool sequence_set_has(const sequence_set *set, uint32_t number)
{
    return set->words[number % BATON_MAX_SLOTS / 64] >> number % 64 & 1;
}

static inline bool sequence_set_is_empty(const sequence_set *set)
{
    return memcmp(set, &(sequence_set){0}, sizeof *set) == 0;
}

typedef struct {
    uint32_t rows;
    uint32_t outputs;
    uint32_t pages;        /* Page ids run from 0 to pages - 1... */
    uint32_t window_pages; /* ...and in the other pools likewise, where these are not 0. */
    uint32_t recurrent_pages;
} step_limits;

static inline uint32_t limits_pages(step_limits limits, pool_kind pool)
{
    const uint32_t pages[POOL_COUNT] = {limits.pages, limits.window_pages, limits.recurrent_pages};
    return pages[pool] ? pages[pool] : limits.pages;
}

static inline bool step_is_guess(const step *work)
{
    return work->count.spans > 0 && step_spans(work)->guess > 0;
}

static inline op_list step_layer_ops(const step *work, const layer *source)
{
    return step_is_guess(work) ? source->guess_ops : source->ops;
}

/* The step has a span, unless the op runs in any. */
static inline bool step_runs(const step *work, const op *current)
{
    return current->pass == PASS_ANY ||
           (current->pass == PASS_ENCODER) == (step_spans(work)->position == 0);
}

typedef struct {
    uint32_t layer;
    const op *item;
} layer_op;

/* The last op of the step, in the layers from `first_layer` on, that has any use for the rows that
 * are not outputs. Its item is NULL if none has. */
layer_op step_last_op_on_all_rows(const step *work, const tower *model, uint32_t first_layer);

/* Checks every count, offset and id, so that running the step stays inside its memory. */
bool step_check(const step *work, const tower *model, step_limits limits, baton_error *error);

/* Describes each of the step's rows, and returns how many are outputs. */
uint32_t step_list_rows(const step *work, step_row *rows);
/* For a head that runs apart: gives each of `count` output rows its span, and nothing else. With
 * no step, that is a span without adapters. */
void step_list_outputs(const step *work, uint32_t count, step_row *rows);
