/* The text that a request expects, indexed once for all its choices. It never changes. */
#pragma once

#include <stdatomic.h>

#include "propose/suffix_index.h"

typedef struct {
    suffix_index text; /* The prompt's last token, and then the prediction. */
    atomic_uint holders;
} prediction;

/* With one holder. */
prediction *prediction_create(baton_token before, baton_run expected, baton_monitor monitor,
                              baton_error *error);
/* Both take NULL, and may be called from any thread. */
prediction *prediction_hold(prediction *shared);
void prediction_release(prediction *shared);
