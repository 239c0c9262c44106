/* Which template a model gets, and what else its Modelfile says. A flag wins over a Modelfile that
 * a flag names, and that over the Modelfile in Ollama's store. All is checked before any weights
 * are read, and lives in the arena. */
#pragma once

#include "cli/settings/settings.h"

/* Reads --chat-template-file or --chat-template over `file`, which has no template yet. */
bool template_choice_read_flags(const cli_settings *settings, modelfile *file, arena *memory,
                                baton_error *error);
/* For a model that was found. `stored_name` is its name in Ollama's store, or NULL. `flagged` says
 * whether the template flags are meant for it. */
bool template_choice_settle(const cli_settings *settings, const char *stored_name, bool flagged,
                            listed_model *item, arena *memory, baton_error *error);
