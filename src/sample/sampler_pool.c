#include "sample/sampler_pool.h"

#include <stdlib.h>

#include "base/numeric.h"

struct sampler_pool {
    thread_pool *threads;
    bool spreads;
    uint32_t scratch_count;
    sampler_scratch *scratches[];
};

typedef struct {
    const sampler_pool *pool;
    sampler_task *task;
    void *context;
    uint32_t count;
    atomic_uint next;
} row_queue;

sampler_pool *sampler_pool_create(thread_pool *threads, uint32_t most_rows,
                                  uint32_t vocabulary_size, bool spreads)
{
    uint32_t count = MIN(thread_pool_size(threads), most_rows);
    sampler_pool *pool = calloc(1, sizeof *pool + count * sizeof(sampler_scratch *));
    if (!pool)
        return NULL;
    pool->threads = threads;
    pool->spreads = spreads;
    for (; pool->scratch_count < count; pool->scratch_count++) {
        pool->scratches[pool->scratch_count] = sampler_scratch_create(vocabulary_size);
        if (!pool->scratches[pool->scratch_count]) {
            sampler_pool_free(pool);
            return NULL;
        }
    }
    return pool;
}

void sampler_pool_free(sampler_pool *pool)
{
    for (uint32_t i = 0; pool && i < pool->scratch_count; i++)
        sampler_scratch_free(pool->scratches[i]);
    free(pool);
}

/* A scratch goes with a task and not with a thread, so those that a few rows do not need are never
 * touched, and take no memory. */
static void rows_take(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    row_queue *queue = context;
    for (uint32_t row; (row = queue->next++) < queue->count;)
        queue->task(queue->context, row, queue->pool->scratches[task]);
}

void sampler_pool_run(sampler_pool *pool, uint32_t count, sampler_task *task, void *context)
{
    row_queue queue = {pool, task, context, .count = count};
    uint32_t takers = MIN(count, pool->scratch_count);
    sampler_scratch_spread(pool->scratches[0], takers == 1 && pool->spreads ? pool->threads : NULL);
    if (takers == 1)
        rows_take(&queue, 0, 0);
    else
        thread_pool_run(pool->threads, takers, rows_take, &queue);
}
