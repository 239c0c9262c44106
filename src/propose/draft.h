/* A small model as a source. It runs between the target's steps, for all sequences at once, and
 * picks its tokens with each request's own sampler and random numbers. */
#pragma once

#include "propose/draft_runner.h"
#include "propose/proposer.h"

typedef struct {
    draft_place place;        /* Its model is from draft_model_open. */
    uint32_t vocabulary_size; /* The target's. */
    uint32_t context;
} draft_options;

/* How one backend would open it, with a pool of this many tokens and the target's types of KV. */
backend_options draft_backend_options(const model *source, const baton_options *target,
                                      uint32_t kv_tokens);
proposer *draft_open(const draft_options *options, baton_error *error);
