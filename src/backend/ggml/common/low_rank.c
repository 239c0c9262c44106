#include "backend/ggml/common/low_rank.h"

static void write_down(const void *subject, uint32_t adapter, float *values)
{
    low_rank term = weight_term(subject, TERM_OF_MATRIX, adapter);
    for (size_t row = 0; row < term.down.rows; row++)
        weight_decode(&term.down, row, values + row * term.down.columns);
}

static void write_up(const void *subject, uint32_t adapter, float *values)
{
    low_rank term = weight_term(subject, TERM_OF_MATRIX, adapter);
    for (size_t row = 0; row < term.up.rows; row++)
        weight_decode(&term.up, row, values + row * term.up.columns);
    for (size_t i = 0; i < (size_t)term.up.rows * term.up.columns; i++)
        values[i] *= term.scale;
}

/* `number` is the adapter, and `detail` whether only the output rows are left. */
static void write_scales(const batch *work, const graph_input *input, void *bytes)
{
    float *scale = bytes;
    for (const step_row *row = work->rows; row < work->rows + work->row_count; row++) {
        if (input->detail && !row->is_output)
            continue;
        const adapter_mix *mix = &row->span->adapters;
        *scale = 0;
        for (uint32_t i = 0; i < mix->count; i++) {
            if (mix->items[i].id == input->number)
                *scale = mix->items[i].scale;
        }
        scale++;
    }
}

node *terms_added(translation *self, const weight *matrix, node *input, node *output)
{
    struct ggml_context *context = self->context;
    for (uint32_t adapter = 0; adapter < weight_adapter_count(matrix); adapter++) {
        uint32_t rank = weight_term_rank(matrix, TERM_OF_MATRIX, adapter);
        if (rank == 0 || !(self->work->adapters >> adapter & 1))
            continue;
        node *down =
            weights_constant(self->weights, write_down, matrix, adapter, matrix->columns, rank);
        node *up = weights_constant(self->weights, write_up, matrix, adapter, rank, matrix->rows);
        graph_input wanted = {write_scales, .number = adapter, .detail = self->kept_rows != NULL};
        node *scales = input_of(self, wanted, GGML_TYPE_F32, 1, (size_t)input->ne[1]);
        node *reduced = ggml_mul(context, ggml_mul_mat(context, down, input), scales);
        output = ggml_add(context, output, ggml_mul_mat(context, up, reduced));
    }
    return output;
}
