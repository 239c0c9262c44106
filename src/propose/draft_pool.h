/* A draft model's KV pages, and which tokens they hold. Ids only: the bytes are the backend's.
 *
 * A sequence has a lane, which it cuts back wherever the target disagreed. A lane outlives its
 * sequence for a while, so that the conversation's next turn starts from it. */
#pragma once

#include "base/digest.h"
#include "compute/step.h"

#define IDLE_LANES 16

typedef struct {
    digest scope;
    baton_token *tokens;
    uint32_t count;  /* Positions whose KV is there. */
    uint32_t agreed; /* Those known to be the sequence's own. */
    page_id *pages;
    uint32_t page_count;
    uint64_t losses; /* The pool's, when `count` was last set. */
} lane;

typedef struct {
    page_id *free_ids;
    uint32_t free_count;
    lane *idle[IDLE_LANES]; /* Oldest first. */
    uint32_t idle_count;
    uint64_t losses;
} draft_pool;

/* False when memory runs out. Free it either way, after giving back its lanes. */
bool draft_pool_init(draft_pool *pool, uint32_t pages);
void draft_pool_free(draft_pool *pool);
/* The bytes of all pages are gone. A lane that is out learns so when it is next rewound. */
void draft_pool_lose(draft_pool *pool);

/* A lane with room for `capacity` tokens, that starts with as many of these as it can. NULL when
 * memory runs out. */
lane *lane_take(draft_pool *pool, digest scope, const baton_token *tokens, uint32_t count,
                uint32_t capacity);
void lane_give_back(draft_pool *pool, lane *path);
/* Drops what differs from these tokens, and the last of them, whose logits are wanted. They start
 * with those of every earlier call. */
void lane_rewind(const draft_pool *pool, lane *path, const baton_token *tokens, uint32_t count);
/* Provides pages for `count` positions, from idle lanes if need be. */
bool lane_grow(draft_pool *pool, lane *path, uint32_t count);
