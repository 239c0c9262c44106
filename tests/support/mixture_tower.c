#include "support/mixture_tower.h"

#include <math.h>

#include "base/numeric.h"

enum {
    EXPERTS = 7,
    ATTENTION_OPS = 3, /* Those that a random tower's layer starts with. */
    LAYER_OPS = 7,
};

typedef struct {
    arena *memory;
    random_source random;
    tower_shape shape;
    route_op route;
    value_id branch;
} maker;

static void *duplicate(maker *self, const void *items, size_t count, size_t room, size_t size)
{
    void *copy = arena_alloc(self->memory, room, size);
    require(copy);
    return count ? memcpy(copy, items, count * size) : copy;
}

static weight *make_floats(maker *self, uint32_t rows, uint32_t columns, float size)
{
    return random_weight(self->memory, &self->random, TYPE_F32, rows, columns, size);
}

static expert_stack make_stack(maker *self, tensor_type type, uint32_t rows, uint32_t columns)
{
    weight *matrices = duplicate(self, NULL, 0, EXPERTS, sizeof *matrices);
    for (size_t i = 0; i < EXPERTS; i++)
        matrices[i] =
            *random_weight(self->memory, &self->random, type, rows, columns, 2 / sqrtf(columns));
    return (expert_stack){matrices,
                          self->shape.extras ? make_floats(self, EXPERTS, rows, 0.3f) : NULL};
}

/* Scores are looked up by token, so that rounding cannot change a choice. They are whole numbers,
 * so many tie; and expert 0 is nearly always chosen, so its rows fill several bands. */
static op make_scores(maker *self)
{
    weight *table = make_floats(self, self->shape.vocabulary, EXPERTS, 1);
    for (size_t i = 0; i < (size_t)table->rows * EXPERTS; i++) {
        float score = (float)random_below(&self->random, 3) + (i % EXPERTS == 0 ? 1.0f : 0);
        memcpy((uint8_t *)table->data + i * sizeof score, &score, sizeof score);
    }
    return (op){OP_EMBED, .embed = {.table = table, .output = self->route.scores}};
}

static op make_experts(maker *self, uint32_t number)
{
    static const activation functions[] = {
        {ACTIVATION_SILU, 0}, {ACTIVATION_CLAMPED_SWISH, 1}, {ACTIVATION_GELU_TANH, 0}};
    tower_shape shape = self->shape;
    experts_op experts = {.norm = {.kind = NORM_LAYER, .epsilon = 1e-5f},
                          .ids = self->route.ids,
                          .shares = self->route.shares,
                          .count = EXPERTS,
                          .chosen = self->route.chosen,
                          .activation = functions[number],
                          .output = number == 1 ? VALUE_STREAM : self->branch,
                          .accumulate = number == 1};
    experts.norm.gain = make_floats(self, 1, shape.width, 2);
    experts.norm.bias = make_floats(self, 1, shape.width, 0.3f);
    experts.gate = make_stack(self, shape.types[number], shape.hidden, shape.width);
    experts.up = make_stack(self, shape.types[0], shape.hidden, shape.width);
    experts.down = make_stack(self, shape.types[2], shape.width, shape.hidden);
    return (op){OP_EXPERTS, .experts = experts};
}

static op_list make_ops(maker *self, op_list plain, uint32_t number, bool shares_kv)
{
    op *ops = duplicate(self, plain.ops, ATTENTION_OPS, LAYER_OPS, sizeof *ops);
    attend_op *attend = &ops[1].attend;
    attend->sinks = make_floats(self, 1, attend->heads, 4);
    attend->score_cap = number == 1 ? 2 : 0;
    attend->value_norm = (row_norm){.kind = NORM_RMS, .epsilon = 1e-5f};
    attend->shares_kv = shares_kv;
    while (shares_kv && ops[0].project.part_count > 1)
        ops[0].project.parts[--ops[0].project.part_count] = (projection){0};
    ops[3] = make_scores(self);
    ops[4] = (op){OP_ROUTE, .route = self->route};
    ops[4].route.renormalise = number != 0;
    ops[4].route.scales = number == 2 ? make_floats(self, 1, EXPERTS, 2) : NULL;
    ops[5] = make_experts(self, number);
    ops[6] = (op){OP_COMBINE, .combine = {.input = self->branch,
                                          .norm = {.kind = NORM_RMS, .epsilon = 1e-5f},
                                          .join = JOIN_ADD,
                                          .scale = 0.75f}};
    return (op_list){ops, ops[5].experts.accumulate ? LAYER_OPS - 1 : LAYER_OPS};
}

const tower *mixture_tower(arena *memory, uint64_t seed, tower_shape shape, uint32_t chosen,
                           bool shares_kv)
{
    maker self = {.memory = memory, .random = {~seed}, .shape = shape};
    tower *made = duplicate(&self, random_tower(memory, seed, shape), 1, 1, sizeof *made);
    self.route = (route_op){value_add(made, EXPERTS), EXPERTS, .chosen = chosen};
    self.route.ids = value_add(made, chosen);
    self.route.shares = value_add(made, chosen);
    self.branch = value_add(made, shape.width);
    uint32_t count = made->layer_count;
    layer *layers = duplicate(&self, made->layers, count, count, sizeof *layers);
    for (uint32_t i = 0; i < count; i++) {
        layers[i].ops = make_ops(&self, layers[i].ops, i, shares_kv && i + 1 == count);
        layers[i].may_end_stage = !shares_kv || i + 1 == count;
    }
    made->layers = layers;
    return made;
}

route_op random_route(arena *memory, random_source *random)
{
    route_op route = {.ids = 1, .shares = 2};
    uint32_t size = 1 + random_below(random, 9);
    route.groups = 1 + random_below(random, 5);
    route.groups_chosen = 1 + random_below(random, route.groups);
    route.count = route.groups * size;
    route.chosen = 1 + random_below(random, route.groups_chosen * size);
    route.affinity = random_below(random, AFFINITY_ROOT_SOFTPLUS + 1);
    route.renormalise = random_below(random, 2);
    route.scale = 2.5f * (float)random_below(random, 2);
    if (route.affinity == AFFINITY_SOFTMAX)
        return route;
    route.epsilon = 0.01f;
    if (random_below(random, 3))
        route.bias = random_weight(memory, random, TYPE_F32, 1, route.count, 1);
    return route;
}
