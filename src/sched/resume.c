#include "sched/resume.h"

#include "base/numeric.h"
#include "sched/scheduler.h"

/* Spare checkpoints stand 4, 16, 64... pages before a prompt's end, so that an edit costs a few
 * times its distance from there at most. */
#define SPARE_SPACING 4

static const checkpoint_options *needs(const scheduler *sched)
{
    return &sched->options.checkpoints;
}

static page_id node_before(const sequence *seq, uint32_t edge)
{
    return seq->pages.ids[edge - 1];
}

static node_state *state_before(const scheduler *sched, const sequence *seq, uint32_t edge)
{
    return &sched->cache.checkpoints.nodes[node_before(seq, edge)];
}

/* ---- Where checkpoints go ---- */

static bool distance_is_spare(uint32_t pages)
{
    while (pages > SPARE_SPACING && pages % SPARE_SPACING == 0)
        pages /= SPARE_SPACING;
    return pages == SPARE_SPACING;
}

static checkpoint_rank rank_likely(const sequence *seq)
{
    const job_spec *spec = &seq->parent->spec;
    return spec->session || spec->keep == RETAIN_LONGER ? CHECKPOINT_LASTING : CHECKPOINT_LIKELY;
}

/* How likely its own tokens make it that a later request parts from it at this edge. */
static checkpoint_rank edge_rank(const sequence *seq, uint32_t edge)
{
    const job_spec *spec = &seq->parent->spec;
    const message_ends *ends = &spec->message_ends;
    uint32_t last = (spec->prompt_count - 1) / PAGE_TOKENS;
    if (spec->keep == RETAIN_NONE)
        return edge == last && spec->choices > 1 ? CHECKPOINT_LIKELY : CHECKPOINT_NONE;
    if (edge == last || edge == ends->last / PAGE_TOKENS)
        return rank_likely(seq);
    if (edge == ends->first / PAGE_TOKENS || edge == seq->resume.branch)
        return CHECKPOINT_LIKELY;
    bool spare =
        edge == ends->before_last / PAGE_TOKENS || (edge < last && distance_is_spare(last - edge));
    return spare ? CHECKPOINT_SPARE : CHECKPOINT_NONE;
}

static bool edge_is_vacant(const scheduler *sched, const sequence *seq, uint32_t edge)
{
    const node_state *state = state_before(sched, seq, edge);
    return !state->rank && state->made_step != sched->cache.step;
}

/* The checkpoint that it should make as it passes this edge. Another running sequence that parts
 * from it here is waiting for one. */
static checkpoint_rank edge_wants(const scheduler *sched, const sequence *seq, uint32_t edge)
{
    const prefix_node *nodes = sched->cache.nodes;
    if (!edge_is_vacant(sched, seq, edge))
        return CHECKPOINT_NONE;
    uint32_t staying = edge < seq->pages.count ? nodes[seq->pages.ids[edge]].holders : 1;
    checkpoint_rank rank = edge_rank(seq, edge);
    return nodes[node_before(seq, edge)].holders > staying ? MAX(rank, CHECKPOINT_LIKELY) : rank;
}

static void passing_drop(scheduler *sched, sequence *seq)
{
    uint32_t edge = seq->resume.passing;
    if (edge > 0 && state_before(sched, seq, edge)->rank == CHECKPOINT_PASSING)
        checkpoint_drop(&sched->cache, node_before(seq, edge));
    seq->resume.passing = 0;
}

/* Otherwise a long reply on a busy server would outlive the checkpoints of its own prompt. */
static void prompt_end_renew(scheduler *sched, const sequence *seq)
{
    const job_spec *spec = &seq->parent->spec;
    const uint32_t ends[] = {spec->prompt_count - 1, spec->message_ends.last};
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        if (ends[i] >= PAGE_TOKENS)
            checkpoint_use(&sched->cache, node_before(seq, ends[i] / PAGE_TOKENS),
                           rank_likely(seq));
    }
}

/* For the edges after `from`, up to `to`. Returns the last at which it made one, or 0. Nobody knows
 * where a sequence will end or be paused, so it also keeps one at the last edge that it passed. */
static uint32_t checkpoints_leave(scheduler *sched, sequence *seq, uint32_t from, uint32_t to)
{
    uint32_t made = 0;
    if (from < to && sequence_generated(seq) > 0)
        prompt_end_renew(sched, seq);
    for (uint32_t edge = from + 1; edge <= to && !(made && needs(sched)->recurrent); edge++) {
        checkpoint_rank rank = edge_wants(sched, seq, edge);
        if (!rank && edge == to && seq->parent->spec.keep != RETAIN_NONE &&
            edge_is_vacant(sched, seq, edge))
            rank = CHECKPOINT_PASSING;
        if (!rank)
            continue;
        passing_drop(sched, seq);
        if (checkpoint_make(&sched->cache, node_before(seq, edge), rank))
            made = edge;
        seq->resume.passing = rank == CHECKPOINT_PASSING ? edge : 0;
    }
    return made;
}

/* ---- Starting and stopping ---- */

void resume_hold(scheduler *sched, sequence *seq, uint32_t first, uint32_t end)
{
    resume_state *own = &seq->resume;
    if (needs(sched)->window_reach == 0)
        return;
    for (uint32_t index = own->window_first; index < own->window_end; index++) {
        if (index < first || index >= end)
            window_release(&sched->cache, seq->pages.ids[index]);
    }
    for (uint32_t index = first; index < end; index++) {
        if (index < own->window_first || index >= own->window_end)
            window_hold(&sched->cache, seq->pages.ids[index]);
    }
    own->window_first = first;
    own->window_end = end;
}

void resume_start(scheduler *sched, sequence *seq, uint32_t shared)
{
    seq->resume = (resume_state){.branch = shared};
    if (needs(sched)->recurrent)
        seq->resume.state = page_pool_take(&sched->cache.pools[POOL_RECURRENT]);
}

/* Each edge that it thinks likely renews the nearest checkpoint before it. The others on its path
 * grow old, which thins out those that a long conversation leaves behind. */
static void checkpoints_renew(scheduler *sched, const sequence *seq)
{
    checkpoint_rank owed = rank_likely(seq);
    for (uint32_t edge = seq->resume.settled / PAGE_TOKENS; edge > 0; edge--) {
        owed = MAX(owed, edge_rank(seq, edge));
        if (!owed || !state_before(sched, seq, edge)->rank)
            continue;
        checkpoint_use(&sched->cache, node_before(seq, edge), owed);
        owed = CHECKPOINT_NONE;
    }
}

void resume_stop(scheduler *sched, sequence *seq)
{
    if (checkpoints_are_needed(needs(sched)))
        checkpoints_renew(sched, seq);
    resume_hold(sched, seq, 0, 0);
    if (needs(sched)->recurrent)
        page_pool_give(&sched->cache.pools[POOL_RECURRENT], seq->resume.state);
    seq->resume = (resume_state){0};
}

/* ---- Resuming ---- */

uint32_t resume_position(const scheduler *sched, const sequence *seq)
{
    if (seq->computed >= seq->wanted || !checkpoints_are_needed(needs(sched)))
        return seq->computed;
    uint32_t edge = prefix_tree_written(&sched->cache, &seq->pages, seq->computed) / PAGE_TOKENS;
    if (edge > 0)
        edge = checkpoints_find(&sched->cache, node_before(seq, edge), edge,
                                seq->computed / PAGE_TOKENS);
    return MAX(seq->computed, edge * PAGE_TOKENS);
}

bool resume_should_wait(const scheduler *sched, const sequence *seq, uint32_t position)
{
    if (!checkpoints_are_needed(needs(sched)))
        return false;
    /* Copies run before the span that saves their source. */
    if (position > seq->computed && needs(sched)->recurrent &&
        state_before(sched, seq, position / PAGE_TOKENS)->made_step == sched->cache.step)
        return true;
    for (uint32_t i = 0; i < sched->running_count; i++) {
        const sequence *ahead = sched->running[i];
        uint32_t index = ahead->computed / PAGE_TOKENS;
        if (ahead->computed > position && !ahead->parent->paused &&
            index < MIN(ahead->pages.count, seq->pages.count) &&
            ahead->pages.ids[index] == seq->pages.ids[index] &&
            given_are_ready(ahead->parent->spec.given, ahead->computed))
            return true;
    }
    return false;
}

/* No two spans of a step store in one page, and a span saves recurrent state once at most. */
uint32_t resume_rows(const scheduler *sched, const sequence *seq, uint32_t position, uint32_t rows)
{
    if (!checkpoints_are_needed(needs(sched)))
        return rows;
    uint32_t saved = 0;
    for (uint32_t edge = position / PAGE_TOKENS + 1; (edge - 1) * PAGE_TOKENS < position + rows;
         edge++) {
        if (state_before(sched, seq, edge)->run_step == sched->cache.step)
            return MAX((edge - 1) * PAGE_TOKENS, position) - position;
        if (!needs(sched)->recurrent || edge * PAGE_TOKENS > position + rows ||
            !edge_wants(sched, seq, edge))
            continue;
        if (saved)
            return saved * PAGE_TOKENS - position;
        saved = edge;
    }
    return rows;
}

page_id resume_jump(scheduler *sched, sequence *seq, uint32_t position)
{
    uint32_t edge = position / PAGE_TOKENS;
    checkpoint_use(&sched->cache, node_before(seq, edge), CHECKPOINT_LIKELY);
    seq->resume.settled = position;
    return needs(sched)->recurrent ? state_before(sched, seq, edge)->state : PAGE_NONE;
}

/* ---- Spans ---- */

void resume_advance(scheduler *sched, sequence *seq, step_span *span)
{
    if (!checkpoints_are_needed(needs(sched)))
        return;
    uint32_t end = span->position + span->rows;
    uint32_t firm = MIN(end, seq->known);
    uint32_t from = seq->resume.settled / PAGE_TOKENS;
    uint32_t reach = needs(sched)->window_reach;
    resume_hold(sched, seq, from - MIN(from, reach), divide_up(end, PAGE_TOKENS));
    for (uint32_t edge = from + 1; reach > 0 && edge <= firm / PAGE_TOKENS; edge++)
        state_before(sched, seq, edge)->window_whole = true;
    for (uint32_t edge = span->position / PAGE_TOKENS + 1; edge <= divide_up(end, PAGE_TOKENS);
         edge++)
        state_before(sched, seq, edge)->run_step = sched->cache.step;
    uint32_t made = checkpoints_leave(sched, seq, from, firm / PAGE_TOKENS);
    if (needs(sched)->recurrent) {
        span->guessed = end - firm;
        span->accepted = span->position - seq->resume.settled;
        span->save_at = made * PAGE_TOKENS;
    }
    seq->resume.settled = firm;
}

uint32_t resume_table_length(const step_span *span, pool_kind pool)
{
    return pool == POOL_RECURRENT ? 2 : divide_up(span->position + span->rows, PAGE_TOKENS);
}

void resume_table_fill(const scheduler *sched, const sequence *seq, step_span *span, pool_kind pool,
                       page_id *table)
{
    uint32_t length = resume_table_length(span, pool);
    if (pool == POOL_PAGED) {
        memcpy(table, seq->pages.ids, length * sizeof *table);
        return;
    }
    memset(table, 0, length * sizeof *table);
    if (pool == POOL_WINDOW) {
        for (uint32_t index = seq->resume.window_first; index < length; index++)
            table[index] = sched->cache.checkpoints.nodes[seq->pages.ids[index]].window;
        return;
    }
    table[0] = seq->resume.state;
    if (span->save_at && !state_before(sched, seq, span->save_at / PAGE_TOKENS)->rank)
        span->save_at = 0;
    if (span->save_at)
        table[1] = state_before(sched, seq, span->save_at / PAGE_TOKENS)->state;
}
