/* --lora [NAME=]PATH[:SCALE], and the other servers' spellings that become it. */
#pragma once

#include "cli/settings/settings.h"

/* Takes the further words that belong to a flag whose value has just been taken: the scale of an
 * older llama-server's --lora-scaled, and the rest of vLLM's --lora-modules. */
bool adapter_flags_take_more(const char *spelling, char ***arguments, cli_settings *settings,
                             baton_error *error);
/* Fills `adapters`, and the engine's paths with what each is called; model_find finds those. */
bool adapter_flags_settle(cli_settings *settings, baton_error *error);
