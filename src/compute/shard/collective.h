/* How the ranks of a tensor split hand each other bytes. All make the same gathers in the same
 * order. One thread of each rank owns it. */
#pragma once

#include <stdatomic.h>

#include "compute/shard/division.h"

typedef enum {
    GATHER_TO_ALL,
    GATHER_TO_FIRST, /* The others may not read the parts. */
} gather_reach;

typedef struct collective collective;

struct collective {
    uint32_t rank;
    uint32_t count;
    size_t capacity;  /* Of one rank's part of one gather. */
    double waited_ms; /* In all gathers so far. */
    /* Any thread may set it. A gather that would wait then returns, and its parts mean nothing. */
    atomic_bool abandoned;

    /* Where to write this rank's part of the next gather. It is aligned for any scalar. */
    uint8_t *(*outbox)(collective *self);
    /* `sizes` has the bytes of each rank's part, in multiples of four. `parts` gets where those of
     * the other ranks are, which stay until the next gather. */
    void (*gather)(collective *self, const size_t *sizes, gather_reach reach,
                   const uint8_t **parts);
};

/* Copies the first rank's bytes over those of the others. */
void collective_broadcast(collective *self, void *bytes, size_t size);
/* Gives the first rank everyone's record, by rank. It must fit the capacity. */
void collective_collect(collective *self, const void *own, size_t size, void *all);
