/* One thread plays every worker, so the order of all that they do is known. */
#include "base/threads/parallel_loop.h"

#include "base/numeric.h"
#include "support/machines.h"
#include "support/testing.h"

enum {
    MOST_TASKS = 1000
};

typedef struct {
    uint32_t order[MOST_TASKS];
    uint32_t count;
    uint32_t allowed; /* The worker leaves after this many more. */
    atomic_bool leave;
} journal;

static void task_note(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    journal *self = context;
    require(self->count < MOST_TASKS);
    self->order[self->count++] = task;
    self->leave = --self->allowed == 0;
}

static void a_worker_takes_its_own_share_and_then_the_nearest(void **state)
{
    (void)state;
    core_plan *made = machine_plan((machine){.layout = EPYC}, 128);
    parallel_loop *loop = parallel_loop_create(128, made->places);
    require(loop);
    for (uint32_t worker = 0; worker < 128; worker++) {
        journal seen = {0};
        parallel_loop_start(loop, 3 * 128, task_note, &seen, NULL);
        assert_true(parallel_loop_work(loop, parallel_loop_number(loop), worker, &seen.leave));
        assert_true(parallel_loop_is_done(loop) && seen.count == 3 * 128);
        for (uint32_t i = 0; i < 3 * 16; i++) {
            uint32_t near = i < 3 ? 1 : i < 3 * 8 ? 8 : 16; /* Itself, its cache, its node. */
            assert_int_equal(seen.order[i] / 3 / near, worker / near);
        }
    }
    parallel_loop_free(loop);
    core_plan_close(made);
}

static void workers_may_leave_early_and_come_late(void **state)
{
    (void)state;
    random_source random = {1};
    const uint32_t sizes[] = {2, 3, 7, 8, 9, 17, 64, 65, 147, 200, 1024};
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        uint32_t size = sizes[i];
        core_plan *made =
            machine_plan((machine){"pack:3 [numa] l3:10 core:5 pu:1", .allowed = "3-"}, size);
        parallel_loop *loop = parallel_loop_create(size, made->places);
        require(loop);
        uint64_t earlier = 0;
        for (int round = 0; round < 40; round++) {
            journal seen = {0};
            uint32_t count = 1 + random_below(&random, round % 2 ? 12 : MOST_TASKS);
            parallel_loop_start(loop, count, task_note, &seen, NULL);
            uint64_t number = parallel_loop_number(loop);
            assert_true(
                parallel_loop_work(loop, earlier, random_below(&random, size), &seen.leave));
            assert_int_equal(seen.count, 0);
            for (bool over = false; !over;) {
                assert_int_equal(parallel_loop_is_done(loop), seen.count == count);
                uint32_t worker = random_below(&random, 4) ? random_below(&random, size) : 0;
                seen.allowed = 1 + random_below(&random, 9);
                seen.leave = false;
                over = parallel_loop_work(loop, number, worker, &seen.leave) && worker == 0;
            }
            assert_true(parallel_loop_is_done(loop) && seen.count == count);
            bool ran[MOST_TASKS] = {0};
            for (const uint32_t *task = seen.order; task < seen.order + count; task++) {
                require(*task < count && !ran[*task]);
                ran[*task] = true;
            }
            earlier = number;
        }
        parallel_loop_free(loop);
        core_plan_close(made);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_worker_takes_its_own_share_and_then_the_nearest),
        cmocka_unit_test(workers_may_leave_early_and_come_late),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
