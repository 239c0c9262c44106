/* The state that does not last as long as a prefix: window pages and recurrent state. It hangs on
 * the prefix tree's nodes, and a sequence can resume only at a page's edge where all of it is
 * there. Owned by the prefix tree; not thread-safe.
 *
 *     tree pages     [0]--[1]--[2]--[3]--[4]--[5]--[6]--[7]--[8]
 *     window pages         w    w                   w    w    w
 *     recurrent state              s
 *                         `--------'               `-----------'
 *                    a checkpoint at edge 3    held by a running sequence
 *
 * A node has a window page while a sequence holds it or a checkpoint pins it. Checkpoints share one
 * limit in bytes, and go with their node. */
#pragma once

#include "cache/page_pool.h"

typedef struct {
    uint32_t window_reach; /* The pages before an edge that windows read. 0 when there are none. */
    bool recurrent;
    uint64_t window_bytes; /* Of one page of each kind. */
    uint64_t recurrent_bytes;
    uint64_t limit_bytes;
} checkpoint_options;

/* For a window of this many positions, the row's own among them. */
static inline uint32_t window_reach(uint32_t positions)
{
    return positions < 2 ? positions : (positions - 2) / PAGE_TOKENS + 1;
}

static inline bool checkpoints_are_needed(const checkpoint_options *options)
{
    return options->window_reach > 0 || options->recurrent;
}

/* Of one that shares no pages with another. */
static inline uint64_t checkpoint_size(const checkpoint_options *options)
{
    return options->window_reach * options->window_bytes + options->recurrent_bytes;
}

/* How likely a checkpoint is to be used. One of a higher rank counts as used later than it was. */
typedef enum {
    CHECKPOINT_NONE,
    CHECKPOINT_PASSING, /* Its sequence replaces it with the next. */
    CHECKPOINT_SPARE,
    CHECKPOINT_LIKELY, /* From here on, they are saved to the disk. */
    CHECKPOINT_LASTING,
} checkpoint_rank;

/* All 0 for a free node. */
typedef struct {
    page_id window;
    uint32_t window_holders;
    uint32_t window_pins;
    bool window_whole;    /* All its positions are there after the planned steps. */
    checkpoint_rank rank; /* Of the checkpoint at the node's end. */
    page_id state;
    uint64_t priority;
    uint64_t lasting_priority; /* It counts too, while the node is among the set's `lasting`. */
    uint64_t made_step;        /* When the node last got a checkpoint, which may be gone again. */
    uint64_t run_step;         /* The last that had rows in it. */
} node_state;

typedef struct {
    checkpoint_options options;
    node_state *nodes; /* By the tree's page id. */
    page_heap order;   /* The nodes that have a checkpoint, by priority. */
    /* Those that count as lasting. They are at most half of what the set holds, so that clients who
     * ask for them leave room for those who do not. */
    page_heap lasting;
    uint32_t pinned_count;
    uint64_t clock; /* Checkpoints offered so far, apart from passing ones. */
} checkpoint_set;

typedef struct prefix_tree prefix_tree;

/* False when memory runs out; free it either way. */
bool checkpoints_init(checkpoint_set *set, const checkpoint_options *options, uint32_t nodes);
void checkpoints_free(checkpoint_set *set);
uint64_t checkpoints_bytes(const checkpoint_set *set);

/* The node gets a blank window page if it has none. */
void window_hold(prefix_tree *tree, page_id node);
void window_release(prefix_tree *tree, page_id node);

/* The furthest edge beyond `floor` that can be resumed from, on the written path that ends with
 * `node` at `edge`. 0 if there is none. */
uint32_t checkpoints_find(const prefix_tree *tree, page_id node, uint32_t edge, uint32_t floor);

/* Gives a written node that has none a checkpoint, evicting those of lower priority. Its windows
 * must be whole, and the step being planned must fill its `state`. False if there was no room. */
bool checkpoint_make(prefix_tree *tree, page_id node, checkpoint_rank rank);
/* Each does nothing if the node has none. */
void checkpoint_use(prefix_tree *tree, page_id node, checkpoint_rank rank);
void checkpoint_drop(prefix_tree *tree, page_id node);

/* ---- For the tree ---- */

/* `twin` is taking the place and the children of `node`, whose window nobody holds. */
void checkpoints_merge(prefix_tree *tree, page_id node, page_id twin);
/* Makes the pages of a likely checkpoint due. The tree's ledger must have the path's labels. */
void checkpoint_save(prefix_tree *tree, page_id node);
/* For tests: NULL, or the invariant that is broken. `holders` is by node. */
const char *checkpoints_check(const prefix_tree *tree, const uint32_t *holders,
                              uint32_t live_states);
