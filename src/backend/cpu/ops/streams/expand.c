#include <math.h>

#include "backend/cpu/common/streams.h"

enum {
    RUN_COLUMNS = 256,
    MATCH_LANES = 16,
};

typedef struct {
    const workspace *space;
    const expand_op *op;
    loaded_scores scores;
    size_t width; /* Of a stream. */
    size_t streams;
} expand_call;

/* `own` and `other` are the steps between streams: (MAX_STREAMS, 1) for the shares that leave each,
 * and the reverse for those that enter. */
static void shares_balance(const expand_call *call, float *shares, size_t own, size_t other,
                           float epsilon)
{
    for (size_t stream = 0; stream < call->streams; stream++, shares += own) {
        float sum = 0;
        for (size_t i = 0; i < call->streams; i++)
            sum += shares[i * other];
        float inverse = 1 / (sum + epsilon);
        for (size_t i = 0; i < call->streams; i++)
            shares[i * other] *= inverse;
    }
}

/* By [from][to], with MAX_STREAMS to a row. */
static void shares_find(const expand_call *call, uint32_t row, float *shares)
{
    size_t streams = call->streams;
    float epsilon = call->op->scores.epsilon;
    for (size_t from = 0; from < streams; from++) {
        float *leaving = shares + from * MAX_STREAMS;
        float highest = -INFINITY;
        for (size_t to = 0; to < streams; to++) {
            leaving[to] = stream_score(&call->scores, row, 2, (2 + from) * streams + to);
            highest = MAX(highest, leaving[to]);
        }
        for (size_t to = 0; to < streams; to++)
            leaving[to] = exp_f32(leaving[to] - highest);
    }
    shares_balance(call, shares, MAX_STREAMS, 1, 0);
    for (size_t i = 0; i < streams * MAX_STREAMS; i++)
        shares[i] += epsilon;
    for (uint32_t round = 0; round < call->op->rounds; round++) {
        if (round > 0)
            shares_balance(call, shares, MAX_STREAMS, 1, epsilon);
        shares_balance(call, shares, 1, MAX_STREAMS, epsilon);
    }
}

static float match_gate(const float *products, size_t width)
{
    float sums[MATCH_LANES] = {0};
    for (size_t at = 0; at < width; at += MATCH_LANES)
        add_floats(sums, products + at, MIN(width - at, MATCH_LANES));
    float match = 0;
    for (size_t lane = 0; lane < MATCH_LANES; lane++)
        match += sums[lane];
    match /= sqrtf((float)width);
    float root = sqrtf(MAX(fabsf(match), EXPAND_LEAST_MATCH));
    return sigmoid_f32((float)((match > 0) - (match < 0)) * root);
}

static float gate_of(const expand_call *call, uint32_t row, size_t stream)
{
    const float *gates = workspace_row(call->space, call->op->gates, row);
    switch (call->op->kind) {
    case EXPAND_COPIED:
        break;
    case EXPAND_GATED:
        return 2 * gates[stream];
    case EXPAND_MATCHED:
        return match_gate(gates + stream * call->width, call->width);
    case EXPAND_SCORED:
        return 2 * sigmoid_f32(stream_score(&call->scores, row, 1, call->streams + stream));
    }
    return 1;
}

static void expand_columns(const void *context, uint32_t row, size_t first, size_t end)
{
    const expand_call *call = context;
    expand_kind kind = call->op->kind;
    const float *input = workspace_row(call->space, call->op->input, row);
    float *output = workspace_row(call->space, call->op->output, row);
    float gates[MAX_STREAMS];
    float shares[MAX_STREAMS * MAX_STREAMS] = {0};
    size_t mixed = kind == EXPAND_SCORED ? call->streams : 0;
    for (size_t stream = 0; stream < call->streams; stream++)
        gates[stream] = gate_of(call, row, stream);
    if (mixed)
        shares_find(call, row, shares);
    for (size_t at = first; at < end; at += RUN_COLUMNS) {
        size_t count = MIN(end - at, RUN_COLUMNS);
        float before[MAX_STREAMS][RUN_COLUMNS];
        for (size_t from = 0; from < mixed; from++)
            memcpy(before[from], output + from * call->width + at, count * sizeof(float));
        for (size_t to = 0; to < call->streams; to++) {
            float *stream = output + to * call->width + at;
            if (kind != EXPAND_GATED)
                memset(stream, 0, count * sizeof *stream);
            add_share(stream, gates[to], input + at, count);
            for (size_t from = 0; from < mixed; from++)
                add_share(stream, shares[from * MAX_STREAMS + to], before[from], count);
        }
    }
}

static void run(const workspace *space, const op *current)
{
    const expand_op *expand = &current->expand;
    size_t width = space->widths[expand->input];
    expand_call call = {space, expand, scores_load(space, &expand->scores), width,
                        space->widths[expand->output] / width};
    columns_run(space, width, expand_columns, &call);
}

const cpu_op cpu_expand = {.run = run};
