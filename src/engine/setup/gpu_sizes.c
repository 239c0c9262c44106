#include "engine/setup/gpu_sizes.h"

#include "base/numeric.h"
#include "engine/setup/auxiliaries.h"
#include "engine/setup/sizes.h"

#define AGENT_TOKENS 32768 /* An agent's instructions and tools alone can take half of this. */
#define CONTEXT_GRAIN 1024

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
bool gpus_share(engine_config *config, tower_cost cost, double spare_bytes, baton_error *error)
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
