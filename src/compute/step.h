/* One batch of work for a backend. It is a single block with no pointers inside, so the same
 * bytes can be sent to another process:
 *
 *     step | spans | copies | tokens | places | given rows | page ids
 */
#pragma once

#include "base/error.h"
#include "compute/tower.h"

/* Positions in a KV page. Position p of a sequence lives in page table[p / PAGE_TOKENS]. */
#define PAGE_TOKENS 32

/* The most guessed rows in a span of a tower with recurrent state. */
#define RECURRENT_MAX_GUESSES 15

typedef uint32_t page_id;

/* Consecutive positions of one sequence. Every span's keys and values are stored before any
 * row attends, so a span may read what another span of the same step writes. */
typedef struct {
    uint32_t sequence;
    uint32_t position; /* Of its first row. */
    uint32_t rows;
    uint32_t outputs; /* How many of its last rows get logits. */
    /* By state group: where in the step's page ids its table starts. A table covers positions
     * 0 to position + rows - 1, but a window's entries before its first visible page mean nothing.
     * A recurrent group's is the sequence's own page, and with `save_at` a second one. */
    uint32_t tables[TOWER_MAX_GROUPS];

    /* Recurrent state cannot be truncated, so guessed rows leave it as it is, and only have their
     * inputs noted. The next span takes in those that were accepted, before its own rows. At
     * position 0 the state starts from nothing. */
    uint32_t guessed;  /* Its last rows; never all. */
    uint32_t accepted; /* The positions just before its first. */
    uint32_t save_at;  /* If not 0, the state after this many positions goes to the second page. */

    /* In a step of guesses, which runs only the layers' `guess_ops`, every span is one row, and
     * this counts its sequence's guesses from 1. Otherwise it is 0. */
    uint32_t guess;

    /* The position at which the sequence's second part starts: the second text of a pair, or the
     * decoder's tokens. 0 when it has only one. */
    uint32_t boundary;

    uint32_t is_long; /* Not 0 if its sequence has outgrown the tower's `short_context`. */
} step_span;

static inline const rope *span_rope(const step_span *span, const rope *rotation)
{
    return span->is_long && rotation->when_long ? rotation->when_long : rotation;
}

/* Copies a whole page, in order, before any span runs. */
typedef struct {
    uint32_t group;
    page_id from;
    page_id to;
} step_copy;

/* What RoPE turns a row by, on each axis. */
typedef struct {
    uint32_t axes[ROPE_AXES];
} step_place;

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

/* Checks every count, offset and id, so that running the step stays inside its memory. */
bool step_check(const step *work, const tower *model, step_limits limits, baton_error *error);

typedef struct {
    const step_span *span;
    uint32_t position;
    bool is_output;
    baton_token token;
    step_place place;
    const float *given; /* Or NULL. */
} step_row;

/* Describes each of the step's rows, and returns how many are outputs. */
uint32_t step_list_rows(const step *work, step_row *rows);

/* What the op gives the row in place of a row of its table, or NULL. */
static inline const float *embed_given(const embed_op *embed, const step_row *place)
{
    return embed->output == VALUE_STREAM && embed->index == EMBED_TOKEN ? place->given : NULL;
}

static inline size_t embed_table_row(const embed_op *embed, const step_row *place)
{
    size_t index = embed->index == EMBED_TOKEN      ? (uint32_t)place->token
                   : embed->index == EMBED_POSITION ? place->position
                                                    : 0;
    if (embed->index == EMBED_PART)
        index = place->span->boundary > 0 && place->position >= place->span->boundary;
    return embed->first_row + index;
}

typedef struct {
    uint32_t first;
    uint32_t end;
} position_range;

/* The positions that a row attends to. */
static inline position_range attend_range(const attend_op *attend, const state_group *group,
                                          const step_row *place)
{
    if (attend->mode == ATTEND_CROSS)
        return (position_range){0, place->span->boundary};
    return (position_range){attend->mode == ATTEND_DECODER
                                ? place->span->boundary
                                : group_first_visible(group, place->position),
                            place->position + 1};
}
