#include "cli/settings/settings.h"

#include "base/file.h"
#include "base/numeric.h"
#include "cli/settings/adapter_flags.h"
#include "cli/settings/model_path.h"
#include "cli/settings/reply_flags.h"
#include "cli/settings/sampling_flags.h"

void settings_init(cli_settings *settings)
{
    *settings = (cli_settings){.log_level = LOG_INFO};
    baton_options_init(&settings->engine);
    server_options_init(&settings->http);
    bench_options_init(&settings->bench);
}

static void settle_batch(cli_settings *settings)
{
    baton_options *engine = &settings->engine;
    uint32_t most = settings->batch_size ? settings->batch_size : UINT32_MAX;
    engine->prefill_chunk = MIN(engine->prefill_chunk, most);
    engine->prefill_start = MIN(engine->prefill_start, most);
    engine->prefill_max = MIN(engine->prefill_max, most);
}

static bool settle_overrides(cli_settings *settings, baton_error *error)
{
    const char **joined = &settings->engine.metadata_overrides;
    for (size_t i = 0; i < settings->overrides.count; i++) {
        *joined = arena_printf(&settings->memory, "%s%s%s", i ? *joined : "", i ? "," : "",
                               settings->overrides.items[i]);
        if (!*joined)
            return error_no_memory(error);
    }
    return true;
}

bool settings_settle(cli_settings *settings, baton_error *error)
{
    settings->http.verbose = settings->verbose;
    if (settings->verbose)
        settings->log_level = LOG_DEBUG;
    if (settings->no_projector) {
        settings->engine.projector_path = NULL;
        settings->http.chat.max_images = 0;
    }
    const char *media = settings->http.chat.media_folder;
    if (media && !file_is_folder(media))
        return error_invalid(error, "media-path", "%s: is no folder", media);
    if (settings->system_file && settings->system_message)
        return error_invalid(error, "system-prompt-file", "cannot be combined with --system");
    if (settings->system_file &&
        !reply_flags_read_file("system-prompt-file", settings->system_file,
                               &settings->system_message, &settings->memory, error))
        return false;
    settle_batch(settings);
    return settle_overrides(settings, error) && adapter_flags_settle(settings, error) &&
           model_settle_word(settings, error) && reply_flags_settle(settings, error) &&
           sampling_flags_settle(settings, error);
}

void settings_free(cli_settings *settings)
{
    arena_free(&settings->memory);
    buffer_free(&settings->ignored);
}
