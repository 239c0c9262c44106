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
        if (node->parent != parent || node->scope != seq->pages.scope)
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
    if (!seq->parent->started || seq->parent->turns_ahead > 0)
        return "a sequence runs out of turn";
    return path_check(&sched->cache, seq, holders);
}

static const char *jobs_check(const scheduler *sched, uint32_t *holders)
{
    uint32_t queued = 0;
    uint32_t running = 0;
    for (const job *item = sched->first; item; item = item->next) {
        uint32_t unfinished = 0;
        for (uint32_t choice = 0; choice < item->spec.choices; choice++) {
            const sequence *seq = &item->sequences[choice];
            const char *fault = sequence_check(sched, seq, holders);
            if (fault)
                return fault;
            if (seq->state == SEQUENCE_RUNNING &&
                (running == sched->running_count || sched->running[running++] != seq))
                return "the running sequences are not listed by age";
            unfinished += seq->state != SEQUENCE_ENDED;
        }
        if (unfinished == 0 || unfinished != item->unfinished)
            return "a job's unfinished sequences are miscounted";
        queued += !item->started;
    }
    if (queued != sched->queued_count || running != sched->running_count)
        return "the queued jobs or running sequences are miscounted";
    return NULL;
}

const char *scheduler_check(const scheduler *sched)
{
    uint32_t *holders = calloc(sched->cache.page_count, sizeof *holders);
    if (!holders)
        return "out of memory";
    const char *fault = jobs_check(sched, holders);
    if (!fault)
        fault = prefix_tree_check(&sched->cache, holders);
    free(holders);
    return fault;
}
