#include <math.h>

#include "backend/reference/common/arithmetic.h"

static double score(const reference *self, const attend_whole_op *attend, size_t head,
                    uint32_t query_row, uint32_t key_row)
{
    size_t kv_head = head / (attend->heads / attend->kv_heads);
    const float *query = value_row(self, attend->query, query_row) + head * attend->key_size;
    const float *key = value_row(self, attend->key, key_row) + kv_head * attend->key_size;
    return dot_product(query, key, attend->key_size) * attend->scale +
           position_bias_at(&attend->bias, head, query_row, key_row);
}

static void prepare_heads(reference *self, row_norm norm, const rope *rotation, float *heads,
                          size_t count, uint32_t size)
{
    for (float *head = heads; head < heads + count * size; head += size) {
        reference_normalise(self, norm, head, head, size);
        if (rotation)
            rope_apply(rotation, self->cosines, self->sines, head);
    }
}

static void prepare_row(reference *self, const op *current, uint32_t row)
{
    const attend_whole_op *attend = &current->attend_whole;
    if (attend->rope)
        rope_turns_by_axis(span_rope(self->rows[row].span, attend->rope),
                           self->rows[row].place.axes, self->cosines, self->sines);
    prepare_heads(self, attend->query_norm, attend->rope, value_row(self, attend->query, row),
                  attend->heads, attend->key_size);
    prepare_heads(self, attend->key_norm, attend->rope, value_row(self, attend->key, row),
                  attend->kv_heads, attend->key_size);
    prepare_heads(self, attend->value_norm, NULL, value_row(self, attend->value, row),
                  attend->kv_heads, attend->value_size);
}

static void run_row(reference *self, const op *current, uint32_t row)
{
    const attend_whole_op *attend = &current->attend_whole;
    position_range seen = attend_whole_range(attend->window, &self->rows[row]);
    uint32_t first = row - self->rows[row].position + seen.first;
    uint32_t end = first + (seen.end - seen.first);
    size_t size = attend->value_size;
    for (size_t head = 0; head < attend->heads; head++) {
        size_t kv_head = head / (attend->heads / attend->kv_heads);
        double highest = -INFINITY;
        for (uint32_t other = first; other < end; other++)
            highest = fmax(highest, score(self, attend, head, row, other));
        double total = 0;
        memset(self->sums, 0, size * sizeof *self->sums);
        for (uint32_t other = first; other < end; other++) {
            const float *value = value_row(self, attend->value, other) + kv_head * size;
            double share = exp(score(self, attend, head, row, other) - highest);
            total += share;
            for (size_t i = 0; i < size; i++)
                self->sums[i] += share * value[i];
        }
        float *output = value_row(self, attend->output, row) + head * size;
        for (size_t i = 0; i < size; i++)
            output[i] = (float)(self->sums[i] / total);
    }
}

const reference_op reference_attend_whole = {prepare_row, .run_row = run_row};
