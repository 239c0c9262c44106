/* Adapters' terms on the CPU: against the reference, in any company, and with pinned bits. */
#define XXH_INLINE_ALL
#include <math.h>
#include <xxhash.h>

#include "base/numeric.h"
#include "support/random_tower.h"

/* As in arithmetic_test.c: it changes only with ARITHMETIC_VERSION. */
#define PINNED_HASH 0xc7fc82279673c08d

enum {
    WIDTH = 64,
    HIDDEN = 75, /* No whole number of vectors or panels. */
    VOCABULARY = 45,
    ADAPTERS = 3,
    LONGEST = 110, /* More than a band. */
    ROWS = 2 * LONGEST,
};

static const adapter_mix mixes[] = {
    {1, {{0, 1}}}, {0, {{0, 0}}}, {1, {{2, 0.5f}}}, {3, {{0, -1}, {1, 1}, {2, 2}}}, {1, {{1, 1}}},
};
static const uint32_t lengths[COUNT_OF(mixes)] = {1, 3, LONGEST, 7, 2};

typedef struct {
    arena memory;
    random_source random;
    tower shape;
    op ops[5];
    layer only;
    weight halves[2];
    baton_token tokens[LONGEST];
} scene;

static void *take(scene *self, size_t bytes)
{
    void *taken = arena_alloc(&self->memory, 1, bytes);
    require(taken);
    return taken;
}

static low_rank term_make(scene *self, const weight *target, tensor_type type, uint32_t rank)
{
    return (low_rank){
        *random_weight(&self->memory, &self->random, type, rank, target->columns, 0.2f),
        *random_weight(&self->memory, &self->random, type, target->rows, rank, 0.2f),
        .scale = 1.5f};
}

/* The adapter `absent` has no term for it. */
static weight *adapted(scene *self, tensor_type type, uint32_t rows, uint32_t columns,
                       uint32_t absent)
{
    static const tensor_type types[ADAPTERS] = {TYPE_F32, TYPE_F16, TYPE_BF16};
    static const uint32_t ranks[ADAPTERS] = {5, 16, 1};
    weight *made = random_weight(&self->memory, &self->random, type, rows, columns, 0.2f);
    weight_terms *terms = take(self, sizeof *terms + ADAPTERS * sizeof *terms->items);
    terms->count = ADAPTERS;
    for (uint32_t id = 0; id < ADAPTERS; id++) {
        for (term_role role = 0; id != absent && role < TERM_ROLES; role++)
            terms->items[id][role] = term_make(self, made, types[id], ranks[id]);
    }
    made->terms = terms;
    made->term_rows = made->term_columns = (index_stride){0, 1};
    return made;
}

/* A gated block whose two matrices take turns in one, and a head that is tied to the table. */
static void scene_start(scene *self, tensor_type type)
{
    *self = (scene){.random = {7}};
    self->shape = (tower){.value_widths = {WIDTH, HIDDEN, VOCABULARY},
                          .value_count = 3,
                          .result = 2,
                          .input = {self->ops, 1},
                          .layers = &self->only,
                          .layer_count = 1,
                          .head = {self->ops + 3, 1},
                          .group_count = 1,
                          .adapter_count = ADAPTERS};
    self->only.ops = (op_list){self->ops + 1, 2};
    const weight *table = adapted(self, type, VOCABULARY, WIDTH, 1);
    const weight *both = adapted(self, type, 2 * HIDDEN, WIDTH, ADAPTERS);
    const weight *down = adapted(self, TYPE_F16, WIDTH, HIDDEN, 0);
    for (uint32_t i = 0; i < 2; i++)
        self->halves[i] = weight_rows(both, i, HIDDEN, 2);
    row_norm norm = {.kind = NORM_RMS, .epsilon = 1e-5f};
    self->ops[0] = (op){OP_EMBED, .embed = {table, .scale = 2}};
    self->ops[1] = (op){OP_GATED, .gated = {.norm = norm,
                                            .gate = &self->halves[0],
                                            .up = &self->halves[1],
                                            .output = 1,
                                            .activation = {.kind = ACTIVATION_SILU}}};
    self->ops[2] =
        (op){OP_PROJECT,
             .project = {.input = 1, .part_count = 1, .parts = {{down, .accumulate = true}}}};
    self->ops[3] = (op){
        OP_PROJECT, .project = {.norm = norm, .part_count = 1, .parts = {{table, .output = 2}}}};
    for (size_t i = 0; i < LONGEST; i++)
        self->tokens[i] = (baton_token)random_below(&self->random, VOCABULARY);
}

static step *step_of(scene *self, size_t first, size_t count)
{
    static const page_id pages[LONGEST / PAGE_TOKENS + 1];
    test_span spans[COUNT_OF(mixes)];
    for (size_t i = 0; i < count; i++)
        spans[i] = (test_span){self->tokens, pages, 0, lengths[first + i], lengths[first + i]};
    step *work = make_step(&self->memory, spans, (uint32_t)count);
    for (size_t i = 0; i < count; i++)
        step_spans(work)[i].adapters = mixes[first + i];
    return work;
}

static float *logits_of(scene *self, const char *device, uint32_t threads, head_place head,
                        const step *work)
{
    backend_options options = {.tower = &self->shape,
                               .end_layer = 1,
                               .head = head,
                               .limits = {ROWS, ROWS, .pages = 1},
                               .threads = threads};
    backend *opened = backend_open(device, &options, NULL);
    float *first = take(self, sizeof(float) * ROWS * WIDTH);
    float *second = take(self, sizeof(float) * ROWS * VOCABULARY);
    require(opened && opened->run(opened, work, NULL, first, NULL));
    if (head == HEAD_APART)
        require(opened->run_head(opened, work, step_outputs(work), first, second, NULL));
    opened->close(opened);
    return head == HEAD_APART ? second : first;
}

static size_t logit_bytes(const step *work)
{
    return sizeof(float) * work->count.rows * VOCABULARY;
}

static void they_match_the_reference(void **state)
{
    (void)state;
    scene self;
    scene_start(&self, TYPE_F32);
    const step *work = step_of(&self, 0, COUNT_OF(mixes));
    const float *expected = logits_of(&self, "reference", 1, HEAD_APART, work);
    const float *actual = logits_of(&self, "cpu", 2, HEAD_FOLLOWS, work);
    for (size_t i = 0; i < (size_t)work->count.rows * VOCABULARY; i++)
        assert_true(fabsf(actual[i] - expected[i]) < 1e-4f);
    arena_free(&self.memory);
}

static void each_row_has_the_bits_that_it_has_alone(void **state)
{
    (void)state;
    scene self;
    scene_start(&self, TYPE_Q8_0);
    const step *all = step_of(&self, 0, COUNT_OF(mixes));
    for (size_t device = 0; strcmp(backend_device(device), "reference") != 0; device++) {
        const char *name = backend_device(device);
        const float *together = logits_of(&self, name, 3, HEAD_APART, all);
        assert_int_equal(XXH3_64bits(together, logit_bytes(all)), PINNED_HASH);
        for (size_t i = 0; i < COUNT_OF(mixes); i++) {
            const step *own = step_of(&self, i, 1);
            assert_memory_equal(logits_of(&self, name, i % 2 ? 1 : 4, HEAD_FOLLOWS, own), together,
                                logit_bytes(own));
            together += (size_t)lengths[i] * VOCABULARY;
        }
    }
    arena_free(&self.memory);
}

static void a_step_with_a_wrong_mix_is_refused(void **state)
{
    (void)state;
    static const adapter_mix wrong[] = {{1, {{ADAPTERS, 1}}},
                                        {2, {{1, 1}, {1, 1}}},
                                        {1, {{0, NAN}}},
                                        {BATON_MAX_MIXED_ADAPTERS + 1, {{0, 1}}}};
    scene self;
    scene_start(&self, TYPE_F32);
    step *work = step_of(&self, 0, 1);
    for (size_t i = 0; i < COUNT_OF(wrong); i++) {
        baton_error error = {0};
        step_spans(work)->adapters = wrong[i];
        assert_false(step_check(work, &self.shape, (step_limits){ROWS, ROWS, .pages = 1}, &error));
        assert_contains(error.message, "adapters");
    }
    arena_free(&self.memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(they_match_the_reference),
                                       cmocka_unit_test(each_row_has_the_bits_that_it_has_alone),
                                       cmocka_unit_test(a_step_with_a_wrong_mix_is_refused)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
