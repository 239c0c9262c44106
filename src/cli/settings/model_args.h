/* From the command line to the models that are offered. */
#pragma once

#include "cli/settings/settings.h"

/* Each downloads what is missing, so that no request ever has to. Strings go into `memory`. */

/* The model that the flags about one model apply to: its name, template, draft and stages. */
bool model_args_first(const cli_settings *settings, listed_model *item, arena *memory,
                      baton_error *error);
/* That one, the others that are named, and those of --models-dir. At least one. */
bool model_args_all(const cli_settings *settings, model_list *models, arena *memory,
                    baton_error *error);
