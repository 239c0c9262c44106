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
    const weight *table;
    value_id output;
    embed_index index;
    uint32_t first_row;
    float scale;     /* 0 for none. */
    bool accumulate; /* Add to the output. */
} embed_op;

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
    if (embed->index == EMBED_DECODER_POSITION)
        index = place->position - place->span->boundary;
    return embed->first_row + index;
}
