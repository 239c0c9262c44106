#include "support/rank_threads.h"

#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "exec/stage/rank_group.h"
#include "exec/transport/shared_gather.h"
#include "support/testing.h"

/* One is open at a time. */
static struct {
    uint32_t count;
    collective *ranks[MAX_RANKS];
    rank_group *groups[MAX_RANKS];
    pthread_t threads[MAX_RANKS];
    void (*close)(backend *self);
} split;

static void *follow(void *group)
{
    while (rank_group_follow(group, NULL))
        continue;
    return NULL;
}

static void close_all(backend *first)
{
    (void)first;
    for (uint32_t rank = 1; rank < split.count; rank++)
        split.ranks[rank]->abandoned = true;
    for (uint32_t rank = 0; rank < split.count; rank++) {
        if (rank > 0)
            pthread_join(split.threads[rank], NULL);
        split.close(rank_group_backend(split.groups[rank]));
        shared_gather_close(split.ranks[rank]);
    }
}

backend *rank_threads_open(const char *device, const backend_options *whole,
                           const rank_shares *shares, size_t capacity, baton_error *error)
{
    static const model no_files;
    split.count = shares->count;
    int memory = shared_gather_create(split.count, error);
    for (uint32_t rank = 0; rank < split.count; rank++) {
        ring_place place = {rank, split.count, rank, split.count};
        split.ranks[rank] = shared_gather_open(memory, place, error);
        require(split.ranks[rank]);
        split.ranks[rank]->capacity = capacity;
        split.groups[rank] =
            rank_group_open(device, whole, &no_files, shares, split.ranks[rank], error);
        require(split.groups[rank]);
        if (rank > 0)
            require(pthread_create(&split.threads[rank], NULL, follow, split.groups[rank]) == 0);
    }
    close(memory);
    backend *first = rank_group_backend(split.groups[0]);
    split.close = first->close;
    first->close = close_all;
    return first;
}
