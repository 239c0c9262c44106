/* From a caller's parameters to a request in the queue. Runs on the caller's thread. */
#include <stdlib.h>
#include <sys/random.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "engine/engine.h"

void baton_params_init(const baton_engine *engine, baton_params *params)
{
    *params = (baton_params){.max_tokens = -1, .choices = 1, .sampling = engine->info.sampling};
}

bool purpose_check(const baton_info *info, baton_purpose wanted, baton_error *error)
{
    static const char *const does[] = {"generates text", "makes embeddings", "reranks documents"};
    static const char *const cannot[] = {"generate text", "make embeddings", "rerank documents"};
    if (info->purpose != wanted)
        error_fill(error, BATON_ERROR_UNSUPPORTED, "model", "The model %s %s, and cannot %s.",
                   info->name, does[info->purpose], cannot[wanted]);
    return info->purpose == wanted;
}

/* Its prompt goes through the encoder, and the decoder starts from one more token. */
static bool has_encoder(const baton_engine *engine)
{
    return engine->source->tower.feed == FEED_ENCODER_FIRST;
}

static bool params_check(const baton_engine *engine, const baton_params *params, baton_error *error)
{
    uint32_t size = engine->info.vocabulary_size;
    if (!purpose_check(&engine->info, BATON_PURPOSE_GENERATE, error))
        return false;
    if (params->prompt_logprobs && has_encoder(engine))
        return error_invalid(error, "echo",
                             "an encoder-decoder model gives no logprobs for its prompt");
    if (params->prompt_count == 0 || !params->prompt)
        return error_invalid(error, "prompt", "the prompt is empty");
    for (size_t i = 0; i < params->prompt_count; i++) {
        if ((uint32_t)params->prompt[i] >= size)
            return error_invalid(error, "prompt",
                                 "the prompt holds token %d, but ids run from 0 to %u",
                                 params->prompt[i], size - 1);
    }
    if (params->max_tokens < -1)
        return error_invalid(error, "max_tokens",
                             "max_tokens must be 0 or more, or -1 for no limit");
    if (params->choices < 1 || params->choices > BATON_MAX_CHOICES)
        return error_invalid(error, "n", "n must be from 1 to %d", BATON_MAX_CHOICES);
    return true;
}

static bool prompt_fits(const baton_engine *engine, const baton_params *params)
{
    return params->prompt_count + has_encoder(engine) < engine->info.context;
}

static bool name_is_given(const char *name)
{
    return name && *name;
}

static digest name_hash(digest owner, const char *name)
{
    return digest_extend(owner, name, strlen(name));
}

/* Odd, so never 0. */
static uint64_t name_number(digest name)
{
    uint64_t number;
    memcpy(&number, name.bytes, sizeof number);
    return number | 1;
}

/* Templates end each message with one of the model's end tokens. */
static message_ends message_ends_find(const baton_engine *engine, const baton_params *params)
{
    message_ends ends = {0};
    for (uint32_t i = 0; engine->info.checkpoint_bytes > 0 && i < params->prompt_count; i++) {
        if (tokenizer_is_end(engine->source->tokenizer, params->prompt[i]))
            ends = (message_ends){ends.first ? ends.first : i + 1, ends.last, i + 1};
    }
    return ends;
}

/* The prompt must fit. */
static job_spec spec_make(const baton_engine *engine, const baton_params *params, uint64_t id)
{
    uint64_t left = engine->info.context - params->prompt_count - has_encoder(engine);
    digest tenant = name_hash(digest_start("tenant"), params->cache_salt ? params->cache_salt : "");
    job_spec spec = {
        .prompt = params->prompt,
        .prompt_count = params->prompt_count,
        .max_tokens = params->max_tokens < 0 ? left : MIN(left, (uint64_t)params->max_tokens),
        .choices = params->choices,
        .scores_prompt = params->prompt_logprobs,
        .scope = tenant,
        .session = name_is_given(params->session_id)
                       ? name_number(name_hash(tenant, params->session_id))
                       : 0,
        .keep = name_is_given(params->prompt_cache_key) ? RETAIN_LONGER : RETAIN_USUAL,
        .message_ends = message_ends_find(engine, params),
    };
    baton_kv_reuse reuse = has_encoder(engine) ? BATON_REUSE_OFF : engine->options.kv_reuse;
    if (has_encoder(engine))
        spec.whole = spec.boundary = spec.prompt_count++;
    if (reuse == BATON_REUSE_SESSION && spec.session) {
        spec.scope = name_hash(tenant, params->session_id);
    } else if (reuse != BATON_REUSE_PREFIX) {
        spec.scope = scope_of_own(id, 0);
        spec.keep = RETAIN_NONE;
    }
    return spec;
}

static uint64_t seed_choose(const baton_params *params, uint64_t id)
{
    uint64_t seed = params->seed;
    if (!params->has_seed && getentropy(&seed, sizeof seed) != 0)
        seed = mix64(mix64(id) + (uint64_t)(clock_ms() * 1e6));
    return seed;
}

/* Checks all but the prompt's length, and builds what those checks need. */
static bool request_prepare(baton_request *request, const baton_params *params, baton_error *error)
{
    const baton_engine *engine = request->engine;
    if (!params_check(engine, params, error) ||
        !request_speculation_init(&request->speculating, params, engine->vocabulary.size, error))
        return false;
    request->logprobs = params->logprobs;
    request->top_logprobs = params->top_logprobs;
    request->rules =
        sampler_create(params, seed_choose(params, request->id), &engine->vocabulary, error);
    if (!request->rules)
        return false;
    request->stops =
        stop_set_create(params->stops, params->stop_count, engine->info.vocabulary_size, error);
    return request->stops && constraint_compile(&request->form, params, engine->source->tokenizer,
                                                &request->engine->grammar_tokens, error);
}

static bool images_add(baton_request *request, const baton_params *params, job_spec *spec,
                       baton_error *error)
{
    request_images *images = &request->images;
    if (!request_images_build(images, request->engine, params, spec->scope, error))
        return false;
    spec->prompt = images->tokens ? images->tokens : spec->prompt;
    spec->insets = (inset_list){images->insets, images->inset_count};
    spec->images = (prefix_images){images->names, images->picture_count};
    return true;
}

baton_status baton_fit(baton_engine *engine, const baton_params *params, baton_fit_report *report,
                       baton_error *error)
{
    baton_error cause = {0};
    baton_request trial = {.engine = engine};
    bool valid = request_prepare(&trial, params, &cause);
    uint32_t count = MIN(params->prompt_count, UINT32_MAX);
    *report = (baton_fit_report){.prompt_tokens = count, .reserved_tokens = count};
    bool fits = valid && prompt_fits(engine, params);
    job_spec spec = fits ? spec_make(engine, params, trial.id) : (job_spec){0};
    valid = valid && (!fits || images_add(&trial, params, &spec, &cause));
    if (valid && fits) {
        pthread_mutex_lock(&engine->lock);
        *report = scheduler_fit(&engine->sched, &spec, clock_ms());
        report->prompt_tokens = count;
        report->fits_now &= !engine->status.draining && recovery_allows_requests(engine, NULL);
        pthread_mutex_unlock(&engine->lock);
    }
    request_clear(&trial);
    return status_report(valid, &cause, error);
}

static job *job_make(baton_request *request, const baton_params *params, job_spec spec)
{
    if (!has_encoder(request->engine))
        return job_create(&spec, request);
    baton_token *tokens = malloc(spec.prompt_count * sizeof *tokens);
    if (!tokens)
        return NULL;
    spec.prompt = memcpy(tokens, params->prompt, spec.whole * sizeof *tokens);
    tokens[spec.whole] = request->engine->source->decoder_start;
    job *made = job_create(&spec, request);
    free(tokens);
    return made;
}

static bool request_build(baton_request *request, const baton_params *params, baton_error *error)
{
    const baton_engine *engine = request->engine;
    if (!request_prepare(request, params, error))
        return false;
    if (!prompt_fits(engine, params)) {
        error_fill(error, BATON_ERROR_CONTEXT, "prompt",
                   "This model's maximum context length is %u tokens. The request (%zu tokens) "
                   "exceeds the available context size.",
                   engine->info.context, params->prompt_count);
        return false;
    }
    job_spec spec = spec_make(engine, params, request->id);
    if (!images_add(request, params, &spec, error))
        return false;
    request->work = job_make(request, params, spec);
    bool built = request->work != NULL;
    for (uint32_t choice = 0; built && choice < params->choices; choice++) {
        request->matchers[choice] = stop_matcher_create(request->stops);
        built = request->matchers[choice] != NULL;
    }
    return built ? event_queue_open(&request->events, error) : error_no_memory(error);
}

/* Admission is tried at once, so that only requests that really wait count against the limit. */
static bool request_enqueue(baton_request *request, baton_error *error)
{
    baton_engine *engine = request->engine;
    scheduler *sched = &engine->sched;
    if (engine->status.draining)
        return error_shutting_down(error);
    if (!recovery_allows_requests(engine, error))
        return false;
    request->submitted_ms = clock_ms();
    if (!sched->first)
        engine->gather_until_ms = request->submitted_ms + engine->options.batch_wait_ms;
    scheduler_add(sched, request->work, request->submitted_ms);
    engine_admit(engine, request->submitted_ms);
    wakeup_raise(&engine->work);
    if (request->admitted || sched->queued_count <= engine->options.queue_limit)
        return true;
    scheduler_cancel(sched, request->work);
    return error_set(error, BATON_ERROR_BUSY,
                     "The queue is full: %u requests are waiting for a slot or for the KV token "
                     "budget (active %u, capacity %u). Try again later.",
                     sched->queued_count, scheduler_reserved(sched), sched->options.budget);
}

static baton_request *request_create(baton_engine *engine, baton_error *error)
{
    baton_request *made = calloc(1, sizeof *made);
    if (!made) {
        error_no_memory(error);
        return NULL;
    }
    made->engine = engine;
    made->id = ++engine->last_id;
    return made;
}

/* Gives the request back once it is queued. Otherwise it is freed, and the result is NULL. */
static baton_request *request_launch(baton_request *made, bool built, baton_error *error)
{
    bool queued = false;
    if (built) {
        pthread_mutex_lock(&made->engine->lock);
        queued = request_enqueue(made, error);
        pthread_mutex_unlock(&made->engine->lock);
    }
    if (queued || !made)
        return made;
    request_clear(made);
    free(made);
    return NULL;
}

baton_status baton_submit(baton_engine *engine, const baton_params *params, baton_request **request,
                          baton_error *error)
{
    baton_error cause = {0};
    baton_request *made = request_create(engine, &cause);
    *request = request_launch(made, made && request_build(made, params, &cause), &cause);
    return status_report(*request != NULL, &cause, error);
}

baton_status baton_embed(baton_engine *engine, const baton_embed_params *params,
                         baton_request **request, baton_error *error)
{
    baton_error cause = {0};
    baton_request *made = request_create(engine, &cause);
    bool built =
        made && embedding_build(made, params, &cause) && event_queue_open(&made->events, &cause);
    *request = request_launch(made, built, &cause);
    return status_report(*request != NULL, &cause, error);
}
