#include "support/simulated_executor.h"

#include <stdlib.h>

#include "base/numeric.h"
#include "support/testing.h"

#define LAYERS 2
#define MAX_DEPTH 8

typedef struct {
    uint32_t values[LAYERS][PAGE_TOKENS];
    uint64_t written_run[PAGE_TOKENS];
} simulated_page;

typedef struct {
    uint32_t state;
    uint32_t guessed[RECURRENT_MAX_GUESSES]; /* Neither copied nor saved. */
    uint64_t written_run;
} simulated_state;

typedef struct {
    executor base;
    tower model; /* Only its groups. */
    step_limits limits;
    uint32_t losses;
    random_source random;
    struct submission {
        const step *work;
        const page_moves *moves;
    } queue[MAX_DEPTH];
    uint32_t queued;
    uint64_t runs;
    simulated_page *pages;
    simulated_page *windows; /* Only the first layer of each. */
    simulated_state *states;
    uint32_t *stream; /* By row. */
    float *logits;
} simulated_executor;

static uint32_t embed(uint32_t position, baton_token token, bool is_long)
{
    return mix64((uint64_t)position << 32 | (uint32_t)token) + is_long;
}

static float logit_of(uint32_t stream)
{
    return (float)(stream >> 8);
}

static uint32_t recur(uint32_t state, uint32_t stream)
{
    return mix64((uint64_t)state << 32 | stream);
}

float simulated_history_push(simulated_history *history, baton_token token)
{
    uint32_t stream = embed(history->count++, token, history->is_long);
    if (history->shape.window) {
        uint32_t *oldest = &history->recent[history->count % history->shape.window];
        history->recent_sum += stream - *oldest;
        *oldest = stream;
        stream = mix64(history->recent_sum);
    }
    if (history->shape.recurrent)
        stream = history->state = recur(history->state, stream);
    for (int level = 0; level < LAYERS; level++)
        stream = mix64(history->sums[level] += stream);
    return logit_of(stream);
}

static simulated_page *page_at(const simulated_executor *self, const step *work,
                               const step_span *span, uint32_t group, uint32_t position)
{
    page_id page = step_pages(work)[span->tables[group] + position / PAGE_TOKENS];
    return group == 0 ? &self->pages[page] : &self->windows[page];
}

static void layer_store(simulated_executor *self, const step *work, uint32_t group, int level)
{
    const uint32_t *stream = self->stream;
    self->runs++;
    for (const step_span *span = step_spans(work); span < step_spans(work) + work->count.spans;
         span++) {
        for (uint32_t position = span->position; position < span->position + span->rows;
             position++) {
            simulated_page *page = page_at(self, work, span, group, position);
            require(page->written_run[position % PAGE_TOKENS] != self->runs);
            page->written_run[position % PAGE_TOKENS] = self->runs;
            page->values[level][position % PAGE_TOKENS] = *stream++;
        }
    }
}

static void window_run(simulated_executor *self, const step *work, uint32_t group)
{
    uint32_t *stream = self->stream;
    layer_store(self, work, group, 0);
    for (const step_span *span = step_spans(work); span < step_spans(work) + work->count.spans;
         span++) {
        for (uint32_t end = span->position; end < span->position + span->rows; end++) {
            uint32_t sum = 0;
            for (uint32_t at = group_first_visible(&self->model.groups[group], end); at <= end;
                 at++)
                sum += page_at(self, work, span, group, at)->values[0][at % PAGE_TOKENS];
            *stream++ = mix64(sum);
        }
    }
}

static simulated_state *state_claim(simulated_executor *self, page_id page)
{
    require(self->states[page].written_run != self->runs);
    self->states[page].written_run = self->runs;
    return &self->states[page];
}

static void recurrence_run(simulated_executor *self, const step *work, uint32_t group)
{
    uint32_t *stream = self->stream;
    self->runs++;
    for (const step_span *span = step_spans(work); span < step_spans(work) + work->count.spans;
         span++) {
        const page_id *table = step_pages(work) + span->tables[group];
        simulated_state *own = state_claim(self, table[0]);
        uint32_t first = span->position - span->accepted;
        uint32_t firm = span->position + span->rows - span->guessed;
        uint32_t state = first == 0 ? 0 : own->state;
        for (uint32_t at = first; at < span->position + span->rows; at++) {
            uint32_t input = at < span->position ? own->guessed[at - first] : *stream;
            state = recur(state, input);
            if (at >= span->position)
                *stream++ = state;
            if (at < firm)
                own->state = state;
            else
                own->guessed[at - firm] = input;
            if (at + 1 == span->save_at)
                state_claim(self, table[1])->state = state;
        }
    }
}

static void layer_attend(simulated_executor *self, const step *work, int level)
{
    uint32_t *stream = self->stream;
    for (const step_span *span = step_spans(work); span < step_spans(work) + work->count.spans;
         span++) {
        uint32_t sum = 0;
        uint32_t position = 0;
        for (; position + PAGE_TOKENS <= span->position; position += PAGE_TOKENS) {
            const uint32_t *values = page_at(self, work, span, 0, position)->values[level];
            for (int i = 0; i < PAGE_TOKENS; i++)
                sum += values[i];
        }
        while (position < span->position + span->rows) {
            const uint32_t *values = page_at(self, work, span, 0, position)->values[level];
            uint32_t end = MIN(position + PAGE_TOKENS, span->position + span->rows);
            for (; position < end; position++) {
                sum += values[position % PAGE_TOKENS];
                if (position >= span->position)
                    *stream++ = mix64(sum);
            }
        }
    }
}

/* The bytes of a page that are copied and saved. */
static void *contents_of(simulated_executor *self, pool_kind pool, page_id page)
{
    require(page < limits_pages(self->limits, pool));
    return pool == POOL_RECURRENT ? (void *)&self->states[page].state
           : pool == POOL_WINDOW  ? self->windows[page].values
                                  : self->pages[page].values;
}

static void step_run(simulated_executor *self, const step *work)
{
    const step_span *spans = step_spans(work);
    require(step_check(work, &self->model, self->limits, NULL));
    require(work->count.spans > 0 || work->count.copies == 0 || self->model.group_count == 1);
    for (uint32_t i = 0; i < work->count.copies; i++) {
        step_copy copy = step_copies(work)[i];
        pool_kind pool = group_pool(&self->model.groups[copy.group]);
        require(copy.from != copy.to);
        memcpy(contents_of(self, pool, copy.to), contents_of(self, pool, copy.from),
               self->base.pool_bytes[pool]);
    }
    uint32_t row = 0;
    for (uint32_t i = 0; i < work->count.spans; i++) {
        require(spans[i].rows > 0 && spans[i].outputs <= spans[i].rows);
        require(row + spans[i].rows <= MIN(work->count.rows, self->limits.rows));
        for (uint32_t at = 0; at < spans[i].rows; at++, row++)
            self->stream[row] =
                embed(spans[i].position + at, step_tokens(work)[row], spans[i].is_long);
    }
    if (step_is_guess(work)) { /* What it stores is of no use to any ordinary row. */
        layer_store(self, work, 0, LAYERS - 1);
        return;
    }
    for (uint32_t group = 1; group < self->model.group_count; group++) {
        if (self->model.groups[group].kind == STATE_WINDOW)
            window_run(self, work, group);
        else
            recurrence_run(self, work, group);
    }
    for (int level = 0; level < LAYERS; level++) {
        layer_store(self, work, 0, level);
        layer_attend(self, work, level);
    }
    uint32_t outputs = 0;
    uint32_t end = 0;
    for (uint32_t i = 0; i < work->count.spans; i++) {
        end += spans[i].rows;
        require(outputs + spans[i].outputs <= self->limits.outputs);
        for (row = end - spans[i].outputs; row < end; row++)
            self->logits[outputs++] = logit_of(self->stream[row]);
    }
}

static void moves_make(simulated_executor *self, const page_moves *moves)
{
    size_t size = self->base.page_bytes;
    for (const struct page_move *move = moves->items; move < moves->items + moves->count; move++) {
        void *page = contents_of(self, move->pool, move->page);
        void *staged = moves->staging + move->transfer * size;
        if (!move->import)
            memset(staged, 0, size);
        memcpy(move->import ? page : staged, move->import ? staged : page,
               self->base.pool_bytes[move->pool]);
    }
}

static void simulated_submit(executor *base, const step *work, const page_moves *moves)
{
    simulated_executor *self = (simulated_executor *)base;
    require(self->queued < base->depth);
    self->queue[self->queued++] = (struct submission){work, moves};
}

static step_outcome simulated_poll(executor *base, step_result *result)
{
    simulated_executor *self = (simulated_executor *)base;
    require(self->queued > 0);
    uint32_t luck = random_below(&self->random, 1000);
    if (luck >= 800)
        return STEP_PENDING;
    if (luck < self->losses) {
        memset(self->pages, 0, self->limits.pages * sizeof *self->pages);
        memset(self->windows, 0, self->limits.window_pages * sizeof *self->windows);
        memset(self->states, 0, self->limits.recurrent_pages * sizeof *self->states);
        self->queued = 0;
        return STEP_STATE_LOST;
    }
    const step *work = self->queue[0].work;
    moves_make(self, self->queue[0].moves);
    for (uint32_t i = 1; i < self->queued; i++)
        self->queue[i - 1] = self->queue[i];
    self->queued--;
    step_run(self, work);
    double compute_ms = 2 + work->count.rows * (1 + random_float(&self->random) / 2);
    result->logits = self->logits;
    result->timing = (step_timing){compute_ms, compute_ms * luck / 400, .total_ms = compute_ms};
    return STEP_DONE;
}

static void simulated_discard(executor *base, pool_kind pool, page_id page)
{
    simulated_executor *self = (simulated_executor *)base;
    require(self->queued == 0);
    memset(contents_of(self, pool, page), 0, base->pool_bytes[pool]);
}

static void simulated_close(executor *base)
{
    simulated_executor *self = (simulated_executor *)base;
    free(self->pages);
    free(self->windows);
    free(self->states);
    free(self->stream);
    free(self->logits);
    free(self);
}

executor *simulated_executor_open(step_limits limits, uint32_t depth, uint32_t losses,
                                  uint64_t seed)
{
    simulated_executor *self = malloc(sizeof *self);
    require(self && depth <= MAX_DEPTH);
    *self = (simulated_executor){
        .base = {depth, sizeof self->pages->values, simulated_submit, simulated_poll,
                 simulated_discard, simulated_close,
                 .pool_bytes = {sizeof self->pages->values, sizeof self->pages->values[0],
                                sizeof self->states->state}},
        .model = {.groups = {{.kind = STATE_PAGED}}, .group_count = 1},
        .limits = limits,
        .losses = losses,
        .random = {seed},
        .pages = calloc(limits.pages, sizeof *self->pages),
        .windows = calloc(limits.window_pages + 1, sizeof *self->windows),
        .states = calloc(limits.recurrent_pages + 1, sizeof *self->states),
        .stream = calloc(limits.rows, sizeof *self->stream),
        .logits = calloc(limits.outputs, sizeof *self->logits),
    };
    require(self->pages && self->windows && self->states && self->stream && self->logits);
    return &self->base;
}

void simulated_executor_shape(executor *interface, simulated_shape shape)
{
    tower *model = &((simulated_executor *)interface)->model;
    require(shape.window <= SIMULATED_MAX_WINDOW);
    if (shape.window)
        model->groups[model->group_count++] = (state_group){STATE_WINDOW, shape.window};
    if (shape.recurrent)
        model->groups[model->group_count++] = (state_group){STATE_RECURRENT, 0};
}
