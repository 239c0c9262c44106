/* Spans are whole inputs, so a row's position is its place in its span. */
#include "backend/ggml/common/graph.h"

/* For each row, the one `number` before it, but never one of another span. */
static void write_earlier(const batch *work, const graph_input *input, void *bytes)
{
    for (uint32_t i = 0; i < work->row_count; i++)
        ((uint32_t *)bytes)[i] = i - MIN(input->number, work->rows[i].position);
}

/* Each row's own number, except that a span's last takes one from beyond the step's rows: the
 * span's if `number` is set, and else the row's. */
static void write_replacing(const batch *work, const graph_input *input, void *bytes)
{
    for (uint32_t i = 0; i < work->row_count; i++) {
        const step_row *row = &work->rows[i];
        uint32_t other = input->number ? (uint32_t)(row->span - step_spans(work->work)) : i;
        ((uint32_t *)bytes)[i] = row->position + 1 < row->span->rows ? i : work->row_count + other;
    }
}

static void write_mean_shares(const batch *work, const graph_input *input, void *bytes)
{
    memset(bytes, 0, ggml_nbytes(input->tensor));
    for (uint32_t i = 0; i < work->row_count; i++) {
        const step_span *span = work->rows[i].span;
        size_t start = (size_t)(span - step_spans(work->work)) * work->row_count;
        ((float *)bytes)[start + i] = 1.0f / (float)span->rows;
    }
}

static node *rows_by(translation *self, node *source, input_writer *write, uint32_t number)
{
    node *numbers = input_of(self, (graph_input){write, .number = number}, GGML_TYPE_I32,
                             self->work->row_count, 1);
    return ggml_get_rows(self->context, source, numbers);
}

/* Each round doubles the rows that a row stands for. */
static node *running_maxima(translation *self, node *rows)
{
    struct ggml_context *context = self->context;
    for (uint32_t back = 1; back < self->work->row_count; back *= 2) {
        node *excess = ggml_sub(context, rows_by(self, rows, write_earlier, back), rows);
        rows = ggml_add(context, ggml_relu(context, excess), rows);
    }
    return rows;
}

static node *span_means(translation *self, node *rows)
{
    node *shares = input_of(self, (graph_input){.write = write_mean_shares}, GGML_TYPE_F32,
                            self->work->row_count, self->work->work->count.spans);
    node *columns = ggml_cont(self->context, ggml_transpose(self->context, rows));
    return ggml_mul_mat(self->context, columns, shares);
}

static void translate(translation *self, const op *current)
{
    pool_op pool = current->pool;
    node *rows = self->values[pool.value];
    node *pooled = pool.kind == POOLING_MEAN  ? span_means(self, rows)
                   : pool.kind == POOLING_MAX ? running_maxima(self, rows)
                                              : rows_by(self, rows, write_earlier, UINT32_MAX);
    self->values[pool.value] = rows_by(self, ggml_concat(self->context, rows, pooled, 1),
                                       write_replacing, pool.kind == POOLING_MEAN);
}

static void plan(batch *work, uint32_t layer_number, const op *current)
{
    (void)layer_number;
    (void)current;
    batch_add_to_shape(work, work->work->count.spans);
}

/* Five for each round of running_maxima. */
static size_t more_tensors(const batch *work, const op *current)
{
    (void)work;
    (void)current;
    return 5 * 32;
}

const op_translator pool_translator = {
    .translate = translate, .plan = plan, .more_tensors = more_tensors};
