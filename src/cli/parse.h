/* From a command's arguments and the environment to its settings. */
#pragma once

#include "cli/commands/commands.h"

/* Starts from the defaults. `arguments` is what follows the command's name, ending in NULL. Free
 * the settings even after a failure. */
bool parse_arguments(const command *chosen, char **arguments, cli_settings *settings,
                     baton_error *error);
/* Puts the flag in front of the message of an error whose field names one, if none is there. */
void parse_name_flag_in_error(baton_error *error);
/* The edits that turn one word into the other, or UINT32_MAX if it is no likely slip. */
uint32_t parse_slip_distance(const char *typed, const char *meant);
