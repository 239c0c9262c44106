/* The CPU backend on more threads, and more nodes, than this machine has. */
#include <math.h>
#include <string.h>

#include "backend/cpu/common/attention_tiles.h"
#include "backend/cpu/common/weights.h"
#include "base/threads/thread_pool.h"
#include "support/machines.h"
#include "support/mixture_tower.h"
#include "support/recurrent_tower.h"

enum {
    SEQUENCES = 3,
    LENGTH = 70,
    PAGES = (LENGTH + PAGE_TOKENS - 1) / PAGE_TOKENS,
    TABLES = PAGES + 2, /* And a recurrent state, with a page to save it to. */
    VOCABULARY = 1100,
    ROWS = SEQUENCES * LENGTH,
};

static const tower_shape shape = {
    64, 1056, 8, 2, 16, VOCABULARY, .extras = true, .types = {TYPE_Q8_0, TYPE_Q4_0, TYPE_F16}};

static step *step_make(arena *memory, const tower *model, uint32_t sequences, uint32_t position,
                       uint32_t rows)
{
    step_counts counts = {
        .spans = sequences, .rows = sequences * rows, .pages = sequences * TABLES};
    step *work = arena_alloc(memory, 1, step_bytes(counts));
    require(work);
    work->count = counts;
    for (uint32_t i = 0; i < sequences; i++) {
        step_span span = {.sequence = i, .position = position, .rows = rows, .outputs = 1};
        for (uint32_t group = 0; group < model->group_count; group++)
            span.tables[group] =
                i * TABLES + (group_pool(&model->groups[group]) == POOL_RECURRENT ? PAGES : 0);
        step_spans(work)[i] = span;
        for (uint32_t page = 0; page < TABLES; page++)
            step_pages(work)[i * TABLES + page] =
                page < PAGES ? i * PAGES + page : 2 * i + page - PAGES;
        for (uint32_t row = 0; row < rows; row++)
            step_tokens(work)[i * rows + row] =
                (baton_token)(mix64(i + position + row) % VOCABULARY);
    }
    return work;
}

typedef struct {
    float logits[3][SEQUENCES * VOCABULARY]; /* Of a prefill, three streams and one. */
} results;

static void tower_run(arena *memory, const tower *model, uint32_t threads, results *out)
{
    thread_pool *pool = thread_pool_share(machine_plan((machine){.layout = EPYC}, threads), NULL);
    backend_options options = {
        model, .end_layer = model->layer_count, .threads = threads, .pool = pool,
        .limits = {ROWS, SEQUENCES, SEQUENCES * PAGES, .recurrent_pages = 2 * SEQUENCES}};
    backend *device = pool ? backend_open("cpu", &options, NULL) : NULL;
    require(device);
    const step *steps[] = {step_make(memory, model, SEQUENCES, 0, LENGTH - 2),
                           step_make(memory, model, SEQUENCES, LENGTH - 2, 1),
                           step_make(memory, model, 1, LENGTH - 1, 1)};
    for (size_t i = 0; i < COUNT_OF(steps); i++)
        assert_true(device->run(device, steps[i], NULL, out->logits[i], NULL));
    device->close(device);
    thread_pool_close(pool);
}

static void no_bit_changes_from_1_to_64_threads(void **state)
{
    (void)state;
    arena memory = {0};
    delta_op delta = {
        .key_heads = 2, .value_heads = 4, .key_size = 16, .value_size = 24, .taps = 4};
    tower_shape floats = {64, 1056, 8, 2, 16, VOCABULARY, .types = {TYPE_F32, TYPE_F32, TYPE_F32}};
    const tower *models[] = {random_tower(&memory, 1, shape),
                             mixture_tower(&memory, 2, shape, 3, false),
                             recurrent_tower(&memory, &(random_source){3}, floats, delta)};
    const uint32_t counts[] = {2, 3, 5, 8, 9, 16, 24, 33, 63, 64};
    for (size_t i = 0; i < COUNT_OF(models); i++) {
        static results expected, got;
        tower_run(&memory, models[i], 1, &expected);
        assert_true(islessgreater(expected.logits[2][0], expected.logits[2][1]));
        for (size_t j = 0; j < COUNT_OF(counts); j++) {
            memset(&got, 0, sizeof got);
            tower_run(&memory, models[i], counts[j], &got);
            assert_memory_equal(&got, &expected, sizeof got);
        }
    }
    arena_free(&memory);
}

/* ---- Streams with one prefix ---- */

enum {
    STREAMS = 8,
    PREFIX_PAGES = 4 * SEGMENT_PAGES,
    PREFIX = PREFIX_PAGES * PAGE_TOKENS,
};

static const tower_shape narrow = {32, 32, 4, 2, 8, 50, .types = {TYPE_F32, TYPE_F32, TYPE_F32}};

/* The prefix, and then a token of each stream. */
static void prefix_steps_make(arena *memory, const step *steps[2])
{
    static baton_token tokens[STREAMS][PREFIX + 1];
    static page_id pages[STREAMS][PREFIX_PAGES + 1];
    test_span spans[STREAMS];
    for (uint32_t i = 0; i < STREAMS; i++) {
        for (uint32_t at = 0; at <= PREFIX; at++) {
            uint32_t own = at == PREFIX ? i : 0;
            tokens[i][at] = (baton_token)((mix64(at) + own) % narrow.vocabulary);
            pages[i][at / PAGE_TOKENS] = at / PAGE_TOKENS + own;
        }
        spans[i] = (test_span){tokens[i], pages[i], PREFIX, 1, 1};
    }
    steps[0] = make_step(memory, &(test_span){tokens[0], pages[0], 0, PREFIX, 1}, 1);
    steps[1] = make_step(memory, spans, STREAMS);
}

static void a_long_shared_prefix_has_the_same_bits_on_any_threads(void **state)
{
    (void)state;
    arena memory = {0};
    const tower *model = random_tower(&memory, 4, narrow);
    const step *steps[2];
    prefix_steps_make(&memory, steps);
    const uint32_t counts[] = {1, 3, 16, 33, 64};
    float logits[COUNT_OF(counts)][STREAMS * 50];
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        backend_options options = {model, .end_layer = model->layer_count, .threads = counts[i],
                                   .limits = {PREFIX, STREAMS, .pages = PREFIX_PAGES + STREAMS}};
        backend *device = backend_open("cpu", &options, NULL);
        require(device);
        for (size_t j = 0; j < COUNT_OF(steps); j++)
            assert_true(device->run(device, steps[j], NULL, logits[i], NULL));
        device->close(device);
        assert_true(islessgreater(logits[i][0], logits[i][narrow.vocabulary]));
        assert_memory_equal(logits[i], logits[0], sizeof logits[0]);
    }
    arena_free(&memory);
}

static void streams_are_joined_while_every_thread_has_a_task(void **state)
{
    (void)state;
    arena memory = {0};
    const step *steps[2];
    prefix_steps_make(&memory, steps);
    step_row places[STREAMS];
    step_list_rows(steps[1], places);
    workspace space = {&(backend_options){.tower = random_tower(&memory, 4, narrow)},
                       .work = steps[1], .rows = STREAMS, .places = places};
    const attend_op attend = {.mode = ATTEND_CAUSAL, .heads = 32, .kv_heads = 4};
    void *room = arena_alloc(&memory, 1, tiles_bytes(STREAMS));
    const struct {
        uint32_t threads, whole_tiles, split_tiles;
    } cases[] = {{2, 1, 1}, {16, 4, 1}, {32, 8, 2}, {64, 8, 4}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        space.threads = thread_pool_open(cases[i].threads, NULL);
        require(space.threads && room);
        assert_int_equal(tiles_list(&space, &attend, 0, false, room).count, cases[i].whole_tiles);
        assert_int_equal(tiles_list(&space, &attend, 0, true, room).count, cases[i].split_tiles);
        thread_pool_close(space.threads);
    }
    arena_free(&memory);
}

/* ---- Nodes ---- */

static struct {
    const uint8_t *start;
    size_t bytes;
    uint32_t node;
} bindings[64];
static size_t binding_count;

static void binding_note(const core_plan *self, void *memory, size_t bytes, uint32_t node)
{
    (void)self;
    require(binding_count < COUNT_OF(bindings));
    assert_int_equal(((uint8_t *)memory)[bytes - 1], 0); /* Not loaded yet. */
    bindings[binding_count].start = memory;
    bindings[binding_count].bytes = bytes;
    bindings[binding_count++].node = node;
}

/* A character for each panel: its node, or '*' for all of them. */
static void expect_homes(const weight_set *set, const weight *matrix, const char *expected)
{
    const loaded_weight *item = weight_set_matrix(set, matrix);
    char homes[32] = "";
    for (size_t panel = 0; panel < item->count * matrix->rows / portable_kernels.panel_rows;
         panel++) {
        const uint8_t *middle = item->bytes + panel * item->panel_bytes + item->panel_bytes / 2;
        for (size_t i = 0; i < binding_count; i++) {
            if (middle >= bindings[i].start && middle < bindings[i].start + bindings[i].bytes)
                homes[panel] = bindings[i].node == NODE_ANY ? '*' : (char)('0' + bindings[i].node);
        }
    }
    assert_string_equal(homes, expected);
}

static void panels_lie_on_the_node_that_starts_on_them(void **state)
{
    (void)state;
    arena memory = {0};
    random_source random = {1};
    const uint32_t panels[] = {8, 2, 2, 6, 6};
    weight *all[COUNT_OF(panels)];
    for (size_t i = 0; i < COUNT_OF(panels); i++)
        all[i] = random_weight(&memory, &random, TYPE_Q8_0, portable_kernels.panel_rows * panels[i],
                               64, 1);
    weight experts[] = {*all[1], *all[2]};
    const op ops[] = {
        {.kind = OP_PROJECT,
         .project = {.part_count = 3,
                     .parts = {{.matrix = all[0]}, {.matrix = all[1]}, {.matrix = all[2]}}}},
        {.kind = OP_GATED, .gated = {.gate = all[3], .up = all[4]}},
        {.kind = OP_EXPERTS, .experts = {.count = 2, .chosen = 1, .up.matrices = experts}},
    };
    /* The last node has half of the threads. */
    core_plan *made =
        machine_plan((machine){"pack:3 [numa] core:6 pu:1", .allowed = "0-3,6-7,12-17"}, 12);
    made->bind_memory = binding_note;
    thread_pool *pool = thread_pool_share(made, NULL);
    weight_set set = {0};
    for (size_t i = 0; i < COUNT_OF(ops); i++)
        require(weight_set_add(&set, &ops[i]));
    require(pool && weight_set_load(&set, &portable_kernels, false, pool, NULL, NULL));
    assert_int_equal(thread_pool_totals(pool).loops, 0); /* Other models could have had it. */
    expect_homes(&set, all[0], "00001122");
    expect_homes(&set, all[1], "22");
    expect_homes(&set, all[2], "22");
    expect_homes(&set, all[3], "001222");
    expect_homes(&set, all[4], "001222");
    expect_homes(&set, experts, "****");
    weight_set_free(&set);
    thread_pool_close(pool);
    arena_free(&memory);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(no_bit_changes_from_1_to_64_threads),
        cmocka_unit_test(a_long_shared_prefix_has_the_same_bits_on_any_threads),
        cmocka_unit_test(streams_are_joined_while_every_thread_has_a_task),
        cmocka_unit_test(panels_lie_on_the_node_that_starts_on_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
