#include <assert.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "cache/prefix_tree.h"

bool checkpoints_init(checkpoint_set *set, const checkpoint_options *options, uint32_t nodes)
{
    *set = (checkpoint_set){.options = *options, .nodes = calloc(nodes, sizeof *set->nodes)};
    return page_heap_init(&set->order, nodes) && page_heap_init(&set->lasting, nodes) && set->nodes;
}

void checkpoints_free(checkpoint_set *set)
{
    free(set->nodes);
    page_heap_free(&set->order);
    page_heap_free(&set->lasting);
}

uint64_t checkpoints_bytes(const checkpoint_set *set)
{
    return set->pinned_count * set->options.window_bytes +
           set->order.count * set->options.recurrent_bytes;
}

/* ---- Window pages ---- */

static bool window_is_used(const node_state *state)
{
    return state->window_holders > 0 || state->window_pins > 0;
}

static void window_free_unused(prefix_tree *tree, node_state *state)
{
    if (window_is_used(state))
        return;
    page_pool_give(&tree->pools[POOL_WINDOW], state->window);
    state->window = 0;
    state->window_whole = false;
}

void window_hold(prefix_tree *tree, page_id node)
{
    node_state *state = &tree->checkpoints.nodes[node];
    if (!window_is_used(state))
        state->window = page_pool_take(&tree->pools[POOL_WINDOW]);
    state->window_holders++;
}

void window_release(prefix_tree *tree, page_id node)
{
    node_state *state = &tree->checkpoints.nodes[node];
    assert(state->window_holders > 0);
    state->window_holders--;
    window_free_unused(tree, state);
}

/* Walks back over the nodes whose window pages a checkpoint needs. */
typedef struct {
    page_id node;
    uint32_t left;
} reach;

static reach reach_start(const prefix_tree *tree, page_id node)
{
    return (reach){node, tree->checkpoints.options.window_reach};
}

static bool reach_next(const prefix_tree *tree, reach *walk, page_id *node)
{
    if (walk->left == 0 || walk->node == prefix_tree_root(tree))
        return false;
    *node = walk->node;
    *walk = (reach){tree->nodes[*node].parent, walk->left - 1};
    return true;
}

/* ---- Checkpoints ---- */

uint32_t checkpoints_find(const prefix_tree *tree, page_id node, uint32_t edge, uint32_t floor)
{
    const checkpoint_set *set = &tree->checkpoints;
    uint32_t found = 0; /* It lacks nothing so far. */
    for (; edge > 0 && (found || edge > floor); edge--, node = tree->nodes[node].parent) {
        const node_state *state = &set->nodes[node];
        if (set->options.window_reach > 0 && !state->window_whole)
            found = 0;
        else if (!found && (state->rank || !set->options.recurrent))
            found = edge;
        if (found && found - edge + 1 >= set->options.window_reach)
            break;
    }
    return found;
}

static void order_update(checkpoint_set *set, page_id node)
{
    const node_state *state = &set->nodes[node];
    page_heap_remove(&set->order, node);
    page_heap_remove(&set->lasting, node);
    if (state->rank)
        page_heap_add(&set->order, node, MAX(state->priority, state->lasting_priority));
    if (state->lasting_priority)
        page_heap_add(&set->lasting, node, state->lasting_priority);
}

static void priority_raise(checkpoint_set *set, page_id node, const node_state *least)
{
    node_state *state = &set->nodes[node];
    state->rank = MAX(state->rank, least->rank);
    state->priority = MAX(state->priority, least->priority);
    state->lasting_priority = MAX(state->lasting_priority, least->lasting_priority);
    order_update(set, node);
}

static uint64_t priority_after(const checkpoint_set *set, uint64_t delay, checkpoint_rank rank)
{
    return (set->clock + delay) * (CHECKPOINT_LASTING + 1) + rank;
}

/* Against a spare one, a lasting one counts as used two turnovers of the set later, and the others
 * half of one. When too many are lasting, the oldest becomes like those others. */
static void priority_renew(checkpoint_set *set, page_id node, checkpoint_rank rank)
{
    uint64_t turnover = set->options.limit_bytes / MAX(checkpoint_size(&set->options), 1);
    node_state now = {.rank = rank,
                      .priority = priority_after(set, rank == CHECKPOINT_SPARE ? 0 : turnover / 2,
                                                 MIN(rank, CHECKPOINT_LIKELY)),
                      .lasting_priority =
                          rank == CHECKPOINT_LASTING ? priority_after(set, 2 * turnover, rank) : 0};
    priority_raise(set, node, &now);
    while (set->lasting.count > turnover / 2) {
        page_id oldest = set->lasting.entries[0].page;
        set->nodes[oldest].lasting_priority = 0;
        order_update(set, oldest);
    }
}

bool checkpoint_make(prefix_tree *tree, page_id node, checkpoint_rank rank)
{
    checkpoint_set *set = &tree->checkpoints;
    assert(!set->nodes[node].rank && tree->nodes[node].written == PAGE_TOKENS);
    set->clock += rank > CHECKPOINT_PASSING;
    priority_renew(set, node, rank);
    uint64_t own_bytes = set->options.recurrent_bytes;
    page_id pinned;
    for (reach walk = reach_start(tree, node); reach_next(tree, &walk, &pinned);) {
        assert(set->nodes[pinned].window_whole);
        set->pinned_count += set->nodes[pinned].window_pins++ == 0;
        own_bytes += set->options.window_bytes;
    }
    set->nodes[node].made_step = tree->step;
    set->nodes[node].state = PAGE_NONE;
    if (own_bytes > set->options.limit_bytes)
        checkpoint_drop(tree, node);
    while (checkpoints_bytes(set) > set->options.limit_bytes)
        checkpoint_drop(tree, set->order.entries[0].page);
    /* Last, so that it gets the memory of one that has just gone. */
    if (set->nodes[node].rank && set->options.recurrent)
        set->nodes[node].state = page_pool_take(&tree->pools[POOL_RECURRENT]);
    return set->nodes[node].rank;
}

void checkpoint_use(prefix_tree *tree, page_id node, checkpoint_rank rank)
{
    checkpoint_set *set = &tree->checkpoints;
    if (set->nodes[node].rank)
        priority_renew(set, node, rank);
}

void checkpoint_drop(prefix_tree *tree, page_id node)
{
    checkpoint_set *set = &tree->checkpoints;
    node_state *state = &set->nodes[node];
    if (!state->rank)
        return;
    if (state->state != PAGE_NONE)
        page_pool_give(&tree->pools[POOL_RECURRENT], state->state);
    state->rank = CHECKPOINT_NONE;
    state->priority = state->lasting_priority = 0;
    order_update(set, node);
    page_id pinned;
    for (reach walk = reach_start(tree, node); reach_next(tree, &walk, &pinned);) {
        set->pinned_count -= --set->nodes[pinned].window_pins == 0;
        window_free_unused(tree, &set->nodes[pinned]);
    }
}

/* Steps name a window page afresh each time, so one that is being filled can be swapped for a whole
 * one under its holders. */
static void window_merge(prefix_tree *tree, node_state *from, node_state *to)
{
    if (from->window_pins == 0)
        return;
    page_id spare = from->window;
    bool had_page = window_is_used(to);
    if (!to->window_whole) {
        spare = to->window;
        to->window = from->window;
        to->window_whole = true;
    }
    if (had_page)
        page_pool_give(&tree->pools[POOL_WINDOW], spare);
    tree->checkpoints.pinned_count -= to->window_pins > 0;
    to->window_pins += from->window_pins;
}

void checkpoints_merge(prefix_tree *tree, page_id node, page_id twin)
{
    checkpoint_set *set = &tree->checkpoints;
    node_state *from = &set->nodes[node];
    node_state *to = &set->nodes[twin];
    assert(from->window_holders == 0);
    node_state merged = *from;
    if (to->rank)
        checkpoint_drop(tree, node);
    else if (merged.rank)
        to->state = from->state;
    page_heap_remove(&set->order, node);
    page_heap_remove(&set->lasting, node);
    priority_raise(set, twin, &merged);
    window_merge(tree, from, to);
    *from = (node_state){0};
}

void checkpoint_save(prefix_tree *tree, page_id node)
{
    const checkpoint_set *set = &tree->checkpoints;
    const ledger_entry *path = tree->pools[POOL_PAGED].ledger.entries;
    if (set->nodes[node].rank < CHECKPOINT_LIKELY)
        return;
    if (set->options.recurrent)
        ledger_use(&tree->pools[POOL_RECURRENT].ledger, set->nodes[node].state, &path[node].label);
    page_id pinned;
    for (reach walk = reach_start(tree, node); reach_next(tree, &walk, &pinned);)
        ledger_use(&tree->pools[POOL_WINDOW].ledger, set->nodes[pinned].window,
                   &path[pinned].label);
}

/* ---- Invariants ---- */

static const char *nodes_check(const prefix_tree *tree, const uint32_t *holders, uint32_t *pins)
{
    const checkpoint_set *set = &tree->checkpoints;
    uint32_t count = tree->pools[POOL_PAGED].touched_count;
    for (page_id node = 0; node < count; node++) {
        bool exists = set->nodes[node].rank;
        if (exists != (set->order.places[node] != 0) || (!exists && set->lasting.places[node]))
            return "the order of eviction is not the checkpoints";
        if (exists && tree->nodes[node].written < PAGE_TOKENS)
            return "a checkpoint follows a page that is not written";
        page_id pinned;
        for (reach walk = reach_start(tree, node); exists && reach_next(tree, &walk, &pinned);)
            pins[pinned]++;
    }
    uint32_t windows = 0;
    uint32_t pinned_count = 0;
    for (page_id node = 0; node < count; node++) {
        const node_state *state = &set->nodes[node];
        if (state->window_holders != holders[node] || state->window_pins != pins[node])
            return "a window page's users are miscounted";
        if (state->window_whole ? !window_is_used(state) : state->window_pins > 0)
            return "a checkpoint lacks part of its window, or a window page is gone";
        windows += window_is_used(state);
        pinned_count += state->window_pins > 0;
    }
    return windows != tree->pools[POOL_WINDOW].used_count || pinned_count != set->pinned_count
               ? "a window page has leaked"
               : NULL;
}

const char *checkpoints_check(const prefix_tree *tree, const uint32_t *holders,
                              uint32_t live_states)
{
    const checkpoint_set *set = &tree->checkpoints;
    uint32_t states = set->options.recurrent ? set->order.count + live_states : 0;
    if (states != tree->pools[POOL_RECURRENT].used_count)
        return "a recurrent state has leaked";
    if (checkpoints_bytes(set) > set->options.limit_bytes)
        return "the checkpoints are over their limit";
    uint32_t *pins = calloc(tree->page_count, sizeof *pins);
    const char *fault = pins ? nodes_check(tree, holders, pins) : "out of memory";
    free(pins);
    return fault;
}
