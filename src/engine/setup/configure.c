/* Opening and closing an engine: the options, the size of the pool, and the parts. */
#include <math.h>
#include <stdlib.h>

#include "backend/cost.h"
#include "backend/devices.h"
#include "base/clock.h"
#include "base/log.h"
#include "base/numeric.h"
#include "base/os/cores.h"
#include "base/os/system.h"
#include "engine/engine.h"
#include "engine/setup/pool_size.h"
#include "engine/speculation/sources.h"
#include "exec/hosts/host_list.h"

#define DEFAULT_SLOTS 16
#define EMBEDDER_SLOTS 64 /* Enough short inputs to fill a step. */
#define MAX_THREADS 1024
#define MAX_KV_TOKENS (1U << 24)
#define STEP_OUTPUTS 64 /* A row of logits can be half a MiB. */
#define PASS_OVER_MS 10000
#define ATTENTION_COST 3 /* Of one multiplication, against one in a quantised matrix. */
#define MIB (1024.0 * 1024.0)
#define WORKING_BYTES (64 * MIB) /* Activations, logits and the tokenizer, for a short request. */

void baton_options_init(baton_options *options)
{
    *options = (baton_options){.queue_limit = 512,
                               .admission_timeout_ms = 240000,
                               .stall_timeout_ms = 120000,
                               .prefill_chunk = 256,
                               .prefill_start = 128,
                               .prefill_step = 64,
                               .prefill_max = 256,
                               .prefill_target_ms = 250,
                               .disk_cache_mib = 8192,
                               .spec_max = 32,
                               .stage_timeout_ms = 10000,
                               .join_timeout_ms = 120000,
                               .image_max_megapixels = 64,
                               .gpu_layers = -1};
}

static bool options_check(const baton_options *options, baton_error *error)
{
    const struct {
        const char *flag;
        double value;
        double least;
        double most;
    } ranges[] = {
        {"ctx-size", options->kv_tokens, 0, MAX_KV_TOKENS},
        {"parallel", options->slots, 0, BATON_MAX_SLOTS},
        {"threads", options->threads, 0, MAX_THREADS},
        {"quant", options->quant, BATON_QUANT_AUTO, BATON_QUANT_Q4_0},
        {"pooling", options->pooling, BATON_POOLING_AUTO, BATON_POOLING_NONE},
        {"kv-reuse", options->kv_reuse, BATON_REUSE_PREFIX, BATON_REUSE_OFF},
        {"cache-type-k", options->key_type, BATON_KV_F16, BATON_KV_Q8_0},
        {"cache-type-v", options->value_type, BATON_KV_F16, BATON_KV_Q8_0},
        {"admission-timeout", options->admission_timeout_ms, 0, INFINITY},
        {"batch-wait-ms", options->batch_wait_ms, 0, 60000},
        {"stall-timeout", options->stall_timeout_ms, 1, INFINITY},
        {"stages", options->stages, 0, BATON_MAX_STAGES},
        {"stage-timeout", options->stage_timeout_ms, 1, 1e9},
        {"image-max-megapixels", options->image_max_megapixels, 1, 1024},
        {"gpu-layers", (double)options->gpu_layers, -1, INT32_MAX},
        {"join-timeout", options->join_timeout_ms, 0, INFINITY},
    };
    if (!options->model_path)
        return error_invalid(error, "model", "no model was given");
    if (options->metadata_overrides && strlen(options->metadata_overrides) >= MODEL_OVERRIDE_BYTES)
        return error_invalid(error, "override-kv", "may have %d bytes in all",
                             MODEL_OVERRIDE_BYTES - 1);
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        if (!(ranges[i].value >= ranges[i].least && ranges[i].value <= ranges[i].most))
            return error_invalid(error, ranges[i].flag, "--%s must be from %.0f to %.0f",
                                 ranges[i].flag, ranges[i].least, ranges[i].most);
    }
    return sources_check(options, error);
}

/* ---- Sizes ---- */

/* `spare_bytes` is what the weights leave for the pools. */
static void sizes_fill(baton_engine *engine, const baton_options *options, tower_cost cost,
                       double spare_bytes, scheduler_options *rules)
{
    static const char *const kv_names[] = {[BATON_KV_F16] = "f16", [BATON_KV_Q8_0] = "q8_0"};
    const model *source = engine->source;
    bool generates = source->purpose == BATON_PURPOSE_GENERATE;
    rules->slots = options->slots ? options->slots : generates ? DEFAULT_SLOTS : EMBEDDER_SLOTS;
    pools_choose(rules, source, options, spare_bytes);
    engine->info = (baton_info){
        .name = source->name,
        .family = source->family,
        .format = source->format,
        .weight_type = source->weight_type,
        .quantised_on_load = source->quantised_on_load,
        .weights_in_place = options->no_repack,
        .key_type = kv_names[options->key_type],
        .value_type = kv_names[options->value_type],
        .chat_template = source->chat_template,
        .tool_template = source->tool_template,
        .bos_token = tokenizer_bos(source->tokenizer),
        .eos_token = tokenizer_eos(source->tokenizer),
        .vocabulary_size = source->vocabulary_size,
        .trained_context = source->trained_context,
        .context = MIN(source->trained_context, rules->budget),
        .kv_tokens = rules->budget,
        .slots = rules->slots,
        .threads = options->threads ? options->threads : cores_usable(),
        .parameters = source->parameters,
        .weight_bytes = (uint64_t)cost.file_bytes,
        .kv_bytes = pools_bytes(rules, &source->tower, options, rules->budget),
        .checkpoint_bytes = rules->checkpoints.limit_bytes,
        .sampling = source->sampling,
        .purpose = source->purpose,
        .pooling = options->pooling,
        .dimensions = generates ? 0 : (uint32_t)tower_result_width(&source->tower),
        .active_share = cost.row_bytes / cost.weight_bytes,
        .reads_images = engine->sight.source != NULL,
        .image_token = engine->sight.source ? engine->sight.source->placeholder : -1,
    };
    memcpy(engine->info.samplers, source->order.steps, sizeof source->order.steps);
    engine->info.sampler_count = source->order.count;
    if (options->max_context > 0)
        engine->info.context = MIN(engine->info.context, options->max_context);
    if (engine->info.reads_images)
        rules->given_width = (uint32_t)tower_stream_width(&source->tower);
    rules->given_token = engine->info.image_token;
    rules->longest_whole = source->tower.feed == FEED_CHUNKS ? 0 : engine->info.context;
    rules->short_context = source->tower.short_context;
    rules->chunks.position_work = ATTENTION_COST * cost.position_products / cost.row_products;
}

static void memory_check(baton_engine *engine, const baton_options *options, tower_cost cost,
                         const scheduler_options *rules)
{
    const model *source = engine->source;
    double available =
        engine->stages ? cluster_memory(engine->stages) : (double)engine->memory_bytes;
    double least_kv_bytes = (double)pools_least_bytes(rules, &source->tower, options);
    double working_bytes = engine->stages ? 0 : WORKING_BYTES; /* Stages have set theirs aside. */
    bool too_large = cost.weight_bytes + least_kv_bytes + working_bytes > available;
    engine->info.weights_in_place |= too_large;
    double resident = engine->info.weights_in_place ? 0 : cost.weight_bytes;
    if (too_large)
        log_line(LOG_WARNING,
                 "%s needs %.0f MiB and room to work, but %.0f MiB are available, so it runs from "
                 "its files, slowly; "
                 "use a smaller model or quantisation",
                 source->name, cost.weight_bytes / MIB, available / MIB);
    /* Only a warning, since there may be swap, and the pool may never fill. */
    if (resident + (double)engine->info.kv_bytes > available)
        log_line(LOG_WARNING,
                 "a full KV pool needs %.0f MiB and may not fit in memory, of which the weights "
                 "leave %.0f MiB; use a smaller -c",
                 (double)engine->info.kv_bytes / MIB, (available - resident) / MIB);
}

/* ---- Parts ---- */

static bool sampling_open(baton_engine *engine, baton_error *error)
{
    uint32_t size = engine->source->vocabulary_size;
    size_t count = 0;
    size_t capacity = 0;
    for (baton_token token = 0; (uint32_t)token < size; token++) {
        if (!tokenizer_is_end(engine->source->tokenizer, token))
            continue;
        if (!array_reserve(&engine->end_tokens, &capacity, count + 1, sizeof token))
            return error_no_memory(error);
        engine->end_tokens[count++] = token;
    }
    engine->vocabulary = (sampler_vocabulary){size,
                                              engine->end_tokens,
                                              count,
                                              engine->source->suppressed,
                                              engine->source->suppressed_count,
                                              engine->source->tokenizer,
                                              &engine->source->rules};
    engine->scratch = sampler_scratch_create(size);
    return engine->scratch || error_no_memory(error);
}

typedef enum {
    TO_DESCRIBE, /* As on this machine's CPU alone. */
    TO_PLAN,
    TO_MEASURE, /* A plan that asks the other hosts. */
    TO_RUN,
} intent;

/* Leaves `stages` NULL if the model is to run in this process. */
static bool stages_open(baton_engine *engine, const baton_options *options,
                        const device_choice *devices, tower_cost cost, intent aim,
                        scheduler_options rules, baton_error *error)
{
    bool is_asked_for = host_list_is_wanted(options);
    if (!is_asked_for && device_choice_asks_module(devices)) {
        rules.pools_committed = true;
        sizes_fill(engine, options, cost, INFINITY, &rules);
        uint32_t most_pages = scheduler_limits(&rules).pages;
        sizes_fill(engine, options, cost, 0, &rules);
        backend_options least = engine_whole_options(engine, &rules);
        if (!cluster_open_gpus(options, engine->source, &least, most_pages, &engine->stages, error))
            return false;
    } else if (!is_asked_for && devices->automatic && options->gpu_layers > 0) {
        log_line(LOG_WARNING, "-ngl has no effect, since %s; see docs/gpu.md",
                 module_is_present() ? "/dev shows no GPU" : "baton was built without ggml");
    }
    if (engine->stages || (!is_asked_for && aim == TO_RUN))
        return true;
    engine->stages = cluster_open(
        options, is_asked_for && aim != TO_PLAN ? HOSTS_SURVEYED : HOSTS_ASSUMED, error);
    return engine->stages != NULL;
}

static uint32_t layers_offloaded(baton_engine *engine, const baton_options *options,
                                 tower_cost cost, double spare_bytes, scheduler_options *rules)
{
    sizes_fill(engine, options, cost, spare_bytes, rules);
    backend_options whole = engine_whole_options(engine, rules);
    return cluster_offloaded_layers(engine->stages, &whole);
}

/* A pool that we choose never costs a layer its place on a GPU. */
static void sizes_fit(baton_engine *engine, const baton_options *options, tower_cost cost,
                      double spare_bytes, scheduler_options *rules)
{
    uint32_t most = layers_offloaded(engine, options, cost, 0, rules);
    while (layers_offloaded(engine, options, cost, spare_bytes, rules) < most && spare_bytes > 1)
        spare_bytes *= 0.75;
}

/* All that comes before any weights are loaded. */
static bool sizes_choose(baton_engine *engine, const baton_options *options, intent aim,
                         scheduler_options *rules, baton_error *error)
{
    device_choice devices;
    *rules = (scheduler_options){.step_outputs = STEP_OUTPUTS, .pass_over_ms = PASS_OVER_MS};
    if (!options_check(options, error) || !chunk_policy_init(&rules->chunks, options, error) ||
        !device_choice_read(&devices, options, error) || !device_check_own(devices.own, error))
        return false;
    memcpy(engine->cpu_device, devices.own, sizeof engine->cpu_device);
    model_options files = {options->model_path,    options->quant,
                           options->chat_template, sources_want_mtp(options),
                           options->pooling,       options->metadata_overrides};
    engine->source = model_open(&files, error);
    if (!engine->source || !sight_open(engine, options, error))
        return false;
    /* Every row of an input is then an output, and all are in one step. */
    if (options->pooling == BATON_POOLING_NONE && engine->source->tower.feed == FEED_WHOLE)
        rules->step_outputs = MAX(STEP_OUTPUTS, engine->source->trained_context);
    tower_cost cost = tower_measure(&engine->source->tower);
    if (aim != TO_DESCRIBE && !stages_open(engine, options, &devices, cost, aim, *rules, error))
        return false;

    const cluster *stages = engine->stages;
    engine->memory_bytes = system_available_memory();
    rules->pools_committed = stages && cluster_offloads(stages);
    double spare_bytes = stages ? cluster_spare_bytes(stages, cost.weight_bytes)
                                : (double)engine->memory_bytes - cost.weight_bytes;
    if (stages && cluster_is_fitted(stages)) {
        sizes_fit(engine, options, cost, spare_bytes, rules);
    } else {
        sizes_fill(engine, options, cost, spare_bytes, rules);
        memory_check(engine, options, cost, rules);
    }
    pools_warn(rules, options);
    return true;
}

static bool plans_open(baton_engine *engine, baton_error *error)
{
    engine->plans = calloc(engine->runner->depth, sizeof *engine->plans);
    bool ready = engine->plans != NULL;
    while (ready && engine->plan_count < engine->runner->depth)
        ready = plan_init(&engine->plans[engine->plan_count++], &engine->sched.options,
                          engine->info.context);
    return ready || error_no_memory(error);
}

static bool parts_open(baton_engine *engine, const baton_options *options, baton_error *error)
{
    scheduler_options rules;
    if (!sizes_choose(engine, options, TO_RUN, &rules, error))
        return false;
    if (!scheduler_init(&engine->sched, &rules))
        return error_no_memory(error);
    if (!sampling_open(engine, error) || !wakeup_open(&engine->work, error) ||
        !wakeup_open(&engine->drained, error) || !runner_open(engine, &engine->info, error) ||
        !plans_open(engine, error))
        return false;
    if (!recovery_check_files(engine, error) || !speculation_open(engine, options, error) ||
        !sight_start(engine, options, error) || !signature_open(engine, options, error))
        return false;
    disk_tier_open(engine, options->disk_cache_path);
    return engine_loop_start(engine, error);
}

baton_engine *engine_open(const baton_options *options, backend_opener *open_backend,
                          baton_error *error)
{
    baton_engine *engine = calloc(1, sizeof *engine);
    if (!engine) {
        error_no_memory(error);
        return NULL;
    }
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->sampled, NULL);
    signature_init(&engine->signing);
    engine->options = *options;
    engine->open_backend = open_backend;
    if (parts_open(engine, options, error))
        return engine;
    baton_close(engine);
    return NULL;
}

baton_status baton_open(const baton_options *options, baton_engine **engine, baton_error *error)
{
    baton_error cause = {0};
    *engine = engine_open(options, backend_open, &cause);
    return status_report(*engine != NULL, &cause, error);
}

bool engine_describe(baton_engine *engine, const baton_options *options, baton_error *error)
{
    scheduler_options rules;
    engine->options = *options;
    if (!sizes_choose(engine, options, TO_DESCRIBE, &rules, error))
        return false;
    if (!engine->info.weights_in_place)
        engine->info.weight_bytes = (uint64_t)tower_measure(&engine->source->tower).weight_bytes;
    return true;
}

baton_status baton_plan(const baton_options *options, bool measure, baton_topology *topology,
                        baton_error *error)
{
    baton_error cause = {0};
    baton_engine *engine = calloc(1, sizeof *engine);
    if (!engine)
        return status_report(error_no_memory(&cause), &cause, error);
    engine->options = *options;
    scheduler_options rules;
    bool planned = sizes_choose(engine, options, measure ? TO_MEASURE : TO_PLAN, &rules, &cause);
    if (planned) {
        backend_options whole = engine_whole_options(engine, &rules);
        planned = cluster_plan(engine->stages, &whole, scheduler_pools(&rules, rules.slots),
                               topology, &cause);
    }
    cluster_close(engine->stages);
    sight_close(engine);
    model_close(engine->source);
    free(engine);
    return status_report(planned, &cause, error);
}

void baton_close(baton_engine *engine)
{
    if (!engine)
        return;
    engine_loop_stop(engine);
    signature_stop(engine);
    sight_stop(engine);
    speculation_close(engine);
    /* The executor goes first: steps in flight may name the disk tier's buffers. */
    runner_close(engine);
    for (uint32_t i = 0; i < engine->plan_count; i++)
        plan_free(&engine->plans[i]);
    free(engine->plans);
    disk_tier_close(engine);
    cluster_close(engine->stages);
    wakeup_close(&engine->work);
    wakeup_close(&engine->drained);
    scheduler_free(&engine->sched);
    sampler_scratch_free(engine->scratch);
    free(engine->end_tokens);
    buffer_free(&engine->text);
    token_index_free(engine->grammar_tokens);
    sight_close(engine);
    model_close(engine->source);
    signature_free(&engine->signing);
    pthread_cond_destroy(&engine->sampled);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

const baton_info *baton_get_info(const baton_engine *engine)
{
    return &engine->info;
}
