/* baton inspect: says what a model is and what memory it needs, without loading or fetching it. */
#include "base/json_writer.h"
#include "base/model_info.h"
#include "base/numeric.h"
#include "base/os/system.h"
#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/settings/model_path.h"
#include "cli/settings/template_choice.h"
#include "server/api/common/model_choice.h"

static const uint32_t usual_pools[] = {4096, 32768};

typedef struct {
    const char *name;
    const char *path;
    baton_info *info; /* With the pool that the flags give. */
    const char *template_origin;
    size_t size_count;
    struct {
        uint32_t tokens;
        uint64_t kv_bytes;
        bool streams; /* It fits, but only so. */
    } sizes[COUNT_OF(usual_pools) + 2];
    uint64_t available_bytes;
} findings;

static bool add_size(findings *found, baton_options options, uint32_t tokens, baton_error *error)
{
    baton_info *info;
    options.kv_tokens = tokens;
    if (baton_inspect(&options, &info, error) != BATON_OK)
        return false;
    found->sizes[found->size_count].tokens = tokens;
    found->sizes[found->size_count].streams =
        info->experts_streamed && info->weight_bytes + info->kv_bytes <= found->available_bytes;
    found->sizes[found->size_count++].kv_bytes = info->kv_bytes;
    baton_free(info);
    return true;
}

/* For the pool that -c names, or else for the usual ones and a whole context. */
static bool add_sizes(findings *found, const baton_options *options, baton_error *error)
{
    uint32_t context = MIN(found->info->trained_context, 1U << 24);
    if (options->kv_tokens > 0 || found->info->kv_bytes == 0)
        return add_size(found, *options, options->kv_tokens ? options->kv_tokens : context, error);
    for (size_t i = 0; i < COUNT_OF(usual_pools) && usual_pools[i] < context; i++) {
        if (!add_size(found, *options, usual_pools[i], error))
            return false;
    }
    return add_size(found, *options, context, error);
}

static void write_text(const findings *found, buffer *out)
{
    const baton_info *info = found->info;
    const baton_sampling *sampling = &info->sampling;
    buffer_printf(out, "name        %s\npath        %s\nfamily      %s\npurpose     %s\n",
                  found->name, found->path, info->family, model_purpose_name(info->purpose));
    buffer_printf(out, "parameters  %s\n", format_parameters(info->parameters).text);
    buffer_printf(out, "weights     %s%s, %s in %s\n", info->weight_type,
                  info->quantised_on_load ? " (quantised on load)" : "",
                  format_bytes(info->weight_bytes).text,
                  info->weights_in_place ? "its files, from which it would run slowly" : "memory");
    if (info->experts_streamed)
        buffer_printf(out,
                      "experts     %s, of which at least %.0f%% would stay in memory and the rest "
                      "be read from disk\n",
                      format_bytes(info->expert_bytes).text, 100 * info_resident_share(info));
    if (info->weights_in_place || info->experts_streamed)
        buffer_printf(out, "needs       %s for all its weights to be in memory\n",
                      format_bytes(info->whole_weight_bytes).text);
    buffer_printf(out, "context     %u tokens\nvocabulary  %u tokens\n", info->trained_context,
                  info->vocabulary_size);
    if (info->purpose == BATON_PURPOSE_GENERATE)
        buffer_printf(out,
                      "template    %s\nsampling    temperature %g, top-k %d, top-p %g, min-p %g\n",
                      info->chat_template ? found->template_origin : "none", sampling->temperature,
                      sampling->top_k, sampling->top_p, sampling->min_p);
    if (info->reads_images)
        buffer_append_string(out, "images      it reads them\n");
    buffer_append_string(out, "sizes       are for the CPU; 'baton plan' fits a model to GPUs\n");
    buffer_printf(out, "\n%12s  %9s  %9s  fits in the %s available\n", "tokens (-c)", "KV",
                  "in all", format_bytes(found->available_bytes).text);
    for (size_t i = 0; i < found->size_count; i++) {
        uint64_t total = info->whole_weight_bytes + found->sizes[i].kv_bytes;
        buffer_printf(out, "%12u  %9s  %9s  %s\n", found->sizes[i].tokens,
                      format_bytes(found->sizes[i].kv_bytes).text, format_bytes(total).text,
                      found->sizes[i].streams           ? "with experts on disk"
                      : total <= found->available_bytes ? "yes"
                                                        : "no");
    }
}

static void write_json(const findings *found, buffer *out)
{
    const baton_info *info = found->info;
    json_open_object(out, NULL);
    json_write_string(out, "name", found->name);
    json_write_string(out, "path", found->path);
    json_write_string(out, "family", info->family);
    json_write_string(out, "purpose", model_purpose_name(info->purpose));
    json_write_integer(out, "parameters", (int64_t)info->parameters);
    json_write_string(out, "weight_type", info->weight_type);
    json_write_integer(out, "weight_bytes", (int64_t)info->weight_bytes);
    json_write_bool(out, "weights_in_place", info->weights_in_place);
    json_write_integer(out, "whole_weight_bytes", (int64_t)info->whole_weight_bytes);
    json_write_integer(out, "expert_bytes", (int64_t)info->expert_bytes);
    json_write_bool(out, "experts_streamed", info->experts_streamed);
    json_write_integer(out, "context", info->trained_context);
    json_write_integer(out, "vocabulary", info->vocabulary_size);
    json_write_string(out, "chat_template", info->chat_template);
    json_write_bool(out, "reads_images", info->reads_images);
    json_open_array(out, "pools");
    for (size_t i = 0; i < found->size_count; i++) {
        json_open_object(out, NULL);
        json_write_integer(out, "tokens", found->sizes[i].tokens);
        json_write_integer(out, "kv_bytes", (int64_t)found->sizes[i].kv_bytes);
        json_close_object(out);
    }
    json_close_array(out);
    json_close_object(out);
    buffer_append_byte(out, '\n');
}

static bool inspect(const cli_settings *settings, arena *memory, baton_error *error)
{
    listed_model item = {.options = settings->engine};
    const baton_options *options = &item.options;
    found_models places;
    findings found = {.available_bytes = system_available_memory()};
    if (!model_find(settings, settings->model, HUB_CACHED, &places, &item.options, error) ||
        !template_choice_settle(settings, places.name, false, &item, memory, error) ||
        !model_add_own_adapter(item.modelfile.adapter, &places, &item.options, error) ||
        baton_inspect(options, &found.info, error) != BATON_OK)
        return false;
    found.name = places.name ? places.name : found.info->name;
    found.path = options->model_path;
    found.template_origin = options->chat_template ? "its Modelfile's" : "its own";
    found.info->sampling = modelfile_sampling(&item.modelfile, found.info->sampling);
    buffer text = {0};
    bool ok = add_sizes(&found, options, error);
    (settings->json ? write_json : write_text)(&found, &text);
    ok = ok && command_print(&text, error);
    buffer_free(&text);
    baton_free(found.info);
    return ok;
}

bool command_inspect(const cli_settings *settings, baton_error *error)
{
    arena memory = {0};
    log_set_level(settings->verbose ? LOG_DEBUG : LOG_ERROR); /* The table says what fits. */
    bool ok = inspect(settings, &memory, error);
    arena_free(&memory);
    return ok;
}
