#include "base/threads/thread_pool.h"

#include <dirent.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "base/numeric.h"
#include "support/machines.h"
#include "support/replies.h"
#include "support/testing.h"

enum {
    MOST_TASKS = 300,
    MOST_THREADS = 32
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

static void do_nothing(void *context, uint32_t task, uint32_t worker)
{
    (void)context, (void)task, (void)worker;
}

static void loops_of_several_tasks_are_counted(void **state)
{
    (void)state;
    for (uint32_t threads = 1; threads <= 2; threads++) {
        thread_pool *pool = thread_pool_open(threads, NULL);
        require(pool);
        for (uint32_t tasks = 0; tasks < 5; tasks++)
            thread_pool_run(pool, tasks, do_nothing, NULL);
        assert_int_equal(thread_pool_totals(pool).loops, 3);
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

/* ---- Shared pools ---- */

static thread_pool *pool_share(uint32_t threads)
{
    thread_pool *pool =
        thread_pool_share(machine_plan((machine){.layout = "l3:2 core:3 pu:1"}, threads), NULL);
    require(pool);
    return pool;
}

/* Those of this process's threads that are in that state, or for 0 in any. */
static uint32_t threads_count(char wanted)
{
    DIR *folder = opendir("/proc/self/task");
    require(folder);
    uint32_t count = 0;
    for (struct dirent *entry; (entry = readdir(folder));) {
        char path[300], state;
        snprintf(path, sizeof path, "/proc/self/task/%s/stat", entry->d_name);
        FILE *file = entry->d_name[0] == '.' ? NULL : fopen(path, "r");
        if (!file)
            continue;
        count += fscanf(file, "%*d (%*[^)]) %c", &state) == 1 && (!wanted || state == wanted);
        fclose(file);
    }
    closedir(folder);
    return count;
}

static void pools_share_threads_that_sleep_and_end(void **state)
{
    (void)state;
    thread_pool *pools[] = {pool_share(6), NULL, NULL, NULL};
    uint32_t with_one = threads_count(0);
    for (uint32_t i = 1; i < COUNT_OF(pools); i++)
        pools[i] = pool_share(7 - i);
    assert_in_range(threads_count(0), 6, with_one);
    for (uint32_t i = 0; i < COUNT_OF(pools); i++)
        thread_pool_run(pools[i], 100, do_nothing, NULL);
    await(threads_count('R') == 1);
    for (uint32_t i = 0; i < COUNT_OF(pools); i++)
        thread_pool_close(pools[i]);
    await(threads_count(0) <= with_one - 5);
}

typedef struct {
    thread_pool *pool;
    uint32_t count;
    thread_task *task;
    void *context;
} loop_call;

static void *loop_call_run(void *argument)
{
    loop_call *call = argument;
    thread_pool_run(call->pool, call->count, call->task, call->context);
    return NULL;
}

static void wait_for_six(void *context, uint32_t task, uint32_t worker)
{
    (void)task, (void)worker;
    atomic_uint *arrived = context;
    for (++*arrived; *arrived < 6;)
        sched_yield();
}

static void pools_that_fit_run_side_by_side(void **state)
{
    (void)state;
    atomic_uint arrived = 0;
    loop_call calls[] = {{pool_share(2), 2, wait_for_six, &arrived},
                         {pool_share(4), 4, wait_for_six, &arrived}};
    pthread_t other;
    require(pthread_create(&other, NULL, loop_call_run, &calls[0]) == 0);
    loop_call_run(&calls[1]);
    pthread_join(other, NULL);
    assert_int_equal(arrived, 6);
    thread_pool_close(calls[0].pool);
    thread_pool_close(calls[1].pool);
}

typedef struct {
    atomic_uint started;
    atomic_bool hurry;
} long_work;

static void dawdle(void *context, uint32_t task, uint32_t worker)
{
    (void)task, (void)worker;
    long_work *work = context;
    work->started++;
    if (!work->hurry)
        nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

/* Left alone, the long loop would take minutes. */
static void a_long_loop_and_short_ones_take_turns(void **state)
{
    (void)state;
    long_work work = {0};
    loop_call call = {pool_share(6), 1000000, dawdle, &work};
    thread_pool *pool = pool_share(6);
    pthread_t other;
    require(pthread_create(&other, NULL, loop_call_run, &call) == 0);
    for (int round = 0; round < 10; round++) {
        for (uint32_t before = work.started; work.started < before + 20;)
            thread_pool_run(pool, 100, do_nothing, NULL);
    }
    assert_true(work.started < call.count);
    work.hurry = true;
    pthread_join(other, NULL);
    assert_int_equal(work.started, call.count);
    thread_pool_close(pool);
    thread_pool_close(call.pool);
}

typedef struct {
    run_counts counts;
    atomic_bool busy[MOST_THREADS];
    atomic_uint faults;
    random_source random;
} pool_user;

/* Some tasks outlast their pool's turn, and the next one's. */
static void count_slowly(void *context, uint32_t task, uint32_t worker)
{
    pool_user *self = context;
    self->faults += atomic_exchange_explicit(&self->busy[worker], true, memory_order_relaxed);
    if (task == MOST_TASKS - 30)
        nanosleep(&(struct timespec){.tv_nsec = 15000000}, NULL);
    else if (task % 16 == 15)
        sched_yield();
    count_run(&self->counts, task, worker);
    atomic_store_explicit(&self->busy[worker], false, memory_order_relaxed);
}

static void *pools_use(void *argument)
{
    pool_user *self = argument;
    for (int round = 0; round < 12; round++) {
        uint32_t threads = 1 + random_below(&self->random, 10);
        thread_pool *pool = pool_share(threads);
        for (int loop = 0; loop < 40; loop++) {
            uint32_t tasks = random_below(&self->random, loop % 2 ? 5 : MOST_TASKS), total = 0;
            self->counts = (run_counts){0};
            thread_pool_run(pool, tasks, count_slowly, self);
            for (uint32_t task = 0; task < MOST_TASKS; task++)
                self->faults += self->counts.by_task[task] != (task < tasks);
            for (uint32_t worker = 0; worker < threads; worker++)
                total += self->counts.by_worker[worker];
            self->faults += total != tasks;
        }
        thread_pool_close(pool);
    }
    return NULL;
}

static void many_threads_open_use_and_close_pools(void **state)
{
    (void)state;
    static pool_user users[5];
    pthread_t threads[COUNT_OF(users)];
    for (size_t i = 0; i < COUNT_OF(users); i++) {
        users[i].random.state = i;
        require(pthread_create(&threads[i], NULL, pools_use, &users[i]) == 0);
    }
    for (size_t i = 0; i < COUNT_OF(users); i++)
        pthread_join(threads[i], NULL);
    for (size_t i = 0; i < COUNT_OF(users); i++)
        assert_int_equal(users[i].faults, 0);
}

/* ThreadSanitizer would otherwise end a child that starts threads. */
__attribute__((visibility("default"))) const char *__tsan_default_options(void)
{
    return "die_after_fork=0";
}

static void a_forked_child_starts_threads_of_its_own(void **state)
{
    (void)state;
    thread_pool *pool = pool_share(6);
    thread_pool_run(pool, 100, do_nothing, NULL);
    await(threads_count('R') == 1);
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_MS / 1000);
        atomic_uint arrived = 0;
        thread_pool_run(pool_share(6), 6, wait_for_six, &arrived);
        _exit(0);
    }
    int status = -1;
    waitpid(child, &status, 0);
    assert_int_equal(status, 0);
    thread_pool_close(pool);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_task_runs_once),
        cmocka_unit_test(sleeping_helpers_wake_and_take_part),
        cmocka_unit_test(an_abandoned_loop_starts_no_more_tasks),
        cmocka_unit_test(loops_of_several_tasks_are_counted),
        cmocka_unit_test(pools_share_threads_that_sleep_and_end),
        cmocka_unit_test(pools_that_fit_run_side_by_side),
        cmocka_unit_test(a_long_loop_and_short_ones_take_turns),
        cmocka_unit_test(many_threads_open_use_and_close_pools),
        cmocka_unit_test(a_forked_child_starts_threads_of_its_own),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
