#include "backend/host/carry.h"

/* A step of guesses moves no state on: it stands after the accepted rows, or the last guess. */
static void carry_guess(const step_span *span, recurrent_part part, bool keeps, carry_rows rows)
{
    float *kept = part.journal + RECURRENT_MAX_GUESSES * rows.width;
    const float *last =
        span->accepted ? part.journal + (span->accepted - 1) * rows.width : part.state;
    if (keeps)
        memcpy(kept, rows.input, rows.width * sizeof(float));
    else
        memcpy(rows.output, span->guess > 1 ? kept : last, rows.width * sizeof(float));
}

void carry_span(const carry_op *carry, const step_span *span, recurrent_part part, carry_rows rows,
                float *spare)
{
    if (span->guess) {
        carry_guess(span, part, carry->keeps, rows);
        return;
    }
    size_t bytes = rows.width * sizeof(float);
    recurrence walk =
        recurrence_start(part, (recurrent_head){rows.width, rows.width, 0}, span, spare);
    while (recurrence_next(&walk, 1)) {
        recurrent_place place = recurrence_place(&walk, walk.first);
        const float *input = place.replayed ? place.replayed : rows.input + place.row * rows.stride;
        if (!place.replayed)
            memcpy(rows.output + place.row * rows.stride, walk.state, bytes);
        if (place.record)
            memcpy(place.record, input, bytes);
        memcpy(walk.state, input, bytes);
    }
}
