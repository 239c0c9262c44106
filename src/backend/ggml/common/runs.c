#include "backend/ggml/common/runs.h"

enum {
    PAGES_OWN,
    PAGES_SAVED,
    PAGES_START
};

static void write_run_pages(const batch *work, const graph_input *input, void *bytes)
{
    const recurrent_run *run = &work->runs[input->number];
    for (uint32_t i = 0; i < run->spans; i++) {
        const step_span *span = &step_spans(work->work)[run->first_span + i];
        ((page_id *)bytes)[i] = input->detail == PAGES_START
                                    ? span_start_page(work, span)
                                    : span_pages(work, span)[input->detail];
    }
}

static node *run_pages(translation *self, uint32_t index, uint32_t which)
{
    return input_of(self, (graph_input){write_run_pages, .number = index, .detail = which},
                    GGML_TYPE_I32, self->work->runs[index].spans, 1);
}

/* Takes each span of the run through some of its places, and moves `matrices` on. The result is
 * [all heads, those places, spans]. */
static node *run_segment(translation *self, const matrix_recurrence *call, const recurrent_run *run,
                         index_range places, node **matrices)
{
    struct ggml_context *context = self->context;
    size_t first = places.first;
    for (const recurrent_run *earlier = self->work->runs; earlier < run; earlier++)
        first += (size_t)earlier->spans * earlier->cuts.places;
    node *parts[RECURRENCE_INPUTS] = {0};
    for (size_t i = 0; i < RECURRENCE_INPUTS && call->inputs[i]; i++) {
        node *all = call->inputs[i];
        parts[i] =
            view_settle(self, ggml_view_4d(context, all, all->ne[0], all->ne[1], places.count,
                                           run->spans, all->nb[1], all->nb[2],
                                           run->cuts.places * all->nb[2], first * all->nb[2]));
        if (i < call->inputs_with_gaps)
            parts[i] = view_with_gaps(self, parts[i]);
    }
    node *both = call->advance(self, call->subject, parts, *matrices);
    size_t place_bytes = call->output_floats * sizeof(float);
    size_t span_bytes = places.count * place_bytes;
    *matrices = view_settle(self, ggml_view_2d(context, both, (*matrices)->ne[0], run->spans,
                                               (*matrices)->nb[1], run->spans * span_bytes));
    node *output = ggml_view_3d(context, both, (int64_t)call->output_floats, places.count,
                                run->spans, place_bytes, span_bytes, 0);
    if (self->work->run_count > 1 || places.count < run->cuts.places)
        output = ggml_cont(context, output); /* So that the matrices' memory is soon free. */
    run_now(self, output);
    return output;
}

static node *run_translate(translation *self, void *argument, uint32_t index)
{
    const matrix_recurrence *call = argument;
    struct ggml_context *context = self->context;
    const recurrent_run *run = &self->work->runs[index];
    node *matrices = ggml_get_rows(context, call->stored, run_pages(self, index, PAGES_START));
    node *output = NULL;
    for (rollback_segment at = {0}; rollback_next(run->cuts, &at);) {
        node *part =
            run_segment(self, call, run, (index_range){at.first, at.end - at.first}, &matrices);
        output = output ? ggml_concat(context, output, part, 1) : part;
        if (at.then_saves)
            run_now(self, ggml_set_rows(context, call->stored, matrices,
                                        run_pages(self, index, PAGES_SAVED)));
        if (at.then_keeps)
            run_now(self, ggml_set_rows(context, call->stored, matrices,
                                        run_pages(self, index, PAGES_OWN)));
    }
    return ggml_reshape_2d(context, output, (int64_t)call->output_floats,
                           (int64_t)run->cuts.places * run->spans);
}

node *runs_translate(translation *self, matrix_recurrence *call)
{
    node *output = rows_join(self, run_translate, call, (index_range){0, self->work->run_count});
    return output->ne[1] > self->work->row_count ? looked_up(self, output, LIST_OWN_PLACES, 0)
                                                 : output;
}

size_t runs_more_tensors(const batch *work, const op *current)
{
    (void)current;
    return PIECE_TENSORS * (4 + ROLLBACK_MAX_SEGMENTS * (size_t)work->run_count);
}
