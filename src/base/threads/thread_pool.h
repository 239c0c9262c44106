/* Runs a loop's iterations on several threads. One thread at a time may call a pool, and counts as
 * one of its threads. The others spin briefly between loops, and then sleep.
 *
 * Shared pools draw on one set of threads for the whole process. Those that fit on the cores
 * together run side by side. The others take turns of a few milliseconds, which end between two
 * tasks, even in the middle of a loop. So a task must never wait for one that has not started, nor
 * run a loop of its own. A child of fork() may open pools, but not use its parent's. */
#pragma once

#include "base/error.h"
#include "base/threads/parallel_loop.h"

typedef struct thread_pool thread_pool;

/* Takes over the plan, as from core_plan_open. NULL stands for a lack of memory. The calling thread
 * is never bound to any CPU. */
thread_pool *thread_pool_share(core_plan *plan, baton_error *error);
/* With threads of its own, which have the caller's priority and mask, and wait for no turn. */
thread_pool *thread_pool_open(uint32_t threads, baton_error *error);
/* Takes NULL. The last pool to use a thread ends it. */
void thread_pool_close(thread_pool *pool);

uint32_t thread_pool_size(const thread_pool *pool);
/* NULL unless it is shared. */
const core_plan *thread_pool_plan(const thread_pool *pool);
/* While `*flag` is set, no more tasks start, and loops return with them undone. It may be NULL. */
void thread_pool_obey(thread_pool *pool, const atomic_bool *flag);
/* From now on the threads sleep between loops at once: for a pool whose cores others are using. */
void thread_pool_stop_spinning(thread_pool *pool);
/* Returns when tasks 0 to count - 1 have all run. */
void thread_pool_run(thread_pool *pool, uint32_t count, thread_task *task, void *context);

/* Of the loops so far that had several tasks, even if there was only one thread to run them. */
typedef struct {
    uint64_t loops;
    double ms;
} pool_totals;

pool_totals thread_pool_totals(const thread_pool *pool);
