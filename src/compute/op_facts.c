#include "compute/op_facts.h"

#include <assert.h>

#include "base/numeric.h"

static void add_numbers(op_facts *facts, const double *numbers, size_t count)
{
    assert(facts->number_count + count <= OP_MAX_NUMBERS);
    memcpy(facts->numbers + facts->number_count, numbers, count * sizeof *numbers);
    facts->number_count += (uint32_t)count;
}

#define ADD_NUMBERS(facts, ...) \
    add_numbers(facts, (const double[]){__VA_ARGS__}, COUNT_OF(((const double[]){__VA_ARGS__})))

static void add_use(op_facts *facts, weight_use use)
{
    assert(facts->weight_count < OP_MAX_WEIGHTS);
    facts->weights[facts->weight_count++] = use;
}

static void add_weight(op_facts *facts, weight_role role, const weight *item)
{
    add_use(facts, (weight_use){item, item != NULL, item != NULL, role});
}

static void add_norm(op_facts *facts, row_norm norm)
{
    ADD_NUMBERS(facts, norm.kind, norm.epsilon);
    add_weight(facts, WEIGHT_FLOATS, norm.gain);
    add_weight(facts, WEIGHT_FLOATS, norm.bias);
}

static void add_activation(op_facts *facts, activation function)
{
    ADD_NUMBERS(facts, function.kind, function.limit);
}

static void add_bias(op_facts *facts, position_bias bias)
{
    ADD_NUMBERS(facts, bias.reach);
    add_weight(facts, WEIGHT_TABLE, bias.source);
}

static void embed_facts(op_facts *facts, const op *item)
{
    const embed_op *embed = &item->embed;
    ADD_NUMBERS(facts, embed->output, embed->index, embed->first_row, embed->scale,
                embed->accumulate);
    add_weight(facts, WEIGHT_TABLE, embed->table);
}

static void project_facts(op_facts *facts, const op *item)
{
    const project_op *project = &item->project;
    ADD_NUMBERS(facts, project->input);
    add_norm(facts, project->norm);
    for (uint32_t i = 0; i < project->part_count; i++) {
        const projection *part = &project->parts[i];
        ADD_NUMBERS(facts, part->output, part->accumulate);
        add_activation(facts, part->activation);
        add_weight(facts, WEIGHT_MATRIX, part->matrix);
        add_weight(facts, WEIGHT_FLOATS, part->bias);
    }
}

static void gated_facts(op_facts *facts, const op *item)
{
    const gated_op *gated = &item->gated;
    ADD_NUMBERS(facts, gated->input, gated->output);
    add_norm(facts, gated->norm);
    add_activation(facts, gated->activation);
    add_weight(facts, WEIGHT_MATRIX, gated->gate);
    add_weight(facts, WEIGHT_MATRIX, gated->up);
    add_weight(facts, WEIGHT_FLOATS, gated->gate_bias);
    add_weight(facts, WEIGHT_FLOATS, gated->up_bias);
}

static void attend_facts(op_facts *facts, const op *item)
{
    const attend_op *attend = &item->attend;
    ADD_NUMBERS(facts, attend->query, attend->key, attend->value, attend->output, attend->heads,
                attend->kv_heads, attend->head_size, attend->scale, attend->score_cap,
                attend->shares_kv, attend->kv_layer);
    add_norm(facts, attend->query_norm);
    add_norm(facts, attend->key_norm);
    add_norm(facts, attend->value_norm);
    add_weight(facts, WEIGHT_FLOATS, attend->sinks);
    ADD_NUMBERS(facts, attend->mode, attend->gated);
    add_bias(facts, attend->bias);
    facts->rope = attend->rope;
    facts->position_products = 2.0 * attend->heads * attend->head_size;
}

static void attend_whole_facts(op_facts *facts, const op *item)
{
    const attend_whole_op *attend = &item->attend_whole;
    ADD_NUMBERS(facts, attend->query, attend->key, attend->value, attend->output, attend->heads,
                attend->head_size, attend->scale);
    add_bias(facts, attend->bias);
    facts->rope = attend->rope;
    facts->position_products = 2.0 * attend->heads * attend->head_size;
}

static void pool_facts(op_facts *facts, const op *item)
{
    ADD_NUMBERS(facts, item->pool.value, item->pool.kind);
}

static void combine_facts(op_facts *facts, const op *item)
{
    const combine_op *combine = &item->combine;
    ADD_NUMBERS(facts, combine->input, combine->join, combine->operand, combine->scale,
                combine->output);
    add_norm(facts, combine->norm);
    add_activation(facts, combine->activation);
}

static void experts_facts(op_facts *facts, const op *item)
{
    const experts_op *experts = &item->experts;
    ADD_NUMBERS(facts, experts->input, experts->scores, experts->renormalise, experts->output,
                experts->accumulate);
    add_norm(facts, experts->norm);
    add_activation(facts, experts->activation);
    add_weight(facts, WEIGHT_FLOATS, experts->scales);
    const expert_stack stacks[] = {experts->gate, experts->up, experts->down};
    for (size_t i = 0; i < COUNT_OF(stacks); i++) {
        add_use(facts,
                (weight_use){stacks[i].matrices, experts->count, experts->chosen, WEIGHT_MATRIX});
        add_weight(facts, WEIGHT_FLOATS, stacks[i].biases);
    }
}

static void delta_facts(op_facts *facts, const op *item)
{
    const delta_op *delta = &item->delta;
    ADD_NUMBERS(facts, delta->mixed, delta->strengths, delta->decays, delta->gate, delta->output,
                delta->key_heads, delta->value_heads, delta->key_size, delta->value_size,
                delta->heads_take_turns, delta->taps, delta->rates_are_logs);
    add_weight(facts, WEIGHT_FLOATS, delta->filters);
    add_weight(facts, WEIGHT_FLOATS, delta->decay_biases);
    add_weight(facts, WEIGHT_FLOATS, delta->rates);
    add_norm(facts, delta->norm);
    facts->row_products = 4.0 * delta->value_heads * delta->key_size * delta->value_size;
}

static void carry_facts(op_facts *facts, const op *item)
{
    ADD_NUMBERS(facts, item->carry.input, item->carry.output, item->carry.keeps);
}

static const struct {
    const char *name;
    void (*list)(op_facts *facts, const op *item);
} kinds[] = {
    [OP_EMBED] = {"embed", embed_facts},
    [OP_PROJECT] = {"project", project_facts},
    [OP_GATED] = {"gated", gated_facts},
    [OP_ATTEND] = {"attend", attend_facts},
    [OP_COMBINE] = {"combine", combine_facts},
    [OP_EXPERTS] = {"experts", experts_facts},
    [OP_ATTEND_WHOLE] = {"attend_whole", attend_whole_facts},
    [OP_POOL] = {"pool", pool_facts},
    [OP_DELTA] = {"delta", delta_facts},
    [OP_CARRY] = {"carry", carry_facts},
};

op_facts op_facts_of(const op *item)
{
    op_facts facts = {.name = kinds[item->kind].name};
    ADD_NUMBERS(&facts, item->pass);
    kinds[item->kind].list(&facts, item);
    return facts;
}
