/* The words of a command line that are no flags. */
#pragma once

#include "cli/commands/commands.h"

/* Words after a flag's value: more values to vLLM, and models to baton. */
typedef struct {
    char **words;
    size_t count;
    bool is_keys; /* Or else names for the model. */
} spaced_list;

/* The lists' words are among the settings' words. Those that are keys move to the keys. */
bool operands_settle_lists(const spaced_list *lists, size_t count, cli_settings *settings,
                           baton_error *error);
/* Whether they suit the command and the flags. */
bool operands_check(const command *chosen, const cli_settings *settings, baton_error *error);
