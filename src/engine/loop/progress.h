/* BATON_EVENT_PROGRESS, for the requests that ask for it. Not for steps of guesses. */
#pragma once

#include "engine/state/state.h"

/* Reports the prompts that start in a step which has just been submitted. */
void progress_note_submitted(engine_state *state, const plan *batch);
/* Reports those that a finished step has advanced. Before its tokens are committed. */
void progress_note_done(engine_state *state, const plan *batch);
