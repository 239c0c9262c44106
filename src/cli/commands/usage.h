/* What the program says about itself, all from the tables of commands and flags. */
#pragma once

#include <stdio.h>

#include "cli/commands/commands.h"

void usage_print_commands(FILE *out);
void usage_print_command(const command *chosen, FILE *out);
