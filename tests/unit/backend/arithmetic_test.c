/* Pins the bits of each kind of op, which are the same on every instruction set and compiler, and
 * which the disk tier keeps across releases. When a hash changes on purpose, raise
 * ARITHMETIC_VERSION, and only then copy the new ones here. */
#define XXH_INLINE_ALL
#include <xxhash.h>

#include "base/numeric.h"
#include "support/convolving_tower.h"
#include "support/depth_tower.h"
#include "support/encoder_tower.h"
#include "support/latent_tower.h"
#include "support/mixture_tower.h"
#include "support/recurrent_tower.h"
#include "support/sparse_tower.h"

#define PINNED_VERSION 2
#define PINNED_LATER_TYPES 0x73542da716e19362
#define WHOLE_TOWERS OP_KIND_COUNT

static const uint64_t pinned[] = {
    [OP_NGRAM] = 0xdac1fbac22b5eb37,        [OP_EMBED] = 0x37388f79ac822c38,
    [OP_PROJECT] = 0x1c54f823d3e9b58c,      [OP_GATED] = 0x08d84e516cb00439,
    [OP_COMBINE] = 0x963ef2fd506fae16,      [OP_ATTEND] = 0x4e50ef48242e9e51,
    [OP_ATTEND_WHOLE] = 0x20ef8219538a6dbb, [OP_POOL] = 0x7cac066766008ef5,
    [OP_ROUTE] = 0x4dc869779915b0a2,        [OP_EXPERTS] = 0x5b7eb808f605c903,
    [OP_DELTA] = 0x81f7ef76d31bb24c,        [OP_CONVOLVE] = 0xe4dc52870f2a79a9,
    [OP_COLLAPSE] = 0x71e0c67c6e9e48cc,     [OP_EXPAND] = 0x7e1b1b5945c5c0d0,
    [OP_COMPRESS] = 0x0322064d6b499f91,     [OP_SELECT] = 0x400fa46e2cea4996,
    [OP_CARRY] = 0x082f0982acd4b140,        [OP_PROJECT_HEADS] = 0x6878ea04172601aa,
    [WHOLE_TOWERS] = 0xbb7352d49a46f6ec,    [OP_SCAN] = 0x0e07d6a895180b1d,
    [OP_ATTEND_DEPTH] = 0x815a763d1fa62834, [OP_CLIP] = 0x2e6948d5e5e49bf7,
    [OP_UNFOLD] = 0x4973d2da19379321,       [OP_BASIS] = 0xca2d5c94996da6b2,
};

enum {
    LENGTH = 288, /* Whole pages, and past the point where attention is cut into parts. */
    PAGES = LENGTH / PAGE_TOKENS,
    FEW_ROWS = 19,
    VOCABULARY = 29,
};

#define FLOATS .types = {TYPE_F32, TYPE_F16, TYPE_BF16}

typedef struct {
    arena memory;
    const char *device;
    kv_type key_type;
    kv_type value_type;
    uint64_t hashes[WHOLE_TOWERS + 1];
} scene;

static void *take(scene *self, size_t bytes)
{
    void *taken = arena_alloc(&self->memory, 1, bytes + 1);
    require(taken);
    return taken;
}

/* Of every row's result, and of the state that is left. */
static void tower_hash(scene *self, const tower *shape, uint32_t rows, uint64_t *hash)
{
    random_source random = {rows};
    baton_token tokens[LENGTH];
    page_id pages[PAGES];
    for (uint32_t i = 0; i < LENGTH; i++) {
        tokens[i] = (baton_token)random_below(&random, VOCABULARY);
        pages[i / PAGE_TOKENS] = i / PAGE_TOKENS;
    }
    backend_options options = {.tower = shape,
                               .end_layer = shape->layer_count,
                               .limits = {rows, rows, .pages = PAGES},
                               .threads = 1,
                               .key_type = self->key_type,
                               .value_type = self->value_type};
    backend *opened = backend_open(self->device, &options, NULL);
    size_t count = rows * tower_result_width(shape);
    float *results = take(self, count * sizeof *results);
    step *work = make_step(&self->memory, &(test_span){tokens, pages, 0, rows, rows}, 1);
    require(opened && opened->run(opened, work, NULL, results, NULL));
    float sum = 0;
    for (size_t i = 0; i < count; i++)
        sum += results[i] * results[i];
    assert_true(sum > 0 && sum < 1e30f);
    *hash = XXH3_64bits_withSeed(results, count * sizeof *results, *hash);
    for (uint32_t group = 0; group < shape->group_count; group++) {
        void *bytes = take(self, opened->page_bytes[group]);
        page_export(opened, group, 0, bytes);
        *hash = XXH3_64bits_withSeed(bytes, opened->page_bytes[group], *hash);
    }
    opened->close(opened);
}

static value_id output_of(const op *item)
{
    switch (item->kind) {
    case OP_EMBED:
        return item->embed.output;
    case OP_PROJECT:
        return item->project.parts[0].output;
    case OP_GATED:
        return item->gated.output;
    case OP_BASIS:
        return item->basis.output;
    case OP_COMBINE:
        return item->combine.output;
    case OP_ATTEND:
        return item->attend.output;
    case OP_ATTEND_WHOLE:
        return item->attend_whole.output;
    case OP_UNFOLD:
        return item->unfold.output;
    case OP_ATTEND_DEPTH:
        return item->attend_depth.queries[0].output;
    case OP_CLIP:
        return item->clip.value;
    case OP_POOL:
        return item->pool.value;
    case OP_ROUTE:
        return item->route.shares;
    case OP_EXPERTS:
        return item->experts.output;
    case OP_SCAN:
        return item->scan.output;
    case OP_DELTA:
        return item->delta.output;
    case OP_CONVOLVE:
        return item->convolve.output;
    case OP_PROJECT_HEADS:
        return item->project_heads.output;
    case OP_CARRY:
        return item->carry.output;
    case OP_COLLAPSE:
        return item->collapse.output;
    case OP_EXPAND:
        return item->expand.output;
    case OP_COMPRESS:
        return item->compress.output;
    case OP_NGRAM:
        return item->ngram.output;
    case OP_SELECT:
    case OP_KIND_COUNT:
        break;
    }
    return VALUE_STREAM;
}

/* Runs the op by itself on random values, so that its hash changes with no other kind. Only experts
 * need the op before them, for its ids. */
static void op_hash(scene *self, tower alone, uint32_t group, const op *item)
{
    random_source random = {1};
    op inputs[TOWER_MAX_VALUES];
    for (value_id value = 0; value < alone.value_count; value++) {
        const weight *table = random_weight(&self->memory, &random, TYPE_F32, VOCABULARY,
                                            alone.value_widths[value], 3);
        inputs[value] = (op){OP_EMBED, .embed = {table, .output = value}};
    }
    bool is_routed = item->kind == OP_EXPERTS;
    layer only = {{item - is_routed, 1 + is_routed}, .group = group};
    alone.input = (op_list){inputs, alone.value_count};
    alone.layers = &only;
    alone.layer_count = 1;
    alone.result = value_add(&alone, alone.value_widths[output_of(item)]);
    alone.head =
        (op_list){&(op){OP_COMBINE, .combine = {output_of(item), .output = alone.result}}, 1};
    bool looks_back = op_cost_of(item).position_products > 0;
    tower_hash(self, &alone, looks_back ? LENGTH : FEW_ROWS, &self->hashes[item->kind]);
}

static void ops_hash(scene *self, const tower *shape)
{
    for (const layer *each = shape->layers; each < shape->layers + shape->layer_count; each++) {
        for (uint32_t i = 0; i < each->ops.count; i++)
            op_hash(self, *shape, each->group, &each->ops.ops[i]);
    }
    tower_hash(self, shape, 2 * FEW_ROWS, &self->hashes[WHOLE_TOWERS]);
}

/* Of the tower's ops of one kind alone. */
static void kind_hash(scene *self, const tower *shape, op_kind kind)
{
    for (const layer *each = shape->layers; each < shape->layers + shape->layer_count; each++) {
        for (const op *item = each->ops.ops; item < each->ops.ops + each->ops.count; item++) {
            if (item->kind == kind)
                op_hash(self, *shape, each->group, item);
        }
    }
}

/* These are apart from OP_PROJECT's, so that a new type changes no earlier hash. */
static uint64_t later_types_hash(scene *self)
{
    static const tensor_type types[] = {TYPE_F8_E4M3,  TYPE_Q1_0,    TYPE_Q2_0,     TYPE_PQ2_0,
                                        TYPE_PTQ1_0,   TYPE_TQ1_0,   TYPE_TQ2_0,    TYPE_NVFP4,
                                        TYPE_INT2_128, TYPE_INT3_64, TYPE_INT4_128, TYPE_INT4_32,
                                        TYPE_INT5_64,  TYPE_INT6_64, TYPE_INT8_64};
    scene own = {.device = self->device};
    tower shape = {.value_widths = {512, 37}, .value_count = 2, .group_count = 1};
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        weight *matrix = random_weight(&own.memory, &(random_source){i}, types[i], 37, 512, 1);
        matrix->scale = i % 2 ? 0.3f : 0;
        op_hash(&own, shape, 0,
                &(op){OP_PROJECT, .project = {.part_count = 1, .parts = {{matrix, .output = 1}}}});
    }
    arena_free(&own.memory);
    return own.hashes[OP_PROJECT];
}

static void weight_types_hash(scene *self)
{
    static const tensor_type types[] = {
        TYPE_F32,   TYPE_F16,   TYPE_BF16,   TYPE_Q4_0,    TYPE_Q4_1,  TYPE_Q5_0,
        TYPE_Q5_1,  TYPE_Q8_0,  TYPE_IQ4_NL, TYPE_MXFP4,   TYPE_Q2_K,  TYPE_Q3_K,
        TYPE_Q4_K,  TYPE_Q5_K,  TYPE_Q6_K,   TYPE_IQ4_XS,  TYPE_IQ3_S, TYPE_IQ3_XXS,
        TYPE_IQ2_S, TYPE_IQ1_S, TYPE_IQ2_XS, TYPE_IQ2_XXS, TYPE_IQ1_M};
    static const tensor_type on_load[] = {TYPE_Q8_0, TYPE_Q4_0};
    tower shape = {.value_widths = {512, 37}, .value_count = 2, .group_count = 1};
    for (size_t i = 0; i < COUNT_OF(types) + COUNT_OF(on_load); i++) {
        tensor_type type = i < COUNT_OF(types) ? types[i] : TYPE_BF16;
        weight *matrix = random_weight(&self->memory, &(random_source){i}, type, 37, 512, 1);
        matrix->run_type = i < COUNT_OF(types) ? type : on_load[i - COUNT_OF(types)];
        op_hash(self, shape, 0,
                &(op){OP_PROJECT, .project = {.part_count = 1, .parts = {{matrix, .output = 1}}}});
        op_hash(self, shape, 0,
                &(op){OP_EMBED, .embed = {matrix, .scale = 1.3f, .accumulate = i % 2}});
    }
}

static void bases_hash(scene *self)
{
    tower shape = {.value_widths = {96, 96}, .value_count = 2, .group_count = 1};
    for (uint32_t block = 1; block <= 32; block *= 2) {
        input_basis basis = *random_basis(&self->memory, &(random_source){block}, 96, block);
        op_hash(self, shape, 0,
                &(op){OP_BASIS, .basis = {0, {NORM_RMS, .epsilon = 1e-5f}, basis, 1}});
    }
}

static void activations_hash(scene *self)
{
    tower shape = {.value_widths = {75, 75}, .value_count = 2, .group_count = 1};
    const weight *matrix =
        random_weight(&self->memory, &(random_source){2}, TYPE_F32, 75, 75, 0.5f);
    for (activation_kind kind = ACTIVATION_NONE; kind <= ACTIVATION_CLAMPED_SWISH; kind++) {
        row_norm norm = {.kind = kind % 3, .epsilon = 1e-5f};
        op_hash(self, shape, 0,
                &(op){OP_COMBINE, .combine = {0, norm, {kind, 2}, kind / 3, .operand = 1}});
        op_hash(self, shape, 0,
                &(op){OP_GATED, .gated = {0, norm, matrix, matrix, .output = 1, {kind, 2}}});
    }
}

static void scan_hash(scene *self)
{
    scan_op scan = {.heads = 4, .head_size = 21, .groups = 2, .state_size = 12};
    scan.rates_are_logs = true;
    scan.norm = (row_norm){NORM_RMS, .epsilon = 1e-5f};
    tower_shape shape = {32, 32, 2, 1, 16, VOCABULARY, 0, true, FLOATS};
    const tower *model = scan_tower(&self->memory, &(random_source){2}, shape, scan);
    op_hash(self, *model, model->layers[0].group, &model->layers[0].ops.ops[3]);
}

/* The whole tower has the biases and sinks of each query, and goes into the hash of its clips. */
static void depth_hash(scene *self)
{
    tower_shape shape = {40, 32, 4, 2, 20, VOCABULARY, 70, false, FLOATS};
    const tower *model = depth_tower(&self->memory, &(random_source){2}, shape);
    kind_hash(self, model, OP_ATTEND_DEPTH);
    tower_hash(self, model, LENGTH, &self->hashes[OP_CLIP]);
}

static void attention_hash(scene *self)
{
    tower_shape shape = {24, 16, 2, 1, 40, VOCABULARY, 70, true, FLOATS};
    for (kv_type type = KV_F16; type <= KV_Q4_0; type++) {
        self->key_type = type;
        self->value_type = (type + 1) % (KV_Q4_0 + 1);
        ops_hash(self, uneven_tower(&self->memory, type, shape, 12 + 26 * type));
    }
    self->key_type = self->value_type = KV_F16;
    for (pooling_kind kind = POOLING_FIRST; kind <= POOLING_MAX; kind++)
        op_hash(self, (tower){.value_widths = {21}, .value_count = 1, .group_count = 1}, 0,
                &(op){OP_POOL, .pool = {.kind = kind}});
    unfold_op unfold = {{{0, 7, -1}, {1, 0, 0}, {0, 2, 2}}, .channels = 9, .output = 2};
    op_hash(self, (tower){.value_widths = {21, 9, 27}, .value_count = 3, .group_count = 1}, 0,
            &(op){OP_UNFOLD, .unfold = unfold});
    ops_hash(self, encoder_tower(&self->memory, &(random_source){2}, FEED_WHOLE, NULL));
    ops_hash(self, windowed_encoder_tower(&self->memory, &(random_source){2}, 9));
}

/* The attention goes into the same hash as the products on either side of it, and so does the delta
 * net that GLM has between such layers. */
static void latents_hash(scene *self)
{
    tower_shape shape = {32, 32, 2, 1, 40, VOCABULARY, 0, true, {TYPE_Q8_0, TYPE_F16, TYPE_Q4_0}};
    for (kv_type type = KV_F16; type <= KV_Q4_0; type++) {
        self->key_type = type;
        tower_hash(self, latent_tower(&self->memory, type, shape, 64, 8), LENGTH,
                   &self->hashes[OP_PROJECT_HEADS]);
    }
    self->key_type = KV_F16;
    delta_op delta = {
        .key_heads = 2, .value_heads = 2, .key_size = 20, .value_size = 72, .taps = 4};
    delta.decays_by_key = delta.gate_is_sigmoid = true;
    delta.least_decay = -0.5f;
    tower_hash(self, recurrent_tower(&self->memory, &(random_source){2}, shape, delta), FEW_ROWS,
               &self->hashes[OP_PROJECT_HEADS]);
}

/* A selection is no row of numbers, so its hash is that of the whole tower. */
static void sparse_hash(scene *self)
{
    const tower *shape = sparse_tower(&self->memory, &(random_source){2}, VOCABULARY, 66);
    kind_hash(self, shape, OP_COLLAPSE);
    kind_hash(self, shape, OP_EXPAND);
    kind_hash(self, shape, OP_COMPRESS);
    tower_hash(self, shape, LENGTH, &self->hashes[OP_SELECT]);
}

static void ngram_hash(scene *self)
{
    ngram_op ngram = {.shards =
                          random_weight(&self->memory, &(random_source){2}, TYPE_Q8_0, 60, 32, 1),
                      .shard_count = 1,
                      .length = 3,
                      .heads = 4,
                      .separator = 7,
                      .multipliers = {0x1234567890b, 0xfedcba98761, 0x55555555557},
                      .sizes = {11, 13, 17, 19},
                      .scale = 0.7f};
    op_hash(self, (tower){.value_widths = {128}, .value_count = 1, .group_count = 1}, 0,
            &(op){.kind = OP_NGRAM, .ngram = ngram});
}

static bool device_matches(const char *device)
{
    scene self = {.device = device};
    weight_types_hash(&self);
    bases_hash(&self);
    activations_hash(&self);
    scan_hash(&self);
    depth_hash(&self);
    attention_hash(&self);
    latents_hash(&self);
    sparse_hash(&self);
    ngram_hash(&self);
    tower_shape shape = {32, 32, 2, 1, 16, VOCABULARY, 0, true, {TYPE_Q8_0, TYPE_F16, TYPE_MXFP4}};
    ops_hash(&self, mixture_tower(&self.memory, 1, shape, 3, false));
    delta_op delta = {
        .key_heads = 2, .value_heads = 4, .key_size = 20, .value_size = 72, .taps = 4};
    ops_hash(&self, recurrent_tower(&self.memory, &(random_source){2}, shape, delta));
    kind_hash(&self, convolving_tower(&self.memory, &(random_source){2}, shape), OP_CONVOLVE);
    arena_free(&self.memory);

    uint64_t later_types = later_types_hash(&self);
    bool same = later_types == PINNED_LATER_TYPES;
    if (!same)
        print_message("%s: PINNED_LATER_TYPES 0x%016llx\n", device,
                      (unsigned long long)later_types);
    for (size_t kind = 0; kind <= WHOLE_TOWERS; kind++) {
        assert_true(self.hashes[kind] != 0); /* Some tower must have each kind. */
        if (self.hashes[kind] == pinned[kind])
            continue;
#define KIND_NAME(kind, name) #kind,
        static const char *const names[] = {OP_TABLE(KIND_NAME) "WHOLE_TOWERS"};
        print_message("%s: [%s] = 0x%016llx,\n", device, names[kind],
                      (unsigned long long)self.hashes[kind]);
        same = false;
    }
    return same;
}

static void the_bits_change_only_with_the_version(void **state)
{
    (void)state;
    bool same = true;
    for (size_t i = 0; strcmp(backend_device(i), "reference") != 0; i++) {
        print_message("%s\n", backend_device(i));
        same &= device_matches(backend_device(i));
    }
    if (!same)
        fail_msg("the arithmetic has changed: raise ARITHMETIC_VERSION, and pin the hashes above");
    assert_int_equal(ARITHMETIC_VERSION, PINNED_VERSION);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_bits_change_only_with_the_version)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
