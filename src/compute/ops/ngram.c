#include "compute/ops/ngram.h"

#include "base/numeric.h"

#define OP_STRUCT ngram_op

static const op_field fields[] = {
    SHARDS_FIELD(shards, shard_count),
    NUMBER_FIELD(shard_count),
    NUMBER_FIELD(length),
    NUMBER_FIELD(heads),
    NUMBER_FIELD(separator),
    NUMBER_FIELD(multipliers),
    NUMBER_FIELD(sizes),
    NUMBER_FIELD(scale),
    NUMBER_FIELD(output),
};

void ngram_look_up(const ngram_op *ngram, const step_row *row, float *output)
{
    const weight *shards = ngram->shards;
    uint64_t hash = (uint64_t)row->token * ngram->multipliers[0];
    uint64_t start = 0;
    uint32_t head = 0;
    bool is_cut = false;
    for (uint32_t age = 1; age < ngram->length; age++) {
        is_cut |= age > row->position || row->earlier[age - 1] == ngram->separator;
        hash ^=
            (uint64_t)(is_cut ? ngram->separator : row->earlier[age - 1]) * ngram->multipliers[age];
        for (; head < age * ngram->heads / (ngram->length - 1); start += ngram->sizes[head++]) {
            uint64_t number = start + hash % ngram->sizes[head];
            weight_decode(&shards[number / shards->rows], number % shards->rows,
                          output + (size_t)head * shards->columns);
        }
    }
    for (size_t i = 0; i < (size_t)ngram->heads * shards->columns; i++)
        output[i] *= ngram->scale;
}

const op_declaration ngram_declaration = {fields, .field_count = COUNT_OF(fields)};
