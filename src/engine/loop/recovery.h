/* What the engine does while it cannot run steps: its executor is down, or a file that it has
 * mapped has changed. These need the lock. */
#pragma once

#include "baton.h"

/* Notes the executor's status, and fails every request while it is down. */
void recovery_watch(baton_engine *engine);
/* Before the scheduler hears that the state is lost: fails the requests that have now been through
 * too many losses without getting any further. */
void recovery_count_loss(baton_engine *engine, const baton_error *cause);
/* Fails every request if a file has changed. Before a step, it spares a program without a handler
 * its SIGBUS; after one, it keeps a wrong result from being used. It lets go of the lock. */
void recovery_watch_files(baton_engine *engine);
/* False while the executor is down, and for good once a file has changed. */
bool recovery_allows_requests(const baton_engine *engine, baton_error *error);
/* Whether the files of the model and of its projector are intact. This one needs no lock. */
bool recovery_check_files(const baton_engine *engine, baton_error *error);
