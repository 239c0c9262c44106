/* Who holds the slots, the budget and the pages. plan.c decides what they compute. */
#include "sched/scheduler.h"

#include <assert.h>
#include <stdlib.h>

#include "base/numeric.h"

bool scheduler_init(scheduler *sched, const scheduler_options *options)
{
    assert(options->step_outputs >= 2 && options->slots <= BATON_MAX_SLOTS);
    memset(sched, 0, sizeof *sched);
    sched->options = *options;
    sched->most_slots = scheduler_most_slots(options);
    step_limits limits = scheduler_limits(options);
    sched->reader_names = calloc(limits.pages, sizeof *sched->reader_names);
    return sched->reader_names &&
           prefix_tree_init(&sched->cache, limits, options->idle_pages, &options->checkpoints);
}

void scheduler_free(scheduler *sched)
{
    prefix_tree_free(&sched->cache);
    free(sched->reader_names);
}

static prefix_context context_at_length(const scheduler *sched, const job_spec *spec,
                                        uint32_t length)
{
    return (prefix_context){scope_at_length(spec->scope, sched->options.short_context, length),
                            spec->given_names};
}

static prefix_context sequence_context(const scheduler *sched, const sequence *seq)
{
    return context_at_length(sched, &seq->parent->spec, seq->known);
}

void scheduler_forget(scheduler *sched, const job_spec *spec)
{
    prefix_context context = context_at_length(sched, spec, spec->prompt_count);
    prefix_tree_forget(&sched->cache, &context, spec->prompt, spec->prompt_count);
}

/* ---- Slots ---- */

static bool sequence_is_older(const sequence *a, const sequence *b)
{
    return a->parent == b->parent ? a->choice < b->choice : a->parent->arrival < b->parent->arrival;
}

static void slot_take(scheduler *sched, sequence *seq)
{
    seq->slot = 0;
    while (sched->slots[seq->slot].holder)
        seq->slot++;
    sched->slots[seq->slot].holder = seq;
    uint32_t at = sched->running_count++;
    for (; at > 0 && sequence_is_older(seq, sched->running[at - 1]); at--)
        sched->running[at] = sched->running[at - 1];
    sched->running[at] = seq;
    seq->state = SEQUENCE_RUNNING;
    seq->parent->waiting--;
    fair_share_take(sched, seq);
}

/* Gives back the slot, the reservation and the pages. See prefix_tree_release for `session`. */
static void sequence_release(scheduler *sched, sequence *seq, uint64_t session)
{
    sched->slots[seq->slot].holder = NULL;
    sched->slots[seq->slot].generation++;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < sched->running_count; i++) {
        if (sched->running[i] != seq)
            sched->running[kept++] = sched->running[i];
    }
    sched->running_count = kept;
    fair_share_give(sched, seq);
    sched->may_admit = true;
    bool save = transfers_stop(sched, seq);
    resume_stop(sched, seq);
    prefix_tree_release(&sched->cache, &seq->pages, seq->parent->spec.keep, session, save);
    seq->state = SEQUENCE_WAITING;
    seq->computed = 0;
    seq->drafted = 0;
}

static void sequence_requeue(scheduler *sched, sequence *seq, double now_ms)
{
    job *item = seq->parent;
    if (item->waiting++ == 0)
        item->waiting_since_ms = now_ms;
    sequence_release(sched, seq, 0);
    /* Its turn was cut short, so it stays ahead of those that came later. */
    item->lead->request.last_served = item->arrival;
    item->preempted_round = sched->round;
    sched->pauses++;
}

/* The youngest running sequence whose job is paused, or NULL. */
static sequence *paused_find(const scheduler *sched)
{
    for (uint32_t i = sched->running_count; i-- > 0;) {
        if (sched->running[i]->parent->paused)
            return sched->running[i];
    }
    return NULL;
}

void scheduler_grow(scheduler *sched, sequence *seq, double now_ms)
{
    if (!digest_equals(seq->pages.context.scope, sequence_context(sched, seq).scope))
        sequence_requeue(sched, seq, now_ms);
    while (seq->state == SEQUENCE_RUNNING &&
           !prefix_tree_extend(&sched->cache, &seq->pages, seq->known)) {
        sequence *paused = paused_find(sched);
        sequence_requeue(sched, paused ? paused : fair_share_largest(sched), now_ms);
    }
}

void scheduler_resize(scheduler *sched, uint32_t slots)
{
    assert(slots >= 1 && slots <= BATON_MAX_SLOTS);
    sched->options.slots = slots;
    sched->may_admit = true;
}

void scheduler_state_lost(scheduler *sched, double now_ms)
{
    while (sched->running_count > 0)
        sequence_requeue(sched, sched->running[sched->running_count - 1], now_ms);
    prefix_tree_evict(&sched->cache, 0);
    transfers_state_lost(sched);
}

/* ---- The budget ---- */

uint32_t budget_reservation(uint32_t budget, uint32_t prompt_count, uint32_t max_tokens,
                            uint32_t choices)
{
    uint64_t tokens = prompt_count + (uint64_t)choices * MIN(max_tokens, RESERVED_HEADROOM);
    return MIN(tokens, budget);
}

uint32_t scheduler_reserved(const scheduler *sched)
{
    /* Each page once, and then how far each reservation reaches beyond its pages, or falls short.
     */
    int64_t tokens = (int64_t)sched->cache.held_count * PAGE_TOKENS;
    for (uint32_t i = 0; i < sched->running_count; i++) {
        const sequence *seq = sched->running[i];
        tokens += MAX(seq->reserved, seq->known) - (int64_t)seq->pages.count * PAGE_TOKENS;
    }
    return tokens;
}

/* For `known` tokens that reserve `reservation` to start, sharing what they match. */
static shortfall shortfall_of(const scheduler *sched, prefix_match match, uint32_t known,
                              uint32_t reservation)
{
    int64_t charge = reservation - match.held * PAGE_TOKENS;
    int64_t pages = (int64_t)divide_up(known, PAGE_TOKENS) - match.held;
    return (shortfall){.slots = (int64_t)sched->running_count + 1 -
                                MIN(sched->options.slots, sched->most_slots),
                       .tokens = scheduler_reserved(sched) + charge - sched->options.budget,
                       .pages = pages - prefix_tree_available(&sched->cache),
                       .shared_pages = match.held};
}

static bool slot_is_free(const scheduler *sched)
{
    return sched->running_count < MIN(sched->options.slots, sched->most_slots);
}

/* ---- Arriving ---- */

static void job_add(scheduler *sched, job *item, double now_ms)
{
    assert(item->spec.prompt_count + item->spec.max_tokens <= sched->options.budget);
    for (const job *other = sched->first; other && item->spec.session; other = other->next)
        item->session_ahead += other->spec.session == item->spec.session;
    item->arrival = ++sched->clock;
    item->unfinished = item->waiting = item->spec.choices;
    item->previous = sched->last;
    *(sched->last ? &sched->last->next : &sched->first) = item;
    sched->last = item;
    sched->may_admit = true;
    item->waiting_since_ms = now_ms;
}

void scheduler_add(scheduler *sched, job *lead, double now_ms)
{
    job_add(sched, lead, now_ms);
    lead->request = fair_share_join(sched);
    fair_share_queue(sched, lead, true);
}

/* ---- Admission ---- */

/* The job's first sequence that lacks only room, or NULL. */
static sequence *job_next_waiting(job *item)
{
    if (item->waiting == 0 || item->paused || item->session_ahead > 0)
        return NULL;
    /* No choice may generate before the prompt's scores are out. */
    uint32_t choices = sequence_is_scoring(&item->sequences[0]) ? 1 : item->spec.choices;
    for (uint32_t choice = 0; choice < choices; choice++) {
        if (item->sequences[choice].state == SEQUENCE_WAITING)
            return &item->sequences[choice];
    }
    return NULL;
}

static bool job_blocks_others(const scheduler *sched, const job *item, double now_ms)
{
    return now_ms - item->waiting_since_ms >= sched->options.pass_over_ms;
}

/* Room is found for one choice at a time: waiting for room for them all would hold up others. */
static uint32_t sequence_reservation(const scheduler *sched, const sequence *seq)
{
    return budget_reservation(sched->options.budget, seq->known, sequence_tokens_left(seq), 1);
}

static shortfall sequence_shortfall(const scheduler *sched, const sequence *seq)
{
    prefix_context context = sequence_context(sched, seq);
    prefix_match match = prefix_tree_match(&sched->cache, &context, seq->tokens, seq->wanted);
    shortfall lack = shortfall_of(sched, match, seq->known, sequence_reservation(sched, seq));
    lack.scope = context.scope;
    return lack;
}

/* Whether it fits once the `*count` victims have left. One that has just lost a slot takes none,
 * so a round ends. */
static bool room_find(scheduler *sched, const sequence *seq, sequence **victims, uint32_t *count)
{
    bool may_take = seq->parent->preempted_round != sched->round;
    *count = 0;
    /* This spares a long queue its lookups in the cache. */
    if (!slot_is_free(sched) &&
        fair_share_victims(sched, seq->parent, (shortfall){.slots = 1}, victims) == 0)
        return false;
    shortfall lack = sequence_shortfall(sched, seq);
    *count = may_take ? fair_share_victims(sched, seq->parent, lack, victims) : 0;
    return *count > 0 || !is_short(&lack);
}

static bool room_make(scheduler *sched, const sequence *seq, double now_ms)
{
    sequence *victims[BATON_MAX_SLOTS];
    uint32_t count;
    while (!room_find(sched, seq, victims, &count) || count > 0) {
        sequence *paused = paused_find(sched);
        if (!paused && count == 0)
            return false;
        if (paused) {
            sequence_requeue(sched, paused, now_ms);
            continue;
        }
        for (uint32_t i = 0; i < count; i++)
            sequence_requeue(sched, victims[i], now_ms);
    }
    return true;
}

static void job_start(scheduler *sched, job *item, double now_ms)
{
    if (job_is_queued(item))
        fair_share_queue(sched, item, false);
    item->started = true;
    for (uint32_t choice = 1; choice < item->spec.choices; choice++)
        memcpy(item->sequences[choice].tokens, item->spec.prompt,
               item->spec.prompt_count * sizeof(baton_token));
    if (item->then)
        job_add(sched, item->then, now_ms);
}

/* Positions from `wanted` on are neither shared nor announced, because the sequence needs their
 * logits, and so must be the one that computes them. */
static void sequence_start(scheduler *sched, sequence *seq, double now_ms)
{
    if (!seq->parent->started)
        job_start(sched, seq->parent, now_ms);
    slot_take(sched, seq);
    seq->planned_step = sched->cache.step;
    seq->reserved = sequence_reservation(sched, seq);
    seq->pages.context = sequence_context(sched, seq);
    prefix_tree_share(&sched->cache, &seq->pages, seq->tokens, seq->wanted);
    uint32_t shared = seq->pages.count * PAGE_TOKENS;
    prefix_tree_extend(&sched->cache, &seq->pages, seq->known);
    prefix_tree_announce(&sched->cache, &seq->pages, seq->tokens, shared, seq->wanted);
    seq->draft_limit = sched->options.checkpoints.recurrent ? RECURRENT_MAX_GUESSES : UINT32_MAX;
    resume_start(sched, seq, shared / PAGE_TOKENS);
    transfers_start(sched, seq);
}

/* Of the jobs that may find room, or that nobody may pass, the one with the best claim. */
static job *candidate_find(scheduler *sched, double now_ms)
{
    sequence *victims[BATON_MAX_SLOTS];
    uint32_t count;
    bool any_paused = paused_find(sched) != NULL;
    uint64_t moment = sched->round + sched->pauses; /* Until it changes, room only shrinks. */
    job *best = NULL;
    for (job *item = sched->first; item; item = item->next) {
        const sequence *seq = job_next_waiting(item);
        if (!seq || (best && !fair_share_prefers(sched, item, best)))
            continue;
        if (any_paused || (slot_is_free(sched) && job_blocks_others(sched, item, now_ms)) ||
            (item->passed_at != moment && room_find(sched, seq, victims, &count)))
            best = item;
        else
            item->passed_at = moment;
    }
    return best;
}

void scheduler_admit(scheduler *sched, double now_ms)
{
    if (!sched->may_admit && sched->filled_seen == sched->cache.filled)
        return;
    sched->filled_seen = sched->cache.filled;
    sched->round++;
    for (job *item; (item = candidate_find(sched, now_ms));) {
        sequence *seq = job_next_waiting(item);
        if (room_make(sched, seq, now_ms))
            sequence_start(sched, seq, now_ms);
        else if (slot_is_free(sched) && job_blocks_others(sched, item, now_ms))
            break;
    }
    sched->may_admit = false;
}

baton_fit_report scheduler_fit(const scheduler *sched, const job_spec *spec, double now_ms)
{
    uint32_t reusable = spec->scores_prompt ? 0 : spec->prompt_count - 1;
    prefix_context context = context_at_length(sched, spec, spec->prompt_count);
    prefix_match match = prefix_tree_match(&sched->cache, &context, spec->prompt, reusable);
    uint32_t budget = sched->options.budget;
    uint32_t first = budget_reservation(budget, spec->prompt_count, spec->max_tokens, 1);
    uint32_t all = budget_reservation(budget, spec->prompt_count, spec->max_tokens, spec->choices);
    shortfall lack = shortfall_of(sched, match, spec->prompt_count, first);
    job newcomer = {.spec = *spec, .lead = &newcomer, .request.last_served = UINT64_MAX};
    bool now = !is_short(&lack);
    for (job *item = sched->first; item && now; item = item->next) {
        now = !(spec->session && item->spec.session == spec->session) &&
              !(job_next_waiting(item) && job_blocks_others(sched, item, now_ms) &&
                !fair_share_prefers(sched, &newcomer, item));
    }
    return (baton_fit_report){.prompt_tokens = spec->prompt_count,
                              .reserved_tokens = all,
                              .cached_tokens = match.cached,
                              .fits = true,
                              .fits_now = now};
}

/* ---- Pausing and leaving ---- */

void scheduler_pause(scheduler *sched, job *lead, bool paused, double now_ms)
{
    for (job *item = lead; item && item->paused != paused; item = item->then) {
        item->paused = paused;
        item->waiting_since_ms = now_ms;
        sched->may_admit = true;
    }
}

bool scheduler_has_work(const scheduler *sched)
{
    const job *item = sched->first;
    while (item && (item->paused || item->session_ahead > 0))
        item = item->next;
    return item != NULL;
}

static void job_remove(scheduler *sched, job *item)
{
    for (job *later = item->next; later && item->spec.session; later = later->next)
        later->session_ahead -= later->spec.session == item->spec.session;
    *(item->previous ? &item->previous->next : &sched->first) = item->next;
    *(item->next ? &item->next->previous : &sched->last) = item->previous;
    item->unfinished = 0;
    if (job_is_queued(item))
        fair_share_queue(sched, item, false);
    sched->may_admit = true;
}

void scheduler_finish(scheduler *sched, sequence *seq)
{
    job *item = seq->parent;
    bool completes_job = --item->unfinished == 0;
    if (seq->state == SEQUENCE_RUNNING) {
        sequence_release(sched, seq, completes_job ? item->spec.session : 0);
    } else {
        assert(seq->state == SEQUENCE_WAITING && sequence_generated(seq) > 0);
        item->waiting--;
        sched->may_admit = true; /* Others may have been held behind it. */
    }
    seq->state = SEQUENCE_ENDED;
    if (completes_job)
        job_remove(sched, item);
}

static void job_cancel(scheduler *sched, job *item)
{
    for (uint32_t choice = 0; choice < item->spec.choices; choice++) {
        sequence *seq = &item->sequences[choice];
        if (seq->state == SEQUENCE_RUNNING)
            sequence_release(sched, seq, 0);
        seq->state = SEQUENCE_ENDED;
    }
    job_remove(sched, item);
}

void scheduler_cancel(scheduler *sched, job *lead)
{
    for (job *item = lead; item; item = item->then) {
        if (item->unfinished > 0)
            job_cancel(sched, item);
    }
}
