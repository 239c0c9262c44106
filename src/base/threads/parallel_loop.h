/* Deals the tasks of one loop after another to a fixed set of workers. It owns no thread.
 *
 * Each worker starts on its own contiguous share, so that it streams through memory, and then takes
 * from the others, the nearest first. Shares are the leaves of a tree that follows the machine:
 *
 *                    root
 *          node 0            node 1
 *      cache    cache    cache    cache
 *      0 1 2    3 4 5    6 7 8    9 10 11
 *
 * A branch notes when its tasks have all been taken, and counts those that are done. So a worker
 * looks at a few lines on each level, and starting a loop writes one line. Workers neither enter
 * nor leave a loop: one that the system has not scheduled holds nobody up, unless it holds a task.
 */
#pragma once

#include <stdatomic.h>

#include "base/os/core_plan.h"

#define CACHE_LINE 128 /* Some CPUs have such lines, and others fetch theirs in pairs. */

/* `worker` is below the thread count, and no two tasks run with the same one at once. */
typedef void thread_task(void *context, uint32_t task, uint32_t worker);

typedef struct parallel_loop parallel_loop;

/* `places` may be NULL. NULL when memory runs out. */
parallel_loop *parallel_loop_create(uint32_t workers, const worker_place *places);
void parallel_loop_free(parallel_loop *loop);

/* Where a worker's share starts, which is where that of the one before ends. */
static inline uint32_t share_start(uint32_t count, uint32_t worker, uint32_t workers)
{
    return (uint32_t)(((uint64_t)count * worker + workers - 1) / workers);
}

/* For worker 0, once the last loop is done. `count` is not 0. Tasks are skipped while `*abandon` is
 * set, which may be NULL. */
void parallel_loop_start(parallel_loop *loop, uint32_t count, thread_task *task, void *context,
                         const atomic_bool *abandon);
bool parallel_loop_is_done(const parallel_loop *loop);

/* It is 0 before the first loop, and grows with each. */
uint64_t parallel_loop_number(const parallel_loop *loop);
/* Runs tasks of that loop, which may be long over. False if it left early because `*leave` was set.
 * Once it has returned true to worker 0, every task has been taken. */
bool parallel_loop_work(parallel_loop *loop, uint64_t number, uint32_t worker,
                        const atomic_bool *leave);
