/* MPI's blocking collectives would keep the ring's heartbeats out, and burn a core while idle. */
#include "programs/stage/mpi_gather.h"

#include <math.h>
#include <mpi.h>
#include <sched.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/os/pages.h"
#include "base/os/wait.h"
#include "programs/stage/mpi_lock.h"

#define PART_BYTES (8 << 20)

/* After spinning it asks ever more rarely, so that a wait grows by a fixed share. */
#define SPIN_MS 5
#define SLEEP_SHARE 128
#define LONGEST_SLEEP_MS 4.0

typedef struct {
    collective base;
    MPI_Comm ranks;
    uint8_t *own;
    uint8_t *all;
    int sizes[MAX_RANKS]; /* MPI reads these two until a gather is over. */
    int offsets[MAX_RANKS];
} mpi_gather;

static uint8_t *outbox(collective *base)
{
    return ((mpi_gather *)base)->own;
}

static bool is_over(MPI_Request *request)
{
    int done = 0;
    pthread_mutex_lock(&mpi_lock);
    MPI_Test(request, &done, MPI_STATUS_IGNORE);
    pthread_mutex_unlock(&mpi_lock);
    return done;
}

static void gather(collective *base, const size_t *sizes, gather_reach reach, const uint8_t **parts)
{
    mpi_gather *self = (mpi_gather *)base;
    for (uint32_t rank = 0, at = 0; rank < base->count; at += (uint32_t)sizes[rank++]) {
        parts[rank] = self->all + at;
        self->sizes[rank] = (int)sizes[rank];
        self->offsets[rank] = (int)at;
    }
    double start_ms = clock_ms();
    MPI_Request request;
    pthread_mutex_lock(&mpi_lock);
    if (reach == GATHER_TO_ALL)
        MPI_Iallgatherv(self->own, self->sizes[base->rank], MPI_BYTE, self->all, self->sizes,
                        self->offsets, MPI_BYTE, self->ranks, &request);
    else
        MPI_Igatherv(self->own, self->sizes[base->rank], MPI_BYTE, self->all, self->sizes,
                     self->offsets, MPI_BYTE, 0, self->ranks, &request);
    pthread_mutex_unlock(&mpi_lock);
    while (!is_over(&request) && !base->abandoned) {
        double waited_ms = clock_ms() - start_ms;
        if (waited_ms < SPIN_MS)
            sched_yield();
        else
            descriptors_wait(NULL, 0, fmin(waited_ms / SLEEP_SHARE, LONGEST_SLEEP_MS));
    }
    base->waited_ms += clock_ms() - start_ms;
}

collective *mpi_gather_open(ring_place place)
{
    MPI_Comm ranks;
    MPI_Comm_split(MPI_COMM_WORLD, (int)(place.number - place.rank), (int)place.rank, &ranks);
    static mpi_gather self;
    self = (mpi_gather){.base = {.rank = place.rank,
                                 .count = place.ranks,
                                 .capacity = PART_BYTES,
                                 .outbox = outbox,
                                 .gather = gather},
                        .ranks = ranks,
                        .own = pages_reserve(PART_BYTES),
                        .all = pages_reserve((size_t)place.ranks * PART_BYTES)};
    return self.own && self.all ? &self.base : NULL;
}
