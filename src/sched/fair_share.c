#include "sched/fair_share.h"

#include "base/numeric.h"
#include "sched/scheduler.h"

static slot_share *tenant_of(const scheduler *sched, const job *item)
{
    return item->spec.tenant ? item->spec.tenant : (slot_share *)&sched->tenant;
}

slot_share turns_join(scheduler *sched)
{
    return (slot_share){.turn = ++sched->clock};
}

static void running_add(scheduler *sched, const sequence *seq, int change)
{
    tenant_of(sched, seq->parent)->running += change;
    seq->parent->lead->request.running += change;
}

static void turn_note(scheduler *sched, const job *item)
{
    tenant_of(sched, item)->turn = item->lead->request.turn = ++sched->clock;
}

void turns_take(scheduler *sched, const sequence *seq)
{
    sched->running_requests += seq->parent->lead->request.running == 0;
    running_add(sched, seq, 1);
    turn_note(sched, seq->parent);
}

void turns_give(scheduler *sched, const sequence *seq)
{
    running_add(sched, seq, -1);
    sched->running_requests -= seq->parent->lead->request.running == 0;
    turn_note(sched, seq->parent);
}

typedef struct {
    const slot_share *one;
    const slot_share *other;
} rivals;

/* Jobs compete as their tenants, or within one tenant as their requests. */
static rivals rivals_of(const scheduler *sched, const job *one, const job *other)
{
    rivals tenants = {tenant_of(sched, one), tenant_of(sched, other)};
    return tenants.one != tenants.other ? tenants
                                        : (rivals){&one->lead->request, &other->lead->request};
}

bool turns_go_before(const scheduler *sched, const job *one, const job *other)
{
    rivals pair = rivals_of(sched, one, other);
    return pair.one->running != pair.other->running ? pair.one->running < pair.other->running
                                                    : pair.one->turn < pair.other->turn;
}

/* ---- Giving way ---- */

static uint64_t wealth_of(const scheduler *sched, const job *item)
{
    return (uint64_t)tenant_of(sched, item)->running << 32 | item->lead->request.running;
}

/* With a claimant, only of those that have two slots more. */
static sequence *richest_find(const scheduler *sched, const job *claimant)
{
    sequence *found = NULL;
    for (uint32_t i = sched->running_count; i-- > 0;) {
        sequence *seq = sched->running[i];
        rivals pair = rivals_of(sched, seq->parent, claimant ? claimant : seq->parent);
        if (seq->yielding || (claimant && pair.one->running < pair.other->running + 2))
            continue;
        if (!found || wealth_of(sched, seq->parent) > wealth_of(sched, found->parent))
            found = seq;
    }
    return found;
}

sequence *turns_richest(const scheduler *sched)
{
    return richest_find(sched, NULL);
}

/* Takes off the least that the sequence's leaving would free. */
static void shortfall_reduce(const scheduler *sched, const sequence *seq, shortfall *lack)
{
    uint32_t kept = digest_equals(seq->pages.context.scope, lack->scope) ? lack->shared_pages : 0;
    uint32_t end = seq->pages.count;
    while (end > kept && sched->cache.nodes[seq->pages.ids[end - 1]].holders == 1)
        end--;
    lack->slots--;
    lack->tokens -= MAX(seq->reserved, seq->known) - (int64_t)end * PAGE_TOKENS;
    lack->pages -= seq->pages.count - end;
}

uint32_t turns_yielders(scheduler *sched, const job *claimant, shortfall lack,
                        sequence *yielders[BATON_MAX_SLOTS])
{
    uint32_t count = 0;
    for (sequence *seq; is_short(&lack) && (seq = richest_find(sched, claimant));) {
        yielders[count++] = seq;
        seq->yielding = true;
        running_add(sched, seq, -1);
        shortfall_reduce(sched, seq, &lack);
    }
    for (uint32_t i = 0; i < count; i++) {
        yielders[i]->yielding = false;
        running_add(sched, yielders[i], 1);
    }
    return is_short(&lack) ? 0 : count;
}

/* ---- The queue ---- */

void turns_queue(scheduler *sched, const job *lead, bool queued)
{
    sched->queued_count += queued ? 1 : -1;
    tenant_of(sched, lead)->queued += queued ? 1 : -1;
}

job *turns_surplus(const scheduler *sched)
{
    job *found = NULL;
    for (job *item = sched->last; item; item = item->previous) {
        if (job_is_queued(item) &&
            (!found || tenant_of(sched, item)->queued > tenant_of(sched, found)->queued))
            found = item;
    }
    return found;
}
