#include "engine/setup/memory_fit.h"

#include <math.h>

#include "base/log.h"
#include "base/units.h"
#include "engine/setup/pool_size.h"
#include "engine/setup/sizes.h"

#define MIB (1024.0 * 1024.0)
#define WORKING_BYTES (64 * MIB) /* Activations, logits and the tokenizer, for a short request. */
/* Of a cap that streamed experts would fill, this is kept for all but the weights and the KV. */
#define CAP_MARGIN_SHARE 0.125
#define MOST_CAP_MARGIN_BYTES (512 * MIB)

static double memory_available(const engine_config *config)
{
    return config->stages ? cluster_memory(config->stages) : (double)config->memory_bytes;
}

static double memory_cap(const engine_config *config)
{
    return config->options.max_memory_bytes ? (double)config->options.max_memory_bytes : INFINITY;
}

uint64_t memory_usable_cap(const baton_options *options)
{
    uint64_t cap = options->max_memory_bytes;
    return cap - (uint64_t)fmin((double)cap * CAP_MARGIN_SHARE, MOST_CAP_MARGIN_BYTES);
}

static double least_kv_bytes(const engine_config *config)
{
    return (double)pools_least_bytes(&config->sizes, &config->model->tower, &config->options);
}

static bool weights_fit(const engine_config *config, tower_cost cost, double cap)
{
    double working_bytes = config->stages ? 0 : WORKING_BYTES; /* Stages have set theirs aside. */
    return cost.weight_bytes + least_kv_bytes(config) + working_bytes <= memory_available(config) &&
           cost.weight_bytes + (double)config->info.kv_bytes <= cap;
}

/* False if that would not make them fit. The pool can be large, since experts have whatever part of
 * it is not in use. */
static bool experts_stream(engine_config *config, tower_cost cost)
{
    uint64_t cap = memory_usable_cap(&config->options);
    double limit = fmin(cap ? (double)cap : INFINITY, STREAMING_SHARE * memory_available(config));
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
    config->memory_limit = config->stages ? cap : (uint64_t)limit;
    return true;
}

static void memory_check(engine_config *config, tower_cost cost, double cap, config_intent intent)
{
    const model *source = config->model;
    double available = fmin(memory_available(config), cap);
    bool too_large = !weights_fit(config, cost, cap) && !experts_stream(config, cost);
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

/* ---- Stages that were given, with GPUs among them ---- */

static bool has_given_gpus(const engine_config *config)
{
    return config->stages && cluster_offloads(config->stages) && !cluster_is_fitted(config->stages);
}

static stage_bytes stages_try(const engine_config *config)
{
    backend_options whole = config_backend_options(config);
    return cluster_try(config->stages, &whole,
                       scheduler_pools(&config->sizes, config->sizes.slots));
}

/* Only the experts that are on a CPU can make way for the cap. */
static bool given_gpus_cap(engine_config *config, tower_cost cost, baton_error *error)
{
    if (cost.weight_bytes + (double)config->info.kv_bytes <= memory_cap(config))
        return true;
    config->memory_limit = memory_usable_cap(&config->options);
    double held = stages_try(config).held;
    return held <= memory_cap(config) ||
           error_invalid(error, "max-memory-mib", "%s needs %s on these stages%s",
                         config->model->name, format_bytes((uint64_t)held).text,
                         cost.expert_bytes > 0 && !config->options.cpu_experts
                             ? "; only experts on the CPU are read from disk, so try --cpu-moe"
                             : "");
}

/* ---- The whole ---- */

double memory_own_weights(engine_config *config, tower_cost cost)
{
    if (!has_given_gpus(config))
        return cost.weight_bytes;
    sizes_fill(config, cost, 0);
    return cost.weight_bytes - stages_try(config).left;
}

double memory_spare_bytes(const engine_config *config, double own_bytes)
{
    const cluster *stages = config->stages;
    return fmin(stages ? cluster_spare_bytes(stages, own_bytes)
                       : (double)config->memory_bytes - own_bytes,
                memory_cap(config) - own_bytes);
}

bool memory_fit(engine_config *config, tower_cost cost, double own_bytes, config_intent intent,
                baton_error *error)
{
    if (has_given_gpus(config)) {
        if (!given_gpus_cap(config, cost, error))
            return false;
        cost.weight_bytes = own_bytes;
        memory_check(config, cost, INFINITY, intent);
    } else if (!config->stages || !cluster_is_fitted(config->stages)) {
        memory_check(config, cost, memory_cap(config), intent);
    }
    return true;
}
