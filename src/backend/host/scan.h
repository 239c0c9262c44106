/* What one head of a scan reads at a place, from the step's values or from its journal. */
#pragma once

#include "backend/host/recurrence.h"

typedef struct {
    const float *x;
    const float *b;
    const float *c; /* A replayed place has no output, and any floats stand in. */
    float step;     /* Before its bias. */
} scan_inputs;

static inline scan_inputs scan_inputs_replayed(const scan_op *scan, const float *record)
{
    const float *b = record + scan->head_size;
    return (scan_inputs){record, b, b, b[scan->state_size]};
}

/* From a row of each of the two values. A guess's are also kept in `record`. */
static inline scan_inputs scan_inputs_taken(const scan_op *scan, size_t head, const float *mixed,
                                            const float *steps, float *record)
{
    size_t size = scan->state_size;
    const float *b = mixed + scan_width(scan) + head / (scan->heads / scan->groups) * size;
    scan_inputs taken = {mixed + head * scan->head_size, b, b + scan->groups * size, steps[head]};
    if (record) {
        memcpy(record, taken.x, scan->head_size * sizeof *record);
        memcpy(record + scan->head_size, b, size * sizeof *record);
        record[scan->head_size + size] = taken.step;
    }
    return taken;
}
