/* The KV pages and the tokens that they stand for. Ids only: the bytes belong to the backend.
 * Owned by the scheduler; not thread-safe.
 *
 * Every page in use is a node, and a sequence's page table is a path down from the root:
 *
 *     root -- [system] -- [prompt] -+- [question A] -- [reply..]    held by sequence A
 *                                   +- [question B]                 held by sequence B
 *                                   +- [question C] -- [reply..]    idle: held by nobody
 *
 * A page's tokens are announced before their KV is written, so sequences share a prefix that
 * nobody has computed yet, and whichever runs first computes it for all. A written position never
 * changes. A page counts as written as soon as its step is planned, and is free for reuse as soon
 * as it is released: both are safe because steps run in the order of their planning. */
#pragma once

#include "cache/checkpoints.h"
#include "cache/prefix_context.h"
#include "cache/protection.h"

typedef struct {
    baton_token tokens[PAGE_TOKENS];
    uint8_t announced;      /* Tokens that others may match. A page is shared only when full. */
    uint8_t written;        /* Of those, the ones whose KV is there after the planned steps... */
    uint8_t written_before; /* ...and before step `written_step`. */
    uint32_t holders;       /* Page tables that name it. Each also names all its ancestors. */
    page_id parent;         /* PAGE_NONE while the page is free. */
    uint32_t child_count;
    page_id held_children; /* The first of a list; see siblings.h. */
    page_id idle_children; /* The root of an index. */
    page_id next;          /* In that list, while it is held. */
    page_id previous;
    uint64_t written_step;
    digest tag;        /* See page_tag. */
    uint64_t priority; /* Among idle pages, the lowest is evicted first. 0 until it is released. */
} prefix_node;

struct prefix_tree {
    prefix_node *nodes; /* By page id, and then the root. */
    uint32_t page_count;
    uint32_t idle_limit; /* The most pages that are kept while nobody holds them. */
    uint32_t held_count;
    uint32_t idle_count;
    page_pool pools[POOL_COUNT]; /* The nodes are the first one's pages. */
    index_link *idle_links;
    page_heap idle_leaves; /* Those that are not protected. */
    protection_set protection;
    checkpoint_set checkpoints;
    uint64_t step;   /* The one being planned; its planner counts this up. */
    uint64_t clock;  /* Tables released so far. */
    uint64_t filled; /* Pages written to their end so far. */
};

/* One sequence's path. Its owner provides room for all the ids that it will ever need. */
typedef struct {
    page_id *ids;
    uint32_t count;
    prefix_context context;
} page_table;

typedef struct {
    uint32_t pages;  /* Whole pages that could be shared... */
    uint32_t held;   /* ...of which some sequence holds these. */
    uint32_t cached; /* Leading tokens that would need no computing, as things stand. */
} prefix_match;

/* How long released pages stay. */
typedef enum {
    RETAIN_NONE,
    RETAIN_USUAL,  /* The least recently used go first. */
    RETAIN_LONGER, /* They are protected for a while. */
} retention;

/* False when memory runs out; free it either way. */
bool prefix_tree_init(prefix_tree *tree, step_limits pools, uint32_t idle_limit,
                      const checkpoint_options *checkpoints);
void prefix_tree_free(prefix_tree *tree);

static inline page_id prefix_tree_root(const prefix_tree *tree)
{
    return tree->page_count;
}

/* Pages that are free or can be evicted. */
static inline uint32_t prefix_tree_available(const prefix_tree *tree)
{
    return tree->page_count - tree->held_count;
}

prefix_match prefix_tree_match(const prefix_tree *tree, const prefix_context *context,
                               const baton_token *tokens, uint32_t count);
/* Starts an empty table with the whole pages that prefix_tree_match counts. */
void prefix_tree_share(prefix_tree *tree, page_table *table, const baton_token *tokens,
                       uint32_t count);
/* Adds blank pages until the table covers `positions`, evicting idle ones if need be. False, with
 * nothing changed, when too few are available. */
bool prefix_tree_extend(prefix_tree *tree, page_table *table, uint32_t positions);
/* Gives back the pages after those that cover `positions`. They must be unwritten. */
void prefix_tree_trim(prefix_tree *tree, page_table *table, uint32_t positions);

/* Lets others match positions `from` to `end` - 1 of a sequence's tokens, and compute them. */
void prefix_tree_announce(prefix_tree *tree, const page_table *table, const baton_token *tokens,
                          uint32_t from, uint32_t end);
/* Announces them, and records that the step being planned (or an earlier one) writes them. */
void prefix_tree_write(prefix_tree *tree, const page_table *table, const baton_token *tokens,
                       uint32_t from, uint32_t end);
/* The first position, from `from` on, that is not written. */
uint32_t prefix_tree_written(const prefix_tree *tree, const page_table *table, uint32_t from);

typedef enum {
    BORROW_NOTHING,
    BORROW_COPY,  /* The page now counts as further written: this step must make the copy. */
    BORROW_LATER, /* This step writes the best source, and copies run before it does. */
} borrow_outcome;

/* Looks for a sibling that starts as the page does and has more of that written. */
borrow_outcome prefix_tree_borrow(prefix_tree *tree, page_id page, page_id *source);

/* Empties the table. What is written stays cached, merged with any equal pages. A `session`
 * other than 0 has this path protected, in place of that session's earlier one. With `save`, its
 * whole pages and its likely checkpoints become due in their ledgers. */
void prefix_tree_release(prefix_tree *tree, page_table *table, retention keep, uint64_t session,
                         bool save);
/* Evicts idle pages until at most `count` are left. */
void prefix_tree_evict(prefix_tree *tree, uint32_t count);
/* Evicts the pages of these tokens from their end backwards, up to one that is held or that
 * another path goes on from. */
void prefix_tree_forget(prefix_tree *tree, const prefix_context *context, const baton_token *tokens,
                        uint32_t count);
/* For the tree's parts: brings the order of eviction up to date with a change to the node. */
void prefix_tree_requeue(prefix_tree *tree, page_id page);

/* For tests: NULL, or the invariant that is broken. `holders` is by page: the tables that the
 * caller found it in. */
const char *prefix_tree_check(const prefix_tree *tree, const uint32_t *holders);
