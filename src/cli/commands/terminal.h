/* The interactive side of baton run: line editing, its commands, and Ctrl-C. */
#pragma once

#include "cli/commands/local_chat.h"

/* Returns at /bye or the end of input. SIGINT must be blocked in every other thread. */
bool terminal_converse(local_chat *conversation, baton_error *error);
