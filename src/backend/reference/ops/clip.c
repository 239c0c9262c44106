#include <math.h>

#include "backend/reference/common/arithmetic.h"

static void run_row(reference *self, const op *current, uint32_t row)
{
    const clip_op *clip = &current->clip;
    size_t size = self->options.tower->value_widths[clip->value] / clip->heads;
    for (size_t number = 0; number < clip->heads; number++) {
        float *head = value_row(self, clip->value, row) + number * size;
        if (clip->scales)
            weight_decode(clip->scales, number, self->weights);
        for (size_t i = 0; clip->scales && i < size; i++)
            head[i] *= self->weights[i];
        double factor = fmin(1, clip->limit / (sqrt(dot_product(head, head, size)) + CLIP_EPSILON));
        factor *= clip_growth(clip, self->rows[row].position);
        for (size_t i = 0; i < size; i++)
            head[i] = (float)(head[i] * factor);
    }
}

const reference_op reference_clip = {.run_row = run_row};
