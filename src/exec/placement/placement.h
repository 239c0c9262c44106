/* Which stage gets which layers. Pure arithmetic: no clock, process or I/O.
 *
 * The slowest stage sets a full pipeline's pace, so the cuts make it as fast as the hosts' memory
 * and the model allow. */
#pragma once

#include "compute/backend.h"

/* What a stage needs beside its weights and KV: activations, logits, the tokenizer and MPI. */
#define STAGE_WORKING_BYTES (128 << 20)

typedef struct {
    /* The caller gives each stage's host, speed and memory, and gets its layers and their bytes. */
    baton_stage stages[BATON_MAX_STAGES];
    uint64_t host_bytes[BATON_MAX_STAGES]; /* For the experts that a GPU's stage leaves. */
    uint32_t count;
    step_limits pools;      /* The pages that can really fill. */
    uint32_t joined_ranks;  /* If an entry stands for several ranks, the most that one does. */
    bool ends_together;     /* The first and the last stage are on one machine. */
    uint32_t shared_logits; /* See head_share.h. */
    bool crowded;           /* Some stage has no room for its part of a full pool. */
    bool weights_in_place;  /* The CPU has no room for those that the GPUs leave to it. */
} placement;

/* `whole` is how one backend would open the model. `ranges` is the text of --layers, or NULL to
 * choose. BATON_ERROR_MEMORY means that the model does not fit. */
bool placement_make(placement *self, const backend_options *whole, const char *ranges,
                    baton_error *error);
/* An entry's, against the first one's. */
double placement_speed(const placement *self, uint32_t entry);
/* The part of a full pool that has to fit. */
double placement_least_kv_share(const placement *self);
uint32_t placement_offloaded_layers(const placement *self);
bool placement_streams(const placement *self);
/* Has a GPU's stage leave the experts of its layers before `end` to the CPU, if they have any. */
void placement_leave_experts(baton_stage *place, const tower *shape, uint32_t end);
