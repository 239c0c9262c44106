/* Stages with no MPI: two threads joined by sockets, and messages that are cut short or damaged. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#include "exec/pipeline/pipeline_executor.h"
#include "exec/stage/identity.h"
#include "exec/stage/layer_range.h"
#include "exec/stage/stage.h"
#include "support/random_tower.h"
#include "support/replies.h"

#define ROWS 40
#define OUTPUTS 3
#define SHARED_LOGITS 100

static const step_limits limits = {.rows = ROWS, .outputs = OUTPUTS, .pages = 4};
static const page_moves no_moves;
static message_pool pool;
static arena memory;
static model *source;

static int model_setup(void **state)
{
    tiny_setup(state);
    pool = MESSAGE_POOL_EMPTY;
    source = model_open(&(model_options){.path = tiny_options().model_path}, NULL);
    return !source;
}

static int model_teardown(void **state)
{
    model_close(source);
    arena_free(&memory);
    message_queue_free(&pool.spares);
    return tiny_teardown(state);
}

static message *setup_make(void)
{
    message *item = message_make(&pool, MESSAGE_SETUP, NULL, wire_setup_bytes(2));
    require(item);
    wire_setup *setup = message_body(item);
    *setup = (wire_setup){.timeout_ms = PATIENCE_MS,
                          .shape = identity_of_shape(&source->tower),
                          .limits = limits,
                          .shared_logits = SHARED_LOGITS,
                          .stage_count = 2};
    snprintf(setup->build, sizeof setup->build, "%s", build_name);
    for (uint32_t i = 0; i < 2; i++) {
        setup->orders[i] =
            (stage_order){.first_layer = i, .end_layer = i + 1, .threads = 1, .device = "auto"};
        snprintf(setup->orders[i].model_path, WIRE_PATH_BYTES, "%s", tiny_options().model_path);
    }
    return item;
}

static step *step_of(uint32_t position, uint32_t rows)
{
    static const page_id pages[] = {2, 0};
    baton_token tokens[ROWS];
    for (int i = 0; i < ROWS; i++)
        tokens[i] = i * 37 % 256;
    return make_step(&memory, &(test_span){tokens, pages, position, rows, OUTPUTS}, 1);
}

/* ---- A whole ring ---- */

static void *stage_thread(void *self)
{
    baton_error error;
    bool stopped = stage_run(self, &error);
    stage_close(self);
    return stopped ? &pool : NULL;
}

static message *message_await(channel *peer)
{
    for (int waited_ms = 0;; await_more(waited_ms++, "a message")) {
        message *item;
        require(channel_flush(peer, NULL) && channel_receive(peer, &item, NULL));
        if (item && message_frame(item)->kind != MESSAGE_BEAT)
            return item;
        message_release(peer->pool, item);
    }
}

static void reports_take(channel *front, pipeline_executor *steps)
{
    steps->stage_count = 2;
    weight_hashes known = {0};
    for (int i = 0; i < 2; i++) {
        message *item = message_await(front);
        const wire_ready *ready = wire_ready_read(item, 2, NULL);
        require(ready && !ready->same_files);
        assert_true(
            digest_equals(ready->weights, identity_of_weights(&known, &source->tower, ready->stage,
                                                              ready->stage + 1, true)));
        steps->page_bytes[ready->stage][0] = ready->page_bytes[0];
        steps->base.page_bytes = steps->base.pool_bytes[0] += ready->page_bytes[0];
        message_release(&pool, item);
    }
    free(known.items);
}

/* Two steps in flight at once, the second of which exports a page that the first has written. */
static void expect_the_same_as_one_backend(channel *front, pipeline_executor *steps)
{
    backend_options whole = {
        .tower = &source->tower, .end_layer = 2, .limits = limits, .threads = 1};
    backend *device = backend_open(NULL, &whole, NULL);
    require(device && device->page_bytes[0] == steps->base.page_bytes);
    static float expected[OUTPUTS * TINY_VOCABULARY];
    page_moves moves = {.staging = arena_alloc(&memory, 2, steps->base.page_bytes),
                        .count = 1,
                        .items = {{.page = 2, .transfer = 1}}};
    const step *work[] = {step_of(0, 35), step_of(35, 5)};
    steps->base.submit(&steps->base, work[0], &no_moves);
    steps->base.submit(&steps->base, work[1], &moves);
    require(pipeline_executor_send(steps, &front->outgoing, NULL));
    for (int i = 0; i < 2; i++) {
        stage_times times[2];
        step_result result;
        require(pipeline_executor_answer(steps, message_await(front), times, NULL));
        assert_int_equal(steps->base.poll(&steps->base, &result), STEP_PENDING);
        pipeline_executor_deliver(steps);
        require(steps->base.poll(&steps->base, &result) == STEP_DONE);
        require(device->run(device, work[i], NULL, expected, NULL));
        assert_memory_equal(result.logits, expected, sizeof expected);
        assert_true(times[0].compute_ms > 0 && times[1].wait_ms > 0);
        assert_true(result.timing.compute_ms >= times[1].compute_ms);
    }
    page_export(device, 0, 2, moves.staging);
    assert_memory_equal(moves.staging, moves.staging + steps->base.page_bytes,
                        steps->base.page_bytes);
    device->close(device);
}

static void two_stages_on_sockets_match_one_backend_and_stop_together(void **state)
{
    (void)state;
    static pipeline_executor steps;
    int ends[4];
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 &&
            socketpair(AF_UNIX, SOCK_STREAM, 0, ends + 2) == 0);
    stage_link links[4];
    for (int i = 0; i < 4; i++)
        links[i] = link_over_socket(ends[i]);
    pthread_t threads[2];
    for (uint32_t i = 0; i < 2; i++) {
        stage *made =
            stage_open(i, 2, &links[i], i == 0 ? &links[2] : NULL, NULL, (shared_logits){0}, NULL);
        require(made && pthread_create(&threads[i], NULL, stage_thread, made) == 0);
    }
    wakeup owner;
    require(wakeup_open(&owner, NULL) &&
            pipeline_executor_init(&steps, &source->tower, 2, &owner, NULL));
    channel front = {.link = &links[3], .pool = &pool};
    message_push(&front.outgoing, setup_make());
    reports_take(&front, &steps);
    expect_the_same_as_one_backend(&front, &steps);

    close(ends[3]);
    for (int i = 0; i < 2; i++) {
        void *stopped;
        pthread_join(threads[i], &stopped);
        assert_non_null(stopped);
    }
    for (int i = 0; i < 3; i++)
        close(ends[i]);
    channel_clear(&front);
    pipeline_executor_free(&steps);
    wakeup_close(&owner);
}

/* ---- Damage ---- */

static void a_frame_of_another_version_or_size_is_refused(void **state)
{
    (void)state;
    const struct {
        frame head;
        const char *reason;
    } cases[] = {
        {{WIRE_MAGIC, WIRE_VERSION + 1, 0, 0}, "speaks version"},
        {{0x20544547, WIRE_VERSION, 0, 0}, "does not speak"},
        {{WIRE_MAGIC, WIRE_VERSION, MESSAGE_KINDS, 0}, "does not speak"},
        {{WIRE_MAGIC, WIRE_VERSION, MESSAGE_STEP, UINT64_MAX - 3}, "does not speak"},
        {{WIRE_MAGIC, WIRE_VERSION, MESSAGE_STEP, WIRE_MAX_BYTES}, "has closed"},
    };
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int ends[2];
        require(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
        stage_link link = link_over_socket(ends[0]);
        channel peer = {.link = &link, .pool = &pool};
        message *item;
        baton_error error;
        require(write(ends[1], &cases[i].head, 5) == 5);
        assert_true(channel_receive(&peer, &item, &error) && !item);
        require(write(ends[1], (const char *)&cases[i].head + 5, 11) == 11 && close(ends[1]) == 0);
        assert_false(channel_receive(&peer, &item, &error));
        assert_contains(error.message, cases[i].reason);
        assert_true(peer.incoming->bytes.capacity < 64 << 20);
        channel_clear(&peer);
        close(ends[0]);
    }
}

/* A copy that is shorter, or has a few of its first `reach` bytes changed. Its memory is no larger
 * than it need be, so that a sanitizer sees any overrun. */
static message *damaged_around(const message *whole, size_t reach, baton_range spared,
                               random_source *random)
{
    size_t size = message_frame(whole)->size;
    bool cut = random_below(random, 8) == 0;
    size = cut ? random_below(random, size) : size;
    message_queue_free(&pool.spares);
    pool.spare_count = 0;
    message *copy = message_make(&pool, message_frame(whole)->kind, message_body(whole), size);
    require(copy);
    for (uint32_t left = cut ? 0 : 1 + random_below(random, 3); left > 0; left--) {
        size_t gap = spared.end - spared.start, at = random_below(random, reach - gap);
        at += at >= spared.start ? gap : 0;
        ((uint8_t *)message_body(copy))[at] ^= 1 << random_below(random, 8);
    }
    return copy;
}

static message *damaged(const message *whole, size_t reach, random_source *random)
{
    return damaged_around(whole, reach, (baton_range){0}, random);
}

static bool is_refused(layer_range *range, message *item)
{
    message *answer = layer_range_process(range, item);
    bool refused = answer && message_frame(answer)->kind == MESSAGE_FAULT;
    require(!refused || wire_fault_read(answer, 2, NULL));
    message_release(&pool, answer);
    message_release(&pool, layer_range_follow_up(range));
    message_release(&pool, range->unjoined);
    range->unjoined = NULL;
    range->failed = false;
    return refused;
}

static void a_damaged_step_is_refused_or_stays_in_bounds(void **state)
{
    (void)state;
    random_source random = {3};
    layer_range ranges[] = {{.stage = 0, .stage_count = 2, .pool = &pool},
                            {.stage = 1, .stage_count = 2, .pool = &pool}};
    const step *work = step_of(0, OUTPUTS);
    wire_step view;
    step_sizes size = {.stages = 2, .moves = 1, .step_bytes = step_bytes(work->count)};
    message *item = wire_step_make(&pool, MESSAGE_STEP, size, &view);
    require(item);
    view.times[0] = view.times[1] = (stage_times){0};
    view.moves[0] = (wire_page){.page = 1};
    memcpy(view.work, work, size.step_bytes);
    size_t reach = message_frame(item)->size;
    assert_true(is_refused(&ranges[0], damaged(item, reach, &random))); /* Before any set-up. */
    assert_false(is_refused(&ranges[0], setup_make()) || is_refused(&ranges[1], setup_make()));
    assert_true(is_refused(&ranges[0], setup_make()));

    message *share = NULL;
    for (int hop = 0; hop < 3; hop++) {
        uint32_t refusals = 0;
        for (int trial = 0; trial < 1000; trial++)
            refusals += is_refused(&ranges[hop % 2], damaged(item, reach, &random));
        assert_in_range(refusals, 300, 900);
        item = layer_range_process(&ranges[hop % 2], item);
        share = share ? share : layer_range_follow_up(&ranges[1]);
    }
    assert_null(item);
    item = layer_range_process(&ranges[0], share);
    assert_int_equal(message_frame(item)->kind, MESSAGE_RESULT);
    message_release(&pool, item);
    layer_range_close(&ranges[0]);
    layer_range_close(&ranges[1]);
}

static void a_damaged_setup_is_refused_or_harmless(void **state)
{
    (void)state;
    random_source random = {4};
    message *whole = setup_make();
    size_t overrides = offsetof(wire_setup, reading.overrides);
    /* After their NUL, and the paths of the adapters that it does not have. */
    baton_range unread = {overrides + 1,
                          overrides + MODEL_OVERRIDE_BYTES + MODEL_ADAPTER_PATH_BYTES};
    uint32_t refusals = 0;
    for (int trial = 0; trial < 100; trial++) {
        layer_range range = {.stage = trial % 2, .stage_count = 2, .pool = &pool};
        refusals +=
            is_refused(&range, damaged_around(whole, sizeof(wire_setup) + 8, unread, &random));
        layer_range_close(&range);
    }
    assert_in_range(refusals, 30, 99);

    ((wire_setup *)message_body(whole))->build[0] = 'x';
    baton_error error;
    assert_null(wire_setup_read(whole, &error));
    assert_contains(error.message, "install the same build");
    message_release(&pool, whole);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(two_stages_on_sockets_match_one_backend_and_stop_together),
        cmocka_unit_test(a_frame_of_another_version_or_size_is_refused),
        cmocka_unit_test(a_damaged_step_is_refused_or_stays_in_bounds),
        cmocka_unit_test(a_damaged_setup_is_refused_or_harmless),
    };
    return cmocka_run_group_tests(tests, model_setup, model_teardown);
}
