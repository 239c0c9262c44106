/* The thread that does all of the disk tier's reading, writing, encrypting and hashing. The
 * scheduler says what to move (sched/disk_transfers.h). The thread takes the engine's lock only to
 * get its next transfer and to report the last. Each function here does nothing when the engine has
 * no tier. */
#pragma once

#include "baton.h"

typedef struct disk_tier disk_tier;

/* Before the loop starts. A tier that cannot be had is a warning, and the engine goes without. */
void disk_tier_open(baton_engine *engine, const char *path);
/* After the loop has ended. */
void disk_tier_close(baton_engine *engine);

/* ---- These need the lock. ---- */

/* Tells the scheduler what only a clock can know. Returns when to call it again at the latest. */
double disk_tier_update(baton_engine *engine, double now_ms);
/* Wakes the thread if the scheduler has queued something. */
void disk_tier_notify(baton_engine *engine);
