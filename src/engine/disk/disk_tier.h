/* The thread that does all of the disk tier's reading, writing, encrypting and hashing. The
 * scheduler says what to move (sched/disk_transfers.h). The thread takes the engine's lock only to
 * get its next transfer and to report the last. Each function takes NULL for no tier. */
#pragma once

#include "engine/disk/fingerprinter.h"
#include "engine/state/state.h"

typedef struct disk_tier disk_tier;

/* Before the loop starts. NULL if none is wanted, or with a warning if it cannot be had. */
disk_tier *disk_tier_open(const engine_config *config, engine_lock *lock, const executor *pages,
                          fingerprinter *hashes, const char *path);
/* After the executor has closed, since steps in flight may name the staging buffers. */
void disk_tier_close(disk_tier *tier);
/* For page_moves. */
uint8_t *disk_tier_staging(const disk_tier *tier);

/* Tells the scheduler what only a clock can know. Returns when to call it again at the latest. */
double disk_tier_update(disk_tier *tier, engine_state *state, double now_ms);
/* Wakes the thread if the scheduler has queued something. */
void disk_tier_notify(disk_tier *tier, engine_state *state);
