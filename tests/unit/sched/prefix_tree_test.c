/* The prefix tree when it is large: it finds what a look at every prompt would find, and the work
 * of a request does not follow its size. Work is the memory pages of nodes that are touched, which
 * counts any scan, wherever it is written. */
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/numeric.h"
#include "sched/scheduler.h"
#include "support/testing.h"

#define MOST_PROMPT (3 * PAGE_TOKENS)
#define CROWD 32768
#define MOST_TOUCHED 64 /* Two paths through an index of the crowd; a scan touches hundreds. */

static struct {
    scheduler sched;
    plan batch;
    baton_token prompt[MOST_PROMPT];
    uintptr_t memory_page;
    char *first; /* The whole memory pages among the nodes. */
    char *end;
    volatile sig_atomic_t touched;
} rig;

static void rig_open(uint32_t pages)
{
    scheduler_options options = {.budget = pages * PAGE_TOKENS,
                                 .idle_pages = pages,
                                 .slots = 2,
                                 .step_outputs = MOST_PROMPT,
                                 .state_groups = 1,
                                 .chunks = {.schedule = {2 * MOST_PROMPT}, .schedule_count = 1}};
    require(scheduler_init(&rig.sched, &options) && plan_init(&rig.batch, &options, MOST_PROMPT));
}

static int rig_close(void **state)
{
    (void)state;
    plan_free(&rig.batch);
    scheduler_free(&rig.sched);
    memset(&rig, 0, sizeof rig);
    return 0;
}

static job *add(job_spec spec)
{
    job *item = job_create(&spec, NULL);
    require(item);
    scheduler_add(&rig.sched, item, 0);
    return item;
}

static void run_all(void)
{
    while (rig.sched.first) {
        scheduler_admit(&rig.sched, 0);
        require(scheduler_plan(&rig.sched, &rig.batch, 0));
        for (uint32_t span = 0; span < rig.batch.work->count.spans; span++) {
            sequence *seq = scheduler_span_owner(&rig.sched, &rig.batch, span);
            for (uint32_t row = 0; row < step_spans(rig.batch.work)[span].outputs; row++)
                scheduler_commit(&rig.sched, seq, 0);
            if (sequence_tokens_left(seq) == 0)
                scheduler_finish(&rig.sched, seq);
        }
    }
}

/* Returns the cached tokens, which are those that were promised. */
static uint32_t ask(job_spec spec)
{
    uint32_t promised = scheduler_fit(&rig.sched, &spec, 0).cached_tokens;
    job *item = add(spec);
    run_all();
    require(item->sequences[0].cached == promised);
    job_free(item);
    return promised;
}

static job_spec spec_of(uint32_t count)
{
    return (job_spec){rig.prompt, count, .max_tokens = 1, .choices = 1, .keep = RETAIN_USUAL};
}

/* ---- What is found ---- */

static void the_longest_match_of_all_is_found(void **state)
{
    (void)state;
    static struct {
        baton_token tokens[MOST_PROMPT];
        uint32_t count;
        uint8_t scope;
    } seen[1500];
    static const baton_token words[] = {0, 1, 256, 65536}; /* Whose bytes sort otherwise. */
    random_source random = {1};
    rig_open(COUNT_OF(seen) * 3);
    for (uint32_t n = 0; n < COUNT_OF(seen); n++) {
        job_spec spec = spec_of(1 + random_below(&random, MOST_PROMPT - 1));
        memcpy(rig.prompt, seen[random_below(&random, n + 1)].tokens, sizeof rig.prompt);
        for (uint32_t at = random_below(&random, MOST_PROMPT); at < MOST_PROMPT; at++)
            rig.prompt[at] = words[random_below(&random, COUNT_OF(words))];
        seen[n].scope = spec.scope.bytes[31] = random_below(&random, 3);
        uint32_t longest = 0;
        for (uint32_t other = 0; other < n; other++) {
            uint32_t common = 0, most = MIN(seen[other].count, spec.prompt_count - 1);
            while (common < most && seen[other].tokens[common] == rig.prompt[common])
                common++;
            longest = MAX(longest, seen[other].scope == seen[n].scope ? common : 0);
        }
        assert_int_equal(ask(spec), longest);
        memcpy(seen[n].tokens, rig.prompt, sizeof rig.prompt);
        seen[n].count = spec.prompt_count;
    }
    assert_null(scheduler_check(&rig.sched));
}

/* The rows of all images have the same tokens. */
static void an_image_counts_from_the_page_that_it_starts_in(void **state)
{
    (void)state;
    rig_open(64);
    prefix_name images[] = {{2 * PAGE_TOKENS - 1, {{1}}}, {2 * PAGE_TOKENS + 5, {{2}}}};
    job_spec spec = spec_of(90);
    spec.given_names = (prefix_names){images, COUNT_OF(images)};
    assert_int_equal(ask(spec), 0);
    assert_int_equal(ask(spec), 89);
    images[1].name.bytes[31] = 1;
    assert_int_equal(ask(spec), 2 * PAGE_TOKENS);
    images[0].name.bytes[31] = 1;
    assert_int_equal(ask(spec), PAGE_TOKENS);
}

/* ---- What it costs ---- */

static void on_touch(int number, siginfo_t *details, void *context)
{
    (void)context;
    char *place = details->si_addr;
    if (place < rig.first || place >= rig.end) {
        signal(number, SIG_DFL);
        return;
    }
    mprotect(place - (uintptr_t)place % rig.memory_page, rig.memory_page, PROT_READ | PROT_WRITE);
    rig.touched++;
}

static void watch_start(void)
{
    char *nodes = (char *)rig.sched.cache.nodes;
    char *end = (char *)(rig.sched.cache.nodes + rig.sched.cache.page_count);
    struct sigaction action = {.sa_sigaction = on_touch, .sa_flags = SA_SIGINFO};
    rig.memory_page = sysconf(_SC_PAGESIZE);
    rig.first = nodes + rig.memory_page - (uintptr_t)nodes % rig.memory_page;
    rig.end = end - (uintptr_t)end % rig.memory_page;
    rig.touched = 0;
    require(sigaction(SIGSEGV, &action, NULL) == 0 && sigaction(SIGBUS, &action, NULL) == 0);
    require(mprotect(rig.first, rig.end - rig.first, PROT_NONE) == 0);
}

static uint32_t watch_end(void)
{
    require(mprotect(rig.first, rig.end - rig.first, PROT_READ | PROT_WRITE) == 0);
    return rig.touched;
}

typedef struct {
    uint32_t common; /* The tokens that all the prompts start with. */
    bool own_scopes;
    bool sessions;
} crowd;

/* Its own page is not full, and the prompts come in the order that unbalances a plain tree. */
static job_spec member_of(const crowd *kind, uint32_t number)
{
    job_spec spec = spec_of(kind->common + 4);
    rig.prompt[kind->common] = kind->own_scopes ? 1 : (baton_token)__builtin_bswap32(number + 1);
    memcpy(&spec.scope, &number, kind->own_scopes ? sizeof number : 0);
    spec.session = kind->sessions ? number + 1 : 0;
    return spec;
}

static void crowd_gather(const crowd *kind)
{
    rig_open(CROWD + 8);
    for (uint32_t number = 0; number < CROWD; number++)
        ask(member_of(kind, number));
    assert_null(scheduler_check(&rig.sched));
}

static void a_request_touches_few_of_a_crowd(void **state)
{
    const crowd *kind = *state;
    crowd_gather(kind);
    uint32_t most = 0;
    for (uint32_t number = 77; number < CROWD; number += 2500) {
        watch_start();
        uint32_t cached = ask(member_of(kind, number));
        most = MAX(most, watch_end());
        assert_int_equal(cached, kind->common + 3);
    }
    /* The later of these evict as well. */
    for (uint32_t number = CROWD; number < CROWD + 20 && !kind->sessions; number++) {
        watch_start();
        uint32_t cached = ask(member_of(kind, number));
        most = MAX(most, watch_end());
        assert_int_equal(cached, kind->own_scopes ? 0 : kind->common);
    }
    print_message("%u of %zu memory pages\n", most, (rig.end - rig.first) / rig.memory_page);
    assert_in_range(most, 1, MOST_TOUCHED);
}

/* A request for prompt logprobs makes its own copy of the crowd's parent. */
static void a_copy_of_its_parent_does_not_move_a_crowd(void **state)
{
    (void)state;
    const crowd kind = {.common = PAGE_TOKENS};
    crowd_gather(&kind);
    job_spec copying = member_of(&kind, 5);
    copying.scores_prompt = true;
    copying.max_tokens = 3;
    watch_start();
    job *sharer = add(member_of(&kind, 5)), *copier = add(copying);
    run_all();
    assert_in_range(watch_end(), 1, MOST_TOUCHED);
    assert_int_equal(ask(member_of(&kind, 9)), PAGE_TOKENS + 3);
    assert_int_equal(rig.sched.cache.idle_count, CROWD + 2);
    job_free(sharer);
    job_free(copier);
}

#define CROWD_TEST(name, ...)                                             \
    {                                                                     \
        name, a_request_touches_few_of_a_crowd, NULL, rig_close, &(crowd) \
        {                                                                 \
            __VA_ARGS__                                                   \
        }                                                                 \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_longest_match_of_all_is_found, rig_close),
        cmocka_unit_test_teardown(an_image_counts_from_the_page_that_it_starts_in, rig_close),
        CROWD_TEST("a crowd at the root", .common = 0),
        CROWD_TEST("a crowd that shares its first tokens", .common = 20),
        CROWD_TEST("a crowd that shares a page and more", .common = PAGE_TOKENS + 20),
        CROWD_TEST("a crowd of scopes", .own_scopes = true),
        CROWD_TEST("a crowd of sessions", .sessions = true),
        cmocka_unit_test_teardown(a_copy_of_its_parent_does_not_move_a_crowd, rig_close),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
