#include "catalog/loaded_model.h"

#include <math.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/model_info.h"
#include "base/units.h"
#include "catalog/system_fingerprint.h"

static void describe(const baton_info *info, const baton_options *options, const char *name,
                     double load_ms)
{
    log_line(LOG_INFO, "model    %s (%s, %s parameters), loaded in %.1f s", name, info->family,
             format_parameters(info->parameters).text, load_ms / 1e3);
    log_line(LOG_INFO, "weights  %s%s", info->weight_type,
             info->quantised_on_load ? ", quantised on load (--quant none keeps the file's)" : "");
    log_line(LOG_INFO, "context  %u tokens a request (trained for %u); pool of %u for %u slots",
             info->context, info->trained_context, info->kv_tokens, info->slots);
    log_line(LOG_INFO, "memory   %s of weights%s, and up to %s of KV (%s keys, %s values)",
             format_bytes(info->weight_bytes).text,
             info->weights_in_place ? " (the matrices stay in their files)" : "",
             format_bytes(info->kv_bytes).text, info->key_type, info->value_type);
    if (info->experts_streamed)
        log_line(LOG_INFO,
                 "experts  read from disk as needed, since the weights would take %s; at least "
                 "%.0f%% stay in memory",
                 format_bytes(info->whole_weight_bytes).text, 100 * info_resident_share(info));
    log_line(LOG_INFO, "device   %s, %u thread%s%s%s", info->device, info->threads,
             info->threads == 1 ? "" : "s", info->device_bytes ? "; offloaded: " : "",
             info->device_bytes ? format_bytes(info->device_bytes).text : "");
    if (info->disk_cache)
        log_line(LOG_INFO, "disk     up to %s of KV in %s",
                 format_bytes((uint64_t)options->disk_cache_mib << 20).text,
                 options->disk_cache_path);
    else
        log_line(LOG_INFO, "disk     off");
}

static void describe_adapters(adapter_list adapters, const adapter_scales *scales)
{
    for (size_t id = 0; id < adapters.count; id++) {
        const listed_adapter *item = &adapters.items[id];
        log_line(LOG_INFO, "adapter  %zu: %s, for %s%s", id, item->label,
                 item->name            ? "requests whose model is "
                 : scales->of[id] != 0 ? "every request"
                                       : "requests that list it in 'lora'",
                 item->name ? item->name : "");
    }
}

static baton_sampling sampling_choose(baton_sampling own, const sampling_defaults *chosen)
{
    for (sampling_number which = 0; which < SAMPLING_NUMBER_COUNT; which++) {
        if (!isnan(chosen->numbers[which]))
            sampling_set(&own, which, chosen->numbers[which]);
    }
    return own;
}

/* A grammar that cannot be enforced is the operator's to mend, and no client's. */
static bool check_output(const loaded_model *loaded, baton_error *error)
{
    const chat_model *model = &loaded->model;
    if (!model->options.output.text || model->info->purpose != BATON_PURPOSE_GENERATE)
        return true;
    chat_request request;
    chat_request_init(&request, model);
    bool ok = chat_request_constrain(&request, &(chat_output){0}, error);
    baton_params params = request.params;
    params.prompt = &(baton_token){0};
    params.prompt_count = 1;
    baton_fit_report report;
    ok = ok && baton_fit(model->engine, &params, &report, error) == BATON_OK;
    chat_request_free(&request);
    return ok;
}

static bool check_biases(const sampling_defaults *chosen, const baton_info *info,
                         baton_error *error)
{
    for (size_t i = 0; info->purpose == BATON_PURPOSE_GENERATE && i < chosen->bias_count; i++) {
        if ((uint32_t)chosen->biases[i].token >= info->vocabulary_size)
            return error_invalid(error, "logit-bias", "names token %d, but %s's ids end at %u",
                                 chosen->biases[i].token, info->name, info->vocabulary_size - 1);
    }
    return true;
}

bool loaded_model_open(loaded_model *loaded, const listed_model *source,
                       const server_options *options, baton_error *error)
{
    double start_ms = clock_ms();
    baton_engine *engine;
    adapter_scales scales = adapter_list_scales(source->adapters);
    if (!chat_options_check(&options->chat, error) || !adapter_scales_check(&scales, error) ||
        baton_open(&source->options, &engine, error) != BATON_OK)
        return false;
    const baton_info *info = baton_get_info(engine);
    const modelfile *file = &source->modelfile;
    double seed = options->sampling.seed;
    double longest = modelfile_number_or(file, MODELFILE_NUM_PREDICT, -1);
    *loaded = (loaded_model){
        .chosen = options->sampling,
        .sampling = sampling_choose(modelfile_sampling(file, info->sampling), &options->sampling),
        .seed = (int64_t)(isnan(seed) ? modelfile_number_or(file, MODELFILE_SEED, -1) : seed),
        .max_tokens =
            options->max_tokens >= 0 || longest < 1 ? options->max_tokens : (int64_t)longest,
        .stops = options->stop_count ? options->stops : file->stops,
        .stop_count = options->stop_count ? options->stop_count : file->stop_count,
        .model_name = source->name ? source->name : info->name,
        .loaded_at = time(NULL)};
    loaded->adapter_count = adapter_scales_list(&scales, loaded->adapters);
    chat_model_open(&loaded->model, engine);
    loaded->infill = infill_find_markers(&loaded->model);
    loaded->model.options = options->chat;
    loaded->model.options.preamble = file->preamble;
    if (!check_biases(&loaded->chosen, info, error) || !check_output(loaded, error) ||
        !system_fingerprint_prepare(loaded, options, error)) {
        loaded_model_close(loaded);
        return false;
    }
    describe(info, &source->options, loaded->model_name, clock_ms() - start_ms);
    describe_adapters(source->adapters, &scales);
    if (info->purpose == BATON_PURPOSE_GENERATE && loaded->model.plain.compiled)
        log_line(LOG_INFO, "tool calls are in the %s format",
                 chat_model_calls(&loaded->model)->name);
    if (info->purpose == BATON_PURPOSE_GENERATE && !loaded->model.plain.compiled)
        log_line(LOG_WARNING, "chat requests will be refused: %s",
                 loaded->model.plain.problem.message);
    return true;
}

void loaded_model_close(loaded_model *loaded)
{
    baton_engine *engine = loaded->model.engine;
    chat_model_close(&loaded->model);
    baton_close(engine);
}

void loaded_model_init_request(const loaded_model *loaded, chat_request *request)
{
    const sampling_defaults *chosen = &loaded->chosen;
    chat_request_init(request, &loaded->model);
    if (chosen->has_order) {
        request->params.samplers = chosen->order.steps;
        request->params.sampler_count = chosen->order.count;
    }
    request->params.ignore_eos = chosen->ignore_eos;
    request->params.dry_breakers = chosen->dry_breakers;
    request->params.dry_breaker_count = chosen->dry_breaker_count;
    request->params.biases = chosen->biases;
    request->params.bias_count = chosen->bias_count;
    request->params.sampling = loaded->sampling;
    request->params.max_tokens = loaded->max_tokens;
    request->params.adapters = loaded->adapters;
    request->params.adapter_count = loaded->adapter_count;
    request->params.stops = loaded->stops;
    request->params.stop_count = loaded->stop_count;
    request->params.has_seed = loaded->seed >= 0;
    request->params.seed = loaded->seed >= 0 ? (uint64_t)loaded->seed : 0;
}
