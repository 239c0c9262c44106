/* From a caller's options to a config: all that comes before any weights are loaded. */
#pragma once

#include "engine/state/config.h"

typedef enum {
    CONFIGURE_TO_DESCRIBE, /* As on this machine's CPU alone. */
    CONFIGURE_TO_PLAN,
    CONFIGURE_TO_MEASURE, /* A plan that asks the other hosts. */
    CONFIGURE_TO_RUN,     /* Only this gives it a vocabulary and wakeups. */
} config_intent;

/* Start from {0}, and close it whether or not this succeeds. */
bool config_open(engine_config *config, const baton_options *options, config_intent intent,
                 baton_error *error);
void config_close(engine_config *config);
