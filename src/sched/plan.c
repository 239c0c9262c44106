/* What the running sequences compute: building a step, and taking in its results. */
#include <assert.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "sched/scheduler.h"

/* Short inputs of an encoder are packed into steps of this many rows. */
#define ENCODER_STEP_ROWS 512

uint32_t scheduler_most_slots(const scheduler_options *options)
{
    return checkpoints_are_needed(&options->checkpoints)
               ? MAX(options->slots, options->pools_committed ? 1 : LEAST_STATE_SLOTS)
               : BATON_MAX_SLOTS;
}

/* The last prompt that a step takes may overrun the policy by a run that has to stay whole. */
static uint32_t most_prompt_rows(const scheduler_options *options)
{
    return chunk_policy_largest(&options->chunks) + options->longest_joined_run;
}

/* A sequence holds a window and a span, and a page more at each end. */
step_limits scheduler_pools(const scheduler_options *options, uint32_t slots)
{
    const checkpoint_options *kept = &options->checkpoints;
    step_limits pools = {.pages = divide_up(options->budget, PAGE_TOKENS)};
    uint64_t rows = most_prompt_rows(options) + 2 * options->step_outputs;
    uint64_t held = kept->window_reach + divide_up(rows, PAGE_TOKENS) + 2;
    if (kept->window_reach > 0)
        pools.window_pages =
            MIN(pools.pages, slots * held + kept->limit_bytes / MAX(kept->window_bytes, 1));
    if (kept->recurrent)
        pools.recurrent_pages =
            slots + MIN(pools.pages, kept->limit_bytes / MAX(kept->recurrent_bytes, 1));
    return pools;
}

step_limits scheduler_limits(const scheduler_options *options)
{
    step_limits limits = scheduler_pools(options, scheduler_most_slots(options));
    limits.rows = most_prompt_rows(options) + options->step_outputs;
    if (options->longest_whole > 0)
        limits.rows = MAX(limits.rows, MAX(options->longest_whole, ENCODER_STEP_ROWS));
    limits.outputs = options->step_outputs;
    return limits;
}

uint32_t plan_most_spans(const scheduler_options *options)
{
    return 2 * options->step_outputs;
}

bool plan_init(plan *batch, const scheduler_options *options, uint32_t context)
{
    uint32_t spans = plan_most_spans(options);
    step_counts most = {.spans = spans,
                        .copies = (spans + options->step_outputs) * options->state_groups,
                        .rows = scheduler_limits(options).rows,
                        .pages = spans * POOL_COUNT * (divide_up(context, PAGE_TOKENS) + 1)};
    most.places = options->given_width > 0 ? most.rows : 0;
    most.given_floats = most.rows * options->given_width;
    *batch = (plan){.work = malloc(step_bytes(most)),
                    .generations = calloc(most.spans, sizeof *batch->generations),
                    .copies = calloc(most.copies, sizeof *batch->copies)};
    return batch->work && batch->generations && batch->copies;
}

void plan_free(plan *batch)
{
    free(batch->work);
    free(batch->generations);
    free(batch->copies);
}

/* ---- Choosing ---- */

/* Sequences that want rows, to be served by rising key, and in order of age among equals. */
typedef struct {
    struct {
        sequence *seq;
        uint64_t key;
    } items[BATON_MAX_SLOTS];
    uint32_t count;
} ready_list;

static void ready_list_add(ready_list *waiting, sequence *seq, uint64_t key)
{
    uint32_t at = waiting->count++;
    for (; at > 0 && waiting->items[at - 1].key > key; at--)
        waiting->items[at] = waiting->items[at - 1];
    waiting->items[at].seq = seq;
    waiting->items[at].key = key;
}

static void sequence_skip(sequence *seq, uint32_t position)
{
    seq->computed = position;
    if (seq->computed > seq->reached) {
        seq->cached += seq->computed - seq->reached;
        seq->reached = seq->computed;
    }
}

/* Skips what the cache has, or what others have computed in the pages that it shares. One that
 * needs a checkpoint for that waits until it has a span. */
static void sequence_catch_up(const scheduler *sched, sequence *seq)
{
    if (seq->computed < seq->wanted && !checkpoints_are_needed(&sched->options.checkpoints))
        sequence_skip(seq, prefix_tree_written(&sched->cache, &seq->pages, seq->computed));
}

uint32_t scheduler_streams(const scheduler *sched)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < sched->running_count; i++) {
        const sequence *seq = sched->running[i];
        count += !seq->parent->paused && sequence_phase(seq) == BATON_SLOT_DECODE;
    }
    return count;
}

/* Decodes go by who has waited longest, which matters when a step cannot hold them all. Prompts
 * go by age and by length in alternate steps: a short one is not stuck behind a long one, and
 * short ones cannot starve a long one. */
static void ready_lists_form(scheduler *sched, ready_list *decodes, ready_list *prompts,
                             step_load *load)
{
    decodes->count = 0;
    prompts->count = 0;
    load->streams_running = sched->disk.found; /* A restore advances only between steps. */
    for (uint32_t i = 0; i < sched->running_count; i++) {
        sequence *seq = sched->running[i];
        if (seq->parent->paused || seq->restoring)
            continue;
        sequence_catch_up(sched, seq);
        load->streams_running |= sequence_phase(seq) == BATON_SLOT_DECODE;
        if (sequence_needs_encoding(seq))
            continue;
        if (sequence_is_caught_up(seq))
            ready_list_add(decodes, seq, seq->planned_step);
        else if (seq->computed < seq->known)
            ready_list_add(prompts, seq,
                           sched->cache.step % 2 ? 0 : seq->known - resume_position(sched, seq));
    }
    if (sched->options.lanes > 1) {
        uint32_t streams = MAX(scheduler_streams(sched), decodes->count);
        decodes->count = MIN(decodes->count, divide_up(streams, sched->options.lanes));
    }
}

/* ---- Building ---- */

typedef struct {
    scheduler *sched;
    plan *batch;
    step_counts count;
    uint32_t outputs_left;
} builder;

static void span_add(builder *build, sequence *seq, uint32_t rows)
{
    scheduler *sched = build->sched;
    plan *batch = build->batch;
    uint32_t end = seq->computed + rows;
    uint32_t first_output = MAX(seq->computed, seq->wanted);
    step_span span = {.sequence = seq->slot,
                      .position = seq->computed,
                      .rows = rows,
                      .outputs = end > first_output ? end - first_output : 0,
                      .boundary = seq->parent->spec.boundary,
                      .adapters = seq->parent->spec.adapters,
                      .is_long = length_is_long(sched->options.short_context, seq->known)};
    /* A draft's position counts as written only once the draft is accepted. */
    prefix_tree_write(&sched->cache, &seq->pages, seq->tokens, seq->computed, MIN(end, seq->known));
    resume_advance(sched, seq, &span);
    batch->generations[build->count.spans] = sched->slots[seq->slot].generation;
    step_spans(batch->work)[build->count.spans++] = span;
    build->count.rows += rows;
    build->outputs_left -= span.outputs;
    batch->load.rows += rows;
    batch->load.work += chunk_policy_work(&sched->options.chunks, seq->computed, rows);
    seq->computed = end;
    seq->reached = MAX(seq->reached, MIN(end, seq->known));
    seq->planned_step = sched->cache.step;
}

/* Drafts get the outputs that are spare, and never take a page from another sequence. */
static void decodes_add(builder *build, const ready_list *decodes, uint32_t outputs)
{
    uint32_t count = MIN(decodes->count, outputs);
    uint32_t spare = outputs - count;
    uint32_t short_context = build->sched->options.short_context;
    for (uint32_t i = 0; i < count; i++) {
        sequence *seq = decodes->items[i].seq;
        seq->drafted = MIN(seq->drafted, spare);
        if (seq->known <= short_context) /* A row beyond that would belong to a long sequence. */
            seq->drafted = MIN(seq->drafted, short_context - seq->known);
        if (!prefix_tree_extend(&build->sched->cache, &seq->pages, seq->known + seq->drafted))
            seq->drafted = seq->pages.count * PAGE_TOKENS - seq->known;
        spare -= seq->drafted;
        span_add(build, seq, 1 + seq->drafted);
    }
    build->batch->decode_count = count;
}

/* True if it lacks some, which are then asked for. */
static bool given_await(scheduler *sched, const sequence *seq, uint32_t position)
{
    if (given_are_ready(seq->parent->spec.given, position))
        return false;
    given_demand(seq->parent->spec.given, position);
    sched->wants_given_rows = true;
    return true;
}

static uint32_t runs_keep_whole(const scheduler *sched, const sequence *seq, uint32_t position,
                                uint32_t rows, bool may_grow)
{
    return sched->options.longest_joined_run > 0
               ? given_fit_span(seq->parent->spec.given, position, rows, may_grow)
               : rows;
}

static uint32_t prompt_rows(const builder *build, const sequence *seq, uint32_t position)
{
    if (given_await(build->sched, seq, position))
        return 0;
    uint32_t rows = chunk_policy_rows(&build->sched->options.chunks, &seq->chunks,
                                      &build->batch->load, position, seq->known - position);
    uint32_t without_output = seq->wanted > position ? seq->wanted - position : 0;
    rows = MIN(rows, without_output + build->outputs_left);
    return runs_keep_whole(build->sched, seq, position, rows, true);
}

static void copies_add(builder *build, pool_kind pool, page_id from, page_id to)
{
    const scheduler_options *options = &build->sched->options;
    for (uint32_t group = 0; group < options->state_groups; group++) {
        if (options->group_pools[group] == pool)
            build->batch->copies[build->count.copies++] = (step_copy){group, from, to};
    }
}

/* Starts its next page from a copy, where that helps. False when it should sit this step out. */
static bool page_borrow(builder *build, sequence *seq)
{
    scheduler *sched = build->sched;
    page_id page = seq->pages.ids[seq->computed / PAGE_TOKENS];
    page_id source = PAGE_NONE;
    borrow_outcome outcome = prefix_tree_borrow(&sched->cache, page, &source);
    if (outcome == BORROW_COPY) {
        copies_add(build, POOL_PAGED, source, page);
        sequence_catch_up(sched, seq);
    }
    return outcome != BORROW_LATER;
}

/* Returns its rows in this step. */
static uint32_t prompt_borrow(builder *build, sequence *seq)
{
    sequence_catch_up(build->sched, seq);
    if (prompt_rows(build, seq, seq->computed) == 0 || !page_borrow(build, seq))
        return 0;
    return prompt_rows(build, seq, seq->computed);
}

/* Starts from a checkpoint, where that helps. Returns its rows in this step. */
static uint32_t prompt_resume(builder *build, sequence *seq)
{
    scheduler *sched = build->sched;
    uint32_t position = resume_position(sched, seq);
    uint32_t rows = resume_rows(sched, seq, position, prompt_rows(build, seq, position));
    rows = runs_keep_whole(sched, seq, position, rows, false);
    if (rows == 0 || resume_should_wait(sched, seq, position))
        return 0;
    if (position > seq->computed) {
        copies_add(build, POOL_RECURRENT, resume_jump(sched, seq, position), seq->resume.state);
        sequence_skip(seq, position);
    }
    return rows;
}

static void prompts_add(builder *build, const ready_list *prompts)
{
    const scheduler_options *options = &build->sched->options;
    uint32_t room = plan_most_spans(options) - build->count.spans;
    for (uint32_t i = 0; i < prompts->count && room > 0; i++) {
        sequence *seq = prompts->items[i].seq;
        bool resumes = checkpoints_are_needed(&options->checkpoints);
        uint32_t rows = resumes ? prompt_resume(build, seq) : prompt_borrow(build, seq);
        /* One that waits for another further down the list must not take its place. */
        room -= rows > 0 || !resumes;
        if (rows == 0)
            continue;
        span_add(build, seq, rows);
        build->batch->load.prompt_rows += rows;
        seq->chunks.chunks++;
    }
}

/* Packs encoders' inputs, the oldest first. A choice that can take its input's state from another
 * joins the prompts instead. One that has only a part of it computes it all again, which rewrites
 * that part with the same bits. */
static void inputs_add(builder *build, ready_list *prompts)
{
    scheduler *sched = build->sched;
    uint32_t most = sched->options.step_outputs;
    for (uint32_t i = 0; i < sched->running_count && most > 0; i++) {
        sequence *seq = sched->running[i];
        uint32_t rows = seq->parent->spec.whole;
        bool fits = (build->count.rows == 0 || build->count.rows + rows <= ENCODER_STEP_ROWS) &&
                    rows - MIN(rows, seq->wanted) <= build->outputs_left;
        if (seq->parent->paused || seq->restoring || !sequence_needs_encoding(seq) ||
            given_await(sched, seq, 0) || !fits)
            continue;
        sequence_catch_up(sched, seq);
        if (sequence_needs_encoding(seq) && !page_borrow(build, seq))
            continue;
        most--;
        if (!sequence_needs_encoding(seq)) {
            ready_list_add(prompts, seq, 0);
            continue;
        }
        seq->computed = 0;
        span_add(build, seq, rows);
        build->batch->load.prompt_rows += rows;
    }
}

/* The groups of one pool share a table. */
static void tables_add(const scheduler *sched, const sequence *seq, step *work, step_span *span)
{
    const scheduler_options *options = &sched->options;
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++) {
        bool used = false;
        for (uint32_t group = 0; group < options->state_groups; group++) {
            if (options->group_pools[group] != pool)
                continue;
            span->tables[group] = work->count.pages;
            used = true;
        }
        if (!used)
            continue;
        resume_table_fill(sched, seq, span, pool, step_pages(work) + work->count.pages);
        work->count.pages += resume_table_length(span, pool);
    }
}

static given_runs span_given(const scheduler *sched, const step_span *span)
{
    return sched->slots[span->sequence].holder->parent->spec.given;
}

/* Completes the counts, and fills in what given rows add to a step. Its tokens are there already.
 */
static void given_add(const scheduler *sched, step *work)
{
    const step_span *spans = step_spans(work), *end = spans + work->count.spans;
    size_t width = sched->options.given_width;
    for (const step_span *span = spans; span < end; span++) {
        work->count.given_floats += given_count_rows(span_given(sched, span), span) * width;
        if (given_have_grids(span_given(sched, span)))
            work->count.places = work->count.rows;
    }
    step_place *place = step_places(work);
    float *given = step_given(work);
    for (step_span *span = step_spans(work); span < end; span++) {
        for (uint32_t age = 1; age <= MIN(SPAN_HISTORY, span->position); age++)
            span->earlier_places[age - 1] =
                given_place_of(span_given(sched, span), span->position - age);
        given = given_copy_rows(span_given(sched, span), span, width, given);
        for (uint32_t row = 0; work->count.places > 0 && row < span->rows; row++)
            *place++ = given_place_of(span_given(sched, span), span->position + row);
    }
}

/* The spans are in place already, since they come first whatever the counts. */
static void step_complete(const builder *build)
{
    step *work = build->batch->work;
    work->count = build->count;
    memcpy(step_copies(work), build->batch->copies, work->count.copies * sizeof(step_copy));
    baton_token *tokens = step_tokens(work);
    for (uint32_t i = 0; i < work->count.spans; i++) {
        step_span *span = &step_spans(work)[i];
        const sequence *seq = build->sched->slots[span->sequence].holder;
        span_note_earlier(span, seq->tokens);
        memcpy(tokens, seq->tokens + span->position, span->rows * sizeof *tokens);
        tokens += span->rows;
    }
    given_add(build->sched, work);
    for (uint32_t i = 0; i < work->count.spans; i++) {
        step_span *span = &step_spans(work)[i];
        tables_add(build->sched, build->sched->slots[span->sequence].holder, work, span);
    }
}

void scheduler_draft(sequence *seq, const baton_token *tokens, uint32_t count)
{
    assert(sequence_is_caught_up(seq) && !sequence_is_scoring(seq));
    /* The last row yields a token of its own, which must be within the allowance too. */
    uint32_t left = sequence_tokens_left(seq);
    seq->drafted = left > 0 ? MIN(MIN(count, seq->draft_limit), left - 1) : 0;
    memcpy(seq->tokens + seq->known, tokens, seq->drafted * sizeof *tokens);
}

/* Oldest first, and before any span is built, since growing may send others back to wait. */
static void pages_provide(scheduler *sched, double now_ms)
{
    for (uint32_t i = 0; i < sched->running_count;) {
        uint32_t count = sched->running_count;
        if (!sched->running[i]->parent->paused)
            scheduler_grow(sched, sched->running[i], now_ms);
        i = sched->running_count == count ? i + 1 : 0;
    }
}

bool scheduler_plan(scheduler *sched, plan *batch, double now_ms)
{
    ready_list decodes;
    ready_list prompts;
    builder build = {sched, batch, .outputs_left = sched->options.step_outputs};
    batch->load = (step_load){0};
    sched->cache.step++;
    pages_provide(sched, now_ms);
    transfers_plan_imports(sched, &batch->moves);
    ready_lists_form(sched, &decodes, &prompts, &batch->load);
    /* Encoders' inputs have steps of their own, which take turns with the others. */
    if (sched->options.longest_whole > 0 &&
        (!sched->encoded_last || decodes.count + prompts.count == 0))
        inputs_add(&build, &prompts);
    sched->encoded_last = build.count.spans > 0;
    batch->decode_count = 0;
    if (!sched->encoded_last) {
        decodes_add(&build, &decodes, build.outputs_left - (prompts.count > 0));
        prompts_add(&build, &prompts);
    }
    step_complete(&build);
    transfers_plan_exports(sched, batch->work, &batch->moves);
    if (build.count.spans > 0 || batch->moves.count > 0)
        return true;
    sched->cache.step--;
    return false;
}

/* ---- Guesses ---- */

bool scheduler_provide_guess(scheduler *sched, guess_row row)
{
    assert(sequence_is_caught_up(row.seq) && sched->options.checkpoints.window_reach == 0);
    return row.number <= sequence_tokens_left(row.seq) &&
           prefix_tree_extend(&sched->cache, &row.seq->pages, row.seq->computed + row.number);
}

void scheduler_plan_guesses(scheduler *sched, plan *batch, const guess_row *rows, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        sequence *seq = rows[i].seq;
        uint32_t position = seq->computed + rows[i].number - 1;
        seq->tokens[position] = rows[i].token;
        batch->generations[i] = sched->slots[seq->slot].generation;
        step_spans(batch->work)[i] = (step_span){
            .sequence = seq->slot,
            .position = position,
            .rows = 1,
            .outputs = 1,
            .accepted =
                sched->options.checkpoints.recurrent ? seq->computed - seq->resume.settled : 0,
            .adapters = seq->parent->spec.adapters,
            .guess = rows[i].number};
    }
    step_complete(&(builder){sched, batch, .count = {.spans = count, .rows = count}});
    batch->moves.count = 0;
    transfers_plan_exports(sched, batch->work, &batch->moves);
}

void scheduler_end_guesses(scheduler *sched, sequence *seq)
{
    prefix_tree_trim(&sched->cache, &seq->pages, seq->known + seq->drafted);
}

/* ---- Results ---- */

sequence *scheduler_span_owner(const scheduler *sched, const plan *batch, uint32_t span)
{
    const slot *place = &sched->slots[step_spans(batch->work)[span].sequence];
    return place->generation == batch->generations[span] ? place->holder : NULL;
}

void scheduler_learn(scheduler *sched, const plan *batch, step_timing timing)
{
    if (batch->load.prompt_rows == 0)
        return;
    chunk_policy_learn(&sched->options.chunks, &batch->load, timing);
    for (uint32_t span = batch->decode_count; span < batch->work->count.spans; span++) {
        sequence *seq = scheduler_span_owner(sched, batch, span);
        if (seq)
            chunk_state_learn(&seq->chunks, &sched->options.chunks, batch->load.rows, timing);
    }
}

bool scheduler_commit(scheduler *sched, sequence *seq, baton_token token)
{
    assert(seq->wanted < seq->computed);
    if (sequence_is_scoring(seq)) {
        seq->wanted++;
        sched->may_admit |= !sequence_is_scoring(seq); /* The other choices waited for this. */
        return true;
    }
    assert(sequence_tokens_left(seq) > 0);
    bool accepted = seq->drafted > 0 && seq->tokens[seq->known] == token;
    seq->wanted = seq->known;
    seq->tokens[seq->known++] = token;
    if (accepted) {
        seq->drafted--;
        prefix_tree_write(&sched->cache, &seq->pages, seq->tokens, seq->wanted, seq->known);
    } else {
        seq->drafted = 0;
        seq->computed = seq->wanted;
        resume_hold(sched, seq, seq->resume.window_first,
                    MIN(seq->resume.window_end, divide_up(seq->known, PAGE_TOKENS)));
        prefix_tree_trim(&sched->cache, &seq->pages, seq->known);
    }
    seq->reached = seq->wanted;
    return accepted;
}
