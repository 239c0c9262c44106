/* A rank writes its part into its own mailbox, posts the gather's number, and waits for the others
 * to post theirs. Two slots are enough: whoever starts on a slot again has seen everyone post the
 * gather between, which they did only once they had read it. */
#include "exec/transport/shared_gather.h"

#include <assert.h>
#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/os/futex.h"
#include "base/os/pages.h"
#include "base/threads/spin.h"

#define SLOT_BYTES (1 << 20)
#define SPIN_MS 2 /* Long enough to bridge the sampling between two steps. */
#define SPINS_A_ROUND 64
#define LONGEST_SLEEP_MS 100 /* Between two looks at `abandoned`. */

/* On a busy machine a yield gives the core away for a whole time slice, while a sleeper gets it
 * back when it is woken. So after a few such waits in a row, it sleeps at once for a while. */
#define LOST_CORE_MS 0.5
#define MOST_LOSSES 3
#define SLEEPING_WAITS 256

typedef struct {
    _Alignas(4096) atomic_uint posted;
    atomic_uint sleepers;
    size_t sizes[2]; /* By slot. They show ranks that have fallen out of step. */
    _Alignas(4096) uint8_t slots[2][SLOT_BYTES];
} mailbox;

typedef struct {
    collective base;
    void *memory;
    size_t bytes;
    mailbox *boxes;  /* By rank. */
    unsigned number; /* Of the next gather, from 1. */
    uint32_t losses;
    uint32_t sleeping_waits;
} shared_gather;

int shared_gather_create(uint32_t processes, baton_error *error)
{
    int descriptor = pages_create_shared(processes * sizeof(mailbox));
    if (descriptor < 0)
        error_set(error, BATON_ERROR_MEMORY,
                  "ranks need %zu MiB of shared memory, which cannot be had; see ulimit -f",
                  processes * sizeof(mailbox) >> 20);
    return descriptor;
}

/* A rank is at most one gather ahead of another, or behind it. */
static bool has_posted(const shared_gather *self, const mailbox *box)
{
    return box->posted != self->number - 1;
}

static void post_spin(shared_gather *self, const mailbox *box, double until_ms)
{
    bool lost_core = false;
    for (uint32_t spins = 1; !has_posted(self, box); spins++) {
        spin_pause();
        if (spins % SPINS_A_ROUND != 0)
            continue;
        double before_ms = clock_ms();
        if (before_ms >= until_ms)
            break;
        sched_yield();
        lost_core |= clock_ms() - before_ms > LOST_CORE_MS;
    }
    self->losses = lost_core ? self->losses + 1 : 0;
    if (self->losses >= MOST_LOSSES)
        self->sleeping_waits = SLEEPING_WAITS;
}

static void post_await(shared_gather *self, mailbox *box)
{
    double start_ms = clock_ms();
    if (self->sleeping_waits > 0)
        self->sleeping_waits--;
    else
        post_spin(self, box, start_ms + SPIN_MS);
    while (!has_posted(self, box) && !self->base.abandoned) {
        box->sleepers++;
        futex_wait(&box->posted, self->number - 1, LONGEST_SLEEP_MS);
        box->sleepers--;
    }
    self->base.waited_ms += clock_ms() - start_ms;
}

static uint8_t *outbox(collective *base)
{
    shared_gather *self = (shared_gather *)base;
    return self->boxes[base->rank].slots[self->number % 2];
}

static void gather(collective *base, const size_t *sizes, gather_reach reach, const uint8_t **parts)
{
    (void)reach;
    shared_gather *self = (shared_gather *)base;
    for (uint32_t rank = 0; rank < base->count; rank++)
        parts[rank] = self->boxes[rank].slots[self->number % 2];
    if (base->abandoned)
        return;
    mailbox *own = &self->boxes[base->rank];
    own->sizes[self->number % 2] = sizes[base->rank];
    own->posted = self->number;
    if (own->sleepers > 0)
        futex_wake_all(&own->posted);
    for (mailbox *box = self->boxes; box < self->boxes + base->count; box++) {
        if (!has_posted(self, box))
            post_await(self, box);
        assert(base->abandoned || box->sizes[self->number % 2] == sizes[box - self->boxes]);
    }
    self->number++;
}

collective *shared_gather_open(int descriptor, ring_place place, baton_error *error)
{
    shared_gather *self = calloc(1, sizeof *self);
    if (self)
        self->memory = pages_map_shared(descriptor, &self->bytes);
    if (!self || !self->memory || self->bytes < place.count * sizeof(mailbox)) {
        shared_gather_close(self ? &self->base : NULL);
        error_set(error, BATON_ERROR_MEMORY, "cannot map the memory that the ranks share");
        return NULL;
    }
    self->base = (collective){.rank = place.rank,
                              .count = place.ranks,
                              .capacity = SLOT_BYTES,
                              .outbox = outbox,
                              .gather = gather};
    self->boxes = (mailbox *)self->memory + (place.number - place.rank);
    self->number = 1;
    return &self->base;
}

void shared_gather_close(collective *base)
{
    shared_gather *self = (shared_gather *)base;
    if (self)
        pages_free(self->memory, self->bytes);
    free(self);
}
