#include "sched/fair_share.h"

#include "base/numeric.h"
#include "sched/scheduler.h"

static slot_share *tenant_of(const scheduler *sched, const job *item)
{
    return item->spec.tenant ? item->spec.tenant : (slot_share *)&sched->tenant;
}

slot_share fair_share_join(scheduler *sched)
{
    return (slot_share){.last_served = ++sched->clock};
}

static void running_add(scheduler *sched, const sequence *seq, int change)
{
    tenant_of(sched, seq->parent)->running += change;
    seq->parent->lead->request.running += change;
}

static void service_note(scheduler *sched, const job *item)
{
    tenant_of(sched, item)->last_served = item->lead->request.last_served = ++sched->clock;
}

void fair_share_take(scheduler *sched, const sequence *seq)
{
    sched->running_requests += seq->parent->lead->request.running == 0;
    running_add(sched, seq, 1);
    service_note(sched, seq->parent);
}

void fair_share_give(scheduler *sched, const sequence *seq)
{
    running_add(sched, seq, -1);
    sched->running_requests -= seq->parent->lead->request.running == 0;
    service_note(sched, seq->parent);
}

typedef struct {
    const slot_share *one;
    const slot_share *other;
} share_pair;

/* Jobs compete as their tenants, or within one tenant as their requests. */
static share_pair shares_of(const scheduler *sched, const job *one, const job *other)
{
    share_pair tenants = {tenant_of(sched, one), tenant_of(sched, other)};
    return tenants.one != tenants.other ? tenants
                                        : (share_pair){&one->lead->request, &other->lead->request};
}

bool fair_share_prefers(const scheduler *sched, const job *one, const job *other)
{
    share_pair pair = shares_of(sched, one, other);
    return pair.one->running != pair.other->running
               ? pair.one->running < pair.other->running
               : pair.one->last_served < pair.other->last_served;
}

/* ---- Giving way ---- */

static uint64_t holding_of(const scheduler *sched, const job *item)
{
    return (uint64_t)tenant_of(sched, item)->running << 32 | item->lead->request.running;
}

/* With a candidate, only of those that have two slots more. */
static sequence *largest_find(const scheduler *sched, const job *candidate)
{
    sequence *found = NULL;
    for (uint32_t i = sched->running_count; i-- > 0;) {
        sequence *seq = sched->running[i];
        share_pair pair = shares_of(sched, seq->parent, candidate ? candidate : seq->parent);
        if (seq->is_victim || (candidate && pair.one->running < pair.other->running + 2))
            continue;
        if (!found || holding_of(sched, seq->parent) > holding_of(sched, found->parent))
            found = seq;
    }
    return found;
}

sequence *fair_share_largest(const scheduler *sched)
{
    return largest_find(sched, NULL);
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

uint32_t fair_share_victims(scheduler *sched, const job *candidate, shortfall lack,
                            sequence *victims[BATON_MAX_SLOTS])
{
    uint32_t count = 0;
    for (sequence *seq; is_short(&lack) && (seq = largest_find(sched, candidate));) {
        victims[count++] = seq;
        seq->is_victim = true;
        running_add(sched, seq, -1);
        shortfall_reduce(sched, seq, &lack);
    }
    for (uint32_t i = 0; i < count; i++) {
        victims[i]->is_victim = false;
        running_add(sched, victims[i], 1);
    }
    return is_short(&lack) ? 0 : count;
}

/* ---- The queue ---- */

void fair_share_queue(scheduler *sched, const job *lead, bool queued)
{
    sched->queued_count += queued ? 1 : -1;
    tenant_of(sched, lead)->queued += queued ? 1 : -1;
}

job *fair_share_surplus(const scheduler *sched)
{
    job *found = NULL;
    for (job *item = sched->last; item; item = item->previous) {
        if (job_is_queued(item) &&
            (!found || tenant_of(sched, item)->queued > tenant_of(sched, found)->queued))
            found = item;
    }
    return found;
}
