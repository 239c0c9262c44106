#include "backend/ggml/common/tape.h"

static void translate(translation *self, const op *current)
{
    const carry_op *carry = &current->carry;
    node *tape = parts_of(self, current)->tensor;
    node *input = self->values[carry->input];
    if (!step_is_guess(self->work->work)) {
        self->values[carry->output] =
            looked_up(self, tape_advance(self, tape, input, 1), LIST_PREVIOUS, 1);
    } else if (carry->keeps) {
        run_now(self, ggml_set_rows(self->context, tape, input, list_of(self, LIST_GUESS_KEPT, 1)));
    } else {
        self->values[carry->output] = looked_up(self, tape, LIST_GUESS_READ, 1);
        run_now(self, self->values[carry->output]);
    }
}

static void declare_state(device_state *state, uint32_t layer_number, const op *current)
{
    page_part *tape = state_parts(state, layer_number, current);
    if (!tape->tensor)
        *tape = tape_declare(state, state->options->tower->value_widths[current->carry.input], 1);
}

const op_translator carry_translator = {
    .translate = translate, .plan = tape_plan, .declare_state = declare_state};
