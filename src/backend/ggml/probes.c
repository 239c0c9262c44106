#include "backend/ggml/probes.h"

#include "backend/ggml/translate.h"

typedef enum {
    PROBE_ROWS,
    PROBE_ENCODER,
    PROBE_GUESSES,
    PROBE_HEAD,
} probe_kind;

typedef struct {
    probe_kind kind;
    uint32_t spans; /* These three are cut down to the limits. */
    uint32_t rows;
    uint32_t outputs;
    bool varied; /* It has scattered pages, places, guessed and accepted rows, and checkpoints. */
} probe;

#define ALL UINT32_MAX

static const probe probes[] = {
    {PROBE_ROWS, 1, 1, 1, false},      {PROBE_ROWS, 1, ALL, ALL, false},
    {PROBE_ROWS, 1, ALL, 1, true},     {PROBE_ROWS, RUN_MAX_SPANS, 3, 1, true},
    {PROBE_ENCODER, 1, ALL, 0, false}, {PROBE_ENCODER, RUN_MAX_SPANS, 3, 0, true},
    {PROBE_GUESSES, 1, 1, 1, false},   {PROBE_GUESSES, RUN_MAX_SPANS, 1, 1, true},
    {PROBE_HEAD, 1, ALL, ALL, false},
};

size_t probe_count(void)
{
    return COUNT_OF(probes);
}

static bool probe_applies(probe_kind kind, const backend_options *options)
{
    const tower *model = options->tower;
    if (kind == PROBE_HEAD)
        return backend_holds_head(options);
    return model->layer_count > 0 && (kind != PROBE_ENCODER || model->feed == FEED_ENCODER_FIRST) &&
           (kind != PROBE_GUESSES || tower_guesses(model));
}

/* It ends as far on as the pool allows. */
static step_span span_of(probe shape, const backend_options *options)
{
    step_span span = {.rows = shape.rows, .outputs = shape.outputs};
    span.guess = shape.kind == PROBE_GUESSES;
    if (shape.kind == PROBE_ENCODER)
        span.boundary = span.rows;
    if (shape.kind == PROBE_ENCODER || options->tower->feed == FEED_WHOLE)
        return span;
    uint32_t pages = options->limits.pages;
    if (shape.varied) /* The most that are ever gathered. */
        pages = MAX(pages / MAX_SPARSENESS, UNIT_PAGES) - UNIT_PAGES;
    uint64_t tokens = (uint64_t)pages * PAGE_TOKENS;
    span.position = (uint32_t)(MAX(MIN(tokens, INT32_MAX), span.rows + 2) - span.rows);
    if (options->tower->feed == FEED_ENCODER_FIRST)
        span.boundary = MIN(span.position, options->limits.rows);
    if (shape.varied && !span.guess) {
        span.accepted = 1;
        span.guessed = span.rows > 1;
        span.save_at = span.position;
    }
    return span;
}

static bool steps_plan(batch *work, size_t index, buffer *memory)
{
    const backend_options *options = work->options;
    const tower *model = options->tower;
    probe shape = probes[index];
    uint32_t most_outputs = MAX(options->limits.outputs, 1);
    shape.rows = MIN(shape.rows, MAX(options->limits.rows, 1));
    shape.outputs = MIN(MIN(shape.outputs, shape.rows), most_outputs);
    shape.spans = MIN(MIN(shape.spans, MAX(options->limits.rows, 1) / shape.rows), most_outputs);
    if (!probe_applies(shape.kind, options))
        return batch_plan_head(work, NULL, 0, NULL);
    if (shape.kind == PROBE_HEAD)
        return batch_plan_head(work, NULL, shape.outputs, NULL);

    step_span span = span_of(shape, options);
    uint32_t length = (uint32_t)divide_up((size_t)span.position + span.rows, PAGE_TOKENS) + 1;
    uint32_t rows = shape.spans * shape.rows;
    step_counts count = {.spans = shape.spans,
                         .rows = rows,
                         .pages = length * model->group_count,
                         .places = shape.varied ? rows : 0};
    if (!buffer_reserve(memory, step_bytes(count)))
        return false;
    step *made = memset(memory->bytes, 0, step_bytes(count));
    made->count = count;
    for (uint32_t group = 0; group < model->group_count; group++) {
        uint32_t pages = MAX(limits_pages(options->limits, group_pool(&model->groups[group])), 1);
        span.tables[group] = group * length;
        page_id *table = step_pages(made) + span.tables[group];
        for (uint32_t i = 0; i < length; i++)
            table[i] = i % pages;
        if (shape.varied)
            table[span.position / PAGE_TOKENS] = pages - 1;
    }
    for (uint32_t i = 0; i < shape.spans; i++)
        step_spans(made)[i] = span;
    return batch_plan(work, made, NULL);
}

bool probe_plan(batch *work, size_t index, buffer *memory)
{
    uint32_t adapters = work->options->tower->adapter_count;
    if (!steps_plan(work, index, memory))
        return false;
    if (adapters > 0)
        batch_add_adapters(work, UINT64_MAX >> (64 - adapters));
    return !work->shape.failed;
}
