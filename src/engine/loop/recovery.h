/* What becomes of requests when steps cannot run: one has failed, the executor is down, or a file
 * that is mapped has changed. */
#pragma once

#include "engine/state/config.h"
#include "engine/state/state.h"

/* Fails every request, unless the state allows requests. */
void recovery_refuse_requests(engine_state *state);
/* Fails every request if a file has changed. Before a step, it spares a program without a handler
 * its SIGBUS; after one, it keeps a wrong result from being used. It lets go of the lock. */
void recovery_watch_files(const engine_config *config, engine_lock *lock, engine_state *state);
/* Fails the requests of a step that cannot run, since any of them may be the cause. */
void recovery_fail_step(engine_state *state, const plan *batch, const baton_error *cause);
/* Fails only the requests of those of its sequences that needed weights which could not be read. */
void recovery_fail_unserved(engine_state *state, const plan *batch, const sequence_set *unserved,
                            const baton_error *cause);
/* Before the scheduler hears that the state is lost for the `number`th time: fails the requests
 * that have now been through too many losses without getting any further. */
void recovery_count_loss(engine_state *state, uint64_t number, const baton_error *cause);
