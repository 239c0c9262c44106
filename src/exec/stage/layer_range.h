/* What one stage computes: it loads its range of the model, and turns each message that it is given
 * into the one to pass on. It knows nothing of links or threads. */
#pragma once

#include "exec/stage/head_share.h"
#include "exec/stage/rank_group.h"
#include "exec/transport/shared_logits.h"
#include "exec/transport/wire.h"
#include "model/model.h"

/* Set the first five, and zero the rest. */
typedef struct {
    uint32_t stage; /* These two count the ring's processes, and so each rank. */
    uint32_t stage_count;
    message_pool *pool;
    shared_logits logits; /* Borrowed. */
    collective *ranks;    /* Borrowed. NULL if its stage has no other rank. */
    uint32_t previous;    /* The first rank of the stage before. */
    model *source;
    head_share part;
    uint32_t shared_logits;
    backend_options options;
    backend *device;
    rank_group *group;  /* With ranks, what `device` is. */
    message *kept_rows; /* On the last stage: a copy of the return's, for its part of the head. */
    uint64_t kept_slot;
    message *unjoined; /* On the first: a result that lacks that part. */
    bool failed;       /* It has reported a fault, and does no more. */
} layer_range;

/* Takes over a set-up, a discard, a step or a return. Gives what follows from it, which is a fault
 * if anything went wrong, or NULL if nothing does. */
message *layer_range_process(layer_range *self, message *item);
/* Call it once that has been passed on. The last stage's part of the logits is computed only then,
 * so that the first stage computes its own meanwhile. NULL if there is nothing more. */
message *layer_range_follow_up(layer_range *self);

/* A rank but the first gets no steps, and follows the first instead. */
static inline bool layer_range_follows(const layer_range *self)
{
    return self->ranks && self->ranks->rank > 0;
}

/* Whether its stage is the only one. */
static inline bool layer_range_is_alone(const layer_range *self)
{
    return self->stage_count == (self->ranks ? self->ranks->count : 1);
}

/* Once it is set up, waits for one call of the first rank. Gives a fault, or NULL. */
message *layer_range_follow(layer_range *self);
void layer_range_close(layer_range *self);
