#include "backend/cpu/common/rows.h"

enum {
    TASK_ROWS = 4
};

typedef struct {
    const workspace *space;
    const basis_op *op;
    loaded_norm norm;
} basis_call;

static void change_row(const void *context, uint32_t row, uint32_t worker)
{
    const basis_call *call = context;
    const workspace *space = call->space;
    const basis_op *change = call->op;
    basis_apply(&change->basis, norm_apply(space, &call->norm, change->input, row, worker),
                workspace_row(space, change->output, row), space->widths[change->input]);
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    (void)rows;
    size_t floats = round_up(space->widths[current->basis.input], PANEL_MAX_ROWS);
    return (scratch_size){.private_bytes = floats * sizeof(float)};
}

static void run(const workspace *space, const op *current)
{
    basis_call call = {space, &current->basis, norm_load(space, current->basis.norm)};
    rows_run(space, TASK_ROWS, change_row, &call);
}

const cpu_op cpu_basis = {scratch, run};
