#include <math.h>

#include "backend/ggml/common/arithmetic.h"
#include "backend/ggml/common/runs.h"
#include "backend/ggml/common/versions.h"

#define STATE_UNIT 128 /* GPUs have kernels for one or two of these, so B and C get zeros. */

enum {
    PART_TAPE,    /* A row has `mixed`, and then the steps. */
    PART_MATRICES /* A row for each page. */
};

enum {
    INPUT_X,
    INPUT_STEPS,
    INPUT_B,
    INPUT_C,
};

static void write_rates(const void *subject, uint32_t heads, float *values)
{
    const scan_op *scan = subject;
    weight_decode(scan->rates, 0, values);
    for (uint32_t head = 0; scan->rates_are_logs && head < heads; head++)
        values[head] = -expf(values[head]);
}

static void write_counting(const batch *work, const graph_input *input, void *bytes)
{
    (void)work;
    for (uint32_t i = 0; i < input->number; i++)
        ((uint32_t *)bytes)[i] = i;
}

static node *advance(translation *self, const void *subject, node *const *inputs, node *matrices)
{
    const scan_op *scan = subject;
    struct ggml_context *context = self->context;
    node *x = inputs[INPUT_X];
    uint32_t spans = (uint32_t)x->ne[3];
    node *rates = weights_constant(self->weights, write_rates, scan, scan->heads, 1, scan->heads);
    node *ids =
        input_of(self, (graph_input){write_counting, .number = spans}, GGML_TYPE_I32, spans, 1);
    matrices =
        ggml_reshape_4d(context, matrices, inputs[INPUT_B]->ne[0], x->ne[0], scan->heads, spans);
    node *steps = ggml_reshape_3d(context, inputs[INPUT_STEPS], scan->heads, x->ne[2], spans);
    return selective_scan(context, matrices, x, steps, rates, inputs[INPUT_B], inputs[INPUT_C],
                          ids);
}

/* [padded, heads, rows], from the columns that start at `first`. */
static node *heads_padded(translation *self, node *rows, size_t first, size_t heads, size_t size,
                          size_t padded)
{
    node *part = heads_split(self, columns_slice(self, rows, first, heads * size), heads);
    return heads_split(self, heads_merge(self, part, padded), heads);
}

static matrix_recurrence recurrence_of(translation *self, const scan_op *scan, node *places)
{
    size_t head_floats = scan_layout_of(scan).head_floats;
    size_t size = scan->state_size;
    size_t padded = round_up(size, STATE_UNIT);
    size_t b = scan_width(scan);
    node *steps =
        ggml_add(self->context, columns_slice(self, places, scan_channels(scan), scan->heads),
                 weights_floats(self->weights, scan->step_biases));
    return (matrix_recurrence){
        .inputs = {[INPUT_X] =
                       heads_padded(self, places, 0, scan->heads, scan->head_size, head_floats),
                   [INPUT_STEPS] = heads_split(self, steps, scan->heads),
                   [INPUT_B] = heads_padded(self, places, b, scan->groups, size, padded),
                   [INPUT_C] = heads_padded(self, places, b + scan->groups * size, scan->groups,
                                            size, padded)},
        .output_floats = head_floats * scan->heads,
        .advance = advance,
        .subject = scan};
}

static void translate(translation *self, const op *current)
{
    const scan_op *scan = &current->scan;
    struct ggml_context *context = self->context;
    const page_part *parts = parts_of(self, current);
    node *rows = ggml_concat(context, self->values[scan->mixed], self->values[scan->steps], 0);
    node *places = tape_advance(self, parts[PART_TAPE].tensor, rows, 0);
    if (places != rows)
        places = looked_up(self, places, LIST_WINDOWS, 0);
    matrix_recurrence call = recurrence_of(self, scan, places);
    call.stored = parts[PART_MATRICES].tensor;
    node *output = heads_split(self, runs_translate(self, &call), scan->heads);

    node *x = heads_split(self, columns_slice(self, rows, 0, scan_width(scan)), scan->heads);
    node *skips = heads_split(self, weights_floats(self->weights, scan->skips), scan->heads);
    output = ggml_add(context, heads_merge(self, output, scan->head_size),
                      heads_merge(self, ggml_mul(context, x, skips), scan->head_size));
    output = ggml_swiglu_split(context, self->values[scan->gate], output);
    output = normalised(self, scan->norm, heads_split(self, output, scan->groups));
    self->values[scan->output] = heads_merge(self, output, (size_t)output->ne[0]);
}

static void declare_state(device_state *state, uint32_t layer_number, const op *current)
{
    const scan_op *scan = &current->scan;
    page_part *parts = state_parts(state, layer_number, current);
    if (parts[PART_TAPE].tensor)
        return;
    size_t floats = scan_layout_of(scan).head_floats * round_up(scan->state_size, STATE_UNIT);
    parts[PART_TAPE] = tape_declare(state, scan_channels(scan) + scan->heads, 0);
    parts[PART_MATRICES] =
        state_declare(state, parts[PART_TAPE].group, GGML_TYPE_F32, floats * scan->heads, 1, 0);
}

const op_translator scan_translator = {.translate = translate,
                                       .plan = tape_plan,
                                       .declare_state = declare_state,
                                       .more_tensors = runs_more_tensors};
