#include "backend/reference/common/arithmetic.h"

#include <math.h>
#include <string.h>

void reference_normalise(reference *self, row_norm norm, const float *input, float *output,
                         uint32_t width)
{
    if (norm.kind == NORM_NONE) {
        memmove(output, input, width * sizeof *output);
        return;
    }
    double mean = 0;
    for (uint32_t i = 0; norm.kind == NORM_LAYER && i < width; i++)
        mean += (double)input[i] / width;
    double squares = 0;
    for (uint32_t i = 0; i < width; i++)
        squares += (input[i] - mean) * (input[i] - mean);
    double scale = 1 / sqrt(squares / width + norm.epsilon);
    if (norm.gain)
        weight_decode(norm.gain, 0, self->weights);
    for (uint32_t i = 0; i < width; i++)
        output[i] = (float)((input[i] - mean) * scale * (norm.gain ? self->weights[i] : 1));
    if (norm.bias)
        weight_decode(norm.bias, 0, self->weights);
    for (uint32_t i = 0; norm.bias && i < width; i++)
        output[i] += self->weights[i];
}

double reference_activate(activation function, double x)
{
    switch (function.kind) {
    case ACTIVATION_NONE:
        break;
    case ACTIVATION_SILU:
        return x / (1 + exp(-x));
    case ACTIVATION_GELU:
        return x * (1 + erf(x * M_SQRT1_2)) / 2;
    case ACTIVATION_GELU_TANH:
        return x * (1 + tanh(GELU_TANH_SLOPE * (x + GELU_TANH_CUBE * x * x * x))) / 2;
    case ACTIVATION_RELU:
        return x < 0 ? 0 : x;
    case ACTIVATION_TANH:
        return tanh(x);
    case ACTIVATION_SIGMOID:
        return 1 / (1 + exp(-x));
    case ACTIVATION_SOFT_CAP:
        return function.limit * tanh(x / function.limit);
    case ACTIVATION_CLAMPED_SWISH:
        x = x > function.limit ? function.limit : x;
        return x / (1 + exp(-CLAMPED_SWISH_SLOPE * x));
    }
    return x;
}

static double apply_gate(activation function, double gate, double value)
{
    if (function.kind == ACTIVATION_CLAMPED_SWISH)
        value = 1 + (fabs(value) > function.limit ? copysign(function.limit, value) : value);
    return reference_activate(function, gate) * value;
}

/* One of an array of matrices, and the same row of its biases. */
typedef struct {
    const weight *matrices;
    const weight *biases;
    uint32_t index;
} factor;

/* One output of matrix * input + bias. */
static double multiply(reference *self, factor by, const float *input, uint32_t output)
{
    const weight *matrix = &by.matrices[by.index];
    weight_decode(matrix, output, self->weights);
    if (matrix->run_type != matrix->type) {
        type_encode(matrix->run_type, self->weights, self->encoded, matrix->columns);
        type_decode(matrix->run_type, self->encoded, self->weights, matrix->columns);
    }
    double sum = 0;
    for (uint32_t i = 0; i < matrix->columns; i++)
        sum += (double)self->weights[i] * input[i];
    if (!by.biases)
        return sum;
    weight_decode(by.biases, by.index, self->weights);
    return sum + self->weights[output];
}

static void multiply_gated(reference *self, factor gate, factor up, activation function,
                           float *output)
{
    for (uint32_t i = 0; i < gate.matrices->rows; i++) {
        double opening = multiply(self, gate, self->normed, i);
        output[i] = (float)apply_gate(function, opening, multiply(self, up, self->normed, i));
    }
}

/* Leaves the row in self->normed. */
static void read_input(reference *self, row_norm norm, value_id input, uint32_t row)
{
    reference_normalise(self, norm, value_row(self, input, row), self->normed,
                        self->options.tower->value_widths[input]);
}

static double scaled(double value, float scale)
{
    return scale != 0 ? value * scale : value;
}

static void run_embed(reference *self, const embed_op *embed, uint32_t row)
{
    float *output = value_row(self, embed->output, row);
    const float *given = embed_given(embed, &self->rows[row]);
    if (given) {
        memcpy(output, given, embed->table->columns * sizeof *output);
        return;
    }
    weight_decode(embed->table, embed_table_row(embed, &self->rows[row]), self->weights);
    for (uint32_t i = 0; i < embed->table->columns; i++) {
        double found = scaled(self->weights[i], embed->scale);
        output[i] = (float)(embed->accumulate ? output[i] + found : found);
    }
}

static void run_project(reference *self, const project_op *project, uint32_t row)
{
    read_input(self, project->norm, project->input, row);
    for (uint32_t p = 0; p < project->part_count; p++) {
        const projection *part = &project->parts[p];
        float *output = value_row(self, part->output, row);
        for (uint32_t i = 0; i < part->matrix->rows; i++) {
            double product = multiply(self, (factor){part->matrix, part->bias, 0}, self->normed, i);
            product = reference_activate(part->activation, product);
            output[i] = (float)(part->accumulate ? output[i] + product : product);
        }
    }
}

static void run_gated(reference *self, const gated_op *gated, uint32_t row)
{
    read_input(self, gated->norm, gated->input, row);
    multiply_gated(self, (factor){gated->gate, gated->gate_bias, 0},
                   (factor){gated->up, gated->up_bias, 0}, gated->activation,
                   value_row(self, gated->output, row));
}

static void run_combine(reference *self, const combine_op *combine, uint32_t row)
{
    const uint32_t *widths = self->options.tower->value_widths;
    read_input(self, combine->norm, combine->input, row);
    const float *operand = value_row(self, combine->operand, row);
    for (uint32_t i = 0; i < widths[combine->output]; i++) {
        double value = reference_activate(combine->activation, self->normed[i]);
        if (combine->join != JOIN_NONE) {
            double other = operand[widths[combine->operand] > 1 ? i : 0];
            value = combine->join == JOIN_ADD ? value + other : value * other;
        }
        value_row(self, combine->output, row)[i] = (float)scaled(value, combine->scale);
    }
}

static bool is_chosen(const experts_op *experts, const float *scores, uint32_t expert)
{
    uint32_t better = 0;
    for (uint32_t other = 0; other < experts->count; other++)
        better +=
            scores[other] > scores[expert] || (scores[other] == scores[expert] && other < expert);
    return better < experts->chosen;
}

static double share_of(reference *self, const experts_op *experts, const float *scores,
                       uint32_t expert)
{
    double total = 0;
    for (uint32_t other = 0; other < experts->count; other++) {
        if (!experts->renormalise || is_chosen(experts, scores, other))
            total += exp((double)scores[other] - scores[expert]);
    }
    if (!experts->scales)
        return 1 / total;
    weight_decode(experts->scales, 0, self->weights);
    return self->weights[expert] / total;
}

static void run_experts(reference *self, const experts_op *experts, uint32_t row)
{
    read_input(self, experts->norm, experts->input, row);
    const float *scores = value_row(self, experts->scores, row);
    float *output = value_row(self, experts->output, row);
    uint32_t width = experts->down.matrices->rows;
    for (uint32_t i = 0; i < width; i++)
        self->sums[i] = experts->accumulate ? output[i] : 0;
    for (uint32_t expert = 0; expert < experts->count; expert++) {
        if (!is_chosen(experts, scores, expert))
            continue;
        multiply_gated(self, (factor){experts->gate.matrices, experts->gate.biases, expert},
                       (factor){experts->up.matrices, experts->up.biases, expert},
                       experts->activation, self->hidden);
        double share = share_of(self, experts, scores, expert);
        factor down = {experts->down.matrices, experts->down.biases, expert};
        for (uint32_t i = 0; i < width; i++)
            self->sums[i] += share * multiply(self, down, self->hidden, i);
    }
    for (uint32_t i = 0; i < width; i++)
        output[i] = (float)self->sums[i];
}

void reference_run_rowwise(reference *self, const op *current, uint32_t row)
{
    switch (current->kind) {
    case OP_EMBED:
        run_embed(self, &current->embed, row);
        break;
    case OP_PROJECT:
        run_project(self, &current->project, row);
        break;
    case OP_GATED:
        run_gated(self, &current->gated, row);
        break;
    case OP_COMBINE:
        run_combine(self, &current->combine, row);
        break;
    case OP_EXPERTS:
        run_experts(self, &current->experts, row);
        break;
    default:
        break;
    }
}
