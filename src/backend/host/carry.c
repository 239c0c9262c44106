#include "backend/host/carry.h"

#include <string.h>

static void span_carry(const step_span *span, recurrent_part part, carry_rows rows)
{
    size_t bytes = rows.width * sizeof(float);
    uint32_t first = span->position - span->accepted;
    uint32_t firm = span->position + span->rows - span->guessed;
    if (span->save_at && span->save_at <= span->position)
        memcpy(part.saved, part.journal + (span->save_at - 1 - first) * rows.width, bytes);
    if (span->position == 0)
        memset(rows.output, 0, bytes);
    else
        memcpy(rows.output,
               span->accepted ? part.journal + (span->accepted - 1) * rows.width : part.state,
               bytes);
    for (uint32_t row = 0, end = span->position + 1; row < span->rows; row++, end++) {
        const float *input = rows.input + row * rows.stride;
        if (row + 1 < span->rows)
            memcpy(rows.output + (row + 1) * rows.stride, input, bytes);
        if (end == span->save_at)
            memcpy(part.saved, input, bytes);
        if (end >= firm)
            memcpy(end == firm ? part.state : part.journal + (end - 1 - firm) * rows.width, input,
                   bytes);
    }
}

static void guess_carry(const step_span *span, recurrent_part part, bool keeps, carry_rows rows)
{
    float *kept = part.journal + RECURRENT_MAX_GUESSES * rows.width;
    const float *last =
        span->accepted ? part.journal + (span->accepted - 1) * rows.width : part.state;
    if (keeps)
        memcpy(kept, rows.input, rows.width * sizeof(float));
    else
        memcpy(rows.output, span->guess > 1 ? kept : last, rows.width * sizeof(float));
}

void carry_run(const page_store *store, const step *work, uint32_t layer_number,
               const carry_op *carry, carry_rows rows)
{
    for (const step_span *span = step_spans(work); span < step_spans(work) + work->count.spans;
         span++) {
        recurrent_part part = page_store_recurrence(store, work, span, layer_number);
        if (span->guess)
            guess_carry(span, part, carry->keeps, rows);
        else
            span_carry(span, part, rows);
        rows.input += span->rows * rows.stride;
        rows.output += span->rows * rows.stride;
    }
}
