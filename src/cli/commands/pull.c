/* baton pull: brings a model in the cache up to date. */
#include "cli/commands/commands.h"
#include "cli/settings/model_path.h"

bool command_pull(const cli_settings *settings, baton_error *error)
{
    hub_model model;
    hub_fetch_options fetching = model_fetch_options(settings, HUB_NEWEST);
    if (!model_download(settings->model, &fetching, &model, error))
        return false;
    puts(model.path);
    return true;
}
