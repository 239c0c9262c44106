#include "backend/reference/reference.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "backend/host/carry.h"
#include "backend/reference/ops/delta.h"
#include "backend/reference/common/arithmetic.h"
#include "backend/reference/ops/attend_whole.h"
#include "compute/op_facts.h"
#include "format/half.h"

/* A layer's part of a page is [head][position][key, value], as floats that have been
 * through the KV type. */
static size_t head_bytes(const void *context, const attend_op *attention)
{
    (void)context;
    return (size_t)PAGE_TOKENS * 2 * attention->head_size * sizeof(float);
}

typedef struct {
    const attend_op *op;
    const step *work;
    uint32_t layer;
} attention_call;

static float *stored_key(const reference *self, attention_call call, const step_span *span,
                         uint32_t kv_head, uint32_t position)
{
    const page_store *store = &self->host.store;
    uint32_t group = self->options.tower->layers[call.layer].group;
    page_id page = step_pages(call.work)[span->tables[group] + position / PAGE_TOKENS];
    uint8_t *part = page_store_page(store, group, page) +
                    store->layer_offsets[call.op->shares_kv ? call.op->kv_layer : call.layer];
    size_t slot = kv_head * PAGE_TOKENS + position % PAGE_TOKENS;
    return (float *)part + slot * 2 * call.op->head_size;
}

static void prepare_head(reference *self, const attend_op *attend, row_norm norm, float *head)
{
    reference_normalise(self, norm, head, head, attend->head_size);
    if (attend->rope)
        rope_apply(attend->rope, self->cosines, self->sines, head);
}

static void store_head(kv_type type, const float *head, size_t size, float *stored)
{
    float values[MAX_HEAD_SIZE] = {0};
    for (size_t i = 0; i < size; i++)
        values[i] = float_saturate_as_half(head[i]);
    if (type == KV_Q8_0) {
        uint8_t blocks[sizeof values];
        type_encode(TYPE_Q8_0, values, blocks, round_up(size, 32));
        type_decode(TYPE_Q8_0, blocks, values, round_up(size, 32));
    }
    for (size_t i = 0; i < size; i++)
        stored[i] = type == KV_F16 ? float_from_half(float_to_half(values[i])) : values[i];
}

static void store_row(reference *self, attention_call call, uint32_t row)
{
    const attend_op *attend = call.op;
    step_row place = self->rows[row];
    size_t size = attend->head_size;
    if (attend->rope)
        rope_turns_by_axis(span_rope(place.span, attend->rope), place.place.axes, self->cosines,
                           self->sines);
    for (uint32_t head = 0; attend->mode != ATTEND_STORE && head < attend->heads; head++)
        prepare_head(self, attend, attend->query_norm,
                     value_row(self, attend->query, row) + head * attend_query_stride(attend));
    for (uint32_t head = 0; attend_stores(attend) && head < attend->kv_heads; head++) {
        float *key = value_row(self, attend->key, row) + head * size;
        float *value = value_row(self, attend->value, row) + head * size;
        prepare_head(self, attend, attend->key_norm, key);
        reference_normalise(self, attend->value_norm, value, value, attend->head_size);
        float *stored = stored_key(self, call, place.span, head, place.position);
        store_head(self->options.key_type, key, size, stored);
        store_head(self->options.value_type, value, size, stored + size);
    }
}

static double score(const attend_op *attend, const float *query, const float *key)
{
    double sum = 0;
    for (size_t i = 0; i < attend->head_size; i++)
        sum += (double)query[i] * key[i];
    sum *= attend->scale;
    return attend->score_cap != 0 ? attend->score_cap * tanh(sum / attend->score_cap) : sum;
}

static void attend_head(reference *self, attention_call call, uint32_t row, uint32_t head)
{
    const tower *model = self->options.tower;
    const attend_op *attend = call.op;
    step_row place = self->rows[row];
    size_t size = attend->head_size;
    uint32_t kv_head = head / (attend->heads / attend->kv_heads);
    position_range seen =
        attend_range(attend, &model->groups[model->layers[call.layer].group], &place);
    const float *query = value_row(self, attend->query, row) + head * attend_query_stride(attend);

    double highest = -INFINITY;
    for (uint32_t at = seen.first; at < seen.end; at++)
        highest =
            fmax(highest, score(attend, query, stored_key(self, call, place.span, kv_head, at)) +
                              position_bias_at(&attend->bias, head, place.position, at));
    if (attend->sinks)
        weight_decode(attend->sinks, 0, self->weights);
    double total = attend->sinks ? exp(self->weights[head] - highest) : 0;
    memset(self->sums, 0, size * sizeof *self->sums);
    for (uint32_t at = seen.first; at < seen.end; at++) {
        const float *stored = stored_key(self, call, place.span, kv_head, at);
        double bias = position_bias_at(&attend->bias, head, place.position, at);
        double share = exp(score(attend, query, stored) + bias - highest);
        total += share;
        for (size_t i = 0; i < size; i++)
            self->sums[i] += share * stored[size + i];
    }
    float *output = value_row(self, attend->output, row) + head * size;
    for (size_t i = 0; i < size; i++)
        output[i] = (float)(self->sums[i] / total /
                            (attend->gated ? 1 + exp(-(double)query[size + i]) : 1));
}

static void run_row(reference *self, const op *current, const step *work, uint32_t layer_number,
                    uint32_t row)
{
    switch (current->kind) {
    case OP_ATTEND:
        for (uint32_t head = 0;
             current->attend.mode != ATTEND_STORE && head < current->attend.heads; head++)
            attend_head(self, (attention_call){&current->attend, work, layer_number}, row, head);
        break;
    case OP_ATTEND_WHOLE:
        reference_attend_whole(self, &current->attend_whole, row);
        break;
    case OP_POOL:
        reference_pool(self, current->pool, row);
        break;
    default:
        reference_run_rowwise(self, current, row);
    }
}

/* False for an op that takes its rows one at a time. */
static bool run_recurrent(reference *self, const op *current, const step *work, uint32_t number)
{
    if (current->kind == OP_DELTA)
        reference_delta(self, &current->delta, work, number);
    if (current->kind == OP_CARRY) {
        const carry_op *carry = &current->carry;
        size_t width = self->options.tower->value_widths[carry->input];
        carry_run(
            &self->host.store, work, number, carry,
            (carry_rows){self->values[carry->input], self->values[carry->output], width, width});
    }
    return current->kind == OP_DELTA || current->kind == OP_CARRY;
}

static void run_ops(reference *self, op_list list, const step *work, uint32_t layer_number,
                    uint32_t rows)
{
    for (const op *current = list.ops; current < list.ops + list.count; current++) {
        if (!step_runs(work, current) || run_recurrent(self, current, work, layer_number))
            continue;
        assert(work || current->kind != OP_ATTEND); /* A head has no step, and no state. */
        for (uint32_t row = 0; current->kind == OP_ATTEND && row < rows; row++)
            store_row(self, (attention_call){&current->attend, work, layer_number}, row);
        const atomic_bool *abandon = self->options.abandon;
        for (uint32_t row = 0; row < rows && !(abandon && *abandon); row++)
            run_row(self, current, work, layer_number, row);
    }
}

static bool run_head(backend *interface, uint32_t rows, const float *input, float *output,
                     baton_error *error)
{
    (void)error;
    reference *self = (reference *)interface;
    const tower *model = self->options.tower;
    memmove(self->values[VALUE_STREAM], input, rows * tower_stream_width(model) * sizeof *input);
    self->values[model->result] = output;
    run_ops(self, model->head, NULL, 0, rows);
    return true;
}

static bool run(backend *interface, const step *work, const float *input, float *output,
                baton_error *error)
{
    reference *self = (reference *)interface;
    const tower *model = self->options.tower;
    if (!step_check(work, model, self->options.limits, error))
        return false;
    uint32_t rows = work->count.rows;
    size_t row_bytes = model->value_widths[VALUE_STREAM] * sizeof(float);
    step_list_rows(work, self->rows);
    page_store_begin_step(&self->host.store, work);

    if (self->options.first_layer == 0 && model->input.count > 0)
        run_ops(self, model->input, work, 0, rows);
    else
        memcpy(self->values[VALUE_STREAM], input, rows * row_bytes);
    for (uint32_t i = self->options.first_layer; i < self->options.end_layer; i++)
        run_ops(self, step_layer_ops(work, &model->layers[i]), work, i, rows);
    if (self->options.end_layer < model->layer_count) {
        memcpy(output, self->values[VALUE_STREAM], rows * row_bytes);
        return true;
    }

    uint32_t outputs = 0;
    for (uint32_t row = 0; row < rows; row++) {
        if (!self->rows[row].is_output)
            continue;
        memmove(value_row(self, VALUE_STREAM, outputs), value_row(self, VALUE_STREAM, row),
                row_bytes);
        self->rows[outputs++] = self->rows[row];
    }
    if (self->options.head == HEAD_FOLLOWS)
        return run_head(interface, outputs, self->values[VALUE_STREAM], output, error);
    memcpy(output, self->values[VALUE_STREAM], outputs * row_bytes);
    return true;
}

static void close_reference(backend *interface)
{
    reference *self = (reference *)interface;
    page_store_close(&self->host.store);
    arena_free(&self->memory);
    free(self);
}

/* An expert's hidden row is no value of the tower. */
static size_t widest_matrix(op_list list)
{
    size_t widest = 0;
    for (const op *item = list.ops; item < list.ops + list.count; item++) {
        op_facts facts = op_facts_of(item);
        for (uint32_t i = 0; i < facts.weight_count; i++)
            widest = MAX(widest, facts.weights[i].items ? facts.weights[i].items->columns : 0);
    }
    return widest;
}

static size_t delta_floats(op_list list)
{
    for (const op *item = list.ops; item < list.ops + list.count; item++) {
        if (item->kind == OP_DELTA)
            return reference_delta_floats(&item->delta);
    }
    return 0;
}

static bool allocate(reference *self)
{
    const tower *model = self->options.tower;
    size_t rows = self->options.limits.rows;
    size_t widest = 0;
    size_t most_delta = 0;
    for (const layer *item = model->layers; item < model->layers + model->layer_count; item++) {
        widest = MAX(widest, MAX(widest_matrix(item->ops), widest_matrix(item->guess_ops)));
        most_delta = MAX(most_delta, delta_floats(item->ops));
    }
    for (value_id value = 0; value < model->value_count; value++) {
        size_t width = model->value_widths[value];
        widest = MAX(widest, width);
        self->values[value] =
            arena_alloc(&self->memory, value == model->result ? 0 : rows * width, sizeof(float));
        if (!self->values[value])
            return false;
    }
    self->rows = arena_alloc(&self->memory, rows, sizeof *self->rows);
    self->normed = arena_alloc(&self->memory, widest, sizeof(float));
    self->weights = arena_alloc(&self->memory, widest, sizeof(float));
    self->hidden = arena_alloc(&self->memory, widest, sizeof(float));
    self->cosines = arena_alloc(&self->memory, widest, sizeof(float));
    self->sines = arena_alloc(&self->memory, widest, sizeof(float));
    self->sums = arena_alloc(&self->memory, widest, sizeof(double));
    self->encoded = arena_alloc(&self->memory, widest, sizeof(float));
    self->delta_scratch = arena_alloc(&self->memory, most_delta, sizeof(float));
    return self->delta_scratch && self->rows && self->normed && self->weights && self->hidden &&
           self->cosines && self->sines && self->sums && self->encoded;
}

backend *reference_open(const backend_options *options, baton_error *error)
{
    reference *self = calloc(1, sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    self->options = *options;
    self->host.interface = (backend){.description = "reference",
                                     .weights_in_place = true,
                                     .run = run,
                                     .run_head = run_head,
                                     .close = close_reference};
    if (!page_store_open(&self->host.store, options, head_bytes, NULL, error) ||
        !(allocate(self) || error_no_memory(error))) {
        close_reference(&self->host.interface);
        return NULL;
    }
    host_backend_share_pages(&self->host);
    return &self->host.interface;
}
