#include "exec/transport/ring_shape.h"

#include <stdio.h>
#include <stdlib.h>

uint32_t ring_shape_processes(const ring_shape *shape)
{
    uint32_t count = 0;
    for (uint32_t stage = 0; stage < shape->stage_count; stage++)
        count += shape->ranks[stage];
    return count;
}

void ring_shape_write(const ring_shape *shape, char text[RING_SHAPE_BYTES])
{
    size_t length = 0;
    text[0] = '\0';
    for (uint32_t stage = 0; stage < shape->stage_count; stage++)
        length += (size_t)snprintf(text + length, RING_SHAPE_BYTES - length, "%s%u",
                                   stage ? "," : "", shape->ranks[stage]);
}

bool ring_place_read(const char *shape, uint32_t number, ring_place *place)
{
    *place = (ring_place){.number = number};
    char *end;
    for (const char *at = shape;; at = end + 1) {
        unsigned long ranks = strtoul(at, &end, 10);
        if (ranks < 1 || ranks > BATON_MAX_STAGES - place->count)
            return false;
        if (number >= place->count) {
            place->rank = number - place->count;
            place->ranks = (uint32_t)ranks;
        }
        place->count += (uint32_t)ranks;
        if (*end != ',')
            return *end == '\0' && number < place->count;
    }
}
