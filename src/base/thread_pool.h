/* Runs a loop's iterations on several threads. One thread at a time may call a pool.
 *
 * Each thread starts on its own contiguous share, so that it streams through memory, and then
 * takes from the others' shares. A thread that the system has not scheduled holds nobody up.
 * Between loops the threads spin briefly, then sleep. */
#pragma once

#include <stdatomic.h>

#include "base/error.h"

typedef struct thread_pool thread_pool;

/* `worker` is below the thread count, and no two tasks run with the same one at once. */
typedef void thread_task(void *context, uint32_t task, uint32_t worker);

/* The caller of thread_pool_run counts as one of the threads. */
thread_pool *thread_pool_open(uint32_t threads, baton_error *error);
void thread_pool_close(thread_pool *pool);
uint32_t thread_pool_size(const thread_pool *pool);
/* While `*flag` is set, no more tasks start, and loops return with them undone. It may be NULL. */
void thread_pool_obey(thread_pool *pool, const atomic_bool *flag);
/* From now on the threads sleep between loops at once: for a pool whose cores others are using. */
void thread_pool_stop_spinning(thread_pool *pool);
/* Returns when tasks 0 to count - 1 have all run. */
void thread_pool_run(thread_pool *pool, uint32_t count, thread_task *task, void *context);
