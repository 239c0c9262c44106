#include "backend/ggml/common/graph.h"

/* A row whose tap lies outside its span reads itself, and takes no share of that. */
static void write_sources(const batch *work, const graph_input *input, void *bytes)
{
    const unfold_tap *tap = input->subject;
    for (uint32_t i = 0; i < work->row_count; i++)
        ((uint32_t *)bytes)[i] = unfold_tap_is_inside(*tap, &work->rows[i]) ? i + tap->shift : i;
}

static void write_shares(const batch *work, const graph_input *input, void *bytes)
{
    const unfold_tap *tap = input->subject;
    for (uint32_t i = 0; i < work->row_count; i++)
        ((float *)bytes)[i] = unfold_tap_is_inside(*tap, &work->rows[i]) ? 1 : 0;
}

static node *tap_read(translation *self, const unfold_tap *tap, size_t channels)
{
    size_t rows = self->work->row_count;
    node *own = columns_slice(self, self->values[tap->value], tap->first_column, channels);
    if (tap->shift == 0)
        return own;
    node *sources =
        input_of(self, (graph_input){write_sources, .subject = tap}, GGML_TYPE_I32, rows, 1);
    node *shares =
        input_of(self, (graph_input){write_shares, .subject = tap}, GGML_TYPE_F32, 1, rows);
    return ggml_mul(self->context, ggml_get_rows(self->context, own, sources), shares);
}

static void translate(translation *self, const op *current)
{
    const unfold_op *unfold = &current->unfold;
    struct ggml_context *context = self->context;
    int64_t channels = unfold->channels, rows = self->work->row_count;
    node *taps = tap_read(self, unfold->taps, unfold->channels);
    for (size_t i = 1; i < UNFOLD_TAPS; i++)
        taps = ggml_concat(context, taps, tap_read(self, &unfold->taps[i], unfold->channels), 0);
    taps = ggml_transpose(context, ggml_reshape_3d(context, taps, channels, UNFOLD_TAPS, rows));
    self->values[unfold->output] = ggml_cont_2d(context, taps, channels * UNFOLD_TAPS, rows);
}

const op_translator unfold_translator = {.translate = translate};
