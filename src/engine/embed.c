#include "engine/request/embedding.h"

#include <math.h>
#include <stdlib.h>

#include "base/exp.h"
#include "base/monitor.h"
#include "base/numeric.h"
#include "engine/engine.h"

struct embedding_batch {
    uint32_t dimensions;
    bool normalise;
    float *vectors;
    size_t first_vectors[]; /* By input. There is one each, unless every token has its own. */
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

static void row_commit(baton_engine *engine, sequence *seq, const float *row)
{
    baton_request *request = seq->parent->owner;
    embedding_batch *batch = request->batch;
    size_t input = seq->parent->spec.number;
    size_t number = batch->first_vectors[input];
    if (seq->parent->spec.scores_prompt)
        number += seq->wanted;
    if (!vector_keep(batch, engine->info.purpose, row,
                     batch->vectors + number * batch->dimensions)) {
        baton_error error;
        error_fill(&error, BATON_ERROR_INTERNAL, NULL,
                   "The model's output for input %zu is not finite; its weights may be damaged.",
                   input);
        request_fail(request, &error);
        return;
    }
    if (sequence_is_scoring(seq))
        scheduler_commit(&engine->sched, seq, TOKEN_NONE);
    else
        request_complete(request, seq);
}

void embedding_commit(baton_engine *engine, const plan *batch, const float *rows)
{
    for (uint32_t span = 0; span < batch->work->count.spans; span++) {
        for (uint32_t row = 0; row < step_spans(batch->work)[span].outputs; row++) {
            sequence *seq = scheduler_span_owner(&engine->sched, batch, span);
            if (seq)
                row_commit(engine, seq, rows);
            rows += engine->info.dimensions;
        }
    }
}

const float *embedding_vectors(const embedding_batch *batch)
{
    return batch->vectors;
}

void embedding_free(embedding_batch *batch)
{
    if (batch)
        free(batch->vectors);
    free(batch);
}

/* ---- Building ---- */

const baton_input_prompt *baton_input_prompts(const baton_engine *engine, size_t *count)
{
    *count = engine->source->prompts.named_count;
    return engine->source->prompts.named;
}

void baton_embed_params_init(const baton_engine *engine, baton_embed_params *params)
{
    *params = (baton_embed_params){.normalise = engine->source->normalises};
}

static const char *inputs_field(const baton_embed_params *params)
{
    return params->query ? "documents" : "input";
}

static bool params_check(const baton_engine *engine, const baton_embed_params *params,
                         baton_error *error)
{
    const baton_info *info = &engine->info;
    if (!purpose_check(info, params->query ? BATON_PURPOSE_RERANK : BATON_PURPOSE_EMBED, error))
        return false;
    if (!params->inputs || params->input_count == 0 || params->input_count > BATON_MAX_INPUTS)
        return error_invalid(error, inputs_field(params), "there must be from 1 to %d inputs",
                             BATON_MAX_INPUTS);
    if (params->prompt && *params->prompt && engine->source->prompts.are_left_out)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "This model leaves its prompts out of the pooling (include_prompt is "
                         "false), which baton cannot do; ask for none.");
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
    size_t vector_count;
} batch_builder;

static size_t limit_or_none(uint32_t limit)
{
    return limit ? limit : UINT32_MAX;
}

static bool length_check(const baton_embed_params *params, uint32_t number, size_t count,
                         size_t frame, size_t limit, baton_error *error)
{
    const char *field = inputs_field(params);
    if (count == 0)
        return error_invalid(error, field, "'%s[%u]' has no tokens", field, number);
    if (count <= limit)
        return true;
    if (params->inputs[number].image_count > 0)
        return error_invalid(
            error, field, "'%s[%u]' has %zu tokens, and may have %zu; with images, it is not cut",
            field, number, count, limit);
    if (params->truncate_to)
        return frame < limit ||
               error_invalid(error, field,
                             "'%s[%u]' cannot be cut to %zu tokens, since %zu are special", field,
                             number, limit, frame);
    error_fill(error, BATON_ERROR_CONTEXT, field,
               "%s is %zu tokens, and '%s[%u]' has %zu%s, which is too large.",
               limit == params->refuse_above ? "The request's limit"
                                             : "This model's maximum context length",
               limit, field, number, count, params->query ? " with the query" : "");
    return false;
}

static bool job_add(batch_builder *build, uint32_t number, token_run body, baton_error *error)
{
    const baton_engine *engine = build->request->engine;
    const baton_embed_params *params = build->params;
    const tokenizer *words = engine->source->tokenizer;
    /* Tokens that come with the special ones around them keep those when they are cut. */
    bool is_framed =
        params->query ||
        (params->inputs[number].bytes ? !params->omit_special : tokenizer_unframe(words, &body));
    size_t frame = is_framed ? tokenizer_frame_size(words, params->query != NULL) : 0;
    size_t whole_count = frame + build->query.count + body.count;
    size_t limit =
        MIN(engine->info.context,
            limit_or_none(params->truncate_to ? params->truncate_to : params->refuse_above));
    bool at_start = params->cut_start;
    token_run query =
        token_run_cut(build->query, limit_or_none(params->max_query_tokens), at_start);
    const baton_input *given = &params->inputs[number];
    if (given->image_count == 0)
        body = token_run_cut(body, limit_or_none(params->max_input_tokens), at_start);
    if (!length_check(params, number, frame + query.count + body.count, frame, limit, error))
        return false;
    framed_input input = {0};
    if (params->query)
        input = tokenizer_frame(words, query, &body, limit, at_start, build->framed);
    else if (is_framed)
        input = tokenizer_frame(words, body, NULL, limit, at_start, build->framed);
    token_run run =
        is_framed ? (token_run){build->framed, input.count} : token_run_cut(body, limit, at_start);
    /* A tokenizer may know more tokens than the model has rows for. */
    if (!tokens_check(&engine->info, (baton_run){run.tokens, run.count}, inputs_field(params),
                      error))
        return false;
    uint32_t count = (uint32_t)run.count;
    job_spec spec = {.prompt = run.tokens,
                     .prompt_count = count,
                     .choices = 1,
                     .scores_prompt = engine->info.pooling == BATON_POOLING_NONE,
                     .scope = scope_of_own(build->request->id, number),
                     .keep = RETAIN_NONE,
                     .whole = engine->source->tower.feed == FEED_WHOLE ? count : 0,
                     .boundary = (uint32_t)input.second_start};
    if (params->sizes)
        params->sizes[number] =
            (baton_input_size){count, (uint32_t)MIN(whole_count - count, UINT32_MAX)};
    build->request->batch->first_vectors[number] = build->vector_count;
    build->vector_count += spec.scores_prompt ? count : 1;
    baton_request *request = build->request;
    image_list files = {given->images, given->image_count, params->monitor,
                        scope_of_own(request->id, 0)};
    return request_images_add(&request->images, request->engine, &files, &spec, error) &&
           request_add_job(request, spec, error);
}

static bool jobs_add(batch_builder *build, baton_error *error)
{
    const baton_engine *engine = build->request->engine;
    const baton_embed_params *params = build->params;
    const char *prompt = params->prompt ? params->prompt : engine->source->prompts.usual;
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
    if (!params_check(request->engine, params, error) ||
        !monitor_allows(params->monitor, params->input_count * (sizeof(job) + sizeof(sequence)),
                        error))
        return false;
    embedding_batch *batch = malloc(sizeof *batch + params->input_count * sizeof(size_t));
    request->batch = batch;
    if (!batch)
        return error_no_memory(error);
    *batch = (embedding_batch){params->dimensions ? params->dimensions : info->dimensions,
                               params->normalise, NULL};
    batch_builder build = {request, params, .framed = malloc(info->context * sizeof(baton_token))};
    bool ok = (build.framed || error_no_memory(error)) && jobs_add(&build, error);
    free(build.framed);
    size_t vector_bytes = build.vector_count * batch->dimensions * sizeof(float);
    if (!ok || !monitor_allows(params->monitor, vector_bytes, error))
        return false;
    batch->vectors = malloc(MAX(vector_bytes, 1));
    return batch->vectors || error_no_memory(error);
}
