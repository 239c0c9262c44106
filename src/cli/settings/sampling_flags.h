/* The sampling flags that are more than a number. */
#pragma once

#include "cli/settings/settings.h"

/* Reads them into the server's defaults, once all flags are in. */
bool sampling_flags_settle(cli_settings *settings, baton_error *error);
