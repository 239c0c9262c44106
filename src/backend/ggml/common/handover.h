/* Experts that run on another backend, in the middle of a graph. Each such op cuts the graph twice:
 *
 *     device   ... attention, route | shared expert | add the sum, next layer ...
 *     host                     read | experts       | write
 *
 * so a layer costs one wait for the device. The graph is still allocated whole. */
#pragma once

#include "backend/ggml/common/graph.h"

#define HANDOVER_TRANSFERS 4 /* The input, the shares and the ids out, and the sum back. */

/* Names the sum in place of computing it. */
void handover_translate(translation *self, const experts_op *experts);
/* Once the graph has all its nodes. */
void handovers_settle(graph *made);

/* Where the rows of a handover lie on the host. Start from {0}. */
typedef struct {
    ggml_backend_t stream;
    ggml_backend_buffer_t memory;
    bool is_pinned; /* Copies to and from it can be queued. */
    float *input;
    float *shares;
    char *device_ids; /* Integers, perhaps with gaps between their rows. */
    float *ids;
    float *sum;
    step_row *outputs; /* For a handover that has only those. */
} handover_rows;

/* False when memory runs out. */
bool handover_rows_open(handover_rows *self, ggml_backend_t stream, const backend_options *options);
void handover_rows_close(handover_rows *self);

/* Runs all but the graph's last piece, and the owner's CPU experts between them. `status` gets the
 * device's, and the run stops where that is a failure. False if the experts have failed. */
bool handovers_run(const graph *chosen, const batch *work, const handover_rows *rows,
                   backend *owner, enum ggml_status *status, baton_error *error);
