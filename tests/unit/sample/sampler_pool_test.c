#include "sample/sampler_pool.h"

#include <math.h>
#include <poll.h>
#include <pthread.h>

#include "base/numeric.h"
#include "sample/logprobs.h"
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
        sampler_pool *pool = sampler_pool_create(threads, most, VOCABULARY, true);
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
    sampler_pool *pool = sampler_pool_create(threads, ROWS, VOCABULARY, false);
    require(pool);
    for (int i = 0; i < 1000; i++) {
        record seen = {0};
        sampler_pool_run(pool, 1, row_note, &seen);
        assert_true(seen.runs[0] == 1 && pthread_equal(seen.threads[0], pthread_self()));
    }
    sampler_pool_free(pool);
    thread_pool_close(threads);
}

/* ---- Long rows ---- */

enum {
    LONG_ROW = 300007, /* Its parts are larger than the least, and the last is short. */
    DRAWS = 24,
    TOP = 5
};

static float logits[LONG_ROW];

typedef struct {
    const sampler *rules;
    struct {
        baton_logprob drawn, own, top[TOP];
    } rows[DRAWS];
} draws;

static void row_draw(void *context, uint32_t row, sampler_scratch *scratch)
{
    draws *all = context;
    static const baton_token earlier[DRAWS];
    baton_logprob *drawn = &all->rows[row].drawn;
    if (sampler_pick(all->rules, scratch, logits, &(sampler_history){earlier, .count = row},
                     &drawn->token, NULL))
        sampler_last_logprobs(scratch, drawn->token, &drawn->logprob, NULL, 0);
    logprobs_compute(sampler_scratch_threads(scratch), logits, LONG_ROW, drawn->token,
                     &all->rows[row].own.logprob, all->rows[row].top, TOP, NULL);
}

static void row_draw_alone(void *context, uint32_t row, sampler_scratch *scratch)
{
    (void)row;
    for (uint32_t i = 0; i < DRAWS; i++)
        row_draw(context, i, scratch);
}

/* Five tokens, at the edges of parts, have nearly all of the probability, and equal shares of it.
 */
static void a_long_row_is_cut_up_and_gives_the_same_bits(void **state)
{
    (void)state;
    const baton_token likely[TOP] = {8191, 8192, 262143, 262144, LONG_ROW - 1};
    random_source random = {1};
    double total = 0;
    for (uint32_t id = 0; id < LONG_ROW; id++)
        logits[id] = id / 50000 == 2 ? -INFINITY : random_float(&random);
    for (uint32_t i = 0; i < TOP; i++)
        logits[likely[i]] = 20;
    for (uint32_t id = 0; id < LONG_ROW; id++)
        total += exp((double)logits[id]);
    const baton_sampling settings[] = {
        {.temperature = 1, .top_p = 1, .repeat_penalty = 1},
        {.temperature = 1, .top_p = 0.9f, .repeat_penalty = 1},
        {.temperature = 1, .top_p = 1, .min_p = 0.1f, .repeat_penalty = 1},
        {.temperature = 1, .top_p = 1, .top_k = 40, .repeat_penalty = 1},
    };
    thread_pool *threads = thread_pool_open(THREADS, NULL);
    require(threads);
    sampler_pool *pool = sampler_pool_create(threads, ROWS, LONG_ROW, true);
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        sampler *rules = sampler_create(&(baton_params){.sampling = settings[i]}, i,
                                        &(sampler_vocabulary){.size = LONG_ROW}, NULL);
        require(pool && rules);
        draws together = {.rules = rules}, alone = {.rules = rules};
        uint64_t loops = thread_pool_totals(threads).loops;
        sampler_pool_run(pool, DRAWS, row_draw, &together);
        assert_int_equal(thread_pool_totals(threads).loops, loops + 1);
        sampler_pool_run(pool, 1, row_draw_alone, &alone);
        assert_true(thread_pool_totals(threads).loops > loops + 4 * DRAWS);
        assert_memory_equal(alone.rows, together.rows, sizeof alone.rows);
        uint32_t seen = 0;
        for (uint32_t row = 0; row < DRAWS; row++) {
            assert_float_equal(alone.rows[row].drawn.logprob, log(1.0 / TOP), 1e-3);
            assert_float_equal(alone.rows[row].own.logprob, 20 - log(total), 1e-6);
            for (uint32_t rank = 0; rank < TOP; rank++) {
                assert_int_equal(alone.rows[row].top[rank].token, likely[rank]);
                seen |= (uint32_t)(alone.rows[row].drawn.token == likely[rank]) << rank;
            }
        }
        assert_int_equal(seen, (1 << TOP) - 1);
        sampler_free(rules);
    }
    sampler_pool_free(pool);
    thread_pool_close(threads);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(rows_run_once_and_at_once_with_a_scratch_each),
        cmocka_unit_test(one_row_stays_on_the_calling_thread),
        cmocka_unit_test(a_long_row_is_cut_up_and_gives_the_same_bits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
