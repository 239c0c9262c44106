#include "engine/setup/configure.h"

#include <math.h>
#include <stdlib.h>

#include "backend/cost.h"
#include "base/log.h"
#include "base/numeric.h"
#include "base/os/cores.h"
#include "base/os/system.h"
#include "engine/media/image_worker.h"
#include "engine/setup/auxiliaries.h"
#include "engine/setup/options.h"
#include "engine/setup/pool_size.h"
#include "engine/speculation/sources.h"
#include "exec/hosts/host_list.h"
#include "propose/draft_model.h"

#define DEFAULT_SLOTS 16
#define EMBEDDER_SLOTS 64 /* Enough short inputs to fill a step. */
#define PASS_OVER_MS 10000
#define ATTENTION_COST 3   /* Of one multiplication, against one in a quantised matrix. */
#define AGENT_TOKENS 32768 /* An agent's instructions and tools alone can take half of this. */
#define CONTEXT_GRAIN 1024
#define MIB (1024.0 * 1024.0)
#define WORKING_BYTES (64 * MIB) /* Activations, logits and the tokenizer, for a short request. */
/* Of a cap that streamed experts would fill, this is kept for all but the weights and the KV. */
#define CAP_MARGIN_SHARE 0.125
#define MOST_CAP_MARGIN_BYTES (512 * MIB)

/* ---- Sizes ---- */

/* These come first, since fitting layers to devices has to allow for them. */
static void step_sizes_choose(engine_config *config)
{
    const baton_options *options = &config->options;
    const model *source = config->model;
    scheduler_options *rules = &config->sizes;
    bool generates = model_samples(source);
    rules->slots = options->slots ? options->slots : generates ? DEFAULT_SLOTS : EMBEDDER_SLOTS;
    rules->step_outputs = step_outputs_choose(rules->slots, tower_result_width(&source->tower),
                                              system_available_memory());
    if (config->vision && tower_joins_given_rows(&source->tower))
        rules->longest_joined_run = layout_most_rows(&config->vision->rules);
    /* Every row of an input is then an output, and all are in one step. */
    if (options->pooling == BATON_POOLING_NONE && source->tower.feed == FEED_WHOLE)
        rules->step_outputs = MAX(rules->step_outputs, source->trained_context);
}

/* `spare_bytes` is what the weights leave for the pools. */
static void sizes_fill(engine_config *config, tower_cost cost, double spare_bytes)
{
    static const char *const kv_names[] = {
        [BATON_KV_F16] = "f16", [BATON_KV_Q8_0] = "q8_0", [BATON_KV_Q4_0] = "q4_0"};
    const baton_options *options = &config->options;
    scheduler_options *rules = &config->sizes;
    const model *source = config->model;
    bool generates = model_samples(source);
    pools_choose(rules, source, options, spare_bytes);
    config->info = (baton_info){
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
        .whole_weight_bytes = (uint64_t)cost.weight_bytes,
        .expert_bytes = (uint64_t)cost.expert_bytes,
        .kv_bytes = pools_bytes(rules, &source->tower, options, rules->budget),
        .checkpoint_bytes = rules->checkpoints.limit_bytes,
        .sampling = source->sampling,
        .purpose = source->purpose,
        .pooling = options->pooling,
        .dimensions = generates ? 0 : (uint32_t)tower_result_width(&source->tower),
        .active_share = cost.row_bytes / cost.weight_bytes,
        .adapter_count = source->tower.adapter_count,
        .reads_images = config->vision != NULL,
        .image_token = config->vision ? config->vision->placeholder : -1,
        .image_marker = config->vision ? config->vision->marker : -1,
        .image_text = config->vision ? config->vision->text : NULL,
    };
    backend_options whole = config_backend_options(config);
    config->info.cpu_expert_bytes = (uint64_t)cost_of_cpu_experts(&whole).file_bytes;
    memcpy(config->info.samplers, source->order.steps, sizeof source->order.steps);
    config->info.sampler_count = source->order.count;
    if (options->max_context > 0)
        config->info.context = MIN(config->info.context, options->max_context);
    if (config->info.reads_images || source->speech)
        rules->given_width = (uint32_t)tower_given_width(&source->tower);
    rules->longest_whole = source->tower.feed == FEED_CHUNKS ? 0 : config->info.context;
    rules->short_context = source->tower.short_context;
    rules->chunks.position_work = ATTENTION_COST * cost.position_products / cost.row_products;
}

static double memory_available(const engine_config *config)
{
    return config->stages ? cluster_memory(config->stages) : (double)config->memory_bytes;
}

static double memory_cap(const engine_config *config)
{
    return config->options.max_memory_bytes ? (double)config->options.max_memory_bytes : INFINITY;
}

/* What weights and KV may fill of the cap. */
static double usable_cap(const engine_config *config)
{
    double cap = memory_cap(config);
    return cap - fmin(cap * CAP_MARGIN_SHARE, MOST_CAP_MARGIN_BYTES);
}

static double least_kv_bytes(const engine_config *config)
{
    return (double)pools_least_bytes(&config->sizes, &config->model->tower, &config->options);
}

static bool weights_fit(const engine_config *config, tower_cost cost)
{
    double working_bytes = config->stages ? 0 : WORKING_BYTES; /* Stages have set theirs aside. */
    return cost.weight_bytes + least_kv_bytes(config) + working_bytes <= memory_available(config) &&
           cost.weight_bytes + (double)config->info.kv_bytes <= memory_cap(config);
}

/* False if that would not make them fit. The pool can be large, since experts have whatever part of
 * it is not in use. */
static bool experts_stream(engine_config *config, tower_cost cost)
{
    double cap = usable_cap(config);
    double limit = fmin(cap, STREAMING_SHARE * memory_available(config));
    double least = cost_least_bytes(cost);
    if (cost.expert_bytes <= cost.staging_bytes || config->options.no_repack ||
        config->sizes.pools_committed || least + least_kv_bytes(config) > limit)
        return false;
    sizes_fill(config, cost, limit - least);
    baton_info *info = &config->info;
    info->experts_streamed = true;
    info->weight_bytes =
        (uint64_t)fmin(fmax(limit - (double)info->kv_bytes, least), cost.weight_bytes);
    info->active_share = cost.row_bytes / (double)info->weight_bytes;
    /* Each stage goes by its own host's memory. */
    config->memory_limit = !config->stages ? (uint64_t)limit : isfinite(cap) ? (uint64_t)cap : 0;
    return true;
}

static void memory_check(engine_config *config, tower_cost cost, config_intent intent)
{
    const model *source = config->model;
    double available = fmin(memory_available(config), memory_cap(config));
    bool too_large = !weights_fit(config, cost) && !experts_stream(config, cost);
    config->info.weights_in_place |= too_large;
    /* Whoever tries a cap out decides what becomes of a model that passes it. */
    if (intent == CONFIGURE_TO_DESCRIBE && config->options.max_memory_bytes > 0)
        return;
    double resident = config->info.weights_in_place   ? 0
                      : config->info.experts_streamed ? (double)config->info.weight_bytes
                                                      : cost.weight_bytes;
    if (too_large)
        log_line(LOG_WARNING,
                 "%s needs %.0f MiB and room to work, but %.0f MiB are available, so it runs from "
                 "its files, slowly; "
                 "use a smaller model or quantisation",
                 source->name, cost.weight_bytes / MIB, available / MIB);
    /* Only a warning, since there may be swap, and the pool may never fill. */
    if (resident + (double)config->info.kv_bytes > available)
        log_line(LOG_WARNING,
                 "a full KV pool needs %.0f MiB and may not fit in memory, of which the weights "
                 "leave %.0f MiB; use a smaller -c",
                 (double)config->info.kv_bytes / MIB, (available - resident) / MIB);
}

/* Leaves `stages` NULL if the model is to run in this process. */
static bool stages_open(engine_config *config, const device_choice *devices, tower_cost cost,
                        config_intent intent, baton_error *error)
{
    const baton_options *options = &config->options;
    bool is_asked_for = host_list_is_wanted(options);
    if (!is_asked_for && device_choice_asks_module(devices)) {
        config->sizes.pools_committed = true;
        config->memory_limit = options->max_memory_bytes ? (uint64_t)usable_cap(config) : 0;
        sizes_fill(config, cost, INFINITY);
        uint32_t most_pages = scheduler_limits(&config->sizes).pages;
        sizes_fill(config, cost, 0);
        backend_options least = config_backend_options(config);
        if (!cluster_open_gpus(options, config->model, &least, most_pages, &config->stages, error))
            return false;
        config->memory_limit = config->stages ? config->memory_limit : 0;
    } else if (!is_asked_for && devices->automatic && options->gpu_layers > 0) {
        log_line(LOG_WARNING, "-ngl has no effect, since %s; see docs/gpu.md",
                 module_is_present() ? "/dev shows no GPU" : "baton was built without ggml");
    }
    if (config->stages || (!is_asked_for && intent == CONFIGURE_TO_RUN))
        return true;
    config->stages = cluster_open(
        options, is_asked_for && intent != CONFIGURE_TO_PLAN ? HOSTS_SURVEYED : HOSTS_ASSUMED,
        error);
    return config->stages != NULL;
}

static gpu_fit fit_with(engine_config *config, tower_cost cost, double spare_bytes)
{
    sizes_fill(config, cost, spare_bytes);
    auxiliaries_set_aside(config);
    backend_options whole = config_backend_options(config);
    return cluster_fit(config->stages, &whole);
}

/* Makes the pool as near to AGENT_TOKENS as it can be while so many layers stay on GPUs, and the
 * host is no shorter of memory than it was. Each size is tried as if it were given. */
static void context_widen(engine_config *config, tower_cost cost, double spare_bytes, gpu_fit least)
{
    uint32_t *given = &config->options.kv_tokens;
    uint32_t wanted = MIN(config->model->trained_context, AGENT_TOKENS);
    wanted = config->options.max_context ? MIN(wanted, config->options.max_context) : wanted;
    uint32_t low = config->sizes.budget / CONTEXT_GRAIN;
    uint32_t best = 0;
    for (uint32_t high = divide_up(wanted, CONTEXT_GRAIN); low < high;) {
        uint32_t middle = high - (high - low) / 2;
        *given = middle * CONTEXT_GRAIN;
        gpu_fit fit = fit_with(config, cost, spare_bytes);
        if (fit.layers >= least.layers && fit.strain <= least.strain)
            best = low = middle;
        else
            high = middle - 1;
    }
    *given = best * CONTEXT_GRAIN;
    fit_with(config, cost, spare_bytes);
    *given = 0;
}

/* The pool takes what the weights leave, and a dense model that fits whole stays whole. Any other
 * makes way for a useful context: with its experts, and if it is split anyway, with layers too. */
static void sizes_fit(engine_config *config, tower_cost cost, double spare_bytes)
{
    const tower *shape = &config->model->tower;
    gpu_fit most = fit_with(config, cost, 0);
    gpu_fit fit = fit_with(config, cost, spare_bytes);
    while (spare_bytes > 1 &&
           (fit.layers < most.layers || fit.cpu_expert_layers > most.cpu_expert_layers))
        fit = fit_with(config, cost, spare_bytes *= 0.75);
    bool is_whole = fit.layers == shape->layer_count && fit.cpu_expert_layers == 0;
    if (config->options.kv_tokens > 0 || (is_whole && cost.expert_bytes == 0))
        return;
    fit.layers = is_whole ? fit.layers : divide_up(fit.layers, 2);
    context_widen(config, cost, spare_bytes, fit);
}

/* The model is sized alone first, which shows where its auxiliaries have most room. */
static bool gpus_share(engine_config *config, tower_cost cost, double spare_bytes,
                       baton_error *error)
{
    sizes_fill(config, cost, 0);
    backend_options least = config_backend_options(config);
    sizes_fill(config, cost, spare_bytes);
    if (!auxiliaries_place(config, &least, error))
        return false;
    if (config->stages && cluster_is_fitted(config->stages))
        sizes_fit(config, cost, cluster_spare_bytes(config->stages, cost.weight_bytes));
    auxiliaries_set_aside(config);
    auxiliaries_announce(config);
    return true;
}

static bool sizes_choose(engine_config *config, const device_choice *devices, config_intent intent,
                         baton_error *error)
{
    const model *source = config->model;
    step_sizes_choose(config);
    tower_cost cost = tower_measure(&source->tower);
    if (intent != CONFIGURE_TO_DESCRIBE && !stages_open(config, devices, cost, intent, error))
        return false;

    const cluster *stages = config->stages;
    config->memory_bytes = system_available_memory();
    config->sizes.pools_committed = stages && cluster_offloads(stages);
    double spare_bytes = stages ? cluster_spare_bytes(stages, cost.weight_bytes)
                                : (double)config->memory_bytes - cost.weight_bytes;
    spare_bytes = fmin(spare_bytes, memory_cap(config) - cost.weight_bytes);
    if (intent == CONFIGURE_TO_DESCRIBE)
        sizes_fill(config, cost, spare_bytes);
    else if (!gpus_share(config, cost, spare_bytes, error))
        return false;
    if (!stages || !cluster_is_fitted(stages))
        memory_check(config, cost, intent);
    pools_warn(&config->sizes, &config->options);
    return !source->speech || config->info.context == source->trained_context ||
           error_invalid(error, "ctx-size", "%s needs %u tokens for a window of speech, and has %u",
                         source->name, source->trained_context, config->info.context);
}

/* ---- The whole ---- */

static bool files_open(engine_config *config, baton_error *error)
{
    const baton_options *options = &config->options;
    model_options files = {.path = options->model_path,
                           .quant = options->quant,
                           .chat_template = options->chat_template,
                           .mtp = sources_want_mtp(options),
                           .pooling = options->pooling,
                           .overrides = options->metadata_overrides,
                           .adapter_paths = options->adapter_paths,
                           .adapter_count = (uint32_t)options->adapter_count};
    vision_options vision_files = {options->model_path, options->projector_path, options->quant,
                                   options->image_max_tokens};
    vision *opened = NULL;
    config->model = model_open(&files, error);
    bool ok = config->model && vision_open(&vision_files, config->model, &opened, error);
    config->vision = opened;
    return ok;
}

static bool draft_files_open(engine_config *config, config_intent intent, baton_error *error)
{
    const baton_options *options = &config->options;
    if (intent == CONFIGURE_TO_DESCRIBE || !sources_want_draft(options))
        return true;
    model_options files = {.path = options->draft_model_path, .quant = options->draft_quant};
    config->draft = draft_model_open(&files, config->model, error);
    return config->draft != NULL;
}

static bool vocabulary_fill(engine_config *config, baton_error *error)
{
    const model *source = config->model;
    baton_token *ends = NULL;
    size_t count = 0;
    size_t capacity = 0;
    for (baton_token token = 0; (uint32_t)token < source->vocabulary_size; token++) {
        if (!tokenizer_is_end(source->tokenizer, token))
            continue;
        if (!array_reserve(&ends, &capacity, count + 1, sizeof token)) {
            free(ends);
            return error_no_memory(error);
        }
        ends[count++] = token;
    }
    config->vocabulary = (sampler_vocabulary){.size = source->vocabulary_size,
                                              .end_tokens = ends,
                                              .end_count = count,
                                              .suppressed = source->suppressed,
                                              .suppressed_count = source->suppressed_count,
                                              .words = source->tokenizer,
                                              .rules = &source->rules};
    return true;
}

bool config_open(engine_config *config, const baton_options *options, config_intent intent,
                 baton_error *error)
{
    device_choice devices;
    config->options = *options;
    config->sizes = (scheduler_options){.pass_over_ms = PASS_OVER_MS};
    if (!options_check(options, error) ||
        !chunk_policy_init(&config->sizes.chunks, options, error) ||
        !device_choice_read(&devices, options, error) || !device_check_own(devices.own, error))
        return false;
    memcpy(config->cpu_device, devices.own, sizeof config->cpu_device);
    if (!files_open(config, error) || !draft_files_open(config, intent, error) ||
        !sizes_choose(config, &devices, intent, error))
        return false;
    return intent != CONFIGURE_TO_RUN ||
           (vocabulary_fill(config, error) && wakeup_open(&config->work, error) &&
            wakeup_open(&config->drained, error));
}

void config_close(engine_config *config)
{
    cluster_close(config->stages);
    cluster_close(config->draft_stages);
    image_worker_close(config->vision_worker);
    model_close((model *)config->draft);
    wakeup_close(&config->work);
    wakeup_close(&config->drained);
    free((baton_token *)config->vocabulary.end_tokens);
    vision_close((vision *)config->vision);
    model_close((model *)config->model);
}
