#include "base/thread_pool.h"

#include <time.h>

#include "support/testing.h"

enum {
    MOST_TASKS = 300,
    MOST_THREADS = 16
};

/* Plain counters, so that ThreadSanitizer sees any two tasks that should not overlap. */
typedef struct {
    uint32_t by_task[MOST_TASKS];
    uint32_t by_worker[MOST_THREADS];
} run_counts;

static void count_run(void *context, uint32_t task, uint32_t worker)
{
    run_counts *counts = context;
    counts->by_task[task]++;
    counts->by_worker[worker]++;
}

static void every_task_runs_once(void **state)
{
    (void)state;
    random_source random = {1};
    for (uint32_t threads = 1; threads <= MOST_THREADS; threads *= 2) {
        thread_pool *pool = thread_pool_open(threads, NULL);
        require(pool);
        for (int loop = 0; loop < 3000; loop++) {
            if (loop % 1000 == 999) /* Long enough for the helpers to fall asleep. */
                nanosleep(&(struct timespec){.tv_nsec = 10000000}, NULL);
            run_counts counts = {0};
            uint32_t tasks = random_below(&random, loop % 2 ? 5 : MOST_TASKS);
            thread_pool_run(pool, tasks, count_run, &counts);
            for (uint32_t task = 0; task < MOST_TASKS; task++)
                assert_int_equal(counts.by_task[task], task < tasks);
            uint32_t total = 0;
            for (uint32_t worker = 0; worker < threads; worker++)
                total += counts.by_worker[worker];
            assert_int_equal(total, tasks);
        }
        thread_pool_close(pool);
    }
}

static void wait_for_the_others(void *context, uint32_t task, uint32_t worker)
{
    (void)task;
    (void)worker;
    _Atomic uint32_t *arrived = context;
    for (++*arrived; *arrived < 3;)
        nanosleep(&(struct timespec){.tv_nsec = 100000}, NULL);
}

/* These tasks end only if all three run at once. */
static void sleeping_helpers_wake_and_take_part(void **state)
{
    (void)state;
    thread_pool *pool = thread_pool_open(3, NULL);
    require(pool);
    for (int loop = 0; loop < 3; loop++) {
        nanosleep(&(struct timespec){.tv_nsec = 20000000}, NULL);
        _Atomic uint32_t arrived = 0;
        thread_pool_run(pool, 3, wait_for_the_others, (void *)&arrived);
        assert_int_equal(arrived, 3);
    }
    thread_pool_close(pool);
}

typedef struct {
    atomic_bool abandon;
    atomic_uint late; /* Tasks that started after that. */
} quitter;

static void give_up(void *context, uint32_t task, uint32_t worker)
{
    (void)task;
    (void)worker;
    quitter *self = context;
    self->late += atomic_exchange(&self->abandon, true);
}

static void an_abandoned_loop_starts_no_more_tasks(void **state)
{
    (void)state;
    for (uint32_t threads = 1; threads <= 3; threads += 2) {
        thread_pool *pool = thread_pool_open(threads, NULL);
        quitter work = {0};
        require(pool);
        thread_pool_obey(pool, &work.abandon);
        thread_pool_run(pool, 1000, give_up, &work);
        assert_true(work.abandon && work.late < threads);
        work.abandon = false;
        run_counts counts = {0};
        thread_pool_run(pool, MOST_TASKS, count_run, &counts);
        for (uint32_t task = 0; task < MOST_TASKS; task++)
            assert_int_equal(counts.by_task[task], 1);
        thread_pool_close(pool);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(sleeping_helpers_wake_and_take_part),
        cmocka_unit_test(an_abandoned_loop_starts_no_more_tasks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
