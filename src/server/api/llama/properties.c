/* GET /props. */

#include "base/json_writer.h"
#include "base/os/search.h"
#include "base/sampling_settings.h"
#include "server/api/llama/llama.h"

void llama_write_settings(const char *key, const chat_request *request, buffer *out)
{
    const baton_params *params = &request->params;
    const baton_sampling *sampling = &params->sampling;
    json_open_object(out, key);
    json_write_integer(out, "n_predict", params->max_tokens);
    json_write_integer(out, "max_tokens", params->max_tokens);
    json_write_integer(out, "seed", params->has_seed ? (int64_t)params->seed : UINT32_MAX);
    for (sampling_number which = 0; which < SAMPLING_NUMBER_COUNT; which++) {
        const sampling_field *row = &sampling_fields[which];
        if (row->whole)
            json_write_integer(out, row->name, (int64_t)sampling_get(sampling, which));
        else
            json_write_number(out, row->name, sampling_get(sampling, which));
    }
    const sampler_order *usual = sampler_order_usual(sampling);
    json_open_array(out, "samplers");
    for (size_t i = 0; i < (params->samplers ? params->sampler_count : usual->count); i++)
        json_write_string(out, NULL,
                          sampler_name((params->samplers ? params->samplers : usual->steps)[i]));
    json_close_array(out);
    /* Samplers that baton lacks are off. */
    json_write_integer(out, "mirostat", 0);
    json_write_integer(out, "adaptive_target", -1);
    json_write_number(out, "adaptive_decay", 0.9);
    json_write_bool(out, "ignore_eos", params->ignore_eos);
    json_write_integer(out, "n_probs", params->top_logprobs);
    json_write_bool(out, "post_sampling_probs", params->sampled_logprobs);
    json_open_array(out, "lora");
    for (size_t i = 0; i < params->adapter_count; i++) {
        json_open_object(out, NULL);
        json_write_integer(out, "id", params->adapters[i].id);
        json_write_number(out, "scale", params->adapters[i].scale);
        json_close_object(out);
    }
    json_close_array(out);
    json_write_bool(out, "stream", request->streamed);
    json_write_bool(out, "timings_per_token", request->shows_timings);
    json_close_object(out);
}

static void write_token(const chat_model *model, const char *key, baton_token token, buffer *out)
{
    size_t length = 0;
    const char *bytes = baton_token_bytes(model->engine, token, &length);
    json_write_bytes(out, key, bytes, bytes ? length : 0);
}

static void write_templates(const chat_model *model, buffer *out)
{
    const baton_info *info = model->info;
    json_write_string(out, "chat_template", info->chat_template ? info->chat_template : "");
    if (info->tool_template)
        json_write_string(out, "chat_template_tool_use", info->tool_template);
    json_open_object(out, "chat_template_caps");
    /* Where a template lacks one of these, baton makes up for it. */
    json_write_bool(out, "supports_tools", model->with_tools.compiled != NULL);
    json_write_bool(out, "supports_tool_calls", model->with_tools.compiled != NULL);
    json_write_bool(out, "supports_system_role", model->plain.compiled != NULL);
    json_write_bool(out, "supports_string_content", model->plain.compiled != NULL);
    json_write_bool(out, "supports_typed_content", model->plain.compiled != NULL);
    json_close_object(out);
}

/* Clients show the last part of a path as the name. Where the files lie is not their business. */
static const char *file_name_of(const exchange *call)
{
    const char *path = call->entry->source->options.model_path, *slash = strrchr(path, '/');
    if (!pattern_matches_any_case("*.gguf", path))
        return call->loaded->model_name;
    return slash ? slash + 1 : path;
}

bool llama_properties(exchange *call)
{
    const chat_model *model = &call->loaded->model;
    buffer *out = &call->out;
    baton_engine_status status;
    baton_get_status(model->engine, &status);
    json_open_object(out, NULL);
    json_open_object(out, "default_generation_settings");
    llama_write_settings("params", &call->request, out);
    json_write_integer(out, "n_ctx", model->info->context);
    json_close_object(out);
    json_write_integer(out, "total_slots", status.slots);
    json_write_string(out, "model_alias", call->loaded->model_name);
    json_write_string(out, "model_path", file_name_of(call));
    json_write_string(out, "model_ftype", model->info->weight_type);
    json_open_object(out, "modalities");
    json_write_bool(out, "vision", model->info->reads_images);
    json_write_bool(out, "video", false);
    json_write_bool(out, "audio", false);
    json_close_object(out);
    json_write_string(out, "media_marker", LLAMA_MEDIA_MARKER);
    json_write_bool(out, "endpoint_slots", !call->options->no_slots);
    json_write_bool(out, "endpoint_props", false); /* Whether they can be changed. */
    json_write_bool(out, "endpoint_metrics", call->options->llama_metrics);
    json_write_bool(out, "ui", !call->options->no_page);
    write_templates(model, out);
    write_token(model, "bos_token", model->info->bos_token, out);
    write_token(model, "eos_token", model->info->eos_token, out);
    json_write_string(out, "build_info", "baton " BATON_VERSION);
    json_write_bool(out, "is_sleeping", catalog_is_sleeping(call->entry));
    json_close_object(out);
    return true;
}
