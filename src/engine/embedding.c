#include "engine/embedding.h"

#include <math.h>
#include <stdlib.h>

#include "base/exp.h"
#include "base/monitor.h"
#include "base/numeric.h"
#include "engine/engine.h"

struct embedding_batch {
    uint32_t dimensions;
    bool normalise;
    float vectors[];
};

/* ---- Running ---- */

/* False if the model's output is not finite. */
static bool vector_keep(const embedding_batch *batch, baton_purpose purpose, const float *row,
                        float *vector)
{
    double squares = 0;
    for (size_t i = 0; i < batch->dimensions; i++)
        squares += (double)row[i] * row[i];
    if (!isfinite(squares))
        return false;
    double length = batch->normalise && squares > 0 ? sqrt(squares) : 1;
    for (size_t i = 0; i < batch->dimensions; i++)
        vector[i] = (float)(row[i] / length);
    if (purpose == BATON_PURPOSE_RERANK && batch->normalise)
        vector[0] = 1 / (1 + exp_f32(-row[0]));
    return true;
}

static void input_finish(baton_engine *engine, sequence *seq, const float *row)
{
    baton_request *request = seq->parent->owner;
    embedding_batch *batch = request->batch;
    size_t input = seq->parent->spec.number;
    if (!vector_keep(batch, engine->info.purpose, row,
                     batch->vectors + input * batch->dimensions)) {
        baton_error error;
        error_fill(&error, BATON_ERROR_INTERNAL, NULL,
                   "The model's output for input %zu is not finite; its weights may be damaged.",
                   input);
        request_fail(request, &error);
        return;
    }
    request_complete(request, seq);
}

void embedding_commit(baton_engine *engine, const plan *batch, const float *rows)
{
    for (uint32_t span = 0; span < batch->work->count.spans; span++) {
        if (step_spans(batch->work)[span].outputs == 0)
            continue;
        sequence *seq = scheduler_span_owner(&engine->sched, batch, span);
        if (seq)
            input_finish(engine, seq, rows);
        rows += engine->info.dimensions;
    }
}

const float *embedding_vectors(const embedding_batch *batch)
{
    return batch->vectors;
}

/* ---- Building ---- */

void baton_embed_params_init(const baton_engine *engine, baton_embed_params *params)
{
    *params = (baton_embed_params){.normalise = engine->source->normalises};
}

static const char *inputs_field(const baton_embed_params *params)
{
    return params->query ? "documents" : "input";
}

static bool params_check(const baton_info *info, const baton_embed_params *params,
                         baton_error *error)
{
    if (!purpose_check(info, params->query ? BATON_PURPOSE_RERANK : BATON_PURPOSE_EMBED, error))
        return false;
    if (!params->inputs || params->input_count == 0 || params->input_count > BATON_MAX_INPUTS)
        return error_invalid(error, inputs_field(params), "there must be from 1 to %d inputs",
                             BATON_MAX_INPUTS);
    return params->dimensions <= info->dimensions ||
           error_invalid(error, "dimensions", "'dimensions' must be from 1 to %u, this model's own",
                         info->dimensions);
}

/* An input without special tokens. `*owned` is to be freed. */
static bool input_encode(const baton_engine *engine, baton_monitor monitor,
                         const baton_input *input, const char *prompt, const char *field,
                         token_run *run, baton_token **owned, baton_error *error)
{
    *owned = NULL;
    *run = (token_run){input->tokens, input->length};
    if (!input->bytes && !input->tokens && input->length > 0)
        return error_invalid(error, field, "'%s' has neither bytes nor tokens", field);
    if (!input->bytes)
        return tokens_check(&engine->info, (baton_run){input->tokens, input->length}, field, error);
    buffer joined = {0};
    buffer_append_string(&joined, prompt ? prompt : "");
    buffer_append(&joined, input->bytes, input->length);
    baton_text text = {.bytes = buffer_string(&joined),
                       .length = joined.length,
                       .parse_special = true,
                       .monitor = monitor};
    bool ok = (!joined.failed || error_no_memory(error)) &&
              tokenizer_encode(engine->source->tokenizer, &text, owned, &run->count, error);
    run->tokens = *owned;
    buffer_free(&joined);
    return ok;
}

typedef struct {
    baton_request *request;
    const baton_embed_params *params;
    token_run query;
    baton_token *framed; /* Room for a whole context. */
} batch_builder;

static bool job_add(const batch_builder *build, uint32_t number, token_run body, baton_error *error)
{
    const baton_engine *engine = build->request->engine;
    const baton_embed_params *params = build->params;
    const tokenizer *words = engine->source->tokenizer;
    const char *field = inputs_field(params);
    bool is_framed = params->query || params->inputs[number].bytes;
    size_t frame = is_framed ? tokenizer_frame_size(words, params->query != NULL) : 0;
    size_t count = frame + build->query.count + body.count;
    size_t limit =
        MIN(engine->info.context, params->truncate_to ? params->truncate_to : UINT32_MAX);
    if (count == 0)
        return error_invalid(error, field, "'%s[%u]' has no tokens", field, number);
    if (count > limit && frame >= limit && params->truncate_to)
        return error_invalid(error, field,
                             "'%s[%u]' cannot be cut to %zu tokens, since %zu are special", field,
                             number, limit, frame);
    if (count > limit && !params->truncate_to) {
        error_fill(error, BATON_ERROR_CONTEXT, field,
                   "This model's maximum context length is %zu tokens, and '%s[%u]' has %zu%s. "
                   "Shorten it, or set 'truncate'.",
                   limit, field, number, count, params->query ? " with the query" : "");
        return false;
    }
    framed_input input = {.count = MIN(count, limit)};
    if (params->query)
        input = tokenizer_frame(words, build->query, &body, limit, build->framed);
    else if (is_framed)
        input = tokenizer_frame(words, body, NULL, limit, build->framed);
    /* A tokenizer may know more tokens than the model has rows for. */
    if (is_framed &&
        !tokens_check(&engine->info, (baton_run){build->framed, input.count}, field, error))
        return false;
    job_spec spec = {.prompt = is_framed ? build->framed : body.tokens,
                     .prompt_count = (uint32_t)input.count,
                     .choices = 1,
                     .scope = scope_of_own(build->request->id, number),
                     .keep = RETAIN_NONE,
                     .whole = engine->source->tower.feed == FEED_WHOLE ? (uint32_t)input.count : 0,
                     .boundary = (uint32_t)input.second_start};
    return request_add_job(build->request, spec, error);
}

static bool jobs_add(batch_builder *build, baton_error *error)
{
    const baton_engine *engine = build->request->engine;
    const baton_embed_params *params = build->params;
    const char *prompt = engine->source->input_prompt;
    baton_token *query = NULL;
    bool ok = !params->query || input_encode(engine, params->monitor, params->query, prompt,
                                             "query", &build->query, &query, error);
    for (uint32_t number = 0; ok && number < params->input_count; number++) {
        token_run body;
        baton_token *owned;
        ok = input_encode(engine, params->monitor, &params->inputs[number],
                          params->query ? NULL : prompt, inputs_field(params), &body, &owned,
                          error) &&
             job_add(build, number, body, error);
        free(owned);
    }
    free(query);
    return ok;
}

bool embedding_build(baton_request *request, const baton_embed_params *params, baton_error *error)
{
    const baton_info *info = &request->engine->info;
    if (!params_check(info, params, error))
        return false;
    uint32_t dimensions = params->dimensions ? params->dimensions : info->dimensions;
    size_t vector_bytes = params->input_count * dimensions * sizeof(float);
    size_t job_bytes = params->input_count * (sizeof(job) + sizeof(sequence));
    if (!monitor_allows(params->monitor, vector_bytes + job_bytes, error))
        return false;
    request->batch = malloc(sizeof *request->batch + vector_bytes);
    if (!request->batch)
        return error_no_memory(error);
    *request->batch = (embedding_batch){dimensions, params->normalise};
    batch_builder build = {request, params, .framed = malloc(info->context * sizeof(baton_token))};
    bool ok = (build.framed || error_no_memory(error)) && jobs_add(&build, error);
    free(build.framed);
    return ok;
}
