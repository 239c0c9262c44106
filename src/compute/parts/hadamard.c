#include "compute/parts/hadamard.h"

#include <math.h>

#include "base/specialise.h"

INLINE void butterflies(float *vector, size_t size, size_t apart)
{
    for (float *pair = vector; pair < vector + size; pair += 2 * apart) {
        for (size_t i = 0; i < apart; i++) {
            float sum = pair[i] + pair[apart + i];
            pair[apart + i] = pair[i] - pair[apart + i];
            pair[i] = sum;
        }
    }
}

void hadamard_rotate(float *vector, size_t size)
{
    size_t block = hadamard_block(size);
    /* Short distances are vectorised only as constants. */
    if (block > 1)
        butterflies(vector, size, 1);
    if (block > 2)
        butterflies(vector, size, 2);
    for (size_t apart = 4; apart < block; apart *= 2)
        butterflies(vector, size, apart);
    float scale = 1 / sqrtf((float)block);
    for (size_t i = 0; i < size; i++)
        vector[i] *= scale;
}
