#include "engine/request/adapters.h"

#include <math.h>

bool adapters_read(const engine_config *config, const baton_adapter_use *uses, size_t count,
                   adapter_mix *mix, baton_error *error)
{
    uint32_t loaded = config->model->tower.adapter_count;
    float scales[BATON_MAX_ADAPTERS] = {0};
    bool named[BATON_MAX_ADAPTERS] = {0};
    for (size_t i = 0; uses && i < count; i++) {
        baton_adapter_use use = uses[i];
        if (use.id >= loaded)
            return error_invalid(error, "lora", "there is no adapter with id %u; the model has %u",
                                 use.id, loaded);
        if (named[use.id])
            return error_invalid(error, "lora", "adapter %u is named twice", use.id);
        if (!(fabsf(use.scale) <= BATON_MAX_ADAPTER_SCALE))
            return error_invalid(error, "lora", "an adapter's scale must be from -%d to %d",
                                 BATON_MAX_ADAPTER_SCALE, BATON_MAX_ADAPTER_SCALE);
        named[use.id] = true;
        scales[use.id] = use.scale;
    }
    for (uint32_t id = 0; id < loaded; id++) {
        if (scales[id] == 0)
            continue;
        if (mix->count == BATON_MAX_MIXED_ADAPTERS)
            return error_invalid(error, "lora", "at most %d adapters can apply to one request",
                                 BATON_MAX_MIXED_ADAPTERS);
        mix->items[mix->count++] = (baton_adapter_use){id, scales[id]};
    }
    return true;
}

void adapters_apply(const baton_request *request, job_spec *spec)
{
    const adapter_mix *mix = &request->adapters;
    spec->adapters = *mix;
    for (const baton_adapter_use *use = mix->items; use < mix->items + mix->count; use++) {
        /* The NUL keeps it apart from the scope of any session's name. */
        spec->scope = digest_extend(spec->scope, "adapter", sizeof "adapter");
        spec->scope = digest_extend(spec->scope, &request->config->model->tower.adapters[use->id],
                                    sizeof(digest));
        spec->scope = digest_extend(spec->scope, &use->scale, sizeof use->scale);
    }
}
