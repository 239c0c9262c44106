/* The flags that shape replies: stops, a grammar or a schema, and the effort of reasoning. */
#pragma once

#include "cli/settings/settings.h"

/* Turns them into the server's options, reading any files that they name. */
bool reply_flags_settle(cli_settings *settings, baton_error *error);
/* Reads the file that a flag names, as file_read_text does, without its last line ends. */
bool reply_flags_read_file(const char *flag_name, const char *path, const char **text,
                           arena *memory, baton_error *error);
/* A copy of a flag's text with its escapes read, unless they are off. NULL without memory. */
char *reply_flags_unescape(cli_settings *settings, const char *text, size_t *length);
