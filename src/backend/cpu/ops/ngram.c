#include "backend/cpu/common/rows.h"

typedef struct {
    const workspace *space;
    const ngram_op *op;
} ngram_call;

static void look_up_row(const void *context, uint32_t row, uint32_t worker)
{
    (void)worker;
    const ngram_call *call = context;
    ngram_look_up(call->op, &call->space->places[row],
                  workspace_row(call->space, call->op->output, row));
}

/* A row at a time, since each may wait for the disk. */
static void run(const workspace *space, const op *current)
{
    rows_run(space, 1, look_up_row, &(ngram_call){space, &current->ngram});
}

const cpu_op cpu_ngram = {.run = run};
