/* From a caller's parameters to a request in the queue. Runs on the caller's thread. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/monitor.h"
#include "base/numeric.h"
#include "base/os/entropy.h"
#include "engine/engine.h"
#include "engine/media/request_images.h"
#include "engine/request/adapters.h"

void baton_params_init(const baton_engine *engine, baton_params *params)
{
    const baton_info *info = &engine->config.info;
    *params = (baton_params){.max_tokens = -1,
                             .choices = 1,
                             .sampling = info->sampling,
                             .samplers = info->sampler_count > 0 ? info->samplers : NULL,
                             .sampler_count = info->sampler_count};
}

/* Its prompt goes through the encoder, and the decoder starts from one more token. */
static bool has_encoder(const engine_config *config)
{
    return config->model->tower.feed == FEED_ENCODER_FIRST;
}

/* Gives one prompt, or a batch of one, both forms. `only` is room for such a batch. */
static baton_params params_as_batch(const baton_params *params, baton_run *only)
{
    baton_params batched = *params;
    *only = (baton_run){params->prompt, params->prompt_count};
    if (!params->batch || params->batch_count == 0) {
        batched.batch = only;
        batched.batch_count = 1;
    }
    batched.prompt = batched.batch[0].tokens;
    batched.prompt_count = batched.batch[0].count;
    return batched;
}

static bool params_check(const engine_config *config, const baton_params *params,
                         baton_error *error)
{
    if (!config_check_purpose(config, BATON_PURPOSE_GENERATE, error) ||
        !tenant_name_check(params->tenant, error))
        return false;
    if (params->prompt_logprobs && has_encoder(config))
        return error_invalid(error, "echo",
                             "an encoder-decoder model gives no logprobs for its prompt");
    if (params->max_tokens < -1)
        return error_invalid(error, "max_tokens",
                             "max_tokens must be 0 or more, or -1 for no limit");
    if (params->choices < 1 || params->choices > BATON_MAX_CHOICES)
        return error_invalid(error, "n", "n must be from 1 to %d", BATON_MAX_CHOICES);
    if (params->batch_count > BATON_MAX_BATCH_CHOICES / params->choices)
        return error_invalid(error, "prompt", "prompts times choices must be at most %d",
                             BATON_MAX_BATCH_CHOICES);
    if (params->batch_count > 1 && params->image_count > 0)
        return error_invalid(error, "images", "a batch of prompts cannot have images");
    for (size_t i = 0; i < params->batch_count; i++) {
        if (params->batch[i].count == 0 || !params->batch[i].tokens)
            return error_invalid(error, "prompt", "the prompt is empty");
        if (!config_check_tokens(config, params->batch[i], "prompt", error))
            return false;
    }
    return true;
}

static bool prompts_fit(const engine_config *config, const baton_params *params, baton_error *error)
{
    for (size_t i = 0; i < params->batch_count; i++) {
        if (params->batch[i].count + has_encoder(config) < config->info.context)
            continue;
        /* Clients match these words to know that they should shorten the conversation. */
        error_fill(error, BATON_ERROR_CONTEXT, "prompt",
                   "This model's maximum context length is %u tokens. The request (%zu tokens) "
                   "exceeds the available context size.",
                   config->info.context, params->batch[i].count);
        return false;
    }
    return true;
}

static bool name_is_given(const char *name)
{
    return name && *name;
}

static digest name_hash(digest owner, const char *name)
{
    return digest_extend(owner, name ? name : "", name ? strlen(name) : 0);
}

static digest owner_of(const baton_params *params)
{
    return name_hash(name_hash(digest_start("tenant"), params->tenant), params->cache_salt);
}

baton_status baton_check_image(baton_engine *engine, const baton_image *image,
                               const baton_params *params, baton_error *error)
{
    baton_error cause = {0};
    image_header header;
    digest name;
    cached_image *item =
        image_header_read(&engine->config, image, params->monitor, &header, &cause)
            ? image_service_hold(engine->images, &header, owner_of(params), &name, &cause)
            : NULL;
    if (item)
        image_service_release(engine->images, item);
    return status_report(item != NULL, &cause, error);
}

/* Odd, so never 0. */
static uint64_t name_number(digest name)
{
    uint64_t number;
    memcpy(&number, name.bytes, sizeof number);
    return number | 1;
}

/* Templates end each message with one of the model's end tokens. */
static message_ends message_ends_find(const engine_config *config, baton_run prompt)
{
    message_ends ends = {0};
    for (uint32_t i = 0; config->info.checkpoint_bytes > 0 && i < prompt.count; i++) {
        if (tokenizer_is_end(config->model->tokenizer, prompt.tokens[i]))
            ends = (message_ends){ends.first ? ends.first : i + 1, ends.last, i + 1};
    }
    return ends;
}

/* The prompt must fit. */
static job_spec spec_make(const baton_request *request, const baton_params *params, uint32_t number)
{
    const engine_config *config = request->config;
    baton_run prompt = params->batch[number];
    uint64_t left = config->info.context - prompt.count - has_encoder(config);
    digest owner = owner_of(params);
    job_spec spec = {
        .prompt = prompt.tokens,
        .prompt_count = prompt.count,
        .max_tokens = params->max_tokens < 0 ? left : MIN(left, (uint64_t)params->max_tokens),
        .choices = params->choices,
        .scores_prompt = params->prompt_logprobs,
        .scope = owner,
        .session = name_is_given(params->session_id)
                       ? name_number(name_hash(owner, params->session_id))
                       : 0,
        .keep = name_is_given(params->prompt_cache_key) ? RETAIN_LONGER : RETAIN_USUAL,
        .message_ends = message_ends_find(config, prompt),
    };
    baton_kv_reuse reuse = has_encoder(config) ? BATON_REUSE_OFF : config->options.kv_reuse;
    if (has_encoder(config))
        spec.whole = spec.boundary = spec.prompt_count++;
    if (reuse == BATON_REUSE_SESSION && spec.session) {
        spec.scope = name_hash(owner, params->session_id);
    } else if (reuse != BATON_REUSE_PREFIX) {
        spec.scope = request_own_scope(request, number);
        spec.keep = RETAIN_NONE;
    }
    return spec;
}

static uint64_t seed_choose(const baton_params *params, uint64_t id)
{
    uint64_t seed = params->seed;
    if (!params->has_seed && !entropy_fill(&seed, sizeof seed))
        seed = mix64(mix64(id) + (uint64_t)(clock_ms() * 1e6));
    return seed;
}

/* Copies what sources of guesses may want to know. */
static bool hints_copy(baton_request *request, const baton_params *params, baton_error *error)
{
    const engine_config *config = request->config;
    baton_run expected = {params->prediction, MIN(params->prediction_count, config->info.context)};
    if (expected.tokens && expected.count > 0) {
        baton_run prompt = params->batch[0];
        if (!config_check_tokens(config, expected, "prediction", error))
            return false;
        request->prediction =
            prediction_create(prompt.tokens[prompt.count - 1], expected, params->monitor, error);
        if (!request->prediction)
            return false;
    }
    if (!name_is_given(params->session_id))
        return true;
    request->session_id = strdup(params->session_id);
    return request->session_id || error_no_memory(error);
}

/* Compiles, once for all the prompts, what the choices are sampled and stopped by. */
static bool request_prepare(baton_request *request, shared_token_index *tokens,
                            const baton_params *params, baton_error *error)
{
    const engine_config *config = request->config;
    if (!adapters_read(request->config, params->adapters, params->adapter_count, &request->adapters,
                       error) ||
        !hints_copy(request, params, error))
        return false;
    request->reports_progress = params->reports_progress;
    request->logprobs = params->logprobs;
    request->top_logprobs = params->top_logprobs;
    request->sampled_logprobs = params->sampled_logprobs;
    request->min_tokens = params->min_tokens;
    request->sampler =
        sampler_create(params, seed_choose(params, request->id), &config->vocabulary, error);
    if (!request->sampler)
        return false;
    request->stops = stop_set_create(params->stops, params->stop_count,
                                     config->info.vocabulary_size, params->monitor, error);
    return request->stops && constraint_compile(&request->constraint, params,
                                                config->model->tokenizer, tokens, error);
}

/* Adapters do not change an image's rows, so those are cached in the scope without them. */
static bool spec_complete(baton_request *request, image_service *images, const baton_params *params,
                          job_spec *spec, baton_error *error)
{
    if (params->image_count > 0 && params->prompt_logprobs)
        return error_invalid(error, "echo", "a prompt with images has no logprobs");
    image_list files = {params->images, params->image_count, params->monitor, spec->scope};
    adapters_apply(request, spec);
    return request_images_add(request, images, &files, spec, error);
}

static bool fit_measure(baton_engine *engine, baton_request *trial, const baton_params *params,
                        baton_fit_report *report, baton_error *error)
{
    job_spec spec = spec_make(trial, params, 0);
    if (!spec_complete(trial, engine->images, params, &spec, error))
        return false;
    engine_state *state = state_lock(engine->lock);
    tenant *sender = tenant_hold(state, params->tenant);
    if (sender) {
        spec.tenant = &sender->share;
        *report = scheduler_fit(&state->sched, &spec, clock_ms());
        report->fits_now &= !state->status.draining && state_allows_requests(state, NULL);
    }
    tenant_release(state, sender);
    state_unlock(state);
    return sender || error_no_memory(error);
}

baton_status baton_fit(baton_engine *engine, const baton_params *params, baton_fit_report *report,
                       baton_error *error)
{
    baton_error cause = {0};
    baton_request trial = {.config = &engine->config};
    baton_run only;
    baton_params batched = params_as_batch(params, &only);
    uint32_t count = MIN(batched.batch[0].count, UINT32_MAX);
    *report = (baton_fit_report){.reserved_tokens = count};
    bool valid = (batched.batch_count == 1 ||
                  error_invalid(&cause, "prompt", "only one prompt can be measured")) &&
                 params_check(&engine->config, &batched, &cause) &&
                 request_prepare(&trial, &engine->grammar_tokens, &batched, &cause) &&
                 (!prompts_fit(&engine->config, &batched, NULL) ||
                  fit_measure(engine, &trial, &batched, report, &cause));
    report->prompt_tokens = count;
    request_images_free(&trial);
    request_clear(&trial);
    return status_report(valid, &cause, error);
}

static bool prompt_forget(baton_engine *engine, baton_request *trial, const baton_params *params,
                          baton_error *error)
{
    job_spec spec = spec_make(trial, params, 0);
    if (!spec_complete(trial, engine->images, params, &spec, error))
        return false;
    engine_state *state = state_lock(engine->lock);
    scheduler_forget(&state->sched, &spec);
    state_unlock(state);
    return true;
}

baton_status baton_forget(baton_engine *engine, const baton_params *params, baton_error *error)
{
    baton_error cause = {0};
    baton_request trial = {.config = &engine->config};
    baton_run only;
    baton_params batched = params_as_batch(params, &only);
    bool ok = params_check(&engine->config, &batched, &cause) &&
              adapters_read(trial.config, params->adapters, params->adapter_count, &trial.adapters,
                            &cause) &&
              prompts_fit(&engine->config, &batched, &cause) &&
              (has_encoder(&engine->config) || prompt_forget(engine, &trial, &batched, &cause));
    request_images_free(&trial);
    request_clear(&trial);
    return status_report(ok, &cause, error);
}

static bool job_add(baton_request *request, job_spec spec, baton_error *error)
{
    if (!has_encoder(request->config))
        return request_add_job(request, spec, error);
    baton_token *tokens = malloc((spec.whole + (size_t)1) * sizeof *tokens);
    if (!tokens)
        return error_no_memory(error);
    spec.prompt = memcpy(tokens, spec.prompt, spec.whole * sizeof *tokens);
    tokens[spec.whole] = request->config->model->decoder_start;
    bool added = request_add_job(request, spec, error);
    free(tokens);
    return added;
}

static bool request_build(baton_engine *engine, baton_request *request, const baton_params *params,
                          baton_error *error)
{
    if (!params_check(request->config, params, error) ||
        !prompts_fit(request->config, params, error) ||
        !request_prepare(request, &engine->grammar_tokens, params, error))
        return false;
    for (uint32_t number = 0; number < params->batch_count; number++) {
        job_spec spec = spec_make(request, params, number);
        /* Each choice has a copy of its prompt. */
        uint64_t bytes =
            spec.choices * (sizeof(sequence) + spec.prompt_count * sizeof(baton_token));
        if (!monitor_allows(params->monitor, bytes, error) ||
            !spec_complete(request, engine->images, params, &spec, error) ||
            !job_add(request, spec, error))
            return false;
    }
    return request_open_choices(request, params->batch_count, params->choices, error);
}

baton_status baton_submit(baton_engine *engine, const baton_params *params, baton_request **request,
                          baton_error *error)
{
    baton_error cause = {0};
    baton_request *made = engine_new_request(engine, &cause);
    baton_run only;
    baton_params batched = params_as_batch(params, &only);
    bool built = made && request_build(engine, made, &batched, &cause);
    *request = engine_launch(engine, made, built, params->tenant, &cause);
    return status_report(*request != NULL, &cause, error);
}
