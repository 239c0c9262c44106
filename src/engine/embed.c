/* From a caller's inputs to a request for embeddings. Runs on the caller's thread. */
#include <stdlib.h>

#include "base/monitor.h"
#include "base/numeric.h"
#include "engine/engine.h"
#include "engine/media/request_images.h"
#include "engine/request/adapters.h"
#include "engine/request/question.h"

const baton_input_prompt *baton_input_prompts(const baton_engine *engine, size_t *count)
{
    *count = engine->config.model->prompts.named_count;
    return engine->config.model->prompts.named;
}

void baton_embed_params_init(const baton_engine *engine, baton_embed_params *params)
{
    *params = (baton_embed_params){.normalise = engine->config.model->normalises};
}

static const char *inputs_field(const baton_embed_params *params)
{
    return params->query ? "documents" : "input";
}

static bool params_check(const engine_config *config, const baton_embed_params *params,
                         baton_error *error)
{
    const baton_info *info = &config->info;
    if (!config_check_purpose(config, params->query ? BATON_PURPOSE_RERANK : BATON_PURPOSE_EMBED,
                              error))
        return false;
    if (!params->inputs || params->input_count == 0 || params->input_count > BATON_MAX_INPUTS)
        return error_invalid(error, inputs_field(params), "there must be from 1 to %d inputs",
                             BATON_MAX_INPUTS);
    if (params->prompt && *params->prompt && config->model->prompts.are_left_out)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "This model leaves its prompts out of the pooling (include_prompt is "
                         "false), which baton cannot do; ask for none.");
    if (params->instruction && *params->instruction && !config->model->question.instruction)
        return error_invalid(error, "instruction",
                             "'instruction' is not supported by this model; put it in the text");
    return params->dimensions <= info->dimensions ||
           error_invalid(error, "dimensions", "'dimensions' must be from 1 to %u, this model's own",
                         info->dimensions);
}

/* An input without special tokens. `*owned` is to be freed. */
static bool input_encode(const engine_config *config, baton_monitor monitor,
                         const baton_input *input, const char *prompt, const char *field,
                         token_run *run, baton_token **owned, baton_error *error)
{
    *owned = NULL;
    *run = (token_run){input->tokens, input->length};
    if (!input->bytes && !input->tokens && input->length > 0)
        return error_invalid(error, field, "'%s' has neither bytes nor tokens", field);
    if (!input->bytes)
        return config_check_tokens(config, (baton_run){input->tokens, input->length}, field, error);
    buffer joined = {0};
    buffer_append_string(&joined, prompt ? prompt : "");
    buffer_append(&joined, input->bytes, input->length);
    baton_text text = {.bytes = buffer_string(&joined),
                       .length = joined.length,
                       .parse_special = true,
                       .monitor = monitor};
    bool ok = (!joined.failed || error_no_memory(error)) &&
              tokenizer_encode(config->model->tokenizer, &text, owned, &run->count, error);
    run->tokens = *owned;
    buffer_free(&joined);
    return ok;
}

typedef struct {
    baton_request *request;
    image_service *images;
    const baton_embed_params *params;
    token_run query;
    const pair_runs *question; /* In place of the tokenizer's frame, or NULL. */
    baton_token *framed;       /* Room for a whole context. */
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
    const engine_config *config = build->request->config;
    const baton_embed_params *params = build->params;
    const tokenizer *words = config->model->tokenizer;
    /* Tokens that come with the special ones around them keep those when they are cut. */
    bool is_framed =
        params->query ||
        (params->inputs[number].bytes ? !params->omit_special : tokenizer_unframe(words, &body));
    size_t frame = is_framed ? tokenizer_frame_size(words, params->query != NULL) : 0;
    const pair_runs *question = build->question;
    if (question)
        frame = question->opening.count + question->middle.count + question->closing.count;
    size_t whole_count = frame + build->query.count + body.count;
    size_t limit =
        MIN(config->info.context,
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
    if (question)
        input.count = pair_runs_frame(question, query, body, limit, at_start, build->framed).count;
    else if (params->query)
        input = tokenizer_frame(words, query, &body, limit, at_start, build->framed);
    else if (is_framed)
        input = tokenizer_frame(words, body, NULL, limit, at_start, build->framed);
    token_run run =
        is_framed ? (token_run){build->framed, input.count} : token_run_cut(body, limit, at_start);
    /* A tokenizer may know more tokens than the model has rows for. */
    if (!config_check_tokens(config, (baton_run){run.tokens, run.count}, inputs_field(params),
                             error))
        return false;
    uint32_t count = (uint32_t)run.count;
    job_spec spec = {.prompt = run.tokens,
                     .prompt_count = count,
                     .choices = 1,
                     .scores_prompt = config->info.pooling == BATON_POOLING_NONE,
                     .scope = request_own_scope(build->request, number),
                     .keep = RETAIN_NONE,
                     .whole = config->model->tower.feed == FEED_WHOLE ? count : 0,
                     .boundary = (uint32_t)input.second_start};
    if (params->sizes)
        params->sizes[number] =
            (baton_input_size){count, (uint32_t)MIN(whole_count - count, UINT32_MAX)};
    build->request->embeddings->first_vectors[number] = build->vector_count;
    build->vector_count += spec.scores_prompt ? count : 1;
    baton_request *request = build->request;
    image_list files = {given->images, given->image_count, params->monitor,
                        request_own_scope(request, 0)};
    adapters_apply(request, &spec);
    return request_images_add(request, build->images, &files, &spec, error) &&
           request_add_job(request, spec, error);
}

/* `lead` goes in front of each that is text. */
static bool inputs_add(batch_builder *build, const char *lead, baton_error *error)
{
    const baton_embed_params *params = build->params;
    bool ok = true;
    for (uint32_t number = 0; ok && number < params->input_count; number++) {
        token_run body;
        baton_token *owned;
        ok = input_encode(build->request->config, params->monitor, &params->inputs[number], lead,
                          inputs_field(params), &body, &owned, error) &&
             job_add(build, number, body, error);
        free(owned);
    }
    return ok;
}

static bool questions_add(batch_builder build, size_t *vector_count, baton_error *error)
{
    question_tokens question;
    bool ok = question_encode(build.request->config->model, build.params, &question, error);
    build.query = question.query;
    build.question = &question.frame;
    ok = ok && inputs_add(&build, question.document_lead, error);
    *vector_count = build.vector_count;
    question_free(&question);
    return ok;
}

static bool jobs_add(batch_builder *build, baton_error *error)
{
    const engine_config *config = build->request->config;
    const baton_embed_params *params = build->params;
    const char *prompt = params->prompt ? params->prompt : config->model->prompts.usual;
    if (!params->query)
        return inputs_add(build, prompt, error);
    baton_token *query = NULL;
    bool ok = input_encode(config, params->monitor, params->query, prompt, "query", &build->query,
                           &query, error) &&
              (config->model->question.opening ? questions_add(*build, &build->vector_count, error)
                                               : inputs_add(build, NULL, error));
    free(query);
    return ok;
}

static bool request_build(baton_request *request, image_service *images,
                          const baton_embed_params *params, baton_error *error)
{
    const baton_info *info = &request->config->info;
    if (!params_check(request->config, params, error) ||
        !adapters_read(request->config, params->adapters, params->adapter_count, &request->adapters,
                       error) ||
        !monitor_allows(params->monitor, params->input_count * (sizeof(job) + sizeof(sequence)),
                        error))
        return false;
    embedding_batch *batch = malloc(sizeof *batch + params->input_count * sizeof(size_t));
    request->embeddings = batch;
    if (!batch)
        return error_no_memory(error);
    *batch = (embedding_batch){params->dimensions ? params->dimensions : info->dimensions,
                               params->normalise, NULL};
    batch_builder build = {request, images, params,
                           .framed = malloc(info->context * sizeof(baton_token))};
    bool ok = (build.framed || error_no_memory(error)) && jobs_add(&build, error);
    free(build.framed);
    size_t vector_bytes = build.vector_count * batch->dimensions * sizeof(float);
    if (!ok || !monitor_allows(params->monitor, vector_bytes, error))
        return false;
    batch->vectors = malloc(MAX(vector_bytes, 1));
    return batch->vectors || error_no_memory(error);
}

baton_status baton_embed(baton_engine *engine, const baton_embed_params *params,
                         baton_request **request, baton_error *error)
{
    baton_error cause = {0};
    baton_request *made = engine_new_request(engine, &cause);
    bool built = made && tenant_name_check(params->tenant, &cause) &&
                 request_build(made, engine->images, params, &cause) &&
                 event_queue_open(&made->events, &cause);
    *request = engine_launch(engine, made, built, params->tenant, &cause);
    return status_report(*request != NULL, &cause, error);
}
