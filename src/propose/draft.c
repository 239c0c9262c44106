#include "propose/draft.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numeric.h"
#include "propose/draft_pool.h"
#include "propose/model_guess.h"
#include "propose/step_cost.h"

#define STEP_ROWS COST_MAX_ROWS
#define NEAR_ROWS \
    8 /* A sequence that is further behind waits until the others have their guesses. */
#define TIME_MARGIN 1.2
#define TRIAL_MS 2000 /* A GPU that takes longer is not waited for. */

/* A sequence's part in one call. */
typedef struct {
    proposal *query;
    lane *path;
    uint32_t rows; /* In the step that is being run. */
    double chance; /* That all its guesses so far are accepted. */
    bool done;
} draft_query;

typedef struct {
    proposer base;
    draft_options options;
    const model *source;
    draft_runner runner;
    draft_pool pool;
    step_cost cost;
    step *work;
    float *padded; /* A row as wide as the target's vocabulary. */
    sampler_scratch *scratch;
    draft_query queries[STEP_ROWS];
    uint32_t query_count;
} drafter;

backend_options draft_backend_options(const model *source, const baton_options *target,
                                      uint32_t kv_tokens)
{
    return (backend_options){.tower = &source->tower,
                             .end_layer = source->tower.layer_count,
                             .limits = {.rows = STEP_ROWS,
                                        .outputs = STEP_ROWS,
                                        .pages = divide_up(kv_tokens, PAGE_TOKENS)},
                             .key_type = (kv_type)target->key_type,
                             .value_type = (kv_type)target->value_type};
}

/* ---- Steps ---- */

static uint32_t query_length(const draft_query *item)
{
    return item->query->subject->count + item->query->count;
}

static uint32_t query_backlog(const draft_query *item)
{
    return item->done ? 0 : query_length(item) - item->path->count;
}

static uint32_t rows_affordable(const drafter *self, double deadline_ms)
{
    double left_ms = (deadline_ms - clock_ms()) / TIME_MARGIN;
    uint32_t rows = 0;
    while (rows < STEP_ROWS && self->cost.ms[rows + 1] <= left_ms)
        rows++;
    return rows;
}

/* Sets each query's rows, out of `room`, and provides their pages. */
static step_counts rows_deal(drafter *self, uint32_t room)
{
    draft_query *end = self->queries + self->query_count;
    step_counts count = {0};
    for (draft_query *item = self->queries; item < end; item++)
        item->rows = 0;
    const uint32_t reaches[] = {NEAR_ROWS, UINT32_MAX};
    for (size_t pass = 0; pass < COUNT_OF(reaches) && count.rows == 0; pass++) {
        for (draft_query *item = self->queries; item < end; item++) {
            uint32_t rows = MIN(query_backlog(item), room - count.rows);
            if (rows == 0 || query_backlog(item) > reaches[pass])
                continue;
            item->done = !lane_grow(&self->pool, item->path, item->path->count + rows);
            if (item->done)
                continue;
            item->rows = rows;
            count.spans++;
            count.rows += rows;
            count.pages += divide_up(item->path->count + rows, PAGE_TOKENS);
        }
    }
    return count;
}

static void step_build(drafter *self, step_counts count)
{
    self->work->count = count;
    step_span *span = step_spans(self->work);
    baton_token *tokens = step_tokens(self->work);
    uint32_t table = 0;
    uint32_t short_context = self->source->tower.short_context;
    for (uint32_t i = 0; i < self->query_count; i++) {
        const draft_query *item = &self->queries[i];
        const proposal_subject *subject = item->query->subject;
        lane *path = item->path;
        if (item->rows == 0)
            continue;
        *span = (step_span){.sequence = i,
                            .position = path->count,
                            .rows = item->rows,
                            .outputs = item->rows == query_backlog(item),
                            .is_long = length_is_long(short_context, subject->count)};
        for (uint32_t group = 0; group < TOWER_MAX_GROUPS; group++)
            span->tables[group] = table;
        span_note_earlier(span++, path->tokens);
        for (uint32_t end = path->count + item->rows; path->count < end; path->count++) {
            if (path->count < subject->count)
                path->tokens[path->count] = subject->tokens[path->count];
            baton_token token = path->tokens[path->count];
            *tokens++ = (uint32_t)token < self->source->vocabulary_size ? token : 0;
        }
        uint32_t pages = divide_up(path->count, PAGE_TOKENS);
        memcpy(step_pages(self->work) + table, path->pages, pages * sizeof(page_id));
        table += pages;
    }
}

static step_outcome step_run(drafter *self, double deadline_ms, step_result *result)
{
    if (!mapped_files_check(self->source->files, &result->error))
        return STEP_FAILED;
    step_outcome outcome = draft_runner_run(&self->runner, self->work, deadline_ms, result);
    if (outcome == STEP_DONE)
        step_cost_learn(&self->cost, self->work->count.rows, result->timing.total_ms);
    return outcome;
}

/* False while a late step is out, or the stages are being formed again. */
static bool runner_is_ready(drafter *self)
{
    double late_ms;
    bool ready = draft_runner_is_ready(&self->runner, &late_ms);
    if (late_ms > 0)
        step_cost_learn(&self->cost, self->work->count.rows, late_ms);
    if (self->runner.state_lost)
        draft_pool_lose(&self->pool);
    self->runner.state_lost = false;
    return ready;
}

/* ---- Guesses ---- */

static void query_fail(draft_query *item, const baton_error *error)
{
    log_line(LOG_WARNING, "speculation: the draft model failed: %s", error->message);
    item->query->outcome = PROPOSAL_FAILED;
    item->path->count = item->path->agreed;
    item->done = true;
}

static void guess_add(drafter *self, draft_query *item, const float *logits)
{
    proposal *query = item->query;
    const model *source = self->source;
    uint32_t size = MIN(source->vocabulary_size, self->options.vocabulary_size);
    memcpy(self->padded, logits, size * sizeof *logits);
    baton_error error;
    if (!model_guess_add(query, item->path->tokens, self->padded, size, self->scratch,
                         &item->chance, &error)) {
        query_fail(item, &error);
        return;
    }
    item->done = model_guess_is_enough(query, item->chance) ||
                 query_length(item) > self->options.context ||
                 tokenizer_is_end(source->tokenizer, query->tokens[query->count - 1]);
}

/* False when there is no time or nothing to do, or the step is late or lost. */
static bool guesses_advance(drafter *self, double deadline_ms)
{
    step_counts count = rows_deal(self, rows_affordable(self, deadline_ms));
    if (count.rows == 0)
        return false;
    step_build(self, count);
    step_result result = {0};
    step_outcome outcome = step_run(self, deadline_ms, &result);
    if (outcome == STEP_PENDING || outcome == STEP_STATE_LOST)
        return false;
    const float *logits = result.logits;
    for (draft_query *item = self->queries; item < self->queries + self->query_count; item++) {
        if (item->rows > 0 && outcome == STEP_FAILED) {
            query_fail(item, &result.error);
        } else if (item->rows > 0 && query_backlog(item) == 0) {
            guess_add(self, item, logits);
            logits += tower_result_width(&self->source->tower);
        }
    }
    return true;
}

static void query_add(drafter *self, proposal *query)
{
    const proposal_subject *subject = query->subject;
    if (subject->count > self->options.context)
        return;
    digest scope =
        scope_at_length(subject->scope, self->source->tower.short_context, subject->count);
    if (query->state && !digest_equals(((lane *)query->state)->scope, scope)) {
        lane_give_back(&self->pool, query->state);
        query->state = NULL;
    }
    if (!query->state)
        query->state =
            lane_take(&self->pool, scope, subject->tokens, subject->count, subject->capacity);
    if (!query->state) {
        log_line(LOG_WARNING, "speculation: the draft model is out of memory");
        query->outcome = PROPOSAL_FAILED;
        return;
    }
    lane_rewind(&self->pool, query->state, subject->tokens, subject->count);
    self->queries[self->query_count++] = (draft_query){query, query->state, .chance = 1};
}

static void draft_propose(proposer *base, proposal *const *queries, uint32_t count,
                          double deadline_ms)
{
    drafter *self = (drafter *)base;
    if (!runner_is_ready(self))
        return;
    self->query_count = 0;
    for (uint32_t i = 0; i < MIN(count, STEP_ROWS); i++)
        query_add(self, queries[i]);
    /* The estimate may date from a busy moment, and only running would correct it. */
    if (rows_affordable(self, deadline_ms) == 0)
        step_cost_learn(&self->cost, 1, 0.8 * self->cost.ms[1]);
    while (guesses_advance(self, deadline_ms))
        continue;
    base->token_ms = self->cost.ms[MAX(self->query_count, 1)];
}

/* ---- Opening and closing ---- */

static void draft_leave(proposer *base, proposal *about, bool completed)
{
    (void)completed;
    if (about->state)
        lane_give_back(&((drafter *)base)->pool, about->state);
}

static void draft_sleep(proposer *base)
{
    draft_runner_sleep(&((drafter *)base)->runner);
}

static void draft_wake(proposer *base)
{
    baton_error error;
    if (!draft_runner_start(&((drafter *)base)->runner, &error))
        log_line(LOG_WARNING, "speculation: the draft model failed: %s", error.message);
}

static void draft_close(proposer *base)
{
    drafter *self = (drafter *)base;
    draft_runner_close(&self->runner);
    draft_pool_free(&self->pool);
    sampler_scratch_free(self->scratch);
    free(self->work);
    free(self->padded);
    free(self);
}

/* Runs one row twice: to see that the model works, and to time it once it is warm. */
static bool draft_try(drafter *self, baton_error *error)
{
    self->work->count = (step_counts){.spans = 1, .rows = 1, .pages = 1};
    *step_spans(self->work) = (step_span){.rows = 1, .outputs = 1};
    *step_tokens(self->work) = 0;
    *step_pages(self->work) = 0;
    if (!runner_is_ready(self))
        return true;
    step_result result = {0};
    double deadline_ms = clock_ms() + TRIAL_MS;
    step_outcome outcome = draft_runner_run(&self->runner, self->work, deadline_ms, &result);
    if (outcome == STEP_DONE)
        outcome = step_run(self, deadline_ms, &result);
    if (outcome == STEP_FAILED)
        *error = result.error;
    return outcome != STEP_FAILED;
}

static bool draft_prepare(drafter *self, baton_error *error)
{
    draft_options *options = &self->options;
    uint32_t pages = options->place.whole.limits.pages;
    options->context =
        MIN(MIN(options->context, self->source->trained_context), pages * PAGE_TOKENS);
    step_counts most = {.spans = STEP_ROWS,
                        .rows = STEP_ROWS,
                        .pages = STEP_ROWS * divide_up(options->context, PAGE_TOKENS)};
    self->work = malloc(step_bytes(most));
    self->padded = malloc(options->vocabulary_size * sizeof(float));
    self->scratch = sampler_scratch_create(options->vocabulary_size);
    if (!draft_pool_init(&self->pool, pages) || !self->work || !self->padded || !self->scratch)
        return error_no_memory(error);
    for (uint32_t token = 0; token < options->vocabulary_size; token++)
        self->padded[token] = -INFINITY;
    model_guess_priors(&self->base);
    step_cost_init(&self->cost);
    return draft_runner_start(&self->runner, error) && draft_try(self, error);
}

proposer *draft_open(const draft_options *options, baton_error *error)
{
    drafter *self = malloc(sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    *self = (drafter){.base = {.name = "draft",
                               .costly = true,
                               .propose = draft_propose,
                               .leave = draft_leave,
                               .sleep = draft_sleep,
                               .wake = draft_wake,
                               .close = draft_close},
                      .options = *options,
                      .source = options->place.source,
                      .runner = {.place = options->place}};
    if (draft_prepare(self, error))
        return &self->base;
    draft_close(&self->base);
    return NULL;
}
