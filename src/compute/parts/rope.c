#include "compute/parts/rope.h"

#include <stddef.h>

#include "base/elementary.h"

void rope_turns(const rope *rotation, uint32_t position, float *cosines, float *sines)
{
    rope_turns_by_axis(rotation, (const uint32_t[]){position, position, position}, cosines, sines);
}

void rope_turns_by_axis(const rope *rotation, const uint32_t positions[ROPE_AXES], float *cosines,
                        float *sines)
{
    for (uint32_t pair = 0; pair < rotation->pairs; pair++) {
        uint32_t position = positions[rotation->axes ? rotation->axes[pair] : 0];
        unit_point turn = sincos_f64((float)position * rotation->frequencies[pair]);
        cosines[pair] = (float)turn.cosine * rotation->magnitude;
        sines[pair] = (float)turn.sine * rotation->magnitude;
    }
}

static inline void turn_pairs(const float *restrict cosines, const float *restrict sines,
                              size_t pairs, float *restrict first, float *restrict second,
                              size_t stride)
{
    for (size_t pair = 0; pair < pairs; pair++) {
        float x = first[pair * stride];
        float y = second[pair * stride];
        first[pair * stride] = x * cosines[pair] - y * sines[pair];
        second[pair * stride] = y * cosines[pair] + x * sines[pair];
    }
}

void rope_apply(const rope *rotation, const float *cosines, const float *sines, float *head)
{
    head += rotation->skipped;
    size_t pairs = rotation->pairs, half = pairs / 2;
    if (rotation->pairing == ROPE_HALVES) {
        turn_pairs(cosines, sines, pairs, head, head + pairs, 1);
    } else if (rotation->pairing == ROPE_NEIGHBOURS) {
        turn_pairs(cosines, sines, pairs, head, head + 1, 2);
    } else {
        turn_pairs(cosines, sines, half, head, head + half, 1);
        turn_pairs(cosines + half, sines + half, half, head + pairs, head + pairs + half, 1);
    }
}

/* A pair that is taken in the other order turns the other way. */
void rope_apply_back(const rope *rotation, const float *cosines, const float *sines, float *head)
{
    head += rotation->skipped;
    if (rotation->pairing == ROPE_HALVES)
        turn_pairs(cosines, sines, rotation->pairs, head + rotation->pairs, head, 1);
    else
        turn_pairs(cosines, sines, rotation->pairs, head + 1, head, 2);
}
