#include "backend/ggml/common/graph.h"

static void write_rows(const batch *work, const graph_input *input, void *bytes)
{
    for (uint32_t i = 0; i < work->row_count; i++)
        ngram_look_up(input->subject, &work->rows[i], (float *)bytes + i * input->tensor->ne[0]);
}

static void translate(translation *self, const op *current)
{
    const ngram_op *ngram = &current->ngram;
    node *rows = input_of(self, (graph_input){write_rows, .subject = ngram}, GGML_TYPE_F32,
                          (size_t)ngram->heads * ngram->shards->columns, self->work->row_count);
    self->values[ngram->output] =
        self->kept_rows ? ggml_get_rows(self->context, rows, self->kept_rows) : rows;
}

const op_translator ngram_translator = {.translate = translate};
