#include "backend/ggml/common/arithmetic.h"
#include "backend/ggml/common/tape.h"

/* The newest tap first. */
static void write_filters(const void *subject, uint32_t width, float *values)
{
    const convolve_op *convolve = subject;
    for (size_t age = 0; age < convolve->taps; age++)
        weight_decode(convolve->filters, convolve_filter_row(convolve, age), values + age * width);
    for (size_t i = 0; convolve->adds_input && i < width; i++)
        values[i] += 1;
}

/* A row for each channel, the oldest tap first. */
static void write_channel_filters(const void *subject, uint32_t width, float *values)
{
    const convolve_op *convolve = subject;
    for (size_t channel = 0; channel < width; channel++) {
        for (size_t age = convolve->taps; age-- > 0;)
            *values++ =
                weight_element(convolve->filters, convolve_filter_row(convolve, age), channel) +
                convolve->filters->offset + (float)(age == 0 && convolve->adds_input);
    }
}

/* `windows` and the result are [channels, taps, rows]. */
static node *row_filtered(translation *self, const convolve_op *convolve, node *windows)
{
    struct ggml_context *context = self->context;
    int64_t heads = convolve->heads;
    int64_t rows = windows->ne[2];
    node *filters = heads_split(self, self->values[convolve->row_filters], convolve->heads);
    filters = ggml_cont(context, ggml_transpose(context, filters));
    node *terms = ggml_mul(
        context,
        ggml_reshape_3d(context, windows, windows->ne[0] / heads, heads * convolve->taps, rows),
        ggml_reshape_3d(context, filters, 1, heads * convolve->taps, rows));
    return ggml_reshape(context, terms, windows);
}

static node *convolved(translation *self, const convolve_op *convolve, node *timelines)
{
    struct ggml_context *context = self->context;
    uint32_t width = convolve->filters->columns;
    uint32_t taps = convolve->taps;
    node *bias = weights_floats(self->weights, convolve->bias);
    if (!convolve->heads && tape_can_convolve(self, timelines, taps))
        return tape_convolve(
            self, timelines,
            weights_constant(self->weights, write_channel_filters, convolve, width, taps, width),
            bias, convolve->activation, LIST_ROW_STARTS);
    node *windows = looked_up(self, timelines, LIST_ROW_WINDOWS, taps - 1);
    windows = ggml_reshape_3d(context, windows, width, taps, windows->ne[1] / taps);
    node *terms =
        ggml_mul(context, windows,
                 weights_constant(self->weights, write_filters, convolve, width, width, taps));
    if (convolve->heads)
        terms = ggml_add(context, terms, row_filtered(self, convolve, windows));
    node *sums = heads_sum(self, terms);
    return activated(context, convolve->activation, bias ? ggml_add(context, sums, bias) : sums);
}

static void translate(translation *self, const op *current)
{
    const convolve_op *convolve = &current->convolve;
    struct ggml_context *context = self->context;
    node *x = self->values[convolve->input];
    if (convolve->gates_input)
        x = ggml_mul(context, x, self->values[convolve->input_gate]);
    x = convolved(self, convolve,
                  tape_advance(self, parts_of(self, current)->tensor, x, convolve->taps - 1));
    if (convolve->gates_output)
        x = ggml_mul(context, x, self->values[convolve->output_gate]);
    if (convolve->scale != 0)
        x = ggml_scale(context, x, convolve->scale);
    value_write(self, convolve->output, x, convolve->accumulate);
}

static void declare_state(device_state *state, uint32_t layer_number, const op *current)
{
    const convolve_op *convolve = &current->convolve;
    page_part *tape = state_parts(state, layer_number, current);
    if (!tape->tensor)
        *tape = tape_declare(state, convolve->filters->columns, convolve->taps - 1);
}

static size_t more_tensors(const batch *work, const op *current)
{
    (void)work;
    return OP_TENSORS + 2 * (size_t)current->convolve.taps;
}

const op_translator convolve_translator = {.translate = translate,
                                           .plan = tape_plan,
                                           .declare_state = declare_state,
                                           .more_tensors = more_tensors};
