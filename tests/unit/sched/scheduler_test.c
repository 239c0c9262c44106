/* The scheduler's rules, one at a time: the budget, the queue, sessions, sharing and eviction.
 * No model runs here; every sampled token is 0. */
#include <stdlib.h>

#include "base/numeric.h"
#include "sched/scheduler.h"
#include "support/testing.h"

#define MAX_JOBS 512
#define MAX_PROMPT 2048
#define PASS_OVER_MS 100

static struct {
    scheduler sched;
    plan batch;
    job *jobs[MAX_JOBS];
    uint32_t job_count;
    uint32_t rows; /* Computed so far. */
    double now_ms;
} rig;

static void rig_open(uint32_t budget, uint32_t idle_pages, uint32_t slots)
{
    scheduler_options options = {budget,
                                 idle_pages,
                                 slots,
                                 .step_outputs = 16,
                                 .state_groups = 1,
                                 .pass_over_ms = PASS_OVER_MS,
                                 .chunks = {.schedule = {64}, .schedule_count = 1}};
    require(scheduler_init(&rig.sched, &options) && plan_init(&rig.batch, &options, budget));
}

static int rig_close(void **state)
{
    (void)state;
    for (uint32_t i = 0; i < rig.job_count; i++)
        job_free(rig.jobs[i]);
    plan_free(&rig.batch);
    scheduler_free(&rig.sched);
    memset(&rig, 0, sizeof rig);
    return 0;
}

/* Its prompt starts with `common` ones, and goes on with tokens of the topic. */
static job_spec spec_of(baton_token topic, uint32_t common, uint32_t count, uint32_t max_tokens)
{
    static baton_token prompt[MAX_PROMPT];
    for (uint32_t i = 0; i < count; i++)
        prompt[i] = i < common ? 1 : 2 + topic;
    return (job_spec){prompt, count, max_tokens, .choices = 1, .keep = RETAIN_USUAL};
}

static job *add(job_spec spec)
{
    job *item = job_create(&spec, NULL);
    require(item && rig.job_count < MAX_JOBS);
    rig.jobs[rig.job_count++] = item;
    scheduler_add(&rig.sched, item, rig.now_ms);
    scheduler_admit(&rig.sched, rig.now_ms);
    return item;
}

static void cancel(job *item)
{
    scheduler_cancel(&rig.sched, item);
    scheduler_admit(&rig.sched, rig.now_ms);
}

static bool step_once(void)
{
    bool planned = scheduler_plan(&rig.sched, &rig.batch, rig.now_ms);
    rig.rows += rig.batch.work->count.rows;
    for (uint32_t span = 0; span < rig.batch.work->count.spans; span++) {
        sequence *seq = scheduler_span_owner(&rig.sched, &rig.batch, span);
        if (step_spans(rig.batch.work)[span].outputs == 0)
            continue;
        scheduler_commit(&rig.sched, seq, 0);
        if (sequence_tokens_left(seq) == 0)
            scheduler_finish(&rig.sched, seq);
    }
    scheduler_admit(&rig.sched, rig.now_ms);
    assert_null(scheduler_check(&rig.sched));
    return planned;
}

static void run_all(void)
{
    while (step_once())
        continue;
}

/* Runs a prompt of 129 tokens, which leaves five pages. */
static void turn(baton_token topic, uint64_t session, retention keep)
{
    job_spec spec = spec_of(topic, 0, 129, 1);
    spec.session = session;
    spec.keep = keep;
    add(spec);
    run_all();
}

static uint32_t cached(baton_token topic, uint32_t common, uint32_t count)
{
    job_spec spec = spec_of(topic, common, count, 1);
    return scheduler_fit(&rig.sched, &spec, rig.now_ms).cached_tokens;
}

static void reservations(void **state)
{
    (void)state;
    assert_int_equal(budget_reservation(100000, 400, 128, 1), 528);
    assert_int_equal(budget_reservation(100000, 4506, 4096, 1), 5018);
    assert_int_equal(budget_reservation(100000, 400, 128, 3), 784);
    assert_int_equal(budget_reservation(1000, 400, 600, 128), 1000);
}

static void a_request_waits_for_a_release(void **state)
{
    (void)state;
    rig_open(1000, 99, 4);
    job *holder = add(spec_of(0, 0, 700, 100));
    job *waiter = add(spec_of(1, 0, 200, 100));
    assert_int_equal(scheduler_reserved(&rig.sched), 800);
    assert_false(waiter->started);
    cancel(holder);
    assert_true(waiter->started);
    assert_int_equal(scheduler_reserved(&rig.sched), 300);
}

static void a_request_is_passed_over_only_for_a_time(void **state)
{
    (void)state;
    rig_open(1000, 99, 8);
    job *holder = add(spec_of(0, 0, 400, 100));
    job *large = add(spec_of(1, 0, 500, 100));
    assert_true(add(spec_of(2, 0, 10, 10))->started);
    rig.now_ms = PASS_OVER_MS;
    job *late = add(spec_of(3, 0, 10, 10));
    assert_false(large->started || late->started);
    cancel(holder);
    assert_true(large->started && late->started);
}

static void a_prefix_that_arrives_eight_times_is_charged_and_computed_once(void **state)
{
    (void)state;
    rig_open(2000, 99, 8);
    for (baton_token topic = 0; topic < 8; topic++)
        assert_true(add(spec_of(topic, 1030, 1046, 16))->started);
    assert_int_equal(scheduler_reserved(&rig.sched), 1024 + 8 * (22 + 16));
    cancel(rig.jobs[0]);
    assert_int_equal(scheduler_reserved(&rig.sched), 1024 + 7 * (22 + 16));
    run_all();
    assert_int_equal(rig.rows, 1030 + 7 * (16 + 15));
}

static void choices_share_their_prompt(void **state)
{
    (void)state;
    rig_open(1000, 99, 2);
    job_spec spec = spec_of(0, 0, 150, 10);
    spec.choices = 5;
    add(spec);
    run_all();
    assert_int_equal(rig.rows, 149 + 5 * 10);
    assert_int_equal(rig.sched.cache.idle_count, 5); /* Equal replies leave one copy. */
}

static void a_short_prompt_does_not_wait_for_a_long_one(void **state)
{
    (void)state;
    rig_open(4000, 99, 4);
    job *long_one = add(spec_of(0, 0, 2000, 1));
    job *short_one = add(spec_of(1, 0, 20, 100));
    assert_int_equal(sequence_phase(long_one->sequences), BATON_SLOT_ADMITTED);
    for (int i = 0; i < 12; i++)
        step_once();
    assert_in_range(sequence_generated(short_one->sequences), 11, 12);
    assert_int_equal(sequence_phase(long_one->sequences), BATON_SLOT_PREFILL);
    assert_int_equal(sequence_phase(short_one->sequences), BATON_SLOT_DECODE);
    cancel(long_one);
    assert_int_equal(cached(0, 0, 2000), 12 * 64 - 20);
}

static void a_paused_job_yields_only_when_another_waits(void **state)
{
    (void)state;
    rig_open(1000, 99, 1);
    job *slow = add(spec_of(0, 0, 40, 10));
    step_once();
    scheduler_pause(&rig.sched, slow, true, 0);
    assert_false(step_once());
    assert_int_equal(slow->sequences[0].state, SEQUENCE_RUNNING);
    assert_true(add(spec_of(1, 0, 40, 10))->started);
    assert_int_equal(scheduler_reserved(&rig.sched), 50);
    scheduler_pause(&rig.sched, slow, false, 0);
    run_all();
    assert_int_equal(slow->unfinished, 0);
    assert_int_equal(rig.rows, 2 * 49);
}

static job *add_choices(baton_token topic, uint32_t choices, slot_share *tenant)
{
    job_spec spec = spec_of(topic, 0, 10, 100);
    spec.choices = choices;
    spec.tenant = tenant;
    return add(spec);
}

static void choices_give_up_slots_until_the_shares_are_even(void **state)
{
    (void)state;
    rig_open(20000, 99, 8);
    job *many = add_choices(0, 128, NULL);
    step_once();
    job *single = add_choices(1, 1, NULL);
    assert_true(single->started);
    assert_int_equal(many->request.running, 7);
    job *more = add_choices(2, 20, NULL);
    assert_int_equal(many->request.running + more->request.running, 7);
    assert_in_range(more->request.running, 3, 4);
    run_all();
    assert_null(rig.sched.first);
}

static void choices_give_up_the_budget_only_when_that_is_enough(void **state)
{
    (void)state;
    rig_open(450, 99, 8);
    job *many = add_choices(0, 8, NULL);
    assert_int_equal(many->request.running, 4);
    assert_false(add(spec_of(1, 0, 300, 100))->started);
    assert_int_equal(rig.sched.pauses, 0);
    assert_true(add(spec_of(2, 0, 100, 100))->started);
    assert_int_equal(many->request.running, 2);
}

static void many_choices_start_without_room_for_them_all(void **state)
{
    (void)state;
    rig_open(450, 99, 8);
    add_choices(0, 1, NULL);
    assert_int_equal(add_choices(1, 128, NULL)->request.running, 3);
    assert_true(add_choices(2, 1, NULL)->started);
    run_all();
    assert_null(rig.sched.first);
}

static void one_slot_goes_round(void **state)
{
    (void)state;
    rig_open(20000, 99, 1);
    job *many = add_choices(0, 3, NULL);
    job *single = add_choices(1, 1, NULL);
    while (!single->started)
        step_once();
    assert_int_equal(many->unfinished, 2);
}

static void a_batch_takes_one_place_in_the_queue_and_turns_with_others(void **state)
{
    (void)state;
    rig_open(20000, 99, 4);
    job *holders[4];
    for (baton_token i = 0; i < 4; i++)
        holders[i] = add(spec_of(i, 0, 10, 100));
    job *lead = NULL;
    for (baton_token i = 0; i < 20; i++) {
        job_spec spec = spec_of(10 + i, 0, 10, 50);
        job *item = rig.jobs[rig.job_count++] = job_create(&spec, NULL);
        if (lead)
            job_chain(rig.jobs[rig.job_count - 2], item);
        lead = item->lead;
    }
    scheduler_add(&rig.sched, lead, 0);
    assert_int_equal(rig.sched.queued_count, 1);
    for (int i = 0; i < 4; i++)
        cancel(holders[i]);
    assert_int_equal(lead->request.running, 4);
    assert_int_equal(rig.sched.queued_count, 0);
    assert_true(add(spec_of(5, 0, 10, 1))->started);
    scheduler_pause(&rig.sched, lead, true, 0);
    run_all();
    assert_false(rig.jobs[4 + 5]->started);
    scheduler_pause(&rig.sched, lead, false, 0);
    run_all();
    for (job *item = lead; item; item = item->then)
        assert_int_equal(sequence_generated(item->sequences), 50);
}

static void tenants_share_the_slots_and_the_queue(void **state)
{
    (void)state;
    rig_open(20000, 99, 4);
    slot_share busy = fair_share_join(&rig.sched), quiet = fair_share_join(&rig.sched);
    job *last = NULL;
    for (baton_token i = 0; i < 10; i++)
        last = add_choices(i, 1, &busy);
    assert_int_equal(rig.sched.pauses,
                     0); /* One tenant's single requests never displace each other. */
    for (baton_token i = 0; i < 3; i++)
        add_choices(20 + i, 1, &quiet);
    assert_int_equal(busy.running, 2);
    assert_int_equal(quiet.running, 2);
    assert_ptr_equal(fair_share_surplus(&rig.sched), last);
    cancel(rig.jobs[0]);
    assert_int_equal(rig.jobs[2]->request.running, 1); /* It lost its slot, so it is next. */
    run_all();
    assert_null(rig.sched.first);
}

static void a_stale_result_misses_the_next_holder(void **state)
{
    (void)state;
    rig_open(1000, 99, 1);
    job *first = add(spec_of(0, 0, 10, 10));
    job *second = add(spec_of(1, 0, 10, 10));
    assert_true(scheduler_plan(&rig.sched, &rig.batch, 0));
    cancel(first);
    assert_ptr_equal(rig.sched.slots[0].holder, second->sequences);
    assert_null(scheduler_span_owner(&rig.sched, &rig.batch, 0));
}

static void a_session_runs_one_request_at_a_time(void **state)
{
    (void)state;
    rig_open(1000, 99, 8);
    job_spec spec = spec_of(0, 0, 10, 10);
    spec.session = 7;
    job *first = add(spec);
    job *second = add(spec);
    job *third = add(spec);
    rig.now_ms = 2 * PASS_OVER_MS;
    assert_true(add(spec_of(1, 0, 10, 10))->started);
    assert_false(second->started);
    cancel(first);
    assert_true(second->started && !third->started);
}

/* Other requests, which replace the idle cache this many times. */
static void turn_over(uint32_t times)
{
    static baton_token topic = 1000;
    for (uint32_t pages = 0; pages < times * rig.sched.cache.idle_limit; pages += 5)
        turn(topic++, 0, RETAIN_USUAL);
}

static void keys_outlast_other_prompts_and_sessions_outlast_keys(void **state)
{
    (void)state;
    rig_open(1000, 20, 8);
    turn(0, 7, RETAIN_USUAL);
    turn(1, 0, RETAIN_LONGER);
    turn(2, 0, RETAIN_USUAL);
    turn_over(2);
    assert_int_equal(cached(1, 0, 129), 128);
    assert_int_equal(cached(2, 0, 129), 0);
    turn_over(2);
    assert_int_equal(cached(0, 0, 129), 128);
    assert_int_equal(cached(1, 0, 129), 0);
    turn(0, 7, RETAIN_USUAL);
    turn_over(4);
    assert_int_equal(cached(0, 0, 129), 128);
    turn_over(2);
    assert_int_equal(cached(0, 0, 129), 0);
    assert_int_equal(rig.sched.cache.idle_count, 20);
    /* Freed pages are reused first. */
    assert_int_equal(rig.sched.cache.pools[POOL_PAGED].touched_count, 25);
}

static void endless_sessions_and_keys_leave_half_of_the_cache_to_others(void **state)
{
    (void)state;
    rig_open(4096, 128, 8);
    for (baton_token round = 0; round < 40; round++) {
        for (baton_token topic = 0; topic < 8; topic++) {
            assert_int_equal(cached(topic, 0, 129), round > 0 ? 128 : 0);
            turn(topic, 0, RETAIN_USUAL);
        }
        for (baton_token topic = 100 + 3 * round; topic < 103 + 3 * round; topic++)
            turn(topic, round % 2 ? topic : 0, round % 2 ? RETAIN_USUAL : RETAIN_LONGER);
    }
}

static void a_sessions_earlier_turns_do_not_push_out_another_session(void **state)
{
    (void)state;
    rig_open(1000, 20, 8);
    turn(0, 7, RETAIN_USUAL);
    for (baton_token topic = 1; topic < 12; topic++)
        turn(topic, 8, RETAIN_USUAL);
    assert_int_equal(cached(0, 0, 129), 128);
}

static void only_a_completed_turn_becomes_the_session(void **state)
{
    (void)state;
    rig_open(1000, 10, 8);
    turn(0, 7, RETAIN_USUAL);
    job_spec spec = spec_of(1, 0, 129, 9);
    spec.session = 7;
    job *abandoned = add(spec);
    for (int i = 0; i < 4; i++)
        step_once();
    cancel(abandoned);
    turn(2, 0, RETAIN_USUAL);
    assert_int_equal(cached(0, 0, 129), 128);
    assert_int_equal(cached(1, 0, 129), 0);
    turn(3, 7, RETAIN_USUAL);
    assert_int_equal(cached(0, 0, 129), 0);
}

static void a_prefix_is_saved_only_when_long_and_slower_to_compute_than_to_read(void **state)
{
    (void)state;
    const struct {
        uint32_t tokens;
        uint32_t read_ms; /* Computing a page takes 32. */
        uint32_t pages;
    } prefixes[] = {{255, 1, 0}, {256, 1, 8}, {300, 31, 9}, {300, 33, 0}};
    rig_open(2048, 64, 1);
    rig.sched.options.chunks.ms_per_work = 1;
    rig.sched.disk = (disk_transfers){.capacity = MIN_TRANSFERS, .min_tokens = 256};
    for (uint32_t i = 0; i < COUNT_OF(prefixes); i++) {
        uint32_t before = transfers_unsaved(&rig.sched);
        rig.sched.disk.read_ms = prefixes[i].read_ms;
        add(spec_of((baton_token)i, 0, prefixes[i].tokens, 1));
        run_all();
        assert_int_equal(transfers_unsaved(&rig.sched) - before, prefixes[i].pages);
    }
}

static void a_silent_disk_holds_up_no_stream_and_is_given_up(void **state)
{
    (void)state;
    rig_open(2048, 64, 2);
    rig.sched.disk =
        (disk_transfers){.capacity = MIN_TRANSFERS, .min_tokens = 64, .readable = true};
    job *restored = add(spec_of(0, 0, 300, 1));
    job *stream = add(spec_of(1, 0, 10, 50));
    run_all();
    assert_int_equal(stream->unfinished, 0);
    assert_int_equal(restored->sequences[0].computed, 0);
    rig.sched.disk.readable = false;
    run_all();
    assert_int_equal(restored->unfinished, 0);
    assert_null(transfers_next(&rig.sched.disk));
}

static void a_short_restore_does_not_wait_for_a_long_one(void **state)
{
    (void)state;
    rig_open(4096, 128, 2);
    disk_transfers *disk = &rig.sched.disk;
    *disk = (disk_transfers){.capacity = MIN_TRANSFERS, .min_tokens = 64, .readable = true};
    job *long_one = add(spec_of(0, 0, 2000, 1));
    job *short_one = add(spec_of(1, 0, 100, 1));
    while (long_one->unfinished > 0) {
        for (transfer *item; (item = transfers_next(disk));)
            transfers_done(&rig.sched, item, true);
        step_once();
        transfers_moved(&rig.sched, &rig.batch.moves);
        assert_true(short_one->unfinished == 0 || disk->restored < 4 * MIN_TRANSFERS);
    }
    assert_int_equal(long_one->sequences[0].cached, 1984);
    assert_int_equal(short_one->sequences[0].cached, 96);
    assert_int_equal(disk->restored, 62 + 3);
}

#define RIG_TEST(name) cmocka_unit_test_teardown(name, rig_close)

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reservations),
        RIG_TEST(a_request_waits_for_a_release),
        RIG_TEST(a_request_is_passed_over_only_for_a_time),
        RIG_TEST(a_prefix_that_arrives_eight_times_is_charged_and_computed_once),
        RIG_TEST(choices_share_their_prompt),
        RIG_TEST(a_short_prompt_does_not_wait_for_a_long_one),
        RIG_TEST(a_paused_job_yields_only_when_another_waits),
        RIG_TEST(choices_give_up_slots_until_the_shares_are_even),
        RIG_TEST(choices_give_up_the_budget_only_when_that_is_enough),
        RIG_TEST(many_choices_start_without_room_for_them_all),
        RIG_TEST(one_slot_goes_round),
        RIG_TEST(a_batch_takes_one_place_in_the_queue_and_turns_with_others),
        RIG_TEST(tenants_share_the_slots_and_the_queue),
        RIG_TEST(a_stale_result_misses_the_next_holder),
        RIG_TEST(a_session_runs_one_request_at_a_time),
        RIG_TEST(keys_outlast_other_prompts_and_sessions_outlast_keys),
        RIG_TEST(endless_sessions_and_keys_leave_half_of_the_cache_to_others),
        RIG_TEST(a_sessions_earlier_turns_do_not_push_out_another_session),
        RIG_TEST(only_a_completed_turn_becomes_the_session),
        RIG_TEST(a_prefix_is_saved_only_when_long_and_slower_to_compute_than_to_read),
        RIG_TEST(a_silent_disk_holds_up_no_stream_and_is_given_up),
        RIG_TEST(a_short_restore_does_not_wait_for_a_long_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
