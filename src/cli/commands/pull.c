/* baton pull: brings a model in the cache, and any adapters, up to date. */
#include "cli/commands/commands.h"
#include "cli/settings/model_path.h"

bool command_pull(const cli_settings *settings, baton_error *error)
{
    hub_model model;
    hub_fetch_options fetching = model_fetch_options(settings, HUB_NEWEST);
    found_models adapters;
    baton_options options = settings->engine;
    if (!model_find_adapters(settings, HUB_NEWEST, &adapters, &options, error) ||
        !model_download(settings->model, &fetching, &model, error))
        return false;
    puts(model.path);
    for (size_t id = 0; id < options.adapter_count; id++)
        puts(options.adapter_paths[id]);
    return true;
}
