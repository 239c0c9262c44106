/* BATON_EVENT_PROGRESS, for the requests that ask for it. These need the lock. */
#pragma once

#include "baton.h"
#include "sched/scheduler.h"

/* Reports the prompts that start in a step which has just been submitted. */
void progress_note_submitted(baton_engine *engine, const plan *batch);
/* Reports those that a finished step has advanced. Before its tokens are committed. */
void progress_note_done(baton_engine *engine, const plan *batch);
