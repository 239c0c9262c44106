/* The thread that runs the model: admit, plan, run, commit. It owns the executor, the steps in
 * flight and the sources of guesses. One thread at a time may call these, without the lock. */
#pragma once

#include "engine/disk/disk_tier.h"
#include "engine/media/image_service.h"
#include "propose/proposer.h"

typedef struct engine_loop engine_loop;

/* Loads the weights. `options` are the caller's, and `info` is the config's, in which it corrects
 * what is said of the device and the weights. */
engine_loop *loop_open(const engine_config *config, engine_lock *lock, const baton_options *options,
                       baton_info *info, baton_error *error);
/* Only until it starts. */
const executor *loop_executor(const engine_loop *loop);
/* Either service may be NULL. They must outlive it. */
bool loop_start(engine_loop *loop, image_service *images, disk_tier *disk, baton_error *error);
/* Gives it a while to save pages to the disk tier. Takes NULL. */
void loop_close(engine_loop *loop);

/* As baton_sleep and baton_wake. */
void loop_sleep(engine_loop *loop);
bool loop_wake(engine_loop *loop, baton_error *error);

/* Any thread may call this, and read them. */
const proposal_counters *loop_proposal_counters(const engine_loop *loop);
