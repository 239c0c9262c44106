/* A team is a set of helper threads, and the pools that use them. A pool that has its turn has a
 * helper for each of its workers but the first, and keeps them until another pool needs the cores.
 * So only a change of turns takes a lock. */
#include "base/threads/thread_pool.h"

#include <assert.h>
#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/numeric.h"
#include "base/os/condition.h"
#include "base/threads/spin.h"

enum {
    SPINS_A_ROUND = 128,
    NAP_NS = 50000
};

/* Long enough to bridge the sampling between two steps. */
static const double SPIN_MS = 2;
/* Some fifty times what it takes to wake the next pool's caller. */
static const double TURN_MS = 2;

typedef struct team team;

/* But for `moved`, its team's lock guards it. */
typedef struct helper {
    _Alignas(CACHE_LINE) atomic_bool moved; /* Since it last looked at `assigned`. */
    thread_pool *assigned;                  /* Or NULL. */
    uint32_t worker;                        /* In that pool. */
    pthread_cond_t woken;
    pthread_t thread;
    team *owner;
    STAILQ_ENTRY(helper) link;
} helper;

/* Who is one worker of a pool. They differ while a helper ends a task from an earlier turn. */
typedef struct {
    helper *assigned;
    helper *serving;
} worker_helpers;

struct team {
    uint64_t cpus; /* As in core_plan. */
    uint32_t cores;
    bool is_shared;
    LIST_ENTRY(team) link;

    pthread_mutex_t lock;
    pthread_cond_t changed; /* A turn has begun, or a helper has left a closing pool. */
    STAILQ_HEAD(, helper) helpers;
    uint32_t helper_count;
    uint32_t threads_wanted;           /* By all its pools. */
    uint32_t threads_running;          /* In those that have their turn... */
    TAILQ_HEAD(, thread_pool) running; /* ...which are these, the earliest first. */
    uint64_t next_ticket;              /* Pools that wait for a turn are served in order. */
    uint64_t served_ticket;
    bool closing;
};

struct thread_pool {
    struct {
        _Alignas(CACHE_LINE) pool_totals totals;
    }; /* It changes with every loop, so it has a line that helpers do not read. */
    team *owner;
    core_plan *plan;
    parallel_loop *loop;
    uint32_t threads;
    atomic_bool never_spins;
    atomic_bool has_sleepers;
    atomic_bool lacks_turn;
    const atomic_bool *abandon;

    double turn_ends_ms; /* The team's lock guards the rest. */
    bool is_closing;
    TAILQ_ENTRY(thread_pool) link;
    worker_helpers *workers;
};

/* ---- Helpers ---- */

/* Start from {0}. */
typedef struct {
    uint32_t spins;
    double since_ms;
} spinner;

/* Yields now and then, in case the thread that we wait for wants this core. False once it has gone
 * on for `limit_ms`. */
static bool spin(spinner *self, double limit_ms)
{
    spin_pause();
    if (++self->spins % SPINS_A_ROUND != 0)
        return true;
    sched_yield();
    double now_ms = clock_ms();
    if (self->spins == SPINS_A_ROUND)
        self->since_ms = now_ms;
    return now_ms - self->since_ms < limit_ms;
}

static bool has_news(const helper *self, const thread_pool *pool, uint64_t last_loop)
{
    return parallel_loop_number(pool->loop) != last_loop || self->moved;
}

static void news_await(helper *self, thread_pool *pool, uint64_t last_loop)
{
    spinner waiting = {0};
    do {
        if (has_news(self, pool, last_loop))
            return;
    } while (spin(&waiting, pool->never_spins ? 0 : SPIN_MS));
    pthread_mutex_lock(&self->owner->lock);
    for (pool->has_sleepers = true; !has_news(self, pool, last_loop); pool->has_sleepers = true)
        pthread_cond_wait(&self->woken, &self->owner->lock);
    pthread_mutex_unlock(&self->owner->lock);
}

static void sleepers_wake(thread_pool *pool)
{
    pthread_mutex_lock(&pool->owner->lock);
    pool->has_sleepers = false;
    for (uint32_t worker = 1; worker < pool->threads && !pool->lacks_turn; worker++)
        pthread_cond_signal(&pool->workers[worker].assigned->woken);
    pthread_mutex_unlock(&pool->owner->lock);
}

/* It starts with the loop that is under way, which the end of a turn may have cut short. */
static void pool_serve(helper *self, thread_pool *pool, uint32_t worker)
{
    while (!self->moved) {
        uint64_t number = parallel_loop_number(pool->loop);
        parallel_loop_work(pool->loop, number, worker, &self->moved);
        news_await(self, pool, number);
    }
}

static void *help(void *argument)
{
    helper *self = argument;
    team *owner = self->owner;
    uint64_t cpus = owner->cpus;
    pthread_mutex_lock(&owner->lock);
    while (!owner->closing) {
        thread_pool *pool = self->assigned;
        uint32_t worker = self->worker;
        self->moved = false;
        if (!pool || pool->workers[worker].serving) {
            pthread_cond_wait(&self->woken, &owner->lock);
            continue;
        }
        pool->workers[worker].serving = self;
        pthread_mutex_unlock(&owner->lock);
        if (pool->plan && pool->plan->places[worker].cpus != cpus) {
            cpus = pool->plan->places[worker].cpus;
            pool->plan->bind_thread(pool->plan, worker);
        }
        pool_serve(self, pool, worker);
        pthread_mutex_lock(&owner->lock);
        pool->workers[worker].serving = NULL;
        if (pool->workers[worker].assigned)
            pthread_cond_signal(&pool->workers[worker].assigned->woken);
        if (pool->is_closing)
            pthread_cond_broadcast(&owner->changed);
    }
    pthread_mutex_unlock(&owner->lock);
    return NULL;
}

/* ---- Turns; all but turn_await are called with the team's lock ---- */

static void turn_end(thread_pool *pool)
{
    team *owner = pool->owner;
    for (uint32_t worker = 1; worker < pool->threads; worker++) {
        helper *each = pool->workers[worker].assigned;
        assert(each);
        pool->workers[worker].assigned = NULL;
        each->assigned = NULL;
        each->moved = true;
        pthread_cond_signal(&each->woken);
    }
    TAILQ_REMOVE(&owner->running, pool, link);
    owner->threads_running -= pool->threads;
    pool->lacks_turn = true;
}

/* Helpers are taken in order, so that pools of one size have each in the same place. */
static void turn_begin(thread_pool *pool)
{
    team *owner = pool->owner;
    helper *each = STAILQ_FIRST(&owner->helpers);
    for (uint32_t worker = 1; worker < pool->threads; each = STAILQ_NEXT(each, link)) {
        if (each->assigned)
            continue;
        pool->workers[worker].assigned = each;
        each->assigned = pool;
        each->worker = worker++;
        pthread_cond_signal(&each->woken);
    }
    TAILQ_INSERT_TAIL(&owner->running, pool, link);
    owner->threads_running += pool->threads;
    pool->turn_ends_ms = clock_ms() + TURN_MS;
    pool->lacks_turn = false;
}

static void turn_await(thread_pool *pool)
{
    team *owner = pool->owner;
    pthread_mutex_lock(&owner->lock);
    for (uint64_t ticket = owner->next_ticket++; ticket != owner->served_ticket;)
        pthread_cond_wait(&owner->changed, &owner->lock);
    while (owner->threads_running > 0 && owner->threads_running + pool->threads > owner->cores) {
        thread_pool *earliest = TAILQ_FIRST(&owner->running);
        if (clock_ms() >= earliest->turn_ends_ms)
            turn_end(earliest);
        else
            condition_wait_until(&owner->changed, &owner->lock, earliest->turn_ends_ms);
    }
    turn_begin(pool);
    owner->served_ticket++;
    pthread_cond_broadcast(&owner->changed);
    pthread_mutex_unlock(&owner->lock);
}

/* ---- Loops ---- */

static void loop_finish(thread_pool *pool)
{
    if (pool->has_sleepers)
        sleepers_wake(pool);
    while (!parallel_loop_work(pool->loop, parallel_loop_number(pool->loop), 0, &pool->lacks_turn))
        turn_await(pool);
    /* A helper that takes this long may have lost its core, and can then have ours. */
    for (spinner waiting = {0}; !parallel_loop_is_done(pool->loop);) {
        if (spin(&waiting, SPIN_MS))
            continue;
        while (!parallel_loop_is_done(pool->loop))
            nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    }
}

static void loop_run_alone(thread_pool *pool, uint32_t count, thread_task *task, void *context)
{
    for (uint32_t i = 0; i < count && !(pool->abandon && *pool->abandon); i++)
        task(context, i, 0);
}

void thread_pool_run(thread_pool *pool, uint32_t count, thread_task *task, void *context)
{
    if (count <= 1) {
        loop_run_alone(pool, count, task, context);
        return;
    }
    if (pool->threads > 1)
        parallel_loop_start(pool->loop, count, task, context, pool->abandon);
    double start_ms = clock_ms(); /* While the news travels. */
    if (pool->threads > 1)
        loop_finish(pool);
    else
        loop_run_alone(pool, count, task, context);
    pool->totals.loops++;
    pool->totals.ms += clock_ms() - start_ms;
}

/* ---- Teams ---- */

/* There is one for each affinity mask that pools were opened under. The lock is held for all of a
 * pool's opening and closing, and comes before a team's. */
static LIST_HEAD(, team) shared_teams;
static pthread_mutex_t teams_lock = PTHREAD_MUTEX_INITIALIZER;

static void teams_take(void)
{
    pthread_mutex_lock(&teams_lock);
}

static void teams_release(void)
{
    pthread_mutex_unlock(&teams_lock);
}

/* The child has none of their threads. */
static void teams_forget(void)
{
    LIST_INIT(&shared_teams);
    teams_release();
}

static void forks_watch(void)
{
    pthread_atfork(teams_take, teams_release, teams_forget);
}

static team *team_find(const core_plan *plan)
{
    team *found;
    for (found = LIST_FIRST(&shared_teams); found; found = LIST_NEXT(found, link)) {
        if (plan && found->cpus == plan->cpus)
            return found;
    }
    if (!(found = calloc(1, sizeof *found)))
        return NULL;
    pthread_mutex_init(&found->lock, NULL);
    condition_init(&found->changed);
    STAILQ_INIT(&found->helpers);
    TAILQ_INIT(&found->running);
    if (plan) {
        found->cpus = plan->cpus;
        found->cores = plan->cores;
        found->is_shared = true;
        LIST_INSERT_HEAD(&shared_teams, found, link);
    }
    return found;
}

/* Returns 0, or as pthread_create does. */
static int helper_start(team *owner)
{
    helper *added = aligned_alloc(CACHE_LINE, sizeof *added);
    if (!added)
        return ENOMEM;
    *added = (helper){.owner = owner};
    pthread_cond_init(&added->woken, NULL);
    int problem = pthread_create(&added->thread, NULL, help, added);
    if (problem) {
        pthread_cond_destroy(&added->woken);
        free(added);
        return problem;
    }
    STAILQ_INSERT_TAIL(&owner->helpers, added, link);
    owner->helper_count++;
    return 0;
}

/* Starts enough helpers for this pool alone, and for any pools that fit on the cores together. */
static int team_join(team *owner, uint32_t threads)
{
    int problem = 0;
    pthread_mutex_lock(&owner->lock);
    owner->threads_wanted += threads;
    uint32_t most = MAX(threads, MIN(owner->threads_wanted, owner->cores));
    while (!problem && owner->helper_count + 1 < most)
        problem = helper_start(owner);
    pthread_mutex_unlock(&owner->lock);
    return problem;
}

static void team_close(team *owner)
{
    helper *each;
    pthread_mutex_lock(&owner->lock);
    owner->closing = true;
    for (each = STAILQ_FIRST(&owner->helpers); each; each = STAILQ_NEXT(each, link))
        pthread_cond_signal(&each->woken);
    pthread_mutex_unlock(&owner->lock);
    while ((each = STAILQ_FIRST(&owner->helpers))) {
        STAILQ_REMOVE_HEAD(&owner->helpers, link);
        pthread_join(each->thread, NULL);
        pthread_cond_destroy(&each->woken);
        free(each);
    }
    if (owner->is_shared)
        LIST_REMOVE(owner, link);
    pthread_cond_destroy(&owner->changed);
    pthread_mutex_destroy(&owner->lock);
    free(owner);
}

static void team_leave(team *owner, thread_pool *pool)
{
    pthread_mutex_lock(&owner->lock);
    if (!pool->lacks_turn)
        turn_end(pool);
    pool->is_closing = true;
    pthread_cond_broadcast(&owner->changed);
    for (uint32_t worker = 1; worker < pool->threads; worker++) {
        while (pool->workers[worker].serving)
            pthread_cond_wait(&owner->changed, &owner->lock);
    }
    owner->threads_wanted -= pool->threads;
    bool was_last = owner->threads_wanted == 0;
    pthread_mutex_unlock(&owner->lock);
    if (was_last)
        team_close(owner);
}

/* ---- Pools ---- */

static thread_pool *pool_open(uint32_t threads, core_plan *plan, baton_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, forks_watch);
    thread_pool *pool = aligned_alloc(CACHE_LINE, sizeof *pool);
    if (!pool) {
        core_plan_close(plan);
        error_no_memory(error);
        return NULL;
    }
    *pool = (thread_pool){.plan = plan,
                          .loop = parallel_loop_create(threads, plan ? plan->places : NULL),
                          .threads = threads,
                          .lacks_turn = true,
                          .workers = calloc(threads, sizeof *pool->workers)};
    teams_take();
    pool->owner = pool->loop && pool->workers ? team_find(plan) : NULL;
    int problem = pool->owner ? team_join(pool->owner, threads) : ENOMEM;
    teams_release();
    if (!problem)
        return pool;
    error_set(error, BATON_ERROR_MEMORY, "cannot start %u threads: %s", threads, strerror(problem));
    thread_pool_close(pool);
    return NULL;
}

thread_pool *thread_pool_share(core_plan *plan, baton_error *error)
{
    if (plan)
        return pool_open(plan->threads, plan, error);
    error_no_memory(error);
    return NULL;
}

thread_pool *thread_pool_open(uint32_t threads, baton_error *error)
{
    return pool_open(MAX(threads, 1), NULL, error);
}

void thread_pool_close(thread_pool *pool)
{
    if (!pool)
        return;
    teams_take();
    if (pool->owner)
        team_leave(pool->owner, pool);
    teams_release();
    parallel_loop_free(pool->loop);
    core_plan_close(pool->plan);
    free(pool->workers);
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

const core_plan *thread_pool_plan(const thread_pool *pool)
{
    return pool->plan;
}

pool_totals thread_pool_totals(const thread_pool *pool)
{
    return pool->totals;
}
