/* A rank's pool has only its own KV heads, but its pages come and go as the whole tower's. So saved
 * KV suits any split, or none. */
#pragma once

#include "backend/cpu/common/gather.h"

/* Start from {0}, and free it even if opening fails. */
typedef struct {
    size_t page_bytes[TOWER_MAX_GROUPS]; /* Of whole pages. */
    struct state_place {
        uint32_t group;
        size_t own_offset;
        size_t whole_offset;
        division floats; /* Of the whole state, those that each rank has. */
    } * states;
    size_t count;
    divided_rows *items; /* Room for one gather. */
} shard_pages;

bool shard_pages_open(shard_pages *self, const workspace *space, baton_error *error);
/* Every rank needs a whole page to import, and only the first gets a whole one from an export. */
void shard_pages_transfer(shard_pages *self, const workspace *space, const page_transfer *item);
void shard_pages_free(shard_pages *self);
