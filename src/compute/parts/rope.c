#include "compute/parts/rope.h"

#include <math.h>
#include <stddef.h>

/* The C library's sine and cosine differ between versions in their last bits, which would reach
 * the saved KV. These are Taylor series about the nearest quarter turn, good to 1e-11. */
static void turn(double angle, double *cosine, double *sine)
{
    static const double quarter_high = 0x1.921fb5p+0; /* Its products with `quarters` are exact. */
    static const double quarter_low = 0x1.110b4611a6263p-26;
    double quarters = rint(angle / (quarter_high + quarter_low));
    double rest = angle - quarters * quarter_high - quarters * quarter_low;
    double even = 1;
    double odd = 1;
    for (int power = 12; power > 0; power -= 2) {
        even = 1 - even * rest * rest / (power * (power - 1));
        odd = 1 - odd * rest * rest / (power * (power + 1));
    }
    odd *= rest;
    double quadrant = quarters - 4 * floor(quarters / 4);
    *cosine = quadrant == 0 ? even : quadrant == 1 ? -odd : quadrant == 2 ? -even : odd;
    *sine = quadrant == 0 ? odd : quadrant == 1 ? even : quadrant == 2 ? -odd : -even;
}

void rope_turns(const rope *rotation, uint32_t position, float *cosines, float *sines)
{
    rope_turns_by_axis(rotation, (const uint32_t[]){position, position, position}, cosines, sines);
}

void rope_turns_by_axis(const rope *rotation, const uint32_t positions[ROPE_AXES], float *cosines,
                        float *sines)
{
    for (uint32_t pair = 0; pair < rotation->pairs; pair++) {
        uint32_t position = positions[rotation->axes ? rotation->axes[pair] : 0];
        double cosine;
        double sine;
        turn((float)position * rotation->frequencies[pair], &cosine, &sine);
        cosines[pair] = (float)cosine * rotation->magnitude;
        sines[pair] = (float)sine * rotation->magnitude;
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
    if (rotation->pairing == ROPE_HALVES)
        turn_pairs(cosines, sines, rotation->pairs, head, head + rotation->pairs, 1);
    else
        turn_pairs(cosines, sines, rotation->pairs, head, head + 1, 2);
}
