/* Bytes travel in pieces that are small enough to be sent over TCP without a handshake, which would
 * cost a round trip each. So a long message also shows, piece by piece, that its sender lives. */
#include "programs/stage/mpi_link.h"

#include <mpi.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "programs/stage/mpi_lock.h"

#define PIECE_BYTES (60 << 10)
#define PIECES 64 /* Under way in each direction. */
#define TAG 0

typedef struct {
    MPI_Request requests[PIECES];
    uint8_t bytes[PIECES][PIECE_BYTES];
    uint64_t oldest;
} piece_ring;

typedef struct {
    stage_link base;
    int next;
    int previous;
    piece_ring out;
    uint64_t sent;
    piece_ring in;
    size_t in_size; /* Of the oldest piece, once it has come. */
    size_t in_taken;
} mpi_link;

pthread_mutex_t mpi_lock = PTHREAD_MUTEX_INITIALIZER;

static bool mpi_is_sending(stage_link *link)
{
    mpi_link *self = (mpi_link *)link;
    pthread_mutex_lock(&mpi_lock);
    for (int done = 1; done && self->out.oldest < self->sent; self->out.oldest += done != 0)
        MPI_Test(&self->out.requests[self->out.oldest % PIECES], &done, MPI_STATUS_IGNORE);
    pthread_mutex_unlock(&mpi_lock);
    return self->out.oldest < self->sent;
}

static ssize_t mpi_write(stage_link *link, const void *bytes, size_t size)
{
    mpi_link *self = (mpi_link *)link;
    if (mpi_is_sending(link) && self->sent - self->out.oldest == PIECES)
        return 0;
    size_t count = MIN(size, PIECE_BYTES);
    size_t slot = self->sent++ % PIECES;
    memcpy(self->out.bytes[slot], bytes, count);
    pthread_mutex_lock(&mpi_lock);
    MPI_Isend(self->out.bytes[slot], (int)count, MPI_BYTE, self->next, TAG, MPI_COMM_WORLD,
              &self->out.requests[slot]);
    pthread_mutex_unlock(&mpi_lock);
    return (ssize_t)count;
}

static void piece_expect(mpi_link *self, size_t slot)
{
    pthread_mutex_lock(&mpi_lock);
    MPI_Irecv(self->in.bytes[slot], PIECE_BYTES, MPI_BYTE, self->previous, TAG, MPI_COMM_WORLD,
              &self->in.requests[slot]);
    pthread_mutex_unlock(&mpi_lock);
}

static ssize_t mpi_read(stage_link *link, void *bytes, size_t size)
{
    mpi_link *self = (mpi_link *)link;
    size_t slot = self->in.oldest % PIECES;
    if (self->in_size == 0) {
        MPI_Status status;
        int done = 0;
        int count = 0;
        pthread_mutex_lock(&mpi_lock);
        MPI_Test(&self->in.requests[slot], &done, &status);
        if (done)
            MPI_Get_count(&status, MPI_BYTE, &count);
        pthread_mutex_unlock(&mpi_lock);
        if (!done)
            return 0;
        if (count <= 0)
            return LINK_CLOSED;
        self->in_size = (size_t)count;
        self->in_taken = 0;
    }
    size_t count = MIN(size, self->in_size - self->in_taken);
    memcpy(bytes, self->in.bytes[slot] + self->in_taken, count);
    self->in_taken += count;
    if (self->in_taken == self->in_size) {
        self->in_size = 0;
        self->in.oldest++;
        piece_expect(self, slot);
    }
    return (ssize_t)count;
}

stage_link *mpi_link_open(int rank, int size)
{
    mpi_link *self = calloc(1, sizeof *self);
    if (!self)
        return NULL;
    self->base = (stage_link){.descriptor = -1,
                              .write_descriptor = -1,
                              .write = mpi_write,
                              .read = mpi_read,
                              .is_sending = mpi_is_sending};
    self->next = (rank + 1) % size;
    self->previous = (rank + size - 1) % size;
    for (size_t slot = 0; slot < PIECES; slot++)
        piece_expect(self, slot);
    return &self->base;
}

void mpi_link_close(stage_link *link)
{
    mpi_link *self = (mpi_link *)link;
    for (; self->out.oldest < self->sent; self->out.oldest++)
        MPI_Wait(&self->out.requests[self->out.oldest % PIECES], MPI_STATUS_IGNORE);
    for (size_t slot = 0; slot < PIECES; slot++) {
        if (self->in.requests[slot] != MPI_REQUEST_NULL)
            MPI_Cancel(&self->in.requests[slot]);
        MPI_Wait(&self->in.requests[slot], MPI_STATUS_IGNORE);
    }
    free(self);
}
