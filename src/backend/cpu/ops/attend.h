/* OP_ATTEND over the paged KV pool, shared out among the threads. */
#pragma once

#include "backend/cpu/common/workspace.h"
#include "backend/host/page_store.h"

typedef struct {
    const workspace *space;
    const attend_op *op;
    kv_layout layout;
    const step *work;
    const step_row *rows;
    const float *turns; /* For each row, the op's RoPE cosines and then its sines. */
    const page_store *store;
    size_t layer_offset;
    uint32_t group;
    state_group state;
    bool outputs_only; /* Other rows are stored, but do not attend. */
} attention_call;

scratch_size attention_scratch(const attend_op *attend, uint32_t rows);
void attention_run(const attention_call *call);
