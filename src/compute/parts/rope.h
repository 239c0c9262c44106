/* Rotary position embeddings. */
#pragma once

#include <stdint.h>

typedef enum {
    ROPE_HALVES,     /* Element i turns with element i + pairs. */
    ROPE_NEIGHBOURS, /* Element 2i turns with element 2i + 1. */
    ROPE_QUARTERS,   /* As ROPE_HALVES, within each half. The pairs are even in number. */
} rope_pairing;

/* Every kind of RoPE scaling comes down to these numbers. */
typedef struct rope {
    rope_pairing pairing;
    uint32_t pairs;           /* Elements of a head from 2 * pairs on are left alone. */
    const float *frequencies; /* Radians a position, for each pair. */
    float magnitude;          /* Multiplies both cosine and sine. */
    /* Sectioned RoPE: which of a row's positions turns each pair. NULL for the first throughout. */
    const uint8_t *axes;
    /* Takes its place in a long span, and differs only in its frequencies. Usually NULL. */
    const struct rope *when_long;
    uint32_t skipped; /* So many elements at the start of a head are left alone, and not counted. */
} rope;

#define ROPE_AXES 3 /* Time, height and width. For text they are all the same. */

/* The cosine and sine of each pair's angle, times the magnitude. The angle is rounded to a float
 * first, as it was when the model was trained. */
void rope_turns(const rope *rotation, uint32_t position, float *cosines, float *sines);
void rope_turns_by_axis(const rope *rotation, const uint32_t positions[ROPE_AXES], float *cosines,
                        float *sines);
void rope_apply(const rope *rotation, const float *cosines, const float *sines, float *head);
/* By the opposite angles. Not with ROPE_QUARTERS. */
void rope_apply_back(const rope *rotation, const float *cosines, const float *sines, float *head);
