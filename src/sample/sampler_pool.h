/* Samples many rows at once, on threads that it borrows. A row's token does not depend on who
 * samples it, so neither does any bit of a reply. One thread at a time may call it. */
#pragma once

#include "base/threads/thread_pool.h"
#include "sample/sampler.h"

typedef struct sampler_pool sampler_pool;

typedef void sampler_task(void *context, uint32_t row, sampler_scratch *scratch);

/* It works on at most `most_rows` at once, each with a scratch. With `spreads`, a row that is alone
 * is cut up among the threads, which only pays if they are awake. NULL when memory runs out. */
sampler_pool *sampler_pool_create(thread_pool *threads, uint32_t most_rows,
                                  uint32_t vocabulary_size, bool spreads);
/* Takes NULL. */
void sampler_pool_free(sampler_pool *pool);

/* Starts rows 0 to count - 1 in that order, and returns when all are done. */
void sampler_pool_run(sampler_pool *pool, uint32_t count, sampler_task *task, void *context);
