/* From a caller's parameters to a request in the queue. Runs on the caller's thread. */
#include <stdlib.h>

#include "base/clock.h"
#include "base/monitor.h"
#include "base/numeric.h"
#include "base/os/entropy.h"
#include "engine/engine.h"

void baton_params_init(const baton_engine *engine, baton_params *params)
{
    const baton_info *info = &engine->info;
    *params = (baton_params){.max_tokens = -1,
                             .choices = 1,
                             .sampling = info->sampling,
                             .samplers = info->sampler_count > 0 ? info->samplers : NULL,
                             .sampler_count = info->sampler_count};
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

bool tokens_check(const baton_info *info, baton_run run, const char *field, baton_error *error)
{
    for (size_t i = 0; i < run.count; i++) {
        if ((uint32_t)run.tokens[i] >= info->vocabulary_size)
            return error_invalid(error, field,
                                 "'%s' holds token %d, but this model's ids run from 0 to %u",
                                 field, run.tokens[i], info->vocabulary_size - 1);
    }
    return true;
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

static bool params_check(const baton_engine *engine, const baton_params *params, baton_error *error)
{
    if (!purpose_check(&engine->info, BATON_PURPOSE_GENERATE, error) ||
        !tenant_name_check(params->tenant, error))
        return false;
    if (params->prompt_logprobs && has_encoder(engine))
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
        if (!tokens_check(&engine->info, params->batch[i], "prompt", error))
            return false;
    }
    return true;
}

static bool prompts_fit(const baton_engine *engine, const baton_params *params, baton_error *error)
{
    for (size_t i = 0; i < params->batch_count; i++) {
        if (params->batch[i].count + has_encoder(engine) < engine->info.context)
            continue;
        /* Clients match these words to know that they should shorten the conversation. */
        error_fill(error, BATON_ERROR_CONTEXT, "prompt",
                   "This model's maximum context length is %u tokens. The request (%zu tokens) "
                   "exceeds the available context size.",
                   engine->info.context, params->batch[i].count);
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
    bool ok = request_images_check(engine, image, params->monitor, owner_of(params), &cause);
    return status_report(ok, &cause, error);
}

/* Odd, so never 0. */
static uint64_t name_number(digest name)
{
    uint64_t number;
    memcpy(&number, name.bytes, sizeof number);
    return number | 1;
}

/* Templates end each message with one of the model's end tokens. */
static message_ends message_ends_find(const baton_engine *engine, baton_run prompt)
{
    message_ends ends = {0};
    for (uint32_t i = 0; engine->info.checkpoint_bytes > 0 && i < prompt.count; i++) {
        if (tokenizer_is_end(engine->source->tokenizer, prompt.tokens[i]))
            ends = (message_ends){ends.first ? ends.first : i + 1, ends.last, i + 1};
    }
    return ends;
}

/* The prompt must fit. */
static job_spec spec_make(const baton_request *request, const baton_params *params, uint32_t number)
{
    const baton_engine *engine = request->engine;
    baton_run prompt = params->batch[number];
    uint64_t left = engine->info.context - prompt.count - has_encoder(engine);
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
        .message_ends = message_ends_find(engine, prompt),
    };
    baton_kv_reuse reuse = has_encoder(engine) ? BATON_REUSE_OFF : engine->options.kv_reuse;
    if (has_encoder(engine))
        spec.whole = spec.boundary = spec.prompt_count++;
    if (reuse == BATON_REUSE_SESSION && spec.session) {
        spec.scope = name_hash(owner, params->session_id);
    } else if (reuse != BATON_REUSE_PREFIX) {
        spec.scope = scope_of_own(request->id, number);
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

/* Compiles, once for all the prompts, what the choices are sampled and stopped by. */
static bool request_prepare(baton_request *request, const baton_params *params, baton_error *error)
{
    const baton_engine *engine = request->engine;
    if (!request_speculation_init(&request->speculating, params, &engine->info, error))
        return false;
    request->reports_progress = params->reports_progress;
    request->logprobs = params->logprobs;
    request->top_logprobs = params->top_logprobs;
    request->sampled_logprobs = params->sampled_logprobs;
    request->min_tokens = params->min_tokens;
    request->rules =
        sampler_create(params, seed_choose(params, request->id), &engine->vocabulary, error);
    if (!request->rules)
        return false;
    request->stops = stop_set_create(params->stops, params->stop_count,
                                     engine->info.vocabulary_size, params->monitor, error);
    return request->stops && constraint_compile(&request->form, params, engine->source->tokenizer,
                                                &request->engine->grammar_tokens, error);
}

static bool images_add(baton_request *request, const baton_params *params, job_spec *spec,
                       baton_error *error)
{
    if (params->image_count > 0 && params->prompt_logprobs)
        return error_invalid(error, "echo", "a prompt with images has no logprobs");
    image_list files = {params->images, params->image_count, params->monitor, spec->scope};
    return request_images_add(&request->images, request->engine, &files, spec, error);
}

static bool fit_measure(baton_request *trial, const baton_params *params, baton_fit_report *report,
                        baton_error *error)
{
    baton_engine *engine = trial->engine;
    job_spec spec = spec_make(trial, params, 0);
    if (!images_add(trial, params, &spec, error))
        return false;
    pthread_mutex_lock(&engine->lock);
    tenant *sender = tenant_hold(engine, params->tenant);
    if (sender) {
        spec.tenant = &sender->turns;
        *report = scheduler_fit(&engine->sched, &spec, clock_ms());
        report->fits_now &= !engine->status.draining && recovery_allows_requests(engine, NULL);
    }
    tenant_release(engine, sender);
    pthread_mutex_unlock(&engine->lock);
    return sender || error_no_memory(error);
}

baton_status baton_fit(baton_engine *engine, const baton_params *params, baton_fit_report *report,
                       baton_error *error)
{
    baton_error cause = {0};
    baton_request trial = {.engine = engine};
    baton_run only;
    baton_params batched = params_as_batch(params, &only);
    uint32_t count = MIN(batched.batch[0].count, UINT32_MAX);
    *report = (baton_fit_report){.reserved_tokens = count};
    bool valid =
        (batched.batch_count == 1 ||
         error_invalid(&cause, "prompt", "only one prompt can be measured")) &&
        params_check(engine, &batched, &cause) && request_prepare(&trial, &batched, &cause) &&
        (!prompts_fit(engine, &batched, NULL) || fit_measure(&trial, &batched, report, &cause));
    report->prompt_tokens = count;
    request_clear(&trial);
    return status_report(valid, &cause, error);
}

static bool prompt_forget(baton_request *trial, const baton_params *params, baton_error *error)
{
    job_spec spec = spec_make(trial, params, 0);
    if (!images_add(trial, params, &spec, error))
        return false;
    pthread_mutex_lock(&trial->engine->lock);
    scheduler_forget(&trial->engine->sched, &spec);
    pthread_mutex_unlock(&trial->engine->lock);
    return true;
}

baton_status baton_forget(baton_engine *engine, const baton_params *params, baton_error *error)
{
    baton_error cause = {0};
    baton_request trial = {.engine = engine};
    baton_run only;
    baton_params batched = params_as_batch(params, &only);
    bool ok = params_check(engine, &batched, &cause) && prompts_fit(engine, &batched, &cause) &&
              (has_encoder(engine) || prompt_forget(&trial, &batched, &cause));
    request_clear(&trial);
    return status_report(ok, &cause, error);
}

static bool job_add(baton_request *request, job_spec spec, baton_error *error)
{
    if (!has_encoder(request->engine))
        return request_add_job(request, spec, error);
    baton_token *tokens = malloc((spec.whole + (size_t)1) * sizeof *tokens);
    if (!tokens)
        return error_no_memory(error);
    spec.prompt = memcpy(tokens, spec.prompt, spec.whole * sizeof *tokens);
    tokens[spec.whole] = request->engine->source->decoder_start;
    bool added = request_add_job(request, spec, error);
    free(tokens);
    return added;
}

static bool choices_open(baton_request *request, const baton_params *params, baton_error *error)
{
    size_t count = params->batch_count * params->choices;
    request->times = calloc(params->batch_count, sizeof *request->times);
    request->choices = calloc(count, sizeof *request->choices);
    bool ok = request->times && request->choices;
    while (ok && request->choice_count < count) {
        request_choice *choice = &request->choices[request->choice_count++];
        choice->matcher = stop_matcher_create(request->stops);
        ok = choice->matcher != NULL;
    }
    return ok || error_no_memory(error);
}

static bool request_build(baton_request *request, const baton_params *params, baton_error *error)
{
    if (!params_check(request->engine, params, error) ||
        !prompts_fit(request->engine, params, error) || !request_prepare(request, params, error))
        return false;
    for (uint32_t number = 0; number < params->batch_count; number++) {
        job_spec spec = spec_make(request, params, number);
        /* Each choice has a copy of its prompt. */
        uint64_t bytes =
            spec.choices * (sizeof(sequence) + spec.prompt_count * sizeof(baton_token));
        if (!monitor_allows(params->monitor, bytes, error) ||
            !images_add(request, params, &spec, error) || !job_add(request, spec, error))
            return false;
    }
    return choices_open(request, params, error) && event_queue_open(&request->events, error);
}

/* The newcomer, or another who then fails, has to leave a queue that is too long. */
static bool queue_trim(baton_request *newcomer, baton_error *error)
{
    scheduler *sched = &newcomer->engine->sched;
    if (newcomer->admitted || sched->queued_count <= newcomer->engine->options.queue_limit)
        return true;
    baton_request *leaving = fair_share_surplus(sched)->owner;
    baton_error full;
    error_fill(&full, BATON_ERROR_BUSY, NULL,
               "The queue is full: %u requests are waiting for a slot or for the KV token "
               "budget (active %u, capacity %u). Try again later.",
               sched->queued_count - 1, scheduler_reserved(sched), sched->options.budget);
    request_fail(leaving, &full);
    if (leaving == newcomer)
        *error = full;
    return leaving != newcomer;
}

/* Admission is tried at once, so that only requests that really wait count against the limit. */
static bool request_enqueue(baton_request *request, const char *sender, baton_error *error)
{
    baton_engine *engine = request->engine;
    scheduler *sched = &engine->sched;
    if (engine->status.draining)
        return error_shutting_down(error);
    if (!recovery_allows_requests(engine, error))
        return false;
    request->sender = tenant_hold(engine, sender);
    if (!request->sender)
        return error_no_memory(error);
    for (job *work = request->work; work; work = work->then)
        work->spec.tenant = &request->sender->turns;
    engine->open_requests++;
    request->submitted_ms = clock_ms();
    if (!sched->first)
        engine->gather_until_ms = request->submitted_ms + engine->options.batch_wait_ms;
    scheduler_add(sched, request->work, request->submitted_ms);
    engine_admit(engine, request->submitted_ms);
    wakeup_raise(&engine->work);
    return queue_trim(request, error);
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
static baton_request *request_launch(baton_request *made, bool built, const char *sender,
                                     baton_error *error)
{
    bool queued = false;
    if (built) {
        pthread_mutex_lock(&made->engine->lock);
        queued = request_enqueue(made, sender, error);
        made->engine->held_requests += queued;
        if (!queued)
            tenant_release(made->engine, made->sender);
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
    baton_run only;
    baton_params batched = params_as_batch(params, &only);
    bool built = made && request_build(made, &batched, &cause);
    *request = request_launch(made, built, params->tenant, &cause);
    return status_report(*request != NULL, &cause, error);
}

baton_status baton_embed(baton_engine *engine, const baton_embed_params *params,
                         baton_request **request, baton_error *error)
{
    baton_error cause = {0};
    baton_request *made = request_create(engine, &cause);
    bool built = made && tenant_name_check(params->tenant, &cause) &&
                 embedding_build(made, params, &cause) && event_queue_open(&made->events, &cause);
    *request = request_launch(made, built, params->tenant, &cause);
    return status_report(*request != NULL, &cause, error);
}
