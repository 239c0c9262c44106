#include "compute/step.h"

#include "base/numeric.h"

static bool refuse(baton_error *error, const char *reason)
{
    return error_set(error, BATON_ERROR_INTERNAL, "malformed step: %s", reason);
}

static bool check_spans(const step *work, const tower *model, step_limits limits,
                        baton_error *error)
{
    uint64_t rows = 0;
    uint64_t outputs = 0;
    for (uint32_t i = 0; i < work->count.spans; i++) {
        const step_span *span = &step_spans(work)[i];
        uint64_t end = (uint64_t)span->position + span->rows;
        if (span->rows == 0 || span->outputs > span->rows || end > INT32_MAX)
            return refuse(error, "a span's rows are out of range");
        for (uint32_t group = 0; group < model->group_count; group++) {
            if (span->tables[group] + divide_up(end, PAGE_TOKENS) > work->count.pages)
                return refuse(error, "a page table is too short");
        }
        rows += span->rows;
        outputs += span->outputs;
    }
    if (rows != work->count.rows)
        return refuse(error, "the spans do not add up to its rows");
    return (rows <= limits.rows && outputs <= limits.outputs) ||
           refuse(error, "too many rows or outputs");
}

static bool check_tokens(const step *work, const tower *model, baton_error *error)
{
    for (uint32_t i = 0; i < model->input.count; i++) {
        const op *input = &model->input.ops[i];
        for (uint32_t row = 0; input->kind == OP_EMBED && row < work->count.rows; row++) {
            if ((uint32_t)step_tokens(work)[row] >= input->embed.table->rows)
                return refuse(error, "a token is outside the vocabulary");
        }
    }
    return true;
}

bool step_check(const step *work, const tower *model, step_limits limits, baton_error *error)
{
    for (uint32_t i = 0; i < work->count.copies; i++) {
        const step_copy *copy = &step_copies(work)[i];
        if (copy->group >= model->group_count || MAX(copy->from, copy->to) >= limits.pages)
            return refuse(error, "a copy is outside the pool");
    }
    for (uint32_t i = 0; i < work->count.pages; i++) {
        if (step_pages(work)[i] >= limits.pages)
            return refuse(error, "a page is outside the pool");
    }
    return check_spans(work, model, limits, error) && check_tokens(work, model, error);
}

uint32_t step_list_rows(const step *work, step_row *rows)
{
    uint32_t outputs = 0;
    for (uint32_t i = 0; i < work->count.spans; i++) {
        const step_span *span = &step_spans(work)[i];
        for (uint32_t row = 0; row < span->rows; row++)
            *rows++ = (step_row){span, span->position + row, row >= span->rows - span->outputs};
        outputs += span->outputs;
    }
    return outputs;
}
