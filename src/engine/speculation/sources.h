/* The sources of guesses by name, as `--spec` lists them. */
#pragma once

#include "engine/state/config.h"
#include "engine/state/state.h"
#include "propose/speculator.h"
#include "sample/sampler_pool.h"

/* What sources are opened with. */
typedef struct {
    const engine_config *config;
    const baton_options *options; /* The caller's, with their strings. */
    engine_lock *lock;
    sampler_pool *samplers;
    thread_pool *threads; /* For a draft model. */
} source_context;

/* Checks what can be checked before any model is loaded. */
bool sources_check(const baton_options *options, baton_error *error);
/* Whether the model should be opened with its multi-token prediction head, if it has one. */
bool sources_want_mtp(const baton_options *options);
bool sources_want_draft(const baton_options *options);
/* Adds the chosen sources to the speculator, in order. */
bool sources_open(const source_context *context, speculator *guesser, baton_error *error);
