/* Requests for embeddings. Each input is a job with one output row and nothing to generate. */
#pragma once

#include "sched/scheduler.h"

typedef struct embedding_batch embedding_batch;

/* Checks and tokenizes the inputs, and gives the request its jobs, and a batch to free(). */
bool embedding_build(baton_request *request, const baton_embed_params *params, baton_error *error);

/* Hands a finished step's output rows to their requests. It needs the engine's lock. */
void embedding_commit(baton_engine *engine, const plan *batch, const float *rows);
const float *embedding_vectors(const embedding_batch *batch);
void embedding_free(embedding_batch *batch); /* NULL is allowed. */
