#include "engine/state/config.h"

backend_options config_backend_options(const engine_config *config)
{
    return (backend_options){.tower = &config->model->tower,
                             .end_layer = config->model->tower.layer_count,
                             .limits = scheduler_limits(&config->sizes),
                             .weights_in_place = config->info.weights_in_place,
                             .memory_limit = config->memory_limit,
                             .threads = config->info.threads,
                             .key_type = (kv_type)config->options.key_type,
                             .value_type = (kv_type)config->options.value_type,
                             .cpu_experts_end = config->options.cpu_experts
                                                    ? UINT32_MAX
                                                    : config->options.cpu_expert_layers};
}

bool config_check_files(const engine_config *config, baton_error *error)
{
    return model_check_files(config->model, error) &&
           (!config->vision || mapped_files_check(config->vision->files, error));
}

bool config_check_purpose(const engine_config *config, baton_purpose wanted, baton_error *error)
{
    static const char *const does[] = {"generates text", "makes embeddings", "reranks documents",
                                       "transcribes speech"};
    static const char *const cannot[] = {"generate text", "make embeddings", "rerank documents",
                                         "transcribe speech"};
    const baton_info *info = &config->info;
    if (info->purpose != wanted)
        error_fill(error, BATON_ERROR_UNSUPPORTED, "model", "The model %s %s, and cannot %s.",
                   info->name, does[info->purpose], cannot[wanted]);
    return info->purpose == wanted;
}

bool config_check_tokens(const engine_config *config, baton_run run, const char *field,
                         baton_error *error)
{
    uint32_t size = config->info.vocabulary_size;
    for (size_t i = 0; i < run.count; i++) {
        if ((uint32_t)run.tokens[i] >= size)
            return error_invalid(error, field,
                                 "'%s' holds token %d, but this model's ids run from 0 to %u",
                                 field, run.tokens[i], size - 1);
    }
    return true;
}
