#include "bench/peak.h"

#include <math.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "base/os/cpu_features.h"
#include "base/specialise.h"
#include "base/threads/thread_pool.h"

enum {
    SUMS = 12, /* Enough to hide the latency, and few enough for sixteen registers. */
    TASK_ROUNDS = 1 << 16,
    TASKS_A_THREAD = 64,
    PASSES = 8,
};

typedef void bare_loop(void);

typedef struct {
    bare_loop *integers;
    bare_loop *floats;
    size_t vector_bytes;
} bare_loops;

/* `step` is the next value of `sum`, from `factor`. The compiler is told that both are unknown, so
 * it can neither drop a step nor share a product. */
#define BARE_LOOP(vector, step)                                           \
    do {                                                                  \
        vector sums[SUMS] = {0}, factor = {1};                            \
        for (int round = 0; round < TASK_ROUNDS; round++) {               \
            UNROLLED                                                      \
            for (int i = 0; i < SUMS; i++) {                              \
                vector sum = sums[i];                                     \
                sum = (step);                                             \
                __asm__ volatile("" : IN_VECTOR(sum), IN_VECTOR(factor)); \
                sums[i] = sum;                                            \
            }                                                             \
        }                                                                 \
    } while (0)

#if defined(__x86_64__)
#include <immintrin.h>

#define IN_VECTOR "+v"

static __attribute__((target("avx512f,avx512vnni"))) void avx512_integers(void)
{
    BARE_LOOP(__m512i, _mm512_dpbusd_epi32(sum, factor, factor));
}

static __attribute__((target("avx512f"))) void avx512_floats(void)
{
    BARE_LOOP(__m512, _mm512_fmadd_ps(factor, factor, sum));
}

static __attribute__((target("avxvnni"))) void avx_vnni_integers(void)
{
    BARE_LOOP(__m256i, _mm256_dpbusd_avx_epi32(sum, factor, factor));
}

static __attribute__((target("avx2"))) void avx2_integers(void)
{
    BARE_LOOP(__m256i, _mm256_add_epi16(sum, _mm256_maddubs_epi16(factor, factor)));
}

static __attribute__((target("fma"))) void avx2_floats(void)
{
    BARE_LOOP(__m256, _mm256_fmadd_ps(factor, factor, sum));
}

static bare_loops loops_choose(void)
{
    if (processor_has_avx512_vnni())
        return (bare_loops){avx512_integers, avx512_floats, 64};
    if (processor_has_avx_vnni())
        return (bare_loops){avx_vnni_integers, avx2_floats, 32};
    return processor_has_avx2() ? (bare_loops){avx2_integers, avx2_floats, 32} : (bare_loops){0};
}

#elif defined(__aarch64__)
#include <arm_neon.h>

#define IN_VECTOR "+w"

static void neon_integers(void)
{
    BARE_LOOP(int32x4_t, vdotq_s32(sum, (int8x16_t)factor, (int8x16_t)factor));
}

static void neon_floats(void)
{
    BARE_LOOP(float32x4_t, vfmaq_f32(sum, factor, factor));
}

static bare_loops loops_choose(void)
{
    return processor_has_neon_dot() ? (bare_loops){neon_integers, neon_floats, 16}
                                    : (bare_loops){0};
}

#else

static bare_loops loops_choose(void)
{
    return (bare_loops){0};
}

#endif

static void loop_task(void *context, uint32_t task, uint32_t worker)
{
    (void)task, (void)worker;
    bare_loop *const *loop = context;
    (*loop)();
}

static double best_rate(thread_pool *pool, bare_loop *loop, size_t lanes)
{
    if (!loop)
        return NAN;
    uint32_t tasks = thread_pool_size(pool) * TASKS_A_THREAD;
    double best_ms = INFINITY;
    for (int i = 0; i < PASSES; i++) {
        double start_ms = clock_ms();
        thread_pool_run(pool, tasks, loop_task, &loop);
        double took_ms = clock_ms() - start_ms;
        best_ms = MIN(best_ms, took_ms);
    }
    return 2e3 * tasks * TASK_ROUNDS * SUMS * (double)lanes / best_ms;
}

bool peak_measure(uint32_t threads, peak_rates *rates, baton_error *error)
{
    thread_pool *pool = thread_pool_share(core_plan_open(threads), error);
    if (!pool)
        return false;
    bare_loops loops = loops_choose();
    rates->integers = best_rate(pool, loops.integers, loops.vector_bytes);
    rates->floats = best_rate(pool, loops.floats, loops.vector_bytes / sizeof(float));
    thread_pool_close(pool);
    return true;
}
