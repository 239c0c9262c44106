/* One window of a recording, as a request to the engine. */
#pragma once

#include "engine/engine.h"

typedef struct {
    const given_run *rows;           /* The encoder's input. It must outlive the request. */
    baton_run prompt;                /* Text that is taken to have come before. */
    const spoken_language *language; /* NULL to detect it. */
    bool translates;
    bool has_timestamps;
    bool only_detects; /* It ends with the language's token. */
    bool is_sequel;    /* As in baton_request. */
    float temperature;
    uint64_t seed;
    const char *tenant;
    adapter_mix adapters;
} window_spec;

/* The first event with a token has the chance of no speech in its `top`. `*opening` gets how many
 * tokens come before the text; the first of them is the language's, if the model has those. NULL on
 * failure. */
baton_request *window_submit(baton_engine *engine, const window_spec *window, size_t *opening,
                             baton_error *error);
