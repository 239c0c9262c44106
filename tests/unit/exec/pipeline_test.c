/* An engine on two real stages, through baton.h. Those over MPI are skipped where baton-stage was
 * not built. */
#include <signal.h>

#include "base/os/locate.h"
#include "support/replies.h"
#include "support/testing.h"

/* `hosts` is NULL for children of this process. */
static baton_engine *staged_start(baton_options options, const char *hosts)
{
    buffer path = {0};
    bool built = !hosts || program_find("baton-stage", true, &path);
    buffer_free(&path);
    if (!built)
        skip();
    options.stages = 2;
    options.hosts = hosts;
    return engine_start(options);
}

static void expect_exact(baton_request *request, baton_params params)
{
    reply got = request_finish(request);
    baton_engine *engine = engine_start(tiny_options());
    reply expected = request_run(engine, params);
    baton_close(engine);
    assert_true(replies_equal(&got, &expected));
}

static void replies_survive_a_pause_and_a_dead_stage(void **state)
{
    static baton_topology shown;
    baton_options options = tiny_options();
    options.kv_tokens = 1152;
    baton_engine *engine = staged_start(options, *state);
    baton_request *requests[2];
    for (uint32_t i = 0; i < 2; i++)
        requests[i] = request_start(engine, params_of(engine, i, 0, 30, 700));
    /* Unread, both stop halfway. */
    await(status_of(engine).generated_tokens >= 500);
    baton_get_topology(engine, &shown);
    require(shown.stage_count == 2 && shown.stages[1].steps > 0);
    assert_int_equal(kill((pid_t)shown.stages[1].process_id, SIGKILL), 0);
    for (uint32_t i = 0; i < 2; i++)
        expect_exact(requests[i], params_of(engine, i, 0, 30, 700));

    baton_get_topology(engine, &shown);
    assert_true(shown.state == BATON_PIPELINE_READY && shown.launches == 2);
    assert_true(status_of(engine).healthy && status_of(engine).pauses >= 2);
    baton_close(engine);
}

static void a_paused_reply_gives_its_pages_to_another(void **state)
{
    baton_options options = tiny_options();
    options.kv_tokens = 640;
    baton_engine *engine = staged_start(options, *state);
    baton_request *unread = request_start(engine, params_of(engine, 0, 0, 30, 400));
    baton_params other = params_of(engine, 1, 0, 550, 20);
    expect_exact(request_start(engine, other), other);
    assert_int_equal(status_of(engine).pauses, 1);
    expect_exact(unread, params_of(engine, 0, 0, 30, 400));
    baton_close(engine);
}

static void decodes_are_dealt_into_a_batch_for_each_stage(void **state)
{
    baton_options options = tiny_options();
    options.slots = 8;
    options.batch_wait_ms = 60000;
    baton_engine *engine = staged_start(options, *state);
    baton_request *requests[8];
    for (uint32_t i = 0; i < 8; i++)
        requests[i] = request_start(engine, params_of(engine, i, 0, 4, 50));
    for (uint32_t i = 0; i < 8; i++)
        expect_exact(requests[i], params_of(engine, i, 0, 4, 50));
    assert_in_range(status_of(engine).steps, 2 * 48, 2 * 55);
    baton_close(engine);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(replies_survive_a_pause_and_a_dead_stage),
        cmocka_unit_test(a_paused_reply_gives_its_pages_to_another),
        cmocka_unit_test(decodes_are_dealt_into_a_batch_for_each_stage),
        cmocka_unit_test_prestate(replies_survive_a_pause_and_a_dead_stage, "localhost,localhost"),
        cmocka_unit_test_prestate(a_paused_reply_gives_its_pages_to_another, "localhost,localhost"),
    };
    return cmocka_run_group_tests(tests, tiny_setup, tiny_teardown);
}
