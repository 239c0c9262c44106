/* Towers with recurrent layers: the CPU backend is near the reference, and both are bit-identical
 * to themselves through any chunks, company, rejected guesses, checkpoints and stages. */
#include <math.h>
#include <stdio.h>

#include "base/numeric.h"
#include "support/convolving_tower.h"
#include "support/recording.h"
#include "support/recurrent_tower.h"
#include "support/sparse_tower.h"

enum {
    LENGTH = 150,
    VOCABULARY = 40,
    WIDTH = 48,
    SEQUENCES = 3,
    SEQUENCE_PAGES = 6,
    MOST_ROWS = SEQUENCES * LENGTH,
    STATES = 2 * SEQUENCES, /* Each has a page to run in and one to save to, which swap. */
};

static const delta_op shapes[] = {
    {.key_heads = 2, .value_heads = 4, .key_size = 16, .value_size = 24, .taps = 4},
    {.key_heads = 2,
     .value_heads = 6,
     .key_size = 7,
     .value_size = 5,
     .taps = 2,
     .heads_take_turns = true},
    {.key_heads = 1, .value_heads = 1, .key_size = 128, .value_size = 128, .taps = 4},
    {.key_heads = 2,
     .value_heads = 2,
     .key_size = 20,
     .value_size = 24,
     .taps = 4,
     .decays_by_key = true,
     .least_decay = -0.5f,
     .gate_is_sigmoid = true},
    {.key_heads = 1,
     .value_heads = 2,
     .key_size = 8,
     .value_size = 8,
     .taps = 2,
     .decays_by_key = true},
};

static const scan_op scans[] = {
    {.heads = 6,
     .head_size = 21,
     .groups = 2,
     .state_size = 12,
     .norm = {NORM_RMS, .epsilon = 1e-5f}},
    {.heads = 2, .head_size = 64, .groups = 1, .state_size = 128, .rates_are_logs = true},
};

typedef struct {
    arena memory;
    random_source random;
    size_t index;
    tower model;
    baton_token tokens[SEQUENCES][LENGTH];
} scene;

static void *take(scene *self, size_t count, size_t size)
{
    void *taken = arena_alloc(&self->memory, count, size);
    require(taken);
    return taken;
}

/* After the delta nets' shapes come the towers of convolutions, of scans and of sparse attention.
 */
static void scene_open(scene *self, size_t index)
{
    *self = (scene){.random = {index}, .index = index};
    tower_shape shape = {WIDTH, 40, 4, 2, 12, VOCABULARY, .types = {TYPE_F32, TYPE_F32, TYPE_F32}};
    if (index == COUNT_OF(shapes))
        self->model = *convolving_tower(&self->memory, &self->random, shape);
    else if (index > COUNT_OF(shapes) + COUNT_OF(scans))
        self->model = *sparse_tower(&self->memory, &self->random, VOCABULARY, 6);
    else if (index > COUNT_OF(shapes))
        self->model =
            *scan_tower(&self->memory, &self->random, shape, scans[index - COUNT_OF(shapes) - 1]);
    else
        self->model = *(index == 1 ? many_states_tower : recurrent_tower)(
            &self->memory, &self->random, shape, shapes[index]);
    for (size_t i = 0; i < (size_t)SEQUENCES * LENGTH; i++)
        self->tokens[i / LENGTH][i % LENGTH] = (baton_token)random_below(&self->random, VOCABULARY);
}

/* The states start full of NaN, as one may be that another sequence has left. */
static backend *layers_open(scene *self, const char *device, uint32_t threads, uint32_t first,
                            uint32_t end)
{
    backend_options options = {&self->model, first, end, .threads = threads};
    options.limits =
        (step_limits){MOST_ROWS, MOST_ROWS, SEQUENCES * SEQUENCE_PAGES, .recurrent_pages = STATES};
    backend *opened = backend_open(device, &options, NULL);
    require(opened);
    void *junk = memset(take(self, 1, opened->page_bytes[1]), 0xFF, opened->page_bytes[1]);
    for (page_id page = 0; page < STATES; page++)
        page_import(opened, 1, page, junk);
    return opened;
}

typedef struct {
    step_span span;
    uint32_t right; /* Of its guessed rows; the others have wrong tokens. */
    page_id state;  /* It saves to `state ^ 1`. */
} course;

static step *step_make(scene *self, const course *courses, uint32_t count)
{
    step_counts counts = {.spans = count, .pages = count * (SEQUENCE_PAGES + 2)};
    for (uint32_t i = 0; i < count; i++)
        counts.rows += courses[i].span.rows;
    step *work = take(self, 1, step_bytes(counts));
    work->count = counts;
    baton_token *token = step_tokens(work);
    for (uint32_t i = 0; i < count; i++) {
        step_span span = courses[i].span;
        span.tables[0] = span.tables[2] = i * (SEQUENCE_PAGES + 2);
        span.tables[1] = span.tables[0] + SEQUENCE_PAGES;
        step_spans(work)[i] = span;
        for (uint32_t page = 0; page < SEQUENCE_PAGES; page++)
            step_pages(work)[span.tables[0] + page] = span.sequence * SEQUENCE_PAGES + page;
        step_pages(work)[span.tables[1]] = courses[i].state;
        step_pages(work)[span.tables[1] + 1] = courses[i].state ^ 1;
        for (uint32_t row = 0; row < span.rows; row++) {
            bool wrong = row >= span.rows - span.guessed + courses[i].right;
            *token++ = (self->tokens[span.sequence][span.position + row] + wrong) % VOCABULARY;
        }
    }
    return work;
}

static float *step_run(scene *self, backend *device, const step *work, const float *input)
{
    float *output = take(self, work->count.rows, WIDTH * sizeof(float));
    baton_error error = {0};
    if (!device->run(device, work, input, output, &error))
        fail_msg("%s", error.message);
    return output;
}

static float *run_alone(scene *self, const char *device, uint32_t number)
{
    backend *opened = layers_open(self, device, 1, 0, self->model.layer_count);
    course whole = {.span = {.sequence = number, .rows = LENGTH, .outputs = LENGTH}};
    float *logits = step_run(self, opened, step_make(self, &whole, 1), NULL);
    opened->close(opened);
    return logits;
}

/* What the device must give: every set of CPU kernels has the bits of the best. */
static const float *expected_logits(scene *self, const char *device, uint32_t number)
{
    const char *source = strcmp(device, "reference") == 0 ? device : "cpu";
    size_t count = (size_t)LENGTH * VOCABULARY;
    char name[32];
    snprintf(name, sizeof name, "recurrent-%s-%u", source, number);
    float *logits = take(self, count, sizeof *logits);
    if (!recording_read(name, self->index, logits, count)) {
        logits = run_alone(self, source, number);
        recording_write(name, self->index, logits, count);
    }
    return logits;
}

/* Emulation is slow, so an argument may name the one device to test. So is ThreadSanitizer, and
 * all instruction sets share their work among threads with the same code. */
static const char *only_device;

static void for_each_case(void (*check)(scene *self, const char *device))
{
    for (size_t i = 0; i < COUNT_OF(shapes) + COUNT_OF(scans) + 2; i++) {
        for (size_t index = 0; backend_device(index); index++) {
            if (only_device && strcmp(only_device, backend_device(index)) != 0)
                continue;
            scene self;
            scene_open(&self, i);
            check(&self, backend_device(index));
            arena_free(&self.memory);
        }
    }
}

static void check_against_reference(scene *self, const char *device)
{
    if (strcmp(device, "reference") == 0)
        return;
    const float *expected = expected_logits(self, "reference", 0);
    const float *actual = run_alone(self, device, 0);
    double errors = 0;
    double squares = 0;
    for (size_t i = 0; i < (size_t)LENGTH * VOCABULARY; i++) {
        errors += pow(actual[i] - expected[i], 2);
        squares += pow(expected[i], 2);
    }
    assert_true(squares > LENGTH && sqrt(errors / squares) < 5e-4);
}

typedef struct {
    uint32_t rejected;
    uint32_t accepted;
    uint32_t saved_in_accepted;
    uint32_t resumed;
} tally;

/* Follows a span with the next. A third of the time that it has saved, it goes back there; and
 * always if that was among accepted guesses, which any seed must reach. */
static void course_advance(scene *self, course *item, tally *seen)
{
    random_source *random = &self->random;
    step_span *span = &item->span;
    bool in_accepted = span->save_at <= span->position;
    span->position += span->rows - span->guessed + item->right;
    span->accepted = item->right;
    seen->accepted += item->right;
    seen->rejected += item->right < span->guessed;
    if (span->save_at &&
        (in_accepted || span->position == LENGTH || random_below(random, 3) == 0)) {
        seen->saved_in_accepted += in_accepted;
        seen->resumed++;
        span->position = span->save_at;
        span->accepted = 0;
        item->state ^= 1;
    }
    uint32_t rows = 1 + random_below(random, random_below(random, 4) ? 8 : 70);
    span->outputs = span->rows = MIN(rows, LENGTH - span->position);
    span->guessed =
        span->rows ? random_below(random, MIN(span->rows, RECURRENT_MAX_GUESSES + 1)) : 0;
    item->right = random_below(random, span->guessed + 1);
    if (span->guessed == 0)
        span->outputs = random_below(random, span->rows + 1);
    uint32_t firm = span->accepted + span->rows - span->guessed;
    uint32_t places = span->accepted && random_below(random, 2) ? span->accepted : firm;
    bool saves = span->rows && random_below(random, 2);
    span->save_at = saves ? span->position - span->accepted + 1 + random_below(random, places) : 0;
}

static void check_any_arrangement(scene *self, const char *device)
{
    static const size_t row_bytes = VOCABULARY * sizeof(float);
    const float *expected[SEQUENCES];
    course courses[SEQUENCES];
    for (uint32_t i = 0; i < SEQUENCES; i++) {
        expected[i] = expected_logits(self, device, i);
        courses[i] = (course){{.sequence = i}, .state = 2 * i};
    }
    backend *first = layers_open(self, device, 3, 0, 1);
    backend *second = layers_open(self, device, 2, 1, 3);
    tally seen = {0};
    for (uint32_t count = SEQUENCES; count > 0;) {
        for (uint32_t i = count; i-- > 0;) {
            course_advance(self, &courses[i], &seen);
            if (courses[i].span.rows == 0)
                courses[i] = courses[--count];
        }
        const step *work = step_make(self, courses, count);
        const float *logits = step_run(self, second, work, step_run(self, first, work, NULL));
        for (const course *item = courses; item < courses + count; item++) {
            const step_span *span = &item->span;
            size_t position = span->position + span->rows - span->outputs;
            assert_memory_equal(logits, expected[span->sequence] + position * VOCABULARY,
                                (span->outputs - span->guessed + item->right) * row_bytes);
            logits += (size_t)span->outputs * VOCABULARY;
        }
    }
    assert_true(seen.accepted > 10 && seen.rejected > 10 && seen.resumed > 3);
    assert_true(seen.saved_in_accepted > 0);
    first->close(first);
    second->close(second);
}

static void towers_match_the_reference(void **state)
{
    (void)state;
    for_each_case(check_against_reference);
}

static void no_arrangement_changes_a_bit(void **state)
{
    (void)state;
    for_each_case(check_any_arrangement);
}

/* The same ops, with a layer for each state. */
static void the_states_of_one_layer_are_apart(void **state)
{
    (void)state;
    scene self;
    scene_open(&self, 1);
    const float *together = run_alone(&self, "cpu", 0);
    const layer *plain = self.model.layers;
    layer layers[2 + LAYER_MAX_STATES] = {plain[0], [1 + LAYER_MAX_STATES] = plain[2]};
    for (uint32_t i = plain[1].ops.count; i-- > 0;) {
        op_list *own = &layers[1 + plain[1].ops.ops[i].state].ops;
        *own = (op_list){&plain[1].ops.ops[i], own->count + 1};
    }
    size_t bytes = tower_page_bytes(&self.model, 0, 3, POOL_RECURRENT, KV_F16, KV_F16);
    self.model.layers = layers;
    self.model.layer_count = COUNT_OF(layers);
    assert_memory_equal(run_alone(&self, "cpu", 0), together, sizeof(float) * LENGTH * VOCABULARY);
    backend *opened = layers_open(&self, "cpu", 1, 0, COUNT_OF(layers));
    assert_int_equal(opened->page_bytes[1], bytes);
    opened->close(opened);
    arena_free(&self.memory);
}

static void malformed_spans_are_refused(void **state)
{
    (void)state;
    const struct {
        course item;
        const char *reason;
    } cases[] = {
        {{.span = {.rows = 3, .guessed = 3}}, "guesses are out of range"},
        {{.span = {.rows = 20, .guessed = RECURRENT_MAX_GUESSES + 1}}, "guesses are out of range"},
        {{.span = {.position = 2, .rows = 1, .accepted = 3}}, "guesses are out of range"},
        {{.span = {.position = 9, .rows = 3, .accepted = 2, .save_at = 7}}, "outside its span"},
        {{.span = {.position = 9, .rows = 3, .guessed = 1, .save_at = 12}}, "outside its span"},
        {{.span = {.rows = 1}, .state = STATES}, "outside the pool"},
        {{.span = {.position = 9, .rows = 2, .outputs = 1, .guess = 1}}, "mixes guesses"},
    };
    scene self;
    scene_open(&self, 0);
    backend *device = layers_open(&self, "cpu", 1, 0, 3);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        baton_error error = {0};
        assert_false(device->run(device, step_make(&self, &cases[i].item, 1), NULL, NULL, &error));
        assert_contains(error.message, cases[i].reason);
    }
    device->close(device);
    arena_free(&self.memory);
}

int main(int count, char **arguments)
{
    only_device = count > 1 ? arguments[1] : NULL;
#ifdef __SANITIZE_THREAD__
    only_device = backend_device(0);
    cmocka_set_test_filter("no_arrangement_*"); /* The others have one thread. */
#endif
    /* It must be the best device, or a misspelt one would pass by testing nothing. */
    require(!only_device || strcmp(only_device, backend_device(0)) == 0);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(towers_match_the_reference),
        cmocka_unit_test(no_arrangement_changes_a_bit),
        cmocka_unit_test(the_states_of_one_layer_are_apart),
        cmocka_unit_test(malformed_spans_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
