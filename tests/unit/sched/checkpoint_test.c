/* Where checkpoints go and which of them stay, for recurrent state and for a window alike. No model
 * runs here; every sampled token is 0. */
#include "base/numeric.h"
#include "sched/scheduler.h"
#include "support/testing.h"

#define BUDGET 65536
#define MAX_PROMPT 16384
#define MAX_JOBS 8
#define WINDOW 200
#define CHUNK 256

static struct {
    bool recurrent;
    scheduler sched;
    plan batch;
    job *jobs[MAX_JOBS];
    uint32_t job_count;
    uint32_t rows; /* Computed by the last run. */
    baton_token prompt[MAX_PROMPT];
} rig;

static void rig_open(uint32_t checkpoints)
{
    scheduler_options options = {.budget = BUDGET,
                                 .idle_pages = BUDGET / PAGE_TOKENS,
                                 .slots = MAX_JOBS,
                                 .step_outputs = 16,
                                 .state_groups = 2,
                                 .chunks = {.schedule = {CHUNK}, .schedule_count = 1}};
    options.group_pools[1] = rig.recurrent ? POOL_RECURRENT : POOL_WINDOW;
    options.checkpoints = rig.recurrent
                              ? (checkpoint_options){.recurrent = true, .recurrent_bytes = 1}
                              : (checkpoint_options){window_reach(WINDOW), .window_bytes = 1};
    options.checkpoints.limit_bytes = checkpoints * checkpoint_size(&options.checkpoints);
    require(scheduler_init(&rig.sched, &options) && plan_init(&rig.batch, &options, MAX_PROMPT));
}

static int rig_close(void **state)
{
    (void)state;
    plan_free(&rig.batch);
    scheduler_free(&rig.sched);
    memset(rig.prompt, 0, sizeof rig.prompt);
    return 0;
}

/* Makes the prompt differ, from this position on, from any before it. */
static void edit(uint32_t position)
{
    static baton_token edits;
    rig.prompt[position] = ++edits;
}

static job_spec spec_of(uint32_t count, uint32_t max_tokens)
{
    return (job_spec){rig.prompt, count, max_tokens, .choices = 1, .keep = RETAIN_USUAL};
}

static job *add(job_spec spec)
{
    job *item = rig.jobs[rig.job_count++] = job_create(&spec, NULL);
    require(item);
    scheduler_add(&rig.sched, item, 0);
    return item;
}

static void step_run(void)
{
    scheduler_admit(&rig.sched, 0);
    require(scheduler_plan(&rig.sched, &rig.batch, 0));
    rig.rows += rig.batch.work->count.rows;
    for (uint32_t span = 0; span < rig.batch.work->count.spans; span++) {
        sequence *seq = scheduler_span_owner(&rig.sched, &rig.batch, span);
        if (step_spans(rig.batch.work)[span].outputs == 0)
            continue;
        scheduler_commit(&rig.sched, seq, 0);
        if (sequence_tokens_left(seq) == 0)
            scheduler_finish(&rig.sched, seq);
    }
}

/* Runs all jobs to their ends, and returns the first one's cached tokens. */
static uint32_t run(void)
{
    for (rig.rows = 0; rig.sched.first;)
        step_run();
    assert_null(scheduler_check(&rig.sched));
    uint32_t cached = rig.jobs[0]->sequences[0].cached;
    while (rig.job_count > 0)
        job_free(rig.jobs[--rig.job_count]);
    return cached;
}

/* Alone. What it is told beforehand is what it gets. */
static uint32_t ask(job_spec spec)
{
    uint32_t promised = scheduler_fit(&rig.sched, &spec, 0).cached_tokens;
    add(spec);
    assert_int_equal(run(), promised);
    return promised;
}

static uint32_t floored(uint32_t position)
{
    return position / PAGE_TOKENS * PAGE_TOKENS;
}

static void a_repeat_and_a_next_turn_resume_at_the_last_edge(void **state)
{
    (void)state;
    rig_open(8);
    assert_int_equal(ask(spec_of(4000, 300)), 0);
    assert_int_equal(ask(spec_of(4000, 1)), floored(3999));
    assert_int_equal(ask(spec_of(4350, 1)), floored(4299));
}

static void dropped_reasoning_resumes_at_the_last_message(void **state)
{
    (void)state;
    rig_open(3);
    job_spec spec = spec_of(4040, 900);
    spec.message_ends = (message_ends){3950, 0, 3950};
    ask(spec);
    edit(3955);
    assert_int_equal(ask(spec_of(4100, 1)), floored(3950));
}

static void an_edit_costs_a_few_times_its_distance_from_the_end(void **state)
{
    static const uint32_t distances[] = {10, 100, 400, 1500};
    for (size_t i = 0; i < COUNT_OF(distances); i++) {
        if (i > 0)
            rig_close(state);
        rig_open(8);
        ask(spec_of(9000, 1));
        edit(9000 - distances[i]);
        assert_in_range(9000 - ask(spec_of(9000, 1)), distances[i], 4 * distances[i] + 160);
    }
}

static void the_place_where_two_prompts_parted_serves_a_third(void **state)
{
    (void)state;
    rig_open(8);
    ask(spec_of(3000, 1));
    edit(700);
    assert_int_equal(ask(spec_of(3000, 1)), 0);
    edit(700);
    assert_int_equal(ask(spec_of(3000, 1)), floored(700));
}

static void a_burst_computes_its_common_prefix_once(void **state)
{
    (void)state;
    rig_open(8);
    for (uint32_t i = 0; i < MAX_JOBS; i++) {
        edit(2000);
        add(spec_of(2050, 1));
    }
    run();
    assert_int_equal(rig.rows, floored(2000) + MAX_JOBS * (2050 - floored(2000)));
}

static void choices_compute_their_prompt_once_even_with_reuse_off(void **state)
{
    (void)state;
    rig_open(1);
    job_spec spec = spec_of(1000, 1);
    spec.choices = 2 * MAX_JOBS;
    spec.keep = RETAIN_NONE;
    spec.max_tokens = 3;
    scheduler_resize(&rig.sched, spec.choices);
    ask(spec);
    assert_int_equal(rig.rows, floored(999) + spec.choices * (1002 - floored(999)));
    assert_int_equal(rig.sched.cache.checkpoints.order.count, 0);
}

static void a_cancelled_prefill_is_kept(void **state)
{
    (void)state;
    rig_open(2);
    job *item = add(spec_of(9000, 1));
    for (int i = 0; i < 7; i++)
        step_run();
    uint32_t computed = item->sequences[0].computed;
    scheduler_cancel(&rig.sched, item);
    run();
    assert_true(computed > 1000);
    assert_int_equal(ask(spec_of(9000, 1)), floored(computed));
}

/* An agent's tool calls each leave checkpoints, and the next user message drops the reasoning of
 * all of them. */
static void a_long_conversation_keeps_its_start_and_is_thinned_between(void **state)
{
    (void)state;
    rig_open(16);
    uint32_t count = 3000;
    for (int turn = 0; turn < 60; turn++, count += 150) {
        job_spec spec = spec_of(count, 50);
        spec.message_ends = (message_ends){2500, count - 110, count - 10};
        assert_true(ask(spec) >= floored(count - 101) || turn == 0);
    }
    edit(count - 1000);
    assert_true(ask(spec_of(count, 1)) > count - 5000);
    edit(2600);
    assert_true(ask(spec_of(count, 1)) >= floored(2500));
}

static void other_requests_do_not_push_out_a_session(void **state)
{
    (void)state;
    rig_open(8);
    job_spec mine = spec_of(3000, 1);
    mine.session = mine.scope.bytes[0] = 1;
    ask(mine);
    for (int i = 0; i < 3; i++) {
        edit(0);
        ask(spec_of(3000, 40));
    }
    rig.prompt[0] = 0;
    assert_int_equal(ask(mine), floored(2999));
}

static void endless_sessions_leave_checkpoints_for_others(void **state)
{
    (void)state;
    rig_open(16);
    for (baton_token round = 0; round < 20; round++) {
        for (baton_token turn = 1; turn <= 2; turn++) {
            job_spec theirs = spec_of(300, 1);
            theirs.session = rig.prompt[0] = 2 * round + turn;
            theirs.message_ends.last = 160;
            ask(theirs);
        }
        rig.prompt[0] = 100 + round / 2;
        assert_int_equal(ask(spec_of(300, 1)), round % 2 ? floored(299) : 0);
    }
}

static void a_long_reply_keeps_its_prompt_among_other_requests(void **state)
{
    (void)state;
    rig_open(8);
    job_spec mine = spec_of(1000, 3000);
    mine.scope.bytes[0] = 1;
    const job *long_reply = add(mine);
    for (uint64_t scope = 2; long_reply->unfinished > 0; scope++) {
        job_spec other = spec_of(300, 40);
        memcpy(other.scope.bytes, &scope, sizeof scope);
        for (const job *item = add(other); item->unfinished > 0;)
            step_run();
        job_free(rig.jobs[--rig.job_count]);
    }
    run();
    mine.max_tokens = 1;
    assert_int_equal(ask(mine), floored(999));
}

static void with_no_room_nothing_is_reused_and_nothing_kept(void **state)
{
    (void)state;
    rig_open(0);
    ask(spec_of(9000, 100));
    assert_int_equal(ask(spec_of(9000, 1)), 0);
    const page_pool *pool = &rig.sched.cache.pools[rig.sched.options.group_pools[1]];
    assert_int_equal(pool->used_count, 0);
    assert_in_range(pool->touched_count, 1, rig.recurrent ? 1 : (WINDOW + CHUNK) / PAGE_TOKENS + 2);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(a_repeat_and_a_next_turn_resume_at_the_last_edge, rig_close),
        cmocka_unit_test_teardown(dropped_reasoning_resumes_at_the_last_message, rig_close),
        cmocka_unit_test_teardown(an_edit_costs_a_few_times_its_distance_from_the_end, rig_close),
        cmocka_unit_test_teardown(the_place_where_two_prompts_parted_serves_a_third, rig_close),
        cmocka_unit_test_teardown(a_burst_computes_its_common_prefix_once, rig_close),
        cmocka_unit_test_teardown(choices_compute_their_prompt_once_even_with_reuse_off, rig_close),
        cmocka_unit_test_teardown(a_cancelled_prefill_is_kept, rig_close),
        cmocka_unit_test_teardown(a_long_conversation_keeps_its_start_and_is_thinned_between,
                                  rig_close),
        cmocka_unit_test_teardown(other_requests_do_not_push_out_a_session, rig_close),
        cmocka_unit_test_teardown(endless_sessions_leave_checkpoints_for_others, rig_close),
        cmocka_unit_test_teardown(a_long_reply_keeps_its_prompt_among_other_requests, rig_close),
        cmocka_unit_test_teardown(with_no_room_nothing_is_reused_and_nothing_kept, rig_close),
    };
    int failures = cmocka_run_group_tests_name("window", tests, NULL, NULL);
    rig.recurrent = true;
    return failures + cmocka_run_group_tests_name("recurrent", tests, NULL, NULL);
}
