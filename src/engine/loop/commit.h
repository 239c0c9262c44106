/* From a step's logits to its requests' events. It belongs to the loop's thread. */
#pragma once

#include "engine/speculation/speculation.h"

typedef struct committer committer;

/* For a model that generates. NULL when memory runs out. */
committer *committer_create(const engine_config *config, engine_lock *lock, sampler_pool *samplers,
                            speculation *speculating);
/* Takes NULL. */
void committer_free(committer *self);

/* It lets go of the lock while it samples. */
void commit_tokens(committer *self, engine_state *state, const plan *batch, const float *logits);
