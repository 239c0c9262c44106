/* The sources of guesses by name, as `--spec` lists them. */
#pragma once

#include "propose/speculator.h"

/* Checks what can be checked before any model is loaded. */
bool sources_check(const baton_options *options, baton_error *error);
/* Whether the model should be opened with its multi-token prediction head, if it has one. */
bool sources_want_mtp(const baton_options *options);
/* Adds the chosen sources to the speculator, in order. */
bool sources_open(baton_engine *engine, const baton_options *options, speculator *guesser,
                  baton_error *error);
