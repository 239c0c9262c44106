#include "sample/sampler_pool.h"

#include <poll.h>
#include <pthread.h>

#include "support/testing.h"

enum {
    THREADS = 3,
    ROWS = 50,
    VOCABULARY = 100
};

typedef struct {
    uint32_t together; /* The first rows end only once this many have started. */
    atomic_uint started;
    uint32_t runs[ROWS];
    sampler_scratch *scratches[ROWS];
    pthread_t threads[ROWS];
} record;

static void row_note(void *context, uint32_t row, sampler_scratch *scratch)
{
    record *seen = context;
    for (seen->started++; seen->started < seen->together;)
        poll(NULL, 0, 1);
    seen->runs[row]++;
    seen->scratches[row] = scratch;
    seen->threads[row] = pthread_self();
}

static void rows_run_once_and_at_once_with_a_scratch_each(void **state)
{
    (void)state;
    thread_pool *threads = thread_pool_open(THREADS, NULL);
    require(threads);
    for (uint32_t most = 1; most <= THREADS; most++) {
        if (most == THREADS)
            thread_pool_stop_spinning(threads);
        sampler_pool *pool = sampler_pool_create(threads, most, VOCABULARY);
        require(pool);
        record seen = {.together = most};
        sampler_pool_run(pool, ROWS, row_note, &seen);
        for (uint32_t row = 0; row < ROWS; row++) {
            uint32_t sharers = 0;
            for (uint32_t first = 0; first < most; first++)
                sharers += seen.scratches[first] == seen.scratches[row];
            assert_int_equal(sharers, 1);
            assert_int_equal(seen.runs[row], 1);
        }
        sampler_pool_free(pool);
    }
    thread_pool_close(threads);
}

static void one_row_stays_on_the_calling_thread(void **state)
{
    (void)state;
    thread_pool *threads = thread_pool_open(THREADS, NULL);
    require(threads);
    sampler_pool *pool = sampler_pool_create(threads, ROWS, VOCABULARY);
    require(pool);
    for (int i = 0; i < 1000; i++) {
        record seen = {0};
        sampler_pool_run(pool, 1, row_note, &seen);
        assert_true(seen.runs[0] == 1 && pthread_equal(seen.threads[0], pthread_self()));
    }
    sampler_pool_free(pool);
    thread_pool_close(threads);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_run_once_and_at_once_with_a_scratch_each),
        cmocka_unit_test(one_row_stays_on_the_calling_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
