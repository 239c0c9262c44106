/* The settings that come from the environment. */
#pragma once

#include "cli/settings/settings.h"

/* NULL if it is unset or empty. */
const char *environment_get(const char *name, arena *memory);
/* The keys and llama-server's variables, apart from the models. Flags come later, and so win. */
bool environment_take(cli_settings *settings, baton_error *error);
/* These count only when nothing else names a model. */
bool environment_take_models(cli_settings *settings, baton_error *error);
/* Gives "--hosts slurm" its meaning. */
bool environment_take_allocation(cli_settings *settings, baton_error *error);
