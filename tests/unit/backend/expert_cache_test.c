/* Experts that are read from a file as they are routed to, against the same experts in memory. */
#include <stdlib.h>
#include <unistd.h>

#include "backend/cost.h"
#include "base/file.h"
#include "base/os/file_map.h"
#include "support/mixture_tower.h"

enum {
    ROWS = 200, /* The favourite expert then has three bands. */
    PAGES = 16,
    VOCABULARY = 40,
    CHOSEN = 2,
    FILE_BYTES = 32 << 20,
};

typedef enum {
    LAYOUT_PLAIN,
    LAYOUT_INTERLEAVED, /* With the rows of some other matrix. */
    LAYOUT_BY_COLUMN,
    LAYOUT_TRANSPOSE,
} layout;

typedef struct {
    arena memory;
    const tower *model;
    tower_cost cost;
    int descriptor; /* For writing. */
    file_map map;
    size_t used_bytes;
    baton_token tokens[ROWS + PAGE_TOKENS];
} fixture;

static const tower_shape quantised = {
    256, 256, 4, 2, 64, VOCABULARY, .extras = true, .types = {TYPE_Q4_K, TYPE_MXFP4, TYPE_Q6_K}};
static const tower_shape ragged = {
    96, 160, 3, 1, 32, VOCABULARY, .types = {TYPE_F16, TYPE_F32, TYPE_BF16}};
static const tower_shape odd = {
    70, 83, 2, 1, 32, VOCABULARY, .extras = true, .types = {TYPE_F32, TYPE_F32, TYPE_F32}};

static void matrix_store(fixture *self, weight *matrix, layout kind)
{
    size_t row_bytes = type_bytes(matrix->type, matrix->columns);
    size_t size = kind >= LAYOUT_BY_COLUMN ? type_bytes(matrix->type, 1) : row_bytes;
    size_t row_stride = kind == LAYOUT_INTERLEAVED ? 2 * size : size;
    size_t column_stride = matrix->rows * size;
    size_t total = matrix->rows * row_bytes * (kind == LAYOUT_INTERLEAVED ? 2 : 1);
    uint8_t *bytes = calloc(total, 1);
    require(bytes && self->used_bytes + total < FILE_BYTES);
    for (size_t row = 0; row < matrix->rows; row++) {
        for (size_t i = 0; i < row_bytes / size; i++)
            memcpy(bytes + row * row_stride + i * column_stride,
                   (const uint8_t *)matrix->data + row * row_bytes + i * size, size);
    }
    require(pwrite(self->descriptor, bytes, total, (off_t)self->used_bytes) == (ssize_t)total);
    free(bytes);
    matrix->data = self->map.bytes + self->used_bytes;
    matrix->mapped = true;
    self->used_bytes += total;
    if (kind != LAYOUT_TRANSPOSE) {
        matrix->row_stride = row_stride;
        matrix->column_stride = kind == LAYOUT_BY_COLUMN ? column_stride : 0;
        return;
    }
    weight *turned = arena_alloc(&self->memory, 1, sizeof *turned);
    require(turned);
    *turned = *matrix;
    turned->rows = matrix->columns;
    turned->columns = matrix->rows;
    matrix->data = NULL;
    matrix->mapped = false;
    matrix->transpose = turned;
}

static const experts_op *experts_of(const fixture *self, uint32_t number)
{
    const op *item = self->model->layers[number].ops.ops;
    while (item->kind != OP_EXPERTS)
        item++;
    return &item->experts;
}

/* The file has layer after layer, and expert after expert. */
static void fixture_open(fixture *self, tower_shape shape, layout kind, tensor_type run_type)
{
    char path[] = "/tmp/baton-experts-XXXXXX";
    *self = (fixture){.descriptor = mkstemp(path), .used_bytes = 1};
    require(self->descriptor >= 0 && ftruncate(self->descriptor, FILE_BYTES) == 0 &&
            file_map_open(&self->map, path, NULL) && unlink(path) == 0);
    self->model = mixture_tower(&self->memory, kind, shape, CHOSEN, false);
    for (uint32_t number = 0; number < self->model->layer_count; number++) {
        const experts_op *experts = experts_of(self, number);
        const weight *stacks[] = {experts->gate.matrices, experts->up.matrices,
                                  experts->down.matrices};
        for (size_t i = 0; i < 3 * (size_t)experts->count; i++) {
            weight *matrix = (weight *)&stacks[i % 3][i / 3];
            matrix_store(self, matrix, kind);
            matrix->run_type = run_type ? run_type : matrix->run_type;
            matrix->scale = run_type ? 0 : (float)(i % 4);
        }
    }
    self->cost = tower_measure(self->model);
    random_source random = {kind};
    for (size_t i = 0; i < COUNT_OF(self->tokens); i++)
        self->tokens[i] = (baton_token)random_below(&random, VOCABULARY);
}

static void fixture_close(fixture *self)
{
    file_map_close(&self->map);
    close(self->descriptor);
    arena_free(&self->memory);
}

static backend *device_open(const fixture *self, const char *name, uint32_t threads, uint64_t limit)
{
    backend_options options = {self->model, .end_layer = self->model->layer_count,
                               .limits = {ROWS, ROWS, .pages = PAGES}, .threads = threads,
                               .memory_limit = limit};
    backend *opened = backend_open(name, &options, NULL);
    require(opened);
    return opened;
}

/* With room for about that share of the experts. */
static uint64_t limit_for(const fixture *self, double share)
{
    return (uint64_t)(cost_least_bytes(self->cost) + share * self->cost.expert_bytes);
}

static const page_id pages[PAGES] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

static float *run(fixture *self, backend *device, uint32_t position, uint32_t rows)
{
    float *logits = arena_alloc(&self->memory, (size_t)rows * VOCABULARY, sizeof *logits);
    step *work =
        make_step(&self->memory, &(test_span){self->tokens, pages, position, rows, rows}, 1);
    require(logits && device->run(device, work, NULL, logits, NULL));
    return logits;
}

/* A few rows use wide groups of panels, and many use several bands. */
static void check_same_bits(fixture *self, backend *device, const float *expected, uint32_t end)
{
    static const uint32_t chunks[] = {1, 1, 3, 1, 9, ROWS - 15};
    for (uint32_t i = 0, at = 0; at < end; at += chunks[i++])
        assert_memory_equal(run(self, device, at, chunks[i]), expected + (size_t)at * VOCABULARY,
                            (size_t)chunks[i] * VOCABULARY * sizeof *expected);
}

static void any_limit_and_layout_give_the_same_bits(void **state)
{
    (void)state;
    static const struct {
        const tower_shape *shape;
        layout kind;
        tensor_type run_type;
    } cases[] = {{&quantised, LAYOUT_PLAIN, 0},      {&quantised, LAYOUT_INTERLEAVED, 0},
                 {&ragged, LAYOUT_PLAIN, TYPE_Q8_0}, {&ragged, LAYOUT_BY_COLUMN, TYPE_Q4_0},
                 {&odd, LAYOUT_INTERLEAVED, 0},      {&odd, LAYOUT_TRANSPOSE, 0}};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        fixture self;
        fixture_open(&self, *cases[i].shape, cases[i].kind, cases[i].run_type);
        backend *device = device_open(&self, NULL, 2, 0);
        const float *expected = run(&self, device, 0, ROWS);
        device->close(device);
        const uint64_t limits[] = {1, limit_for(&self, 0.8), UINT64_MAX};
        for (uint32_t j = 0; j < COUNT_OF(limits); j++) {
            device = device_open(&self, NULL, 3 - j, limits[j]);
            check_same_bits(&self, device, expected, ROWS);
            expert_counts counts = device->experts;
            assert_true(counts.read_bytes > 0 && (counts.hits > 0) == (j > 0));
            assert_true((counts.resident_bytes < self.cost.expert_bytes) == (j < 2));
            assert_true(j == 0 || device->weight_bytes + counts.resident_bytes <= limits[j]);
            device->close(device);
        }
        for (size_t j = 1; strcmp(backend_device(j), "reference") != 0; j++) {
            device = device_open(&self, backend_device(j), 1, limits[1]);
            check_same_bits(&self, device, expected, 6);
            device->close(device);
        }
        fixture_close(&self);
    }
}

static void a_chunk_reads_each_missing_expert_once(void **state)
{
    (void)state;
    fixture self;
    tower_shape shape = quantised;
    shape.types[1] = TYPE_Q4_K; /* So that the experts of all the layers have one size. */
    shape.types[2] = TYPE_Q4_K;
    fixture_open(&self, shape, LAYOUT_PLAIN, 0);
    uint64_t count = (uint64_t)self.model->layer_count * experts_of(&self, 0)->count;
    uint64_t expert_bytes = (self.used_bytes - 1) / count;
    const uint64_t limits[] = {1, limit_for(&self, 0.7)};
    for (size_t i = 0; i < COUNT_OF(limits); i++) {
        backend *device = device_open(&self, NULL, 3, limits[i]);
        run(&self, device, 0, ROWS);
        expert_counts first = device->experts;
        assert_int_equal(first.uses, count);
        assert_int_equal(first.read_bytes, count * expert_bytes);
        run(&self, device, 0, ROWS);
        assert_int_equal(device->experts.hits, first.resident_bytes / expert_bytes);
        assert_int_equal(device->experts.read_bytes, 2 * first.read_bytes - first.resident_bytes);
        assert_true((first.resident_bytes > 0) == (i > 0));
        device->close(device);
    }
    fixture_close(&self);
}

static void experts_make_way_for_pages_and_come_back(void **state)
{
    (void)state;
    fixture self;
    tower_shape shape = quantised;
    shape.head_size = 128;
    fixture_open(&self, shape, LAYOUT_PLAIN, 0);
    backend *device = device_open(&self, NULL, 2, 0);
    const float *expected = run(&self, device, 0, ROWS);
    device->close(device);
    uint64_t limit = limit_for(&self, 0.7);
    device = device_open(&self, NULL, 2, limit);
    run(&self, device, 0, PAGE_TOKENS);
    uint64_t beside_one_page = device->experts.resident_bytes;
    assert_memory_equal(run(&self, device, 0, ROWS), expected, sizeof(float[ROWS][VOCABULARY]));
    uint64_t page_bytes = divide_up(ROWS, PAGE_TOKENS) * device->page_bytes[0];
    assert_true(device->experts.hits > 0 && device->experts.resident_bytes < beside_one_page);
    assert_true(device->weight_bytes + page_bytes + device->experts.resident_bytes <= limit);
    for (page_id page = 0; page < PAGES; page++)
        device->discard_page(device, 0, page);
    assert_memory_equal(run(&self, device, 0, PAGE_TOKENS), expected,
                        sizeof(float[PAGE_TOKENS][VOCABULARY]));
    assert_int_equal(device->experts.resident_bytes, beside_one_page);
    device->close(device);
    fixture_close(&self);
}

/* Each token is a sequence of its own. Returns whether they could all be run. */
static bool tokens_run(fixture *self, backend *device, const baton_token *tokens, uint32_t count,
                       float *logits, baton_error *error)
{
    test_span spans[PAGES];
    for (uint32_t i = 0; i < count; i++)
        spans[i] = (test_span){&tokens[i], &pages[i], 0, 1, 1};
    return device->run(device, make_step(&self->memory, spans, count), NULL, logits, error);
}

/* The file loses its end, where the last layer has its last experts. */
static void a_failed_read_names_its_sequences_and_leaves_nothing_behind(void **state)
{
    (void)state;
    const uint64_t limits[] = {1, UINT64_MAX};
    for (size_t i = 0; i < 2 * COUNT_OF(limits); i++) {
        fixture self;
        fixture_open(&self, ragged, i < 2 ? LAYOUT_PLAIN : LAYOUT_BY_COLUMN, 0);
        float expected[PAGES][VOCABULARY], actual[PAGES][VOCABULARY];
        backend *device = device_open(&self, NULL, 2, 0);
        require(tokens_run(&self, device, self.tokens, PAGES, expected[0], NULL));
        device->close(device);
        const experts_op *last = experts_of(&self, self.model->layer_count - 1);
        size_t cut = (size_t)((const uint8_t *)last->down.matrices[3].data - self.map.bytes) + 9;
        uint8_t *lost = arena_alloc(&self.memory, self.used_bytes - cut, 1);
        require(lost && file_read_at(self.descriptor, lost, self.used_bytes - cut, cut) &&
                ftruncate(self.descriptor, (off_t)cut) == 0);

        device = device_open(&self, NULL, 2, limits[i % 2]);
        baton_error error = {0};
        assert_false(tokens_run(&self, device, self.tokens, PAGES, actual[0], &error));
        assert_int_equal(error.status, BATON_ERROR_IO);
        assert_contains(error.message, "of layer 2 from its file: it has been cut short");
        sequence_set unserved = device->unserved;
        uint32_t served = 0;
        for (uint32_t row = 0; row < PAGES; row++) {
            bool ran = tokens_run(&self, device, &self.tokens[row], 1, actual[row], NULL);
            assert_int_equal(ran, !sequence_set_has(&unserved, row));
            assert_int_equal(ran, sequence_set_is_empty(&device->unserved));
            if (ran)
                assert_memory_equal(actual[row], expected[row], sizeof actual[row]);
            served += ran;
        }
        assert_in_range(served, 1, PAGES - 1);

        require(pwrite(self.descriptor, lost, self.used_bytes - cut, (off_t)cut) > 0);
        assert_true(tokens_run(&self, device, self.tokens, PAGES, actual[0], NULL));
        assert_memory_equal(actual, expected, sizeof actual);
        device->close(device);
        fixture_close(&self);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_limit_and_layout_give_the_same_bits),
        cmocka_unit_test(a_chunk_reads_each_missing_expert_once),
        cmocka_unit_test(experts_make_way_for_pages_and_come_back),
        cmocka_unit_test(a_failed_read_names_its_sequences_and_leaves_nothing_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
