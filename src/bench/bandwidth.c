#include "bench/bandwidth.h"

#include "base/clock.h"
#include "base/numeric.h"
#include "base/os/pages.h"
#include "base/os/system.h"
#include "base/threads/thread_pool.h"
#include "base/units.h"

enum {
    TASK_WORDS = (1 << 20) / sizeof(uint64_t), /* A task is a mebibyte. */
    LINE_WORDS = 64 / sizeof(uint64_t),
    MOST_LANES = 8,
    PASSES = 3, /* For each number of lanes. */
};

typedef struct {
    uint64_t *words;
    size_t lanes; /* Places that a thread reads from at once. The best depends on the CPU. */
} sweep;

/* No two pages are alike, so that no kernel or hypervisor can keep them as one. */
static void fill_task(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    uint64_t *words = ((sweep *)context)->words;
    for (size_t i = (size_t)task * TASK_WORDS; i < (size_t)(task + 1) * TASK_WORDS; i++)
        words[i] = i;
}

/* One load brings in a whole cache line, so this needs no vector instructions to fill the bus. */
static void read_task(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    const sweep *pass = context;
    const volatile uint64_t *words = pass->words + (size_t)task * TASK_WORDS;
    size_t lane_words = TASK_WORDS / pass->lanes;
    for (size_t line = 0; line < lane_words; line += LINE_WORDS) {
        for (size_t at = line; at < TASK_WORDS; at += lane_words)
            (void)words[at];
    }
}

static double best_pass_ms(thread_pool *pool, uint64_t *words, uint32_t tasks)
{
    sweep pass = {.words = words};
    thread_pool_run(pool, tasks, fill_task, &pass);
    double best_ms = 1e300;
    for (pass.lanes = 1; pass.lanes <= MOST_LANES; pass.lanes *= 2) {
        for (int i = 0; i < PASSES; i++) {
            double start_ms = clock_ms();
            thread_pool_run(pool, tasks, read_task, &pass);
            double took_ms = clock_ms() - start_ms;
            best_ms = MIN(best_ms, took_ms);
        }
    }
    return best_ms;
}

bool bandwidth_measure(uint32_t mebibytes, uint32_t threads, double *bytes_per_second,
                       baton_error *error)
{
    size_t bytes = (size_t)mebibytes << 20;
    uint64_t *words = bytes < system_available_memory() ? pages_reserve(bytes) : NULL;
    if (!words)
        return error_set(error, BATON_ERROR_MEMORY, "%s of memory is not free; ask for less",
                         format_bytes(bytes).text);
    thread_pool *pool = thread_pool_share(core_plan_open(threads), error);
    if (pool) {
        *bytes_per_second = (double)bytes * 1e3 / best_pass_ms(pool, words, mebibytes);
        thread_pool_close(pool);
    }
    pages_free(words, bytes);
    return pool != NULL;
}
