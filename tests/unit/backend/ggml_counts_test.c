/* What steps and page transfers ask of a ggml device: graphs built, nodes run and transfers made.
 * On a GPU each has a fixed cost, so none of these counts may rise. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/module.h"
#include "support/mixture_tower.h"
#include "support/recurrent_tower.h"

enum {
    STREAMS = 8,
    PAGES = 512,
    SEQUENCE_TOKENS = PAGES * PAGE_TOKENS,
    CHUNK_ROWS = 256,
    EXIT_SKIPPED = 77,
};

#define FLOATS .types = {TYPE_F32, TYPE_F32, TYPE_F32}

typedef struct {
    arena memory;
    random_source random;
    backend_options options;
    backend *device;
    device_tally seen;
    test_span streams[STREAMS]; /* Those with rows are in the next step. */
    page_id tables[STREAMS][PAGES];
    page_id pages_taken;
} scene;

static void *take(scene *self, size_t count, size_t size)
{
    void *taken = arena_alloc(&self->memory, count, size);
    require(taken);
    return taken;
}

static scene *scene_new(void)
{
    scene *self = calloc(1, sizeof *self);
    require(self);
    return self;
}

static void scene_open(scene *self, const char *device, const tower *model)
{
    static const baton_token tokens[SEQUENCE_TOKENS];
    self->options.tower = model;
    self->options.end_layer = model->layer_count;
    self->options.threads = 1;
    if (self->options.limits.pages == 0)
        self->options.limits =
            (step_limits){CHUNK_ROWS + STREAMS, STREAMS, PAGES, .recurrent_pages = STREAMS};
    baton_error error = {0};
    self->device = backend_open(device, &self->options, &error);
    if (!self->device)
        fail_msg("%s", error.message);
    require(self->device);
    for (size_t i = 0; i < STREAMS; i++)
        self->streams[i] = (test_span){.tokens = tokens, .pages = self->tables[i]};
}

static void scene_free(scene *self)
{
    self->device->close(self->device);
    arena_free(&self->memory);
    free(self);
}

/* Since the last call. */
static device_tally counted(scene *self)
{
    device_tally now = module_load(NULL)->tally(self->device);
    device_tally before = self->seen;
    self->seen = now;
    return (device_tally){now.steps - before.steps, now.graphs - before.graphs,
                          now.nodes - before.nodes, now.transfers - before.transfers};
}

/* Pages are taken as a fresh pool gives them. Each stream that ran then has one row to decode. */
static void step_run(scene *self)
{
    test_span spans[STREAMS];
    uint32_t count = 0;
    for (size_t i = 0; i < STREAMS; i++) {
        test_span *stream = &self->streams[i];
        if (stream->rows == 0)
            continue;
        for (size_t page = divide_up(stream->position, PAGE_TOKENS);
             page < divide_up(stream->position + stream->rows, PAGE_TOKENS); page++)
            self->tables[i][page] = self->pages_taken++;
        stream->outputs = 1;
        spans[count++] = *stream;
        stream->position += stream->rows;
        stream->rows = 1;
    }
    const tower *model = self->options.tower;
    float *logits = take(self, count * tower_result_width(model), sizeof *logits);
    baton_error error = {0};
    if (!self->device->run(self->device, make_step(&self->memory, spans, count), NULL, logits,
                           &error))
        fail_msg("%s", error.message);
}

/* ---- Steps ---- */

static void nodes_check(scene *self, const tower *model, uint64_t prefill, uint64_t decode)
{
    scene_open(self, MODULE_CPU_DEVICE, model);
    self->streams[0].rows = 20;
    for (int turn = 0; turn < 3; turn++) {
        step_run(self);
        device_tally one = counted(self);
        assert_int_equal(one.nodes, turn == 0 ? prefill : decode);
        assert_int_equal(one.graphs, turn < 2);
        assert_int_equal(one.transfers, 2);
    }
    scene_free(self);
}

/* A Llama layer has 19 in llama.cpp. The head has three, and a prompt one more for each of the two
 * values whose output row it keeps. */
static void test_dense_nodes(void **state)
{
    (void)state;
    const struct {
        tensor_type value_type;
        uint64_t layer_nodes;
    } cases[] = {{TYPE_F32, 18}, {TYPE_F16, 20}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        scene *self = scene_new();
        tower_shape shape = {64, 64, 4, 2, 32, 40, FLOATS};
        tower *model = (tower *)random_tower(&self->memory, 1, shape);
        for (uint32_t number = 0; number < model->layer_count; number++) {
            projection *values = &((op *)model->layers[number].ops.ops)->project.parts[2];
            values->matrix = random_weight(&self->memory, &self->random, cases[i].value_type,
                                           values->matrix->rows, shape.width, 0.1f);
        }
        uint64_t nodes = model->layer_count * cases[i].layer_nodes + 3;
        nodes_check(self, model, nodes + 2, nodes);
    }
}

static void test_mixture_nodes(void **state)
{
    (void)state;
    scene *self = scene_new();
    tower_shape shape = {64, 64, 4, 2, 32, 40, FLOATS};
    nodes_check(self, mixture_tower(&self->memory, 2, shape, 4, false), 106, 103);
}

static const tower *hybrid_tower(scene *self)
{
    tower_shape shape = {64, 64, 4, 2, 32, 40, FLOATS};
    delta_op delta = {
        .key_heads = 2, .value_heads = 2, .key_size = 32, .value_size = 32, .taps = 4};
    return recurrent_tower(&self->memory, &self->random, shape, delta);
}

static void test_hybrid_nodes(void **state)
{
    (void)state;
    scene *self = scene_new();
    nodes_check(self, hybrid_tower(self), 56, 54);
}

static scene *small_scene(void)
{
    scene *self = scene_new();
    tower_shape shape = {8, 8, 1, 1, 8, 8, FLOATS};
    tower *model = (tower *)random_tower(&self->memory, 3, shape);
    model->layer_count = 1;
    scene_open(self, MODULE_CPU_DEVICE, model);
    return self;
}

static void test_a_long_prompt_reuses_graphs(void **state)
{
    (void)state;
    scene *self = small_scene();
    while (self->streams[0].position < SEQUENCE_TOKENS) {
        self->streams[0].rows = CHUNK_ROWS;
        step_run(self);
    }
    device_tally prompt = counted(self);
    assert_int_equal(prompt.steps, 64);
    assert_int_equal(prompt.graphs, 32);
    scene_free(self);
}

static void test_one_stream_needs_a_graph_for_256_steps(void **state)
{
    (void)state;
    scene *self = small_scene();
    self->streams[0].rows = 1;
    for (int turn = 0; turn < 1024; turn++)
        step_run(self);
    assert_int_equal(counted(self).graphs, 4);
    scene_free(self);
}

/* Every 16 steps one arrives with a prompt of 32 tokens, until there are eight; and then one
 * leaves. The second wave takes the first one's pages again. */
static void test_streams_that_come_and_go_reuse_graphs(void **state)
{
    (void)state;
    scene *self = small_scene();
    for (int wave = 0; wave < 2; wave++) {
        self->pages_taken = 0;
        for (size_t event = 0; event < 2 * STREAMS; event++) {
            test_span *stream = &self->streams[event % STREAMS];
            stream->position = 0;
            stream->rows = event < STREAMS ? 32 : 0;
            for (int turn = 0; event + 1 < 2 * STREAMS && turn < 16; turn++)
                step_run(self);
        }
        device_tally all = counted(self);
        assert_int_equal(all.steps, 240);
        assert_int_equal(all.graphs, wave == 0 ? 24 : 0);
        assert_int_equal(all.transfers, 2 * all.steps);
    }
    scene_free(self);
}

/* ---- Pages ---- */

static uint8_t *random_bytes(scene *self, size_t count)
{
    uint8_t *bytes = take(self, count + 1, 1);
    for (size_t i = 0; i < count; i++)
        bytes[i] = (uint8_t)random_below(&self->random, 256);
    return bytes;
}

/* Lists of runs, up and down, do what their transfers do one by one on plain memory. */
static void lists_check(scene *self)
{
    enum {
        LIST_LENGTH = 80
    };
    const tower *model = self->options.tower;
    backend *device = self->device;
    const uint8_t *held[TOWER_MAX_GROUPS][STREAMS] = {{0}};
    for (int turn = 0; turn < 4; turn++) {
        page_transfer list[LIST_LENGTH];
        const uint8_t *expected[LIST_LENGTH];
        page_transfer next = {.import = true};
        for (size_t i = 0; i < LIST_LENGTH; i++) {
            if (random_below(&self->random, 4) == 0) {
                next.group = random_below(&self->random, model->group_count);
                next.page = random_below(&self->random, STREAMS);
                next.import = turn == 0 || (turn < 3 && random_below(&self->random, 2));
            }
            next.page = (next.page + (turn % 2 ? 1 : STREAMS - 1)) % STREAMS;
            next.bytes = random_bytes(self, device->page_bytes[next.group]);
            const uint8_t **page = &held[next.group][next.page];
            if (next.import || !*page)
                *page =
                    next.import ? next.bytes : take(self, device->page_bytes[next.group] + 1, 1);
            expected[i] = *page;
            list[i] = next;
        }
        device->transfer_pages(device, list, LIST_LENGTH);
        for (size_t i = 0; i < LIST_LENGTH; i++)
            assert_memory_equal(list[i].bytes, expected[i], device->page_bytes[list[i].group]);
    }
    scene_free(self);
}

/* Its pages are 1.5 MiB, in six tensors. They go in as one run, from its end, and out one by one.
 */
static void run_check(scene *self, const char *device_name, uint32_t pages, uint64_t transfers)
{
    tower_shape shape = {8, 8, 32, 32, 128, 8, FLOATS};
    self->options.limits = (step_limits){1, 1, .pages = pages};
    scene_open(self, device_name, random_tower(&self->memory, 4, shape));
    backend *device = self->device;
    size_t size = device->page_bytes[0];
    uint8_t *bytes = random_bytes(self, size + pages);
    page_transfer *list = take(self, pages, sizeof *list);
    for (page_id page = 0; page < pages; page++)
        list[pages - 1 - page] = (page_transfer){0, page, true, bytes + page};
    device->transfer_pages(device, list, pages);
    assert_int_equal(counted(self).transfers, transfers);
    uint8_t *back = take(self, size, 1);
    for (page_id page = 0; page < pages; page++) {
        page_export(device, 0, page, back);
        assert_int_equal(memcmp(back, bytes + page, size), 0);
    }
    assert_int_equal(counted(self).transfers, pages);
    scene_free(self);
}

static void test_pages(void **state)
{
    (void)state;
    device_facts facts;
    for (size_t i = 0; module_load(NULL)->describe(i, &facts); i++) {
        run_check(scene_new(), facts.name, 10, 1);
        run_check(scene_new(), facts.name, 24, 2); /* More than the staging holds. */
        scene *self = scene_new();
        self->options.key_type = KV_Q8_0;
        tower_shape windowed = {32, 32, 2, 1, 32, 8, 20, FLOATS};
        scene_open(self, facts.name, random_tower(&self->memory, 5, windowed));
        lists_check(self);
        self = scene_new();
        scene_open(self, facts.name, hybrid_tower(self));
        lists_check(self);
    }
}

int main(void)
{
    if (!module_is_present()) {
        puts("skipped: baton was built without ggml");
        return EXIT_SKIPPED;
    }
    setenv("GGML_VK_VISIBLE_DEVICES", "0", false); /* Or ggml hides a software GPU. */
    baton_error error = {0};
    if (!module_load(&error)) {
        puts(error.message);
        return EXIT_FAILURE;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_dense_nodes),
        cmocka_unit_test(test_mixture_nodes),
        cmocka_unit_test(test_hybrid_nodes),
        cmocka_unit_test(test_a_long_prompt_reuses_graphs),
        cmocka_unit_test(test_one_stream_needs_a_graph_for_256_steps),
        cmocka_unit_test(test_streams_that_come_and_go_reuse_graphs),
        cmocka_unit_test(test_pages),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
