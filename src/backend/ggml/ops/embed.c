#include "backend/ggml/common/graph.h"

/* A step reads so little of a table that it stays in its file. */
static void write_embedding(const batch *work, const graph_input *input, void *bytes)
{
    const embed_op *embed = input->subject;
    size_t width = work->options->tower->value_widths[embed->output];
    for (uint32_t i = 0; i < work->row_count; i++) {
        float *row = (float *)bytes + i * width;
        float scale = embed_find(embed, &work->rows[i], width, row);
        for (size_t at = 0; scale != 0 && at < width; at++)
            row[at] *= scale;
    }
}

/* An earlier op that looks up the same rows, or this one. */
static const embed_op *first_alike(const graph *made, const embed_op *embed)
{
    for (size_t i = 0; i < made->input_count; i++) {
        const embed_op *other = made->inputs[i].subject;
        if (made->inputs[i].write == write_embedding && other->table == embed->table &&
            other->index == embed->index && other->first_row == embed->first_row &&
            other->scale == embed->scale && other->output == embed->output &&
            other->given_part == embed->given_part && other->given_scale == embed->given_scale)
            return other;
    }
    return embed;
}

static void translate(translation *self, const op *current)
{
    const embed_op *embed = &current->embed;
    if (embed->accumulate && embed->output == VALUE_STREAM && embed->index == EMBED_TOKEN &&
        embed->given_part == 0 && self->work->work->count.given_floats > 0)
        self->refusal = "given rows where tokens are added to the stream";
    graph_input wanted = {write_embedding, .subject = first_alike(self->made, embed)};
    node *rows =
        input_of(self, wanted, GGML_TYPE_F32,
                 self->work->options->tower->value_widths[embed->output], self->work->row_count);
    if (self->kept_rows)
        rows = ggml_get_rows(self->context, rows, self->kept_rows);
    value_write(self, embed->output, rows, embed->accumulate);
}

const op_translator embed_translator = {.translate = translate};
