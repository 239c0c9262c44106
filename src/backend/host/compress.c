#include "backend/host/compress.h"

/* Some neighbouring elements of the output. */
typedef struct {
    size_t first;
    size_t count;
} channels;

static void records_read(const compress_rows *rows, channels own, size_t row,
                         compress_record *records)
{
    for (size_t half = 0; half < compress_means(rows->op); half++) {
        size_t at = row * rows->input_stride + half * rows->width + own.first;
        memcpy(records[half].inputs, rows->input + at, own.count * sizeof(float));
        if (rows->biases)
            memcpy(records[half].gates, rows->gates + at, own.count * sizeof(float));
    }
}

/* The means go as the halves of the input do, so the last is that of the row's own group. */
static void means_advance(const compress_rows *rows, channels own, uint32_t position,
                          const compress_record *records, running_mean *means)
{
    size_t count = compress_means(rows->op);
    size_t nth = position % rows->op->ratio;
    if (nth == 0) {
        memmove(means + 1, means, (count - 1) * sizeof *means);
        memset(means, 0, sizeof *means);
    }
    for (size_t half = 0; half < count; half++) {
        float scores[COMPRESS_CHANNELS] = {0};
        size_t at = (nth * count + half) * rows->width + own.first;
        for (size_t i = 0; rows->biases && i < own.count; i++)
            scores[i] = records[half].gates[i] + rows->biases[at + i];
        rows->add(&means[half], records[half].inputs, scores);
    }
}

void compress_span(const compress_rows *rows, const step_span *span, recurrent_part part,
                   size_t head)
{
    const compress_op *compress = rows->op;
    channels own = {head * COMPRESS_CHANNELS,
                    MIN(rows->width - head * COMPRESS_CHANNELS, COMPRESS_CHANNELS)};
    recurrent_head shape = {compress_state_floats(compress), compress_record_floats(compress),
                            head};
    running_mean trial[2];
    compress_record records[2] = {0};
    recurrence walk = recurrence_start(part, shape, span, (float *)trial);
    while (recurrence_next(&walk, 1)) {
        recurrent_place place = recurrence_place(&walk, walk.first);
        if (place.replayed)
            memcpy(records, place.replayed, shape.record_floats * sizeof(float));
        else
            records_read(rows, own, place.row, records);
        if (place.record)
            memcpy(place.record, records, shape.record_floats * sizeof(float));
        running_mean *means = (running_mean *)walk.state;
        means_advance(rows, own, span->position - span->accepted + walk.first, records, means);
        const running_mean *mean = &means[compress_means(compress) - 1];
        float *output = rows->output + place.row * rows->output_stride + own.first;
        for (size_t i = 0; !place.replayed && i < own.count; i++)
            output[i] = mean->sum[i] / mean->total[i];
    }
}
