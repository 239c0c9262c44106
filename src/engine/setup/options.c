#include "engine/setup/options.h"

#include <math.h>

#include "base/numeric.h"
#include "engine/speculation/sources.h"

#define MAX_THREADS 1024
#define MAX_KV_TOKENS (1U << 24)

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
                               .gpu_layers = -1,
                               .draft_gpu_layers = -1};
}

bool options_check(const baton_options *options, baton_error *error)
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
        {"cache-type-k", options->key_type, BATON_KV_F16, BATON_KV_Q4_0},
        {"cache-type-v", options->value_type, BATON_KV_F16, BATON_KV_Q4_0},
        {"admission-timeout", options->admission_timeout_ms, 0, INFINITY},
        {"batch-wait-ms", options->batch_wait_ms, 0, 60000},
        {"stall-timeout", options->stall_timeout_ms, 1, INFINITY},
        {"stages", options->stages, 0, BATON_MAX_STAGES},
        {"tensor-parallel", options->tensor_parallel, 0, BATON_MAX_STAGES},
        {"stage-timeout", options->stage_timeout_ms, 1, 1e9},
        {"image-max-megapixels", options->image_max_megapixels, 1, 1024},
        {"gpu-layers", (double)options->gpu_layers, -1, INT32_MAX},
        {"gpu-layers-draft", (double)options->draft_gpu_layers, -1, INT32_MAX},
        {"join-timeout", options->join_timeout_ms, 0, INFINITY},
    };
    if (!options->model_path)
        return error_invalid(error, "model", "no model was given");
    if (options->metadata_overrides && strlen(options->metadata_overrides) >= MODEL_OVERRIDE_BYTES)
        return error_invalid(error, "override-kv", "may have %d bytes in all",
                             MODEL_OVERRIDE_BYTES - 1);
    if (options->adapter_count > BATON_MAX_ADAPTERS)
        return error_invalid(error, "lora", "a model can have at most %d adapters",
                             BATON_MAX_ADAPTERS);
    for (size_t i = 0; i < options->adapter_count; i++) {
        if (!options->adapter_paths || !options->adapter_paths[i])
            return error_invalid(error, "lora", "adapter %zu has no path", i);
    }
    for (size_t i = 0; i < COUNT_OF(ranges); i++) {
        if (!(ranges[i].value >= ranges[i].least && ranges[i].value <= ranges[i].most))
            return error_invalid(error, ranges[i].flag, "--%s must be from %.0f to %.0f",
                                 ranges[i].flag, ranges[i].least, ranges[i].most);
    }
    return sources_check(options, error);
}
