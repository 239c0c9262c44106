/* Drives the real scheduler and cache through seeded worlds of arrivals, cancels, slow readers,
 * tiny pools, resizes, lost state, steps in flight, drafts, windows, recurrent state and a disk
 * tier, for up to three tenants. Every logit is compared with what the sequence's own tokens give.
 * Time is counted in ticks of one millisecond. */
#include <stdio.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "sched/scheduler.h"
#include "support/simulated_disk.h"
#include "support/simulated_executor.h"
#include "support/testing.h"

#define TOTAL_STEPS 1000000
#define WORLD_TICKS 4000
#define MAX_CLIENTS 12
#define MAX_CHOICES 3
#define MAX_DEPTH 3
#define MAX_LENGTH 200
#define MAX_DRAFT 6
#define TOPICS 4
#define TENANTS 3
#define VOCABULARY 3 /* So small that sequences often agree by chance. */
#define PASS_OVER_TICKS 40
#define LIFETIME_TICKS 20000 /* Several times what a full house needs, one row a step. */

typedef struct {
    job *work; /* NULL while the place is empty. */
    uint64_t seed;
    uint32_t topic;
    uint32_t arrived_tick;
    uint32_t resume_tick;
    simulated_history histories[MAX_CHOICES]; /* The tokens whose rows have been committed. */
    uint32_t waiting_tick[MAX_CHOICES];       /* When it last ran, or could not have. */
    uint32_t skipped_steps[MAX_CHOICES];
} client;

typedef struct {
    uint64_t steps, overlapped, arrived, completed, cancelled, pauses, losses, copies, cached;
    uint64_t accepted, rejected, scored, stale, passed_over, yields, shares_checked;
    uint64_t restored, dropped, written, touched, untouched, missed, abandoned;
    uint64_t saves, resumes, rollbacks, saves_in_accepted, replayed, windows_freed, window_hits;
    uint64_t windows_found, states_found, guess_steps, grown_long, stopped[SEQUENCE_ENDED];
} tally;

typedef struct {
    uint64_t seed;
    random_source random;
    uint32_t tick;
    uint32_t context;
    simulated_shape shape;
    uint32_t arrival_ticks;
    scheduler sched;
    executor *executor;
    simulated_disk disk;
    plan plans[MAX_DEPTH];
    uint32_t oldest_plan;
    uint32_t in_flight;
    client clients[MAX_CLIENTS];
    slot_share tenants[TENANTS];
    baton_token topics[TOPICS][MAX_LENGTH]; /* Prompts start with these; replies overwrite them. */
    tally *seen;
} world;

static void expect(const world *w, bool holds, const char *fault)
{
    if (!holds)
        fprintf(stderr, "world %llu, tick %u: %s\n", (unsigned long long)w->seed, w->tick, fault);
    require(holds);
}

static uint32_t roll(world *w, uint32_t bound)
{
    return random_below(&w->random, bound);
}

static bool one_in(world *w, uint32_t acceptance)
{
    return roll(w, acceptance) == 0;
}

static uint32_t slots_held(const world *w, const job *work, const slot_share *tenant)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < w->sched.running_count; i++) {
        const job *holder = w->sched.running[i]->parent;
        count += work ? holder == work : holder->spec.tenant == tenant;
    }
    return count;
}

/* When only a slot is lacking, nobody has two more than one who waits. */
static void shares_check(world *w, const job *waiting)
{
    const scheduler *sched = &w->sched;
    uint32_t most = (waiting->spec.prompt_count + waiting->spec.max_tokens) * MAX_CHOICES;
    if (sched->running_count != sched->options.slots || waiting->preempted_round == sched->round ||
        MAX(scheduler_reserved(sched), sched->cache.held_count * PAGE_TOKENS) + most + PAGE_TOKENS >
            sched->options.budget)
        return;
    for (const job *other = sched->first; other; other = other->next) {
        bool same = other->spec.tenant == waiting->spec.tenant;
        expect(w,
               slots_held(w, same ? other : NULL, other->spec.tenant) <
                   slots_held(w, same ? waiting : NULL, waiting->spec.tenant) + 2,
               "the slots are not shared evenly");
    }
    w->seen->shares_checked++;
}

/* Admits, and checks that admission stays within the budget and the slots, and that no free slot
 * goes past a request that has never had one, and has waited its full time, to a later one of its
 * tenant. Returns whether anyone could make progress. */
static bool admission_check(world *w)
{
    scheduler *sched = &w->sched;
    bool waited[MAX_CLIENTS][MAX_CHOICES] = {0};
    for (const job *work = sched->first; work; work = work->next) {
        for (uint32_t choice = 0; choice < work->spec.choices; choice++)
            waited[(client *)work->owner - w->clients][choice] =
                work->sequences[choice].state == SEQUENCE_WAITING;
    }
    uint64_t pauses = sched->pauses;
    scheduler_admit(sched, w->tick);
    bool passed = false;
    bool overdue[TENANTS] = {0};
    bool pending = false;
    for (const job *work = sched->first; work; work = work->next) {
        client *user = work->owner;
        bool *blocked = &overdue[work->spec.tenant - w->tenants];
        for (uint32_t choice = 0; choice < work->spec.choices; choice++) {
            sequence_state state = work->sequences[choice].state;
            bool able = !work->paused && work->session_ahead == 0 && state != SEQUENCE_ENDED &&
                        (choice == 0 || !sequence_is_scoring(&work->sequences[0]));
            if (state == SEQUENCE_RUNNING && waited[user - w->clients][choice]) {
                expect(w, !*blocked || sched->pauses > pauses, "an overdue request was overtaken");
                expect(w, scheduler_reserved(sched) <= sched->options.budget, "over the budget");
                expect(w, sched->running_count <= sched->options.slots, "too many slots");
                w->seen->passed_over += passed;
            }
            w->seen->yields +=
                able && state == SEQUENCE_WAITING && !waited[user - w->clients][choice];
            if (!able || state == SEQUENCE_RUNNING)
                user->waiting_tick[choice] = w->tick;
            else
                shares_check(w, work);
            passed |= able && state == SEQUENCE_WAITING;
            *blocked |= !work->started && w->tick - user->waiting_tick[choice] > PASS_OVER_TICKS;
            pending |= able;
        }
    }
    return pending;
}

/* ---- Clients ---- */

static baton_token token_sample(const client *user, uint32_t choice, float logit)
{
    return (baton_token)(mix64((uint64_t)logit + user->seed * (choice + 1)) % VOCABULARY);
}

static void client_arrive(world *w, client *user)
{
    baton_token prompt[MAX_LENGTH];
    *user = (client){.seed = roll(w, 3), .topic = roll(w, TOPICS), .arrived_tick = w->tick};
    job_spec spec = {.prompt = prompt, .prompt_count = 1 + roll(w, w->context - 1)};
    if (one_in(w, 4)) /* On, or next to, a page's edge. */
        spec.prompt_count = MAX(spec.prompt_count / PAGE_TOKENS * PAGE_TOKENS, 3) - roll(w, 3);
    spec.max_tokens = roll(w, w->context - spec.prompt_count + 1);
    spec.choices = one_in(w, 5) ? MAX_CHOICES : 1;
    spec.scores_prompt = one_in(w, 8);
    spec.keep = one_in(w, 10) ? RETAIN_NONE : one_in(w, 5) ? RETAIN_LONGER : RETAIN_USUAL;
    uint64_t scope = spec.keep == RETAIN_NONE ? 2 + w->seen->arrived : one_in(w, 6);
    memcpy(spec.scope.bytes, &scope, sizeof scope);
    spec.tenant = &w->tenants[roll(w, 1 + w->seed % TENANTS)];
    spec.session = one_in(w, 4) ? 1 + roll(w, 3) : 0;
    if (one_in(w, 2))
        spec.message_ends = (message_ends){roll(w, spec.prompt_count), roll(w, spec.prompt_count),
                                           roll(w, spec.prompt_count)};
    uint32_t common = one_in(w, 2) ? spec.prompt_count : roll(w, spec.prompt_count);
    for (uint32_t i = 0; i < spec.prompt_count; i++)
        prompt[i] = i < common ? w->topics[user->topic][i] : (baton_token)roll(w, VOCABULARY);

    admission_check(w);
    baton_fit_report fit = scheduler_fit(&w->sched, &spec, w->tick);
    user->work = job_create(&spec, user);
    require(user->work);
    for (uint32_t choice = 0; choice < spec.choices; choice++) {
        user->waiting_tick[choice] = w->tick;
        user->histories[choice].shape = w->shape;
        for (uint32_t i = 0; i < user->work->sequences[choice].wanted; i++)
            simulated_history_push(&user->histories[choice], prompt[i]);
    }
    scheduler_add(&w->sched, user->work, w->tick);
    admission_check(w);
    expect(w, user->work->started || !fit.fits_now, "a job that fitted now was not admitted");
    w->seen->arrived++;
}

/* Freed at once, so that any later use of the job is a use after free. */
static void client_leave(world *w, client *user, uint64_t *ending)
{
    expect(w, user->work->unfinished == 0, "a job did not leave the scheduler");
    w->seen->cached += user->work->sequences[0].cached;
    w->seen->window_hits += w->shape.window && user->work->sequences[0].cached > 0;
    job_free(user->work);
    user->work = NULL;
    ++*ending;
}

static void client_draft(world *w, const client *user, sequence *seq)
{
    simulated_history ahead = user->histories[seq->choice];
    baton_token guesses[MAX_DRAFT];
    baton_token token = seq->tokens[seq->known - 1];
    uint32_t count = 1 + roll(w, MAX_DRAFT);
    for (uint32_t i = 0; i < count; i++) {
        token = token_sample(user, seq->choice, simulated_history_push(&ahead, token));
        guesses[i] = (token + one_in(w, 4)) % VOCABULARY;
    }
    scheduler_draft(seq, guesses, count);
}

static void client_act(world *w, client *user)
{
    job *work = user->work;
    expect(w, w->tick - user->arrived_tick < LIFETIME_TICKS, "a job never ends");
    if (one_in(w, 1500)) {
        scheduler_cancel(&w->sched, work);
        client_leave(w, user, &w->seen->cancelled);
        return;
    }
    if (one_in(w, 200))
        user->resume_tick = w->tick + roll(w, 60);
    scheduler_pause(&w->sched, work, w->tick < user->resume_tick, w->tick);
    for (sequence *seq = work->sequences; seq < work->sequences + work->spec.choices; seq++) {
        if (sequence_is_caught_up(seq) && !sequence_is_scoring(seq) && one_in(w, 6))
            client_draft(w, user, seq);
        if (seq->state != SEQUENCE_ENDED && sequence_generated(seq) > 0 && one_in(w, 500)) {
            w->seen->stopped[seq->state]++;
            scheduler_finish(&w->sched, seq);
        }
    }
    if (work->unfinished == 0)
        client_leave(w, user, &w->seen->completed);
}

/* ---- Steps ---- */

static bool row_commit(world *w, sequence *seq, float logit)
{
    client *user = seq->parent->owner;
    simulated_history *history = &user->histories[seq->choice];
    expect(w, history->count == seq->wanted, "a row was skipped or committed twice");
    if (!history->is_long && length_is_long(w->sched.options.short_context, seq->known)) {
        *history = (simulated_history){w->shape, .is_long = true};
        while (history->count < seq->wanted)
            simulated_history_push(history, seq->tokens[history->count]);
        w->seen->grown_long += sequence_generated(seq) > 0;
    }
    expect(w, simulated_history_push(history, seq->tokens[seq->wanted]) == logit, "a wrong logit");
    if (sequence_is_scoring(seq)) {
        w->seen->scored++;
        return scheduler_commit(&w->sched, seq, -1);
    }
    bool continues = false;
    if (sequence_tokens_left(seq) > 0) {
        bool drafted = seq->drafted > 0;
        baton_token token = token_sample(user, seq->choice, logit);
        continues = scheduler_commit(&w->sched, seq, token);
        expect(w, seq->tokens[seq->known - 1] == token, "the sampled token was not kept");
        w->seen->accepted += continues;
        w->seen->rejected += drafted && !continues;
        w->seen->rollbacks += drafted && !continues && w->shape.recurrent;
    }
    if (sequence_tokens_left(seq) > 0 && !one_in(w, 80))
        return continues;
    memcpy(w->topics[user->topic], seq->tokens, seq->known * sizeof *seq->tokens);
    scheduler_finish(&w->sched, seq);
    if (user->work->unfinished == 0)
        client_leave(w, user, &w->seen->completed);
    return false;
}

static void step_collect(world *w)
{
    step_result result;
    step_outcome outcome = w->executor->poll(w->executor, &result);
    if (outcome == STEP_STATE_LOST) {
        scheduler_state_lost(&w->sched, w->tick);
        w->in_flight = 0;
        w->seen->losses++;
    }
    if (outcome != STEP_DONE)
        return;
    const plan *batch = &w->plans[w->oldest_plan];
    w->oldest_plan = (w->oldest_plan + 1) % MAX_DEPTH;
    w->in_flight--;
    w->seen->steps += batch->work->count.spans > 0;
    transfers_moved(&w->sched, &batch->moves);
    if (step_is_guess(batch->work))
        return;
    scheduler_learn(&w->sched, batch, result.timing);
    for (uint32_t span = 0; span < batch->work->count.spans; span++) {
        uint32_t outputs = step_spans(batch->work)[span].outputs;
        sequence *seq = scheduler_span_owner(&w->sched, batch, span);
        w->seen->stale += !seq;
        for (uint32_t row = 0; seq && row < outputs && row_commit(w, seq, result.logits[row]);)
            row++;
        result.logits += outputs;
    }
}

/* Whether its pages are being computed by another, whose checkpoint it may be waiting for. */
static bool follows_another(const world *w, const sequence *seq)
{
    uint32_t position = resume_position(&w->sched, seq);
    return seq->computed < seq->known && (resume_should_wait(&w->sched, seq, position) ||
                                          resume_rows(&w->sched, seq, position, 1) == 0);
}

/* A decode is left out only while the step is full of others that had waited longer, and the
 * oldest prompt advances at least every other step. */
static void starvation_check(world *w, const uint32_t *computed_before)
{
    bool oldest_prompt = true;
    for (uint32_t i = 0; i < w->sched.running_count; i++) {
        const sequence *seq = w->sched.running[i];
        uint32_t *skipped = &((client *)seq->parent->owner)->skipped_steps[seq->choice];
        bool ready = !seq->parent->paused && !seq->restoring && seq->computed < seq->known;
        bool owed =
            ready && (sequence_is_caught_up(seq) || (oldest_prompt && !follows_another(w, seq)));
        *skipped = owed && seq->computed == computed_before[seq->slot] ? *skipped + 1 : 0;
        expect(w, *skipped <= MAX_CLIENTS * MAX_CHOICES / 2, "a running sequence starves");
        oldest_prompt &=
            seq->parent->paused || seq->restoring || seq->known - computed_before[seq->slot] <= 1;
    }
}

static void spans_count(world *w, const step *work)
{
    w->seen->resumes += w->shape.recurrent ? work->count.copies : 0;
    for (const step_span *span = step_spans(work); span < step_spans(work) + work->count.spans;
         span++) {
        const sequence *seq = w->sched.slots[span->sequence].holder;
        w->seen->saves += span->save_at > 0;
        w->seen->saves_in_accepted += span->save_at > 0 && span->save_at <= span->position;
        w->seen->replayed +=
            prefix_tree_written(&w->sched.cache, &seq->pages, 0) > span->position + span->rows;
        w->seen->windows_freed += seq->resume.window_first > 0 &&
                                  !w->sched.cache.checkpoints.nodes[seq->pages.ids[0]].window_whole;
    }
}

/* Steps of guesses for one sequence, as many as may be in flight. */
static void guesses_submit(world *w)
{
    sequence *seq = w->sched.running[roll(w, w->sched.running_count)];
    if (!sequence_is_caught_up(seq) || sequence_generated(seq) == 0 || seq->drafted > 0)
        return;
    for (guess_row row = {seq, 1, seq->tokens[seq->computed]};
         w->in_flight < w->executor->depth && scheduler_provide_guess(&w->sched, row);
         row.number++) {
        plan *batch = &w->plans[(w->oldest_plan + w->in_flight++) % MAX_DEPTH];
        scheduler_plan_guesses(&w->sched, batch, &row, 1);
        w->executor->submit(w->executor, batch->work, &batch->moves);
        w->seen->guess_steps++;
    }
    scheduler_end_guesses(&w->sched, seq);
}

static void steps_submit(world *w)
{
    if (w->shape.recurrent && !w->shape.window && w->sched.running_count > 0 && one_in(w, 10))
        guesses_submit(w);
    while (w->in_flight < w->executor->depth) {
        uint32_t computed[MAX_CLIENTS * MAX_CHOICES];
        for (uint32_t i = 0; i < w->sched.running_count; i++)
            computed[w->sched.running[i]->slot] = w->sched.running[i]->computed;
        plan *batch = &w->plans[(w->oldest_plan + w->in_flight) % MAX_DEPTH];
        if (!scheduler_plan(&w->sched, batch, w->tick))
            return;
        starvation_check(w, computed);
        spans_count(w, batch->work);
        w->seen->copies += batch->work->count.copies;
        w->seen->overlapped += w->in_flight++ > 0;
        w->executor->submit(w->executor, batch->work, &batch->moves);
    }
}

/* ---- Worlds ---- */

/* Half of the worlds have windows, recurrent state or both, with room for up to ten checkpoints. */
static void shape_choose(world *w, scheduler_options *options)
{
    uint32_t kinds = one_in(w, 2) ? 0 : 1 + roll(w, 3);
    w->shape = (simulated_shape){kinds & 1 ? 1 + roll(w, SIMULATED_MAX_WINDOW) : 0, kinds & 2};
    checkpoint_options *kept = &options->checkpoints;
    if (w->shape.window) {
        options->group_pools[options->state_groups++] = POOL_WINDOW;
        kept->window_reach = window_reach(w->shape.window);
        kept->window_bytes = 10;
    }
    if (w->shape.recurrent) {
        options->group_pools[options->state_groups++] = POOL_RECURRENT;
        kept->recurrent = true;
        kept->recurrent_bytes = 25;
    }
    kept->limit_bytes = roll(w, 1 + 10 * checkpoint_size(kept));
}

static void world_open(world *w)
{
    static const char *const policies[] = {"fixed", "schedule", "adaptive"};
    baton_options flags = {.prefill_policy = policies[roll(w, 3)]};
    flags.prefill_schedule = flags.prefill_policy[0] == 's' ? "3,40,17" : NULL;
    flags.prefill_chunk = 1 + roll(w, 70);
    flags.prefill_start = 1 + roll(w, 20);
    flags.prefill_step = 1 + roll(w, 20);
    flags.prefill_max = flags.prefill_start + roll(w, 60);
    flags.prefill_target_ms = 1 + roll(w, 60);
    scheduler_options options = {.state_groups = 1, .pass_over_ms = PASS_OVER_TICKS};
    options.budget = 20 + roll(w, one_in(w, 2) ? 200 : 700);
    options.idle_pages = roll(w, 2 + options.budget / 16);
    options.slots = 1 + roll(w, 8);
    options.step_outputs = 2 + roll(w, 16);
    options.short_context = one_in(w, 4) ? 1 + roll(w, MAX_LENGTH) : 0;
    shape_choose(w, &options);
    require(chunk_policy_init(&options.chunks, &flags, NULL));
    options.chunks.position_work = 0.01;
    require(scheduler_init(&w->sched, &options));
    for (uint32_t i = 0; i < TENANTS; i++)
        w->tenants[i] = fair_share_join(&w->sched);
    w->context = MIN(options.budget, MAX_LENGTH);
    w->arrival_ticks = 20 + roll(w, 600);
    for (uint32_t i = 0; i < MAX_DEPTH; i++)
        require(plan_init(&w->plans[i], &options, w->context));
    uint32_t depth = 1 + roll(w, MAX_DEPTH);
    w->executor = simulated_executor_open(scheduler_limits(&options), depth, roll(w, 3), w->seed);
    simulated_executor_shape(w->executor, w->shape);
    require(w->executor->page_bytes == SIMULATED_PAGE_BYTES);
    if (!one_in(w, 3))
        simulated_disk_open(&w->disk, &w->sched, w->seed);
    for (uint32_t i = 0; i < MAX_DEPTH; i++)
        w->plans[i].moves.staging = w->disk.staging[0];
}

static void world_tick(world *w)
{
    for (client *user = w->clients; user < w->clients + MAX_CLIENTS; user++) {
        if (user->work)
            client_act(w, user);
    }
    bool pending = admission_check(w);
    steps_submit(w);
    bool disk_busy = w->disk.current || transfers_next(&w->sched.disk);
    bool waiting = w->in_flight > 0 || w->sched.may_admit || (w->sched.disk.reader && disk_busy);
    expect(w, waiting || !pending, "idle with work to do");
    if (w->sched.disk.capacity > 0)
        simulated_disk_tick(&w->disk, &w->sched);
    for (client *user = w->clients; user < w->clients + MAX_CLIENTS; user++) {
        if (!user->work && w->tick < WORLD_TICKS && one_in(w, w->arrival_ticks))
            client_arrive(w, user);
    }
    if (one_in(w, 300))
        scheduler_resize(&w->sched, 1 + roll(w, 8));
    if (w->in_flight > 0)
        step_collect(w);
    pool_kind pool = w->tick % POOL_COUNT;
    page_id spare;
    if (w->in_flight == 0 && transfers_unsaved(&w->sched) == 0 &&
        page_pool_discard(&w->sched.cache.pools[pool], &spare))
        w->executor->discard(w->executor, pool, spare);
    step_limits most = scheduler_pools(&w->sched.options, w->sched.running_count);
    expect(w,
           w->sched.cache.pools[POOL_WINDOW].used_count <= most.window_pages &&
               w->sched.cache.pools[POOL_RECURRENT].used_count <= most.recurrent_pages,
           "a pool holds more than was promised");
    const char *fault = scheduler_check(&w->sched);
    expect(w, !fault, fault);
}

/* With nothing else to do, all that is due gets saved and every buffer comes back. */
static void disk_finish(world *w)
{
    const disk_transfers *disk = &w->sched.disk;
    for (uint32_t end = w->tick + LIFETIME_TICKS;
         w->in_flight > 0 || w->disk.current || transfers_unsaved(&w->sched) > 0; w->tick++) {
        expect(w, w->tick < end, "a page is never saved");
        world_tick(w);
    }
    for (uint32_t i = 0; i < disk->capacity; i++)
        expect(w, disk->transfers[i].state == TRANSFER_FREE, "a transfer has leaked");
    w->seen->restored += disk->restored;
    w->seen->dropped += disk->dropped;
    w->seen->written += w->disk.outcomes[TRANSFER_WRITE][true];
    w->seen->touched += w->disk.outcomes[TRANSFER_TOUCH][true];
    w->seen->untouched += w->disk.outcomes[TRANSFER_TOUCH][false];
    w->seen->missed += w->disk.outcomes[TRANSFER_READ][false];
    w->seen->abandoned += w->disk.abandoned;
    w->seen->windows_found += w->disk.found[POOL_WINDOW];
    w->seen->states_found += w->disk.found[POOL_RECURRENT];
}

static void world_run(uint64_t seed, tally *seen)
{
    world *w = calloc(1, sizeof *w);
    require(w);
    w->seed = w->random.state = seed;
    w->seen = seen;
    world_open(w);
    for (; w->tick < WORLD_TICKS || w->sched.first; w->tick++)
        world_tick(w);
    disk_finish(w);
    expect(w, seen->arrived == seen->completed + seen->cancelled, "a job did not end once");
    expect(w, w->sched.cache.held_count == 0 && scheduler_reserved(&w->sched) == 0, "a leak");
    seen->pauses += w->sched.pauses;
    w->executor->close(w->executor);
    for (uint32_t i = 0; i < MAX_DEPTH; i++)
        plan_free(&w->plans[i]);
    scheduler_free(&w->sched);
    free(w);
}

static void a_million_steps_keep_every_promise(void **state)
{
    (void)state;
    tally seen = {0};
    for (uint64_t seed = 1; seen.steps < TOTAL_STEPS; seed++)
        world_run(seed, &seen);
    const struct {
        const char *name;
        uint64_t count;
    } events[] = {
        {"steps", seen.steps},
        {"overlapped steps", seen.overlapped},
        {"completed", seen.completed},
        {"cancelled", seen.cancelled},
        {"choices stopped in a slot", seen.stopped[SEQUENCE_RUNNING]},
        {"choices stopped without one", seen.stopped[SEQUENCE_WAITING]},
        {"pauses", seen.pauses},
        {"losses of state", seen.losses},
        {"page copies", seen.copies},
        {"cached tokens", seen.cached},
        {"accepted drafts", seen.accepted},
        {"rejected drafts", seen.rejected},
        {"scored rows", seen.scored},
        {"stale results", seen.stale},
        {"pass-overs", seen.passed_over},
        {"slots given to a poorer request", seen.yields},
        {"shares checked", seen.shares_checked},
        {"pages written", seen.written},
        {"pages dropped", seen.dropped},
        {"pages restored", seen.restored},
        {"pages touched", seen.touched},
        {"touches that missed", seen.untouched},
        {"reads that missed", seen.missed},
        {"reads abandoned", seen.abandoned},
        {"recurrent states saved", seen.saves},
        {"of those, among accepted drafts", seen.saves_in_accepted},
        {"recurrent states resumed", seen.resumes},
        {"recurrent states rolled back", seen.rollbacks},
        {"recurrent states read", seen.states_found},
        {"spans over written pages", seen.replayed},
        {"spans after a freed window page", seen.windows_freed},
        {"steps of guesses", seen.guess_steps},
        {"replies that became long", seen.grown_long},
        {"hits with a window", seen.window_hits},
        {"window pages read", seen.windows_found},
    };
    for (size_t i = 0; i < COUNT_OF(events); i++) {
        print_message("%9llu %s\n", (unsigned long long)events[i].count, events[i].name);
        assert_true(events[i].count > 500);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_million_steps_keep_every_promise)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
