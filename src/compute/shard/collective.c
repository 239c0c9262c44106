#include "compute/shard/collective.h"

#include "base/numeric.h"

void collective_broadcast(collective *self, void *bytes, size_t size)
{
    size_t sizes[MAX_RANKS] = {0};
    const uint8_t *parts[MAX_RANKS];
    for (size_t at = 0; at < size; at += self->capacity) {
        size_t count = MIN(size - at, self->capacity);
        sizes[0] = round_up(count, sizeof(float));
        if (self->rank == 0)
            memcpy(self->outbox(self), (uint8_t *)bytes + at, count);
        self->gather(self, sizes, GATHER_TO_ALL, parts);
        if (self->rank > 0)
            memcpy((uint8_t *)bytes + at, parts[0], count);
    }
}

void collective_collect(collective *self, const void *own, size_t size, void *all)
{
    size_t sizes[MAX_RANKS] = {0};
    const uint8_t *parts[MAX_RANKS];
    for (uint32_t rank = 1; rank < self->count; rank++)
        sizes[rank] = round_up(size, sizeof(float));
    memcpy(self->outbox(self), own, size);
    self->gather(self, sizes, GATHER_TO_FIRST, parts);
    for (uint32_t rank = 0; self->rank == 0 && rank < self->count; rank++)
        memcpy((uint8_t *)all + rank * size, rank ? parts[rank] : own, size);
}
