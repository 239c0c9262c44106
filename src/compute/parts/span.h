/* What an op knows of the rows that it is given: their sequences, and where their state is. */
#pragma once

#include "compute/parts/low_rank.h"
#include "compute/parts/rope.h"

#define TOWER_MAX_GROUPS 4

typedef enum {
    STATE_PAGED,     /* Keys and values of every earlier position. */
    STATE_WINDOW,    /* The same, but only the last `window` positions are read. */
    STATE_RECURRENT, /* One page a sequence, rewritten each step; it cannot be truncated. */
} state_kind;

/* Layers whose state has the same lifetime. A step gives each span a page table a group. */
typedef struct {
    state_kind kind;
    uint32_t window; /* STATE_WINDOW: the positions attended, counting the row's own. */
} state_group;

/* The first position that a row at `position` attends to. */
static inline uint32_t group_first_visible(const state_group *group, uint32_t position)
{
    return group->kind == STATE_WINDOW && position >= group->window ? position + 1 - group->window
                                                                    : 0;
}

/* Positions in a KV page. Position p of a sequence lives in page table[p / PAGE_TOKENS]. */
#define PAGE_TOKENS 32

/* The most guessed rows in a span of a tower with recurrent state. */
#define RECURRENT_MAX_GUESSES 15

/* Of how many positions before a row an op may read the tokens and places. */
#define SPAN_HISTORY 3

typedef uint32_t page_id;

/* What RoPE turns a row by, on each axis. */
typedef struct {
    uint32_t axes[ROPE_AXES];
} step_place;

static inline step_place plain_place(uint32_t position)
{
    return (step_place){{position, position, position}};
}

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

    /* For recurrent state; see rollback.h. */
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

    /* The tokens before its first row, the nearest first, as far as the sequence has any. */
    baton_token earlier[SPAN_HISTORY];
    step_place earlier_places[SPAN_HISTORY]; /* Theirs, if the step has places. */

    adapter_mix adapters;
} step_span;

/* `tokens` are the whole sequence's. */
static inline void span_note_earlier(step_span *span, const baton_token *tokens)
{
    for (uint32_t age = 1; age <= SPAN_HISTORY && age <= span->position; age++)
        span->earlier[age - 1] = tokens[span->position - age];
}

static inline const rope *span_rope(const step_span *span, const rope *rotation)
{
    return span->is_long && rotation->when_long ? rotation->when_long : rotation;
}

typedef struct {
    const step_span *span;
    uint32_t position;
    bool is_output;
    baton_token token;
    baton_token earlier[SPAN_HISTORY]; /* As its span has them for its first row. */
    step_place place;
    step_place earlier_places[SPAN_HISTORY];
    const float *given; /* Or NULL. */
    uint32_t given_end; /* The position after its span's run of given rows that it is in, or 0. */
} step_row;
