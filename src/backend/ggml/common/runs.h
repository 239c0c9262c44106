/* Takes recurrent matrices through a step's runs, segment by segment as compute/rollback.h plans
 * it, so that an op only says what ggml does with one segment. */
#pragma once

#include "backend/ggml/common/tape.h"

#define RECURRENCE_INPUTS 5

typedef struct {
    node *inputs[RECURRENCE_INPUTS]; /* Each is [size, heads, places], or NULL. */
    size_t inputs_with_gaps;         /* So many of the first may have gaps between places. */
    node *stored;                    /* The matrices, with a row for each page. */
    size_t output_floats;            /* Of one place. */
    /* Its inputs are [size, heads, places, spans], and `matrices` has a row for each span. The
     * result has all the outputs, and then the new matrices. */
    node *(*advance)(translation *self, const void *subject, node *const *inputs, node *matrices);
    const void *subject;
} matrix_recurrence;

/* Moves the stored matrices on, and gives the output of each of the step's rows. */
node *runs_translate(translation *self, matrix_recurrence *call);
/* For an op_translator. */
size_t runs_more_tensors(const batch *work, const op *current);
