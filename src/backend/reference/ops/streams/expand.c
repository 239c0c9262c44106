#include "backend/reference/common/arithmetic.h"

typedef double stream_shares[MAX_STREAMS][MAX_STREAMS]; /* By [from][to]. */

static void shares_balance(stream_shares shares, size_t streams, bool entering, double epsilon)
{
    for (size_t own = 0; own < streams; own++) {
        double sum = epsilon;
        for (size_t other = 0; other < streams; other++)
            sum += entering ? shares[other][own] : shares[own][other];
        for (size_t other = 0; other < streams; other++)
            *(entering ? &shares[other][own] : &shares[own][other]) /= sum;
    }
}

static void shares_find(reference *self, const expand_op *expand, uint32_t row, size_t streams,
                        stream_shares shares)
{
    for (size_t from = 0; from < streams; from++) {
        double highest = -INFINITY;
        double total = 0;
        for (size_t to = 0; to < streams; to++) {
            shares[from][to] =
                reference_stream_score(self, &expand->scores, row, 2, (2 + from) * streams + to);
            highest = fmax(highest, shares[from][to]);
        }
        for (size_t to = 0; to < streams; to++)
            total += exp(shares[from][to] - highest);
        for (size_t to = 0; to < streams; to++)
            shares[from][to] = exp(shares[from][to] - highest) / total + expand->scores.epsilon;
    }
    for (uint32_t turn = 1; turn < 2 * expand->rounds; turn++)
        shares_balance(shares, streams, turn % 2, expand->scores.epsilon);
}

static double gate_of(reference *self, const expand_op *expand, uint32_t row, size_t streams,
                      size_t stream)
{
    size_t width = self->options.tower->value_widths[expand->input];
    const float *gates = value_row(self, expand->gates, row);
    if (expand->kind == EXPAND_COPIED)
        return 1;
    if (expand->kind == EXPAND_GATED)
        return 2 * (double)gates[stream];
    if (expand->kind == EXPAND_SCORED)
        return 2 * sigmoid(reference_stream_score(self, &expand->scores, row, 1, streams + stream));
    double match = 0;
    for (size_t i = 0; i < width; i++)
        match += gates[stream * width + i] / sqrt((double)width);
    return sigmoid(((match > 0) - (match < 0)) * sqrt(fmax(fabs(match), EXPAND_LEAST_MATCH)));
}

static void run_row(reference *self, const op *current, uint32_t row)
{
    const expand_op *expand = &current->expand;
    const uint32_t *widths = self->options.tower->value_widths;
    size_t width = widths[expand->input];
    size_t streams = widths[expand->output] / width;
    float *output = value_row(self, expand->output, row);
    stream_shares shares = {0};
    if (expand->kind == EXPAND_SCORED)
        shares_find(self, expand, row, streams, shares);
    memcpy(self->hidden, output, streams * width * sizeof *output);
    for (size_t to = 0; to < streams; to++) {
        double gate = gate_of(self, expand, row, streams, to);
        for (size_t i = 0; i < width; i++) {
            double sum = gate * value_row(self, expand->input, row)[i];
            if (expand->kind == EXPAND_GATED)
                sum += self->hidden[to * width + i];
            for (size_t from = 0; expand->kind == EXPAND_SCORED && from < streams; from++)
                sum += shares[from][to] * self->hidden[from * width + i];
            output[to * width + i] = (float)sum;
        }
    }
}

const reference_op reference_expand = {.run_row = run_row};
