#include "backend/cpu/common/rows.h"

enum {
    TASK_ROWS = 8
};

typedef struct {
    const workspace *space;
    const embed_op *op;
} embed_call;

static void embed_row(const void *context, uint32_t row, uint32_t worker)
{
    const embed_call *call = context;
    const workspace *space = call->space;
    const embed_op *embed = call->op;
    size_t width = space->widths[embed->output];
    float *output = workspace_row(space, embed->output, row);
    const step_row *place = &space->places[row];
    if (!embed->table && !place->given)
        return;
    bool adds = embed_adds(embed, embed_given(embed, place, width));
    float *found = adds ? workspace_private(space, worker) : output;
    scale_floats(found, embed_find(embed, place, width, found), width);
    if (adds)
        add_floats(output, found, width);
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)rows;
    return (scratch_size){.private_bytes = space->widths[current->embed.output] * sizeof(float)};
}

static void run(const workspace *space, const op *current)
{
    if (current->embed.table || space->work->count.given_floats > 0)
        rows_run(space, TASK_ROWS, embed_row, &(embed_call){space, &current->embed});
}

const cpu_op cpu_embed = {scratch, run};
