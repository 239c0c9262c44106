#include "backend/reference/ops/attend_whole.h"

#include <math.h>
#include <string.h>

static double score(const reference *self, const attend_whole_op *attend, size_t head,
                    uint32_t query_row, uint32_t key_row)
{
    const float *query = value_row(self, attend->query, query_row) + head * attend->head_size;
    const float *key = value_row(self, attend->key, key_row) + head * attend->head_size;
    double sum = 0;
    for (size_t i = 0; i < attend->head_size; i++)
        sum += (double)query[i] * key[i];
    return sum * attend->scale + position_bias_at(&attend->bias, head, query_row, key_row);
}

static void turn_row(reference *self, const attend_whole_op *attend, uint32_t row)
{
    rope_turns_by_axis(attend->rope, self->rows[row].place.axes, self->cosines, self->sines);
    for (size_t at = 0; at < (size_t)attend->heads * attend->head_size; at += attend->head_size) {
        rope_apply(attend->rope, self->cosines, self->sines,
                   value_row(self, attend->query, row) + at);
        rope_apply(attend->rope, self->cosines, self->sines,
                   value_row(self, attend->key, row) + at);
    }
}

void reference_attend_whole(reference *self, const attend_whole_op *attend, uint32_t row)
{
    uint32_t first = row - self->rows[row].position;
    uint32_t end = first + self->rows[row].span->rows;
    size_t size = attend->head_size;
    for (uint32_t other = first; attend->rope && row == first && other < end; other++)
        turn_row(self, attend, other);
    for (size_t head = 0; head < attend->heads; head++) {
        double highest = -INFINITY;
        for (uint32_t other = first; other < end; other++)
            highest = fmax(highest, score(self, attend, head, row, other));
        double total = 0;
        memset(self->sums, 0, size * sizeof *self->sums);
        for (uint32_t other = first; other < end; other++) {
            const float *value = value_row(self, attend->value, other) + head * size;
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

void reference_pool(reference *self, pool_op pool, uint32_t row)
{
    uint32_t rows = self->rows[row].span->rows;
    if (self->rows[row].position + 1 < rows)
        return;
    uint32_t first = row + 1 - rows;
    for (size_t i = 0; i < self->options.tower->value_widths[pool.value]; i++) {
        double sum = 0;
        double highest = -INFINITY;
        for (uint32_t other = first; other <= row; other++) {
            sum += value_row(self, pool.value, other)[i];
            highest = fmax(highest, value_row(self, pool.value, other)[i]);
        }
        value_row(self, pool.value, row)[i] = pool.kind == POOLING_FIRST
                                                  ? value_row(self, pool.value, first)[i]
                                              : pool.kind == POOLING_MEAN ? (float)(sum / rows)
                                                                          : (float)highest;
    }
}
