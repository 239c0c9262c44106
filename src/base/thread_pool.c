#include "base/thread_pool.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"

enum {
    CACHE_LINE = 128,
    SPINS_A_ROUND = 128
};

/* Long enough to bridge the sampling between two steps. */
static const double SPIN_MS = 2;

/* The state word: | loop number | open | helpers inside the loop | */
#define STATE_OPEN (UINT64_C(1) << 31)
#define STATE_HELPERS (STATE_OPEN - 1)
#define STATE_LOOP_SHIFT 32

typedef struct {
    _Alignas(CACHE_LINE) _Atomic uint32_t next;
    uint32_t end;
    thread_pool *pool;
    pthread_t thread;
} share;

struct thread_pool {
    _Atomic uint64_t state;
    thread_task *task; /* With the shares' bounds, written only while no helper is inside. */
    void *context;
    const atomic_bool *abandon;
    uint32_t threads;
    _Atomic uint32_t sleepers;
    _Atomic bool closing;
    _Atomic bool never_spins;
    pthread_mutex_t lock;
    pthread_cond_t woken;
    share shares[];
};

/* Yields now and then, in case the thread that we wait for wants this core. */
static void spin(uint32_t *spins)
{
    if (++*spins % SPINS_A_ROUND == 0)
        sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

static bool is_abandoned(const thread_pool *pool)
{
    return pool->abandon && atomic_load_explicit(pool->abandon, memory_order_relaxed);
}

static void take_tasks(thread_pool *pool, uint32_t worker)
{
    for (uint32_t i = 0; i < pool->threads; i++) {
        share *from = &pool->shares[(worker + i) % pool->threads];
        while (atomic_load_explicit(&from->next, memory_order_relaxed) < from->end &&
               !is_abandoned(pool)) {
            uint32_t task = atomic_fetch_add_explicit(&from->next, 1, memory_order_relaxed);
            if (task < from->end)
                pool->task(pool->context, task, worker);
        }
    }
}

static bool has_news(thread_pool *pool, uint64_t last_loop)
{
    return pool->state >> STATE_LOOP_SHIFT != last_loop || pool->closing;
}

static void wait_for_news(thread_pool *pool, uint64_t last_loop)
{
    double deadline = pool->never_spins ? 0 : clock_ms() + SPIN_MS;
    for (uint32_t spins = 1; spins % SPINS_A_ROUND || clock_ms() < deadline; spin(&spins)) {
        if (has_news(pool, last_loop))
            return;
    }
    pthread_mutex_lock(&pool->lock);
    pool->sleepers++;
    while (!has_news(pool, last_loop))
        pthread_cond_wait(&pool->woken, &pool->lock);
    pool->sleepers--;
    pthread_mutex_unlock(&pool->lock);
}

static void wake_sleepers(thread_pool *pool)
{
    if (pool->sleepers == 0)
        return;
    pthread_mutex_lock(&pool->lock);
    pthread_cond_broadcast(&pool->woken);
    pthread_mutex_unlock(&pool->lock);
}

static void *help(void *argument)
{
    share *own = argument;
    thread_pool *pool = own->pool;
    for (uint64_t state = 0; !pool->closing;) {
        wait_for_news(pool, state >> STATE_LOOP_SHIFT);
        state = pool->state;
        while (state & STATE_OPEN && !atomic_compare_exchange_weak(&pool->state, &state, state + 1))
            continue;
        if (state & STATE_OPEN) {
            take_tasks(pool, (uint32_t)(own - pool->shares));
            pool->state--;
        }
    }
    return NULL;
}

void thread_pool_run(thread_pool *pool, uint32_t count, thread_task *task, void *context)
{
    if (count <= 1 || pool->threads == 1) {
        for (uint32_t i = 0; i < count && !is_abandoned(pool); i++)
            task(context, i, 0);
        return;
    }
    pool->task = task;
    pool->context = context;
    for (uint32_t i = 0; i < pool->threads; i++) {
        uint32_t first = (uint32_t)((uint64_t)count * i / pool->threads);
        atomic_store_explicit(&pool->shares[i].next, first, memory_order_relaxed);
        pool->shares[i].end = (uint32_t)((uint64_t)count * (i + 1) / pool->threads);
    }
    pool->state += (UINT64_C(1) << STATE_LOOP_SHIFT) + STATE_OPEN;
    wake_sleepers(pool);
    take_tasks(pool, 0);
    pool->state -= STATE_OPEN;
    for (uint32_t spins = 0; pool->state & STATE_HELPERS;)
        spin(&spins);
}

thread_pool *thread_pool_open(uint32_t threads, baton_error *error)
{
    size_t bytes = sizeof(thread_pool) + (threads ? threads : 1) * sizeof(share);
    thread_pool *pool = aligned_alloc(CACHE_LINE, bytes);
    if (!pool) {
        error_no_memory(error);
        return NULL;
    }
    memset(pool, 0, bytes);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->woken, NULL);
    for (pool->threads = 1; pool->threads < threads; pool->threads++) {
        share *own = &pool->shares[pool->threads];
        own->pool = pool;
        int problem = pthread_create(&own->thread, NULL, help, own);
        if (problem) {
            error_set(error, BATON_ERROR_MEMORY, "cannot start %u threads: %s", threads,
                      strerror(problem));
            thread_pool_close(pool);
            return NULL;
        }
    }
    return pool;
}

void thread_pool_close(thread_pool *pool)
{
    if (!pool)
        return;
    pool->closing = true;
    wake_sleepers(pool);
    for (uint32_t i = 1; i < pool->threads; i++)
        pthread_join(pool->shares[i].thread, NULL);
    pthread_cond_destroy(&pool->woken);
    pthread_mutex_destroy(&pool->lock);
    free(pool);
}

void thread_pool_obey(thread_pool *pool, const atomic_bool *flag)
{
    pool->abandon = flag;
}

void thread_pool_stop_spinning(thread_pool *pool)
{
    pool->never_spins = true;
}

uint32_t thread_pool_size(const thread_pool *pool)
{
    return pool->threads;
}
