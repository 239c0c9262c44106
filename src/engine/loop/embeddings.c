#include "engine/loop/embeddings.h"

#include <math.h>

#include "base/exp.h"
#include "engine/request/request.h"

/* False if the model's output is not finite. */
static bool vector_keep(const embedding_batch *batch, baton_purpose purpose, const float *row,
                        float *vector)
{
    double squares = 0;
    for (size_t i = 0; i < batch->dimensions; i++)
        squares += (double)row[i] * row[i];
    if (!isfinite(squares))
        return false;
    double length = batch->normalise && squares > 0 ? sqrt(squares) : 1;
    for (size_t i = 0; i < batch->dimensions; i++)
        vector[i] = (float)(row[i] / length);
    if (purpose == BATON_PURPOSE_RERANK && batch->normalise)
        vector[0] = 1 / (1 + exp_f32(-row[0]));
    return true;
}

static void row_commit(engine_state *state, sequence *seq, const float *row)
{
    baton_request *request = request_of(seq);
    embedding_batch *batch = request->embeddings;
    size_t input = seq->parent->spec.number;
    size_t number = batch->first_vectors[input];
    if (seq->parent->spec.scores_prompt)
        number += seq->wanted;
    if (!vector_keep(batch, request->config->info.purpose, row,
                     batch->vectors + number * batch->dimensions)) {
        baton_error error;
        error_fill(&error, BATON_ERROR_INTERNAL, NULL,
                   "The model's output for input %zu is not finite; its weights may be damaged.",
                   input);
        request_fail(state, request, &error);
        return;
    }
    if (sequence_is_scoring(seq))
        scheduler_commit(&state->sched, seq, TOKEN_NONE);
    else
        request_complete(state, seq);
}

void commit_embeddings(const engine_config *config, engine_state *state, const plan *batch,
                       const float *rows)
{
    for (uint32_t span = 0; span < batch->work->count.spans; span++) {
        for (uint32_t row = 0; row < step_spans(batch->work)[span].outputs; row++) {
            sequence *seq = scheduler_span_owner(&state->sched, batch, span);
            if (seq)
                row_commit(state, seq, rows);
            rows += config->info.dimensions;
        }
    }
}
