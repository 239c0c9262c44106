/* Who goes next, and who gives way. Tenants share the slots evenly, and each one's requests share
 * what it has; a request's choices and prompts are served in order. Among equals, whoever has been
 * longest without a slot goes first. */
#pragma once

#include "sched/job.h"

typedef struct scheduler scheduler;

/* For a tenant or a request that has just come. */
slot_share fair_share_join(scheduler *sched);
/* Notes that the sequence has taken a slot, or given it back. */
void fair_share_take(scheduler *sched, const sequence *seq);
void fair_share_give(scheduler *sched, const sequence *seq);
/* Whether `one` has a better claim to the next slot. */
bool fair_share_prefers(const scheduler *sched, const job *one, const job *other);

/* The youngest running sequence of whoever has the most. */
sequence *fair_share_largest(const scheduler *sched);

/* What a waiting sequence lacks. */
typedef struct {
    int64_t slots;
    int64_t tokens; /* Of the budget. */
    int64_t pages;
    uint32_t shared_pages; /* Running sequences' that it counts on... */
    digest scope;          /* ...in this scope. */
} shortfall;

static inline bool is_short(const shortfall *lack)
{
    return lack->slots > 0 || lack->tokens > 0 || lack->pages > 0;
}

/* Lists running sequences that make up for it, and whose tenant or request would still have as
 * many slots as the candidate's. Returns their count, which is 0 unless they make up for all. */
uint32_t fair_share_victims(scheduler *sched, const job *candidate, shortfall lack,
                            sequence *victims[BATON_MAX_SLOTS]);

/* Counts a request into, or out of, the queue. */
void fair_share_queue(scheduler *sched, const job *lead, bool queued);
/* Who leaves a queue that is too long: the newest request of the tenant that has most in it. */
job *fair_share_surplus(const scheduler *sched);
