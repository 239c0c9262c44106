#include "exec/transport/shared_logits.h"

#include <unistd.h>

#include "base/os/pages.h"

void shared_logits_create(shared_logits *self, size_t half_floats, uint32_t slots)
{
    shared_logits_attach(self, pages_create_shared(2 * half_floats * slots * sizeof(float)));
}

void shared_logits_attach(shared_logits *self, int descriptor)
{
    *self = (shared_logits){.descriptor = descriptor};
    self->floats = pages_map_shared(descriptor, &self->bytes);
    if (!self->floats && descriptor >= 0)
        close(descriptor);
}

void shared_logits_close(shared_logits *self)
{
    if (!self->floats)
        return;
    pages_free(self->floats, self->bytes);
    close(self->descriptor);
    *self = (shared_logits){0};
}

float *shared_logits_slot(const shared_logits *self, size_t half_floats, uint64_t slot)
{
    size_t slots = self->floats && half_floats ? self->bytes / sizeof(float) / 2 / half_floats : 0;
    return slot >= 1 && slot <= slots ? self->floats + (slot - 1) * 2 * half_floats : NULL;
}
