#include "cli/model.h"

bool model_find(const char *name, hub_model *found, baton_options *options, baton_error *error)
{
    options->model_path = name;
    if (!hub_is_name(name))
        return true;
    if (!hub_fetch(name, options->quant, false, found, error))
        return false;
    options->model_path = found->path;
    options->quant = found->quant;
    return true;
}
