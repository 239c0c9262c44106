/* The scheduler's invariants, which tests check after every move. */
#include <stdlib.h>

#include "base/numeric.h"
#include "sched/scheduler.h"

/* Its pages are a path that spells its tokens, with all that it has computed written. */
static const char *path_check(const prefix_tree *cache, const sequence *seq, uint32_t *holders)
{
    page_id parent = cache->page_count;
    for (uint32_t index = 0; index < seq->pages.count; index++) {
        page_id page = seq->pages.ids[index];
        const prefix_node *node = &cache->nodes[page];
        uint32_t start = index * PAGE_TOKENS;
        holders[page]++;
        if (node->parent != parent ||
            !digest_equals(node->tag, page_tag(&seq->pages.context, index)))
            return "a page table is not a path in its scope";
        if (node->announced > 0 && start + node->announced > MAX(seq->wanted, seq->computed))
            return "a position is announced whose logits its sequence still needs";
        if (memcmp(node->tokens, seq->tokens + start, node->announced * sizeof(baton_token)) != 0)
            return "a page holds another sequence's tokens";
        parent = page;
    }
    if (prefix_tree_written(cache, &seq->pages, 0) < MIN(seq->computed, seq->known))
        return "a computed position is not written";
    if (seq->pages.count > divide_up(seq->known + seq->drafted, PAGE_TOKENS))
        return "a sequence holds a page that it has no use for";
    return NULL;
}

/* It has all that its next rows read, and its recurrent state is no further back than the backend
 * can make up for. */
static const char *resume_check(const scheduler *sched, const sequence *seq, uint32_t *holders)
{
    const checkpoint_options *needs = &sched->options.checkpoints;
    const resume_state *own = &seq->resume;
    if (own->window_end > seq->pages.count)
        return "a sequence holds a window page beyond its table";
    for (uint32_t index = own->window_first; index < own->window_end; index++)
        holders[sched->cache.page_count + seq->pages.ids[index]]++;
    if (!checkpoints_are_needed(needs) || seq->restoring)
        return NULL;
    if (own->settled > MIN(seq->computed, seq->known) ||
        seq->computed - own->settled > seq->draft_limit)
        return "a sequence's recurrent state is out of step";
    uint32_t edge = own->settled / PAGE_TOKENS;
    if (needs->window_reach > 0 && (own->window_first > edge - MIN(edge, needs->window_reach) ||
                                    own->window_end < divide_up(seq->computed, PAGE_TOKENS)))
        return "a sequence lacks part of its window";
    return NULL;
}

static const char *sequence_check(const scheduler *sched, const sequence *seq, uint32_t *holders)
{
    const job_spec *spec = &seq->parent->spec;
    if (seq->wanted >= seq->known || seq->computed > seq->known + seq->drafted ||
        seq->known + seq->drafted > spec->prompt_count + spec->max_tokens ||
        seq->cached >= spec->prompt_count)
        return "a sequence's positions are out of order";
    if (seq->restoring ? seq->state != SEQUENCE_RUNNING || seq->computed > 0
                       : sched->disk.reader == seq)
        return "a sequence is restored out of turn";
    if (seq->state != SEQUENCE_RUNNING)
        return seq->pages.count > 0 ? "a sequence holds pages but no slot" : NULL;
    if (sched->slots[seq->slot].holder != seq)
        return "a running sequence is not in its slot";
    if (!seq->parent->started || seq->parent->session_ahead > 0)
        return "a sequence runs out of turn";
    const char *fault = path_check(&sched->cache, seq, holders);
    return fault ? fault : resume_check(sched, seq, holders);
}

static bool shares_are_counted(const scheduler *sched, const job *item)
{
    slot_share tenant = {0}, request = {0};
    for (const job *other = sched->first; other; other = other->next) {
        uint32_t running = other->unfinished - other->waiting;
        request.running += other->lead == item->lead ? running : 0;
        if (other->spec.tenant == item->spec.tenant) {
            tenant.running += running;
            tenant.queued += job_is_queued(other);
        }
    }
    const slot_share *kept = item->spec.tenant ? item->spec.tenant : &sched->tenant;
    return kept->running == tenant.running && kept->queued == tenant.queued &&
           item->lead->request.running == request.running;
}

static const char *jobs_check(const scheduler *sched, uint32_t *holders)
{
    uint32_t queued = 0;
    uint32_t running = 0;
    for (const job *item = sched->first; item; item = item->next) {
        uint32_t unfinished = 0, waiting = 0;
        for (uint32_t choice = 0; choice < item->spec.choices; choice++) {
            const sequence *seq = &item->sequences[choice];
            const char *fault = sequence_check(sched, seq, holders);
            if (fault)
                return fault;
            if (seq->state == SEQUENCE_RUNNING &&
                (running == sched->running_count || sched->running[running++] != seq))
                return "the running sequences are not listed by age";
            unfinished += seq->state != SEQUENCE_ENDED;
            waiting += seq->state == SEQUENCE_WAITING;
        }
        if (unfinished == 0 || unfinished != item->unfinished || waiting != item->waiting)
            return "a job's unfinished sequences are miscounted";
        if (!shares_are_counted(sched, item))
            return "a tenant's or a request's share is miscounted";
        queued += job_is_queued(item);
    }
    if (queued != sched->queued_count || running != sched->running_count)
        return "the queued jobs or running sequences are miscounted";
    return NULL;
}

const char *scheduler_check(const scheduler *sched)
{
    /* By node: the tables that name it, and then those that hold its window page. */
    uint32_t *holders = calloc(sched->cache.page_count, 2 * sizeof *holders);
    if (!holders)
        return "out of memory";
    const char *fault = jobs_check(sched, holders);
    if (!fault)
        fault = prefix_tree_check(&sched->cache, holders);
    if (!fault)
        fault = checkpoints_check(&sched->cache, holders + sched->cache.page_count,
                                  sched->running_count);
    free(holders);
    return fault;
}
