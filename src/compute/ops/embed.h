/* Looking up rows of a table. */
#pragma once

#include "compute/parts/declaration.h"

typedef enum {
    EMBED_TOKEN,
    EMBED_POSITION,
    EMBED_CONSTANT,         /* Always 0. */
    EMBED_PART,             /* 1 in the second text of a pair, and otherwise 0. */
    EMBED_DECODER_POSITION, /* Counted from the span's boundary. */
} embed_index;

/* output = table[first_row + index] * scale */
typedef struct {
    const weight *table; /* May be NULL, for zeros, in an op that adds a `given_part`. */
    value_id output;
    embed_index index;
    uint32_t first_row;
    float scale;     /* 0 for none. */
    bool accumulate; /* Add to the output. */
    /* If not 0, a given row takes this part of itself, counting from 1, in place of a row of the
     * table. The parts are as wide as an embedding. */
    uint32_t given_part;
    float given_scale; /* For that, in place of `scale`. */
} embed_op;

/* What the op takes for the row in place of a row of its table, or NULL. The op that looks tokens
 * up for the stream takes a given row's first part without being told, and never adds it. */
static inline const float *embed_given(const embed_op *embed, const step_row *place, size_t width)
{
    if (embed->given_part > 0 && place->given)
        return place->given + (embed->given_part - 1) * width;
    return embed->output == VALUE_STREAM && embed->index == EMBED_TOKEN ? place->given : NULL;
}

static inline bool embed_adds(const embed_op *embed, const float *given)
{
    return embed->accumulate && (!given || embed->given_part > 0);
}

static inline size_t embed_table_row(const embed_op *embed, const step_row *place)
{
    size_t index = embed->index == EMBED_TOKEN      ? (uint32_t)place->token
                   : embed->index == EMBED_POSITION ? place->position
                                                    : 0;
    if (embed->index == EMBED_PART)
        index = place->span->boundary > 0 && place->position >= place->span->boundary;
    if (embed->index == EMBED_DECODER_POSITION)
        index = place->position - place->span->boundary;
    return embed->first_row + index;
}

/* Writes the given part, or the table's row with its adapters' terms. Returns the scale that is
 * still to be applied. */
float embed_find(const embed_op *embed, const step_row *place, size_t width, float *values);
