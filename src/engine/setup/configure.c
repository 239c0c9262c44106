#include "engine/setup/configure.h"

#include <math.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/numeric.h"
#include "base/os/system.h"
#include "engine/media/image_worker.h"
#include "engine/setup/gpu_sizes.h"
#include "engine/setup/memory_fit.h"
#include "engine/setup/options.h"
#include "engine/setup/pool_size.h"
#include "engine/setup/sizes.h"
#include "engine/speculation/sources.h"
#include "exec/hosts/host_list.h"
#include "propose/draft_model.h"

#define PASS_OVER_MS 10000

/* ---- Stages and sizes ---- */

/* Leaves `stages` NULL if the model is to run in this process. */
static bool stages_open(engine_config *config, const device_choice *devices, tower_cost cost,
                        config_intent intent, baton_error *error)
{
    const baton_options *options = &config->options;
    bool is_asked_for = host_list_is_wanted(options);
    if (!is_asked_for && device_choice_asks_module(devices)) {
        config->sizes.pools_committed = true;
        config->memory_limit = memory_usable_cap(options);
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
    double own_bytes = memory_own_weights(config, cost);
    double spare_bytes = memory_spare_bytes(config, own_bytes);
    if (intent == CONFIGURE_TO_DESCRIBE)
        sizes_fill(config, cost, spare_bytes);
    else if (!gpus_share(config, cost, spare_bytes, error))
        return false;
    if (!memory_fit(config, cost, own_bytes, intent, error))
        return false;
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
