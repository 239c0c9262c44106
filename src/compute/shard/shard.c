/* Ops are divided in their order. A value that some op has written in parts stays so until an op
 * needs other columns than its rank has, and then all such values go in one gather. Which are in
 * parts depends on the shares and never on the rank, so all ranks gather at the same places. */
#include "compute/shard/shard.h"

#include <stdlib.h>

#include "compute/shard/parts.h"

typedef struct {
    part_maker parts;
    const rank_shares *ranks;
    uint32_t rank;
    op *next;             /* In the shard: the one that is being divided. */
    const op *source;     /* The same in the whole tower... */
    const op *source_end; /* ...and the end of its list. */
    op_gathers pending;
} divider;

/* ---- Values that are in parts ---- */

static op_gathers *gathers_of(const divider *self, const op *item)
{
    return &self->parts.shard->gathers[item - self->parts.shard->ops];
}

/* Gathers them after the op before this one. */
static void pending_gather(divider *self)
{
    if (self->pending.count == 0)
        return;
    op_gathers *last = gathers_of(self, self->next - 1);
    last->count = self->pending.count;
    memcpy(last->values, self->pending.values, sizeof last->values);
    self->pending.count = 0;
}

static divided_value *pending_find(divider *self, value_id value)
{
    for (uint32_t i = 0; i < self->pending.count; i++) {
        if (self->pending.values[i].value == value)
            return &self->pending.values[i];
    }
    return NULL;
}

/* Each rank needs those columns of it, or with NULL all. An op asks before it writes anything. */
static void value_need(divider *self, value_id value, const division *columns)
{
    const divided_value *held = pending_find(self, value);
    if (held && !(columns && division_equals(held->columns, columns)))
        pending_gather(self);
}

/* No later op reads what it holds now. */
static void value_drop(divider *self, value_id value)
{
    divided_value *held = pending_find(self, value);
    if (held)
        *held = self->pending.values[--self->pending.count];
}

static value_id value_own(divider *self, value_id value, const division *columns)
{
    return part_of_value(&self->parts, value, columns->parts[self->rank].first);
}

static value_id value_write(divider *self, value_id value, const division *columns)
{
    value_drop(self, value);
    const division *kept = division_is_whole(columns) ? NULL : part_division(&self->parts, columns);
    if (kept)
        self->pending.values[self->pending.count++] = (divided_value){value, kept};
    return value_own(self, value, columns);
}

/* ---- Attention ---- */

/* By column, what each rank reads and writes. */
typedef struct {
    index_range heads; /* These two are this rank's own. */
    index_range kv_heads;
    division query;
    division key;
    division value;
    division output;
} attention_parts;

static attention_parts attention_divide(const divider *self, uint32_t heads, uint32_t query_stride,
                                        kv_shape shape)
{
    division queries = divide_queries(self->ranks, heads, shape.heads);
    division stored = divide_items(self->ranks, shape.heads);
    return (attention_parts){queries.parts[self->rank],
                             stored.parts[self->rank],
                             division_scale(queries, query_stride),
                             division_scale(stored, shape.key_size),
                             division_scale(stored, shape.value_size),
                             division_scale(queries, shape.value_size)};
}

static attention_parts attend_parts(const divider *self, const attend_op *attend)
{
    return attention_divide(self, attend->heads, (uint32_t)attend_query_stride(attend),
                            (kv_shape){attend->kv_heads, attend->key_size, attend->value_size});
}

static attention_parts whole_parts(const divider *self, const attend_whole_op *attend)
{
    return attention_divide(self, attend->heads, attend->key_size,
                            (kv_shape){attend->kv_heads, attend->key_size, attend->value_size});
}

typedef struct {
    value_id *value; /* NULL if the op does not read it. */
    const division *columns;
} head_input;

/* Attention overwrites them. */
static void inputs_take(divider *self, const head_input inputs[3])
{
    for (int i = 0; i < 3; i++) {
        if (inputs[i].value)
            value_need(self, *inputs[i].value, inputs[i].columns);
    }
    for (int i = 0; i < 3; i++) {
        if (!inputs[i].value)
            continue;
        value_drop(self, *inputs[i].value);
        *inputs[i].value = value_own(self, *inputs[i].value, inputs[i].columns);
    }
}

static position_bias position_bias_from(position_bias bias, uint32_t head)
{
    if (bias.values)
        bias.values = position_bias_of(&bias, head) - bias.reach;
    return bias;
}

static bool reads_queries(const attend_op *attend)
{
    return attend->mode != ATTEND_STORE;
}

static bool reads_values(const attend_op *attend)
{
    return attend_stores(attend) && !attend->is_latent;
}

static void attend_divide(divider *self, attend_op *attend)
{
    attention_parts parts = attend_parts(self, attend);
    if (attend->has_row_sinks || attend->query_bias.table || attend->selection.chosen)
        pending_gather(self);
    if (reads_queries(attend))
        value_need(self, attend->output, &parts.output);
    inputs_take(self, (head_input[]){{reads_queries(attend) ? &attend->query : NULL, &parts.query},
                                     {attend_stores(attend) ? &attend->key : NULL, &parts.key},
                                     {reads_values(attend) ? &attend->value : NULL, &parts.value}});
    if (reads_queries(attend))
        attend->output = value_write(self, attend->output, &parts.output);
    uint32_t first = parts.heads.first;
    attend->sinks = part_of_floats(&self->parts, attend->sinks, attend->heads, parts.heads);
    if (attend->has_row_sinks)
        attend->row_sinks = part_of_value(&self->parts, attend->row_sinks, first);
    if (attend->query_bias.table)
        attend->query_bias.shares = part_of_value(&self->parts, attend->query_bias.shares,
                                                  first * attend->query_bias.table->rows);
    attend->bias = position_bias_from(attend->bias, first);
    attend->heads = range_size(parts.heads);
    attend->kv_heads = range_size(parts.kv_heads);
}

static void whole_divide(divider *self, attend_whole_op *attend)
{
    attention_parts parts = whole_parts(self, attend);
    value_need(self, attend->output, &parts.output);
    inputs_take(self, (head_input[]){{&attend->query, &parts.query},
                                     {&attend->key, &parts.key},
                                     {&attend->value, &parts.value}});
    attend->output = value_write(self, attend->output, &parts.output);
    attend->bias = position_bias_from(attend->bias, parts.heads.first);
    attend->heads = range_size(parts.heads);
    attend->kv_heads = range_size(parts.kv_heads);
}

static division heads_input(const divider *self, const project_heads_op *project)
{
    return division_scale(divide_items(self->ranks, project->heads),
                          project->matrices->columns + project->kept);
}

static void heads_divide(divider *self, project_heads_op *project)
{
    division heads = divide_items(self->ranks, project->heads);
    division input = heads_input(self, project);
    division output = division_scale(heads, project->matrices->rows + project->kept);
    value_need(self, project->input, &input);
    value_need(self, project->output, &output);
    value_drop(self, project->input);
    project->input = value_own(self, project->input, &input);
    project->output = value_write(self, project->output, &output);
    project->matrices += heads.parts[self->rank].first;
    project->heads = range_size(heads.parts[self->rank]);
}

/* ---- Products ---- */

static division undivided(const divider *self, uint32_t rows)
{
    return division_scale(divide_items(self->ranks, 1), rows);
}

/* Whether the op is one that wants the value's columns dealt in some way, which is then given. A
 * router's few scores are sooner computed than gathered. */
static bool op_wants(const divider *self, const op *item, value_id value, division *columns)
{
    if (item->kind == OP_ROUTE && item->route.scores == value) {
        *columns = undivided(self, item->route.count);
        return true;
    }
    if (item->kind == OP_PROJECT_HEADS && item->project_heads.input == value) {
        *columns = heads_input(self, &item->project_heads);
        return true;
    }
    const attend_op *attend = &item->attend;
    const attend_whole_op *whole = &item->attend_whole;
    bool is_whole = item->kind == OP_ATTEND_WHOLE;
    if (item->kind != OP_ATTEND && !is_whole)
        return false;
    bool query = is_whole ? whole->query == value : reads_queries(attend) && attend->query == value;
    bool key = is_whole ? whole->key == value : attend_stores(attend) && attend->key == value;
    bool stored = is_whole ? whole->value == value : reads_values(attend) && attend->value == value;
    attention_parts parts = is_whole ? whole_parts(self, whole) : attend_parts(self, attend);
    *columns = query ? parts.query : key ? parts.key : parts.value;
    return query || key || stored;
}

static division rows_divide(const divider *self, const weight *matrix)
{
    return matrix->transpose || matrix->rows < self->ranks->count
               ? undivided(self, matrix->rows)
               : divide_rows(self->ranks, matrix->rows);
}

/* As a later op will read them, which spares a gather. Any other division would be right too. */
static division output_divide(const divider *self, const weight *matrix, value_id output)
{
    division wanted;
    for (const op *later = self->source + 1; !matrix->transpose && later < self->source_end;
         later++) {
        if (op_wants(self, later, output, &wanted) &&
            wanted.parts[wanted.count - 1].end == matrix->rows)
            return wanted;
    }
    return rows_divide(self, matrix);
}

static void product_divide(divider *self, const weight **matrices, uint32_t count,
                           const weight **biases, const division *rows)
{
    if (!*matrices)
        return;
    *biases = part_of_floats(&self->parts, *biases, (*matrices)->rows, rows->parts[self->rank]);
    *matrices = part_of_rows(&self->parts, *matrices, count, rows->parts[self->rank]);
}

static void project_divide(divider *self, project_op *project)
{
    division rows[PROJECT_MAX_PARTS];
    value_need(self, project->input, NULL);
    for (uint32_t i = 0; i < project->part_count; i++) {
        rows[i] = output_divide(self, project->parts[i].matrix, project->parts[i].output);
        value_need(self, project->parts[i].output, &rows[i]);
    }
    for (uint32_t i = 0; i < project->part_count; i++) {
        projection *part = &project->parts[i];
        product_divide(self, &part->matrix, 1, &part->bias, &rows[i]);
        part->output = value_write(self, part->output, &rows[i]);
    }
}

static void gated_divide(divider *self, gated_op *gated)
{
    division rows = rows_divide(self, gated->gate->transpose ? gated->gate : gated->up);
    value_need(self, gated->input, NULL);
    value_need(self, gated->output, &rows);
    product_divide(self, &gated->gate, 1, &gated->gate_bias, &rows);
    product_divide(self, &gated->up, 1, &gated->up_bias, &rows);
    gated->output = value_write(self, gated->output, &rows);
}

/* Each rank has a part of every expert, so their work is even whichever are chosen. */
static void experts_divide(divider *self, experts_op *experts)
{
    const weight *gate = experts->gate.matrices;
    division hidden = rows_divide(self, gate && gate->transpose ? gate : experts->up.matrices);
    division rows = rows_divide(self, experts->down.matrices);
    value_need(self, experts->input, NULL);
    value_need(self, experts->ids, NULL);
    value_need(self, experts->shares, NULL);
    value_need(self, experts->output, &rows);
    product_divide(self, &experts->gate.matrices, experts->count, &experts->gate.biases, &hidden);
    product_divide(self, &experts->up.matrices, experts->count, &experts->up.biases, &hidden);
    product_divide(self, &experts->down.matrices, experts->count, &experts->down.biases, &rows);
    experts->output = value_write(self, experts->output, &rows);
    if (!division_is_whole(&hidden))
        gathers_of(self, self->next)->hidden = part_division(&self->parts, &hidden);
}

/* ---- Lists ---- */

static void op_divide(divider *self, op *item)
{
    switch (item->kind) {
    case OP_PROJECT:
        project_divide(self, &item->project);
        break;
    case OP_GATED:
        gated_divide(self, &item->gated);
        break;
    case OP_EXPERTS:
        experts_divide(self, &item->experts);
        break;
    case OP_PROJECT_HEADS:
        heads_divide(self, &item->project_heads);
        break;
    case OP_ATTEND:
        attend_divide(self, &item->attend);
        break;
    case OP_ATTEND_WHOLE:
        whole_divide(self, &item->attend_whole);
        break;
    default:
        pending_gather(self);
    }
}

static op_list list_divide(divider *self, op_list list)
{
    op_list made = {self->next, list.count};
    self->source_end = list.count ? list.ops + list.count : list.ops;
    for (self->source = list.ops; self->source != self->source_end; self->source++, self->next++) {
        /* A gather runs only in the steps that run the op before it. */
        if (self->pending.count > GATHER_MAX_VALUES - PROJECT_MAX_PARTS ||
            (self->pending.count > 0 && self->source[-1].pass != self->source->pass))
            pending_gather(self);
        *self->next = *self->source;
        op_divide(self, self->next);
    }
    pending_gather(self);
    return made;
}

static bool op_count(void *context, const op *item)
{
    (void)item;
    ++*(size_t *)context;
    return true;
}

static void lists_divide(divider *self, const backend_options *whole, layer *layers)
{
    const tower *source = whole->tower;
    tower *shape = &self->parts.shard->shape;
    shape->layers = layers;
    shape->input = list_divide(self, whole->first_layer == 0 ? source->input : (op_list){0});
    for (uint32_t i = 0; i < source->layer_count; i++) {
        bool is_own = whole->first_layer <= i && i < whole->end_layer;
        layers[i] = source->layers[i];
        layers[i].ops = list_divide(self, is_own ? layers[i].ops : (op_list){0});
        layers[i].guess_ops = list_divide(self, is_own ? layers[i].guess_ops : (op_list){0});
    }
    shape->head = list_divide(self, backend_holds_head(whole) ? source->head : (op_list){0});
    if (shape->head.count > 0)
        gathers_of(self, self->next - 1)->reach = GATHER_TO_FIRST;
}

bool shard_make(tower_shard *self, const backend_options *whole, const rank_shares *ranks,
                uint32_t rank, baton_error *error)
{
    *self =
        (tower_shard){.shape = *whole->tower, .whole = whole->tower, .ranks = *ranks, .rank = rank};
    size_t count = 1;
    backend_visit_ops(whole, op_count, &count);
    self->ops = arena_alloc(&self->memory, count, sizeof *self->ops);
    self->gathers = arena_alloc(&self->memory, count, sizeof *self->gathers);
    layer *layers = arena_alloc(&self->memory, whole->tower->layer_count + 1, sizeof *layers);
    if (!self->ops || !self->gathers || !layers)
        return error_no_memory(error);
    divider work = {.parts = {.shard = self}, .ranks = ranks, .rank = rank, .next = self->ops};
    lists_divide(&work, whole, layers);
    free(work.parts.made);
    return !work.parts.failed || error_no_memory(error);
}

void shard_free(tower_shard *self)
{
    arena_free(&self->memory);
}
