#include "exec/transport/shared_logits.h"

#include <unistd.h>

#include "base/pages.h"

void tray_create(tray *self, size_t half_floats, uint32_t slots)
{
    tray_attach(self, pages_create_shared(2 * half_floats * slots * sizeof(float)));
}

void tray_attach(tray *self, int descriptor)
{
    *self = (tray){.descriptor = descriptor};
    self->floats = pages_map_shared(descriptor, &self->bytes);
    if (!self->floats && descriptor >= 0)
        close(descriptor);
}

void tray_close(tray *self)
{
    if (!self->floats)
        return;
    pages_free(self->floats, self->bytes);
    close(self->descriptor);
    *self = (tray){0};
}

float *tray_slot(const tray *self, size_t half_floats, uint64_t slot)
{
    size_t slots = self->floats && half_floats ? self->bytes / sizeof(float) / 2 / half_floats : 0;
    return slot >= 1 && slot <= slots ? self->floats + (slot - 1) * 2 * half_floats : NULL;
}
