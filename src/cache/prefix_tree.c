#include "cache/prefix_tree.h"

#include <assert.h>
#include <stdlib.h>

#include "base/numeric.h"

/* Added to a priority, it outranks any time of use. */
#define SESSION_PRIORITY (UINT64_C(1) << 63)

bool prefix_tree_init(prefix_tree *tree, step_limits pools, uint32_t idle_limit,
                      const checkpoint_options *checkpoints)
{
    *tree = (prefix_tree){.nodes = calloc((size_t)pools.pages + 1, sizeof *tree->nodes),
                          .page_count = pools.pages,
                          .idle_limit = idle_limit};
    if (!tree->nodes || !page_heap_init(&tree->idle_leaves, pools.pages) ||
        !page_pool_init(&tree->pools[POOL_PAGED], pools.pages) ||
        !page_pool_init(&tree->pools[POOL_WINDOW], pools.window_pages) ||
        !page_pool_init(&tree->pools[POOL_RECURRENT], pools.recurrent_pages) ||
        !checkpoints_init(&tree->checkpoints, checkpoints, pools.pages))
        return false;
    tree->nodes[prefix_tree_root(tree)].first_child = PAGE_NONE;
    return true;
}

void prefix_tree_free(prefix_tree *tree)
{
    free(tree->nodes);
    page_heap_free(&tree->idle_leaves);
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        page_pool_free(&tree->pools[pool]);
    checkpoints_free(&tree->checkpoints);
}

/* ---- Single nodes ---- */

static void node_link(prefix_tree *tree, page_id page, page_id parent)
{
    prefix_node *node = &tree->nodes[page];
    node->parent = parent;
    node->previous = PAGE_NONE;
    node->next = tree->nodes[parent].first_child;
    if (node->next != PAGE_NONE)
        tree->nodes[node->next].previous = page;
    tree->nodes[parent].first_child = page;
}

static void node_unlink(prefix_tree *tree, page_id page)
{
    const prefix_node *node = &tree->nodes[page];
    if (node->previous == PAGE_NONE)
        tree->nodes[node->parent].first_child = node->next;
    else
        tree->nodes[node->previous].next = node->next;
    if (node->next != PAGE_NONE)
        tree->nodes[node->next].previous = node->previous;
}

static bool node_is_idle_leaf(const prefix_node *node)
{
    return node->holders == 0 && node->first_child == PAGE_NONE;
}

/* Brings the eviction queue up to date with a change to the node. */
static void node_requeue(prefix_tree *tree, page_id page)
{
    const prefix_node *node = &tree->nodes[page];
    if (page == prefix_tree_root(tree))
        return;
    page_heap_remove(&tree->idle_leaves, page);
    if (node_is_idle_leaf(node))
        page_heap_add(&tree->idle_leaves, page,
                      node->priority + (node->session ? SESSION_PRIORITY : 0));
}

static void node_hold(prefix_tree *tree, page_id page)
{
    if (tree->nodes[page].holders++ > 0)
        return;
    tree->held_count++;
    tree->idle_count--;
    node_requeue(tree, page);
}

/* Frees an idle leaf. A session that ended in it now ends in its parent. */
static void node_free(prefix_tree *tree, page_id page)
{
    prefix_node *node = &tree->nodes[page];
    assert(node_is_idle_leaf(node));
    if (node->session && !tree->nodes[node->parent].session)
        tree->nodes[node->parent].session = node->session;
    page_heap_remove(&tree->idle_leaves, page);
    checkpoint_drop(tree, page);
    tree->checkpoints.nodes[page] = (node_state){0};
    node_unlink(tree, page);
    node_requeue(tree, node->parent);
    *node = (prefix_node){.parent = PAGE_NONE};
    page_pool_give(&tree->pools[POOL_PAGED], page);
    tree->idle_count--;
}

static void node_release(prefix_tree *tree, page_id page, bool keep)
{
    prefix_node *node = &tree->nodes[page];
    assert(node->holders > 0);
    if (--node->holders > 0)
        return;
    tree->held_count--;
    tree->idle_count++;
    node->announced = node->written;
    if (keep && node->written > 0)
        node_requeue(tree, page);
    else
        node_free(tree, page);
}

static void node_write(prefix_tree *tree, prefix_node *node, uint32_t written)
{
    if (node->written_step != tree->step)
        node->written_before = node->written;
    node->written_step = tree->step;
    node->written = written;
    tree->filled += written == PAGE_TOKENS;
}

/* What a copy at the start of this step would find written. */
static uint32_t node_copyable(const prefix_tree *tree, const prefix_node *node)
{
    return node->written_step == tree->step ? node->written_before : node->written;
}

/* How many of the tokens the node's announced ones start with. */
static uint32_t node_common(const prefix_node *node, digest scope, const baton_token *tokens,
                            uint32_t count)
{
    uint32_t limit = digest_equals(node->scope, scope) ? MIN(count, node->announced) : 0;
    uint32_t common = 0;
    while (common < limit && node->tokens[common] == tokens[common])
        common++;
    return common;
}

/* ---- Finding prefixes ---- */

typedef struct {
    page_id whole;    /* The most written child that matches a whole page, or PAGE_NONE. */
    uint32_t written; /* The longest written match in any child. */
} child_match;

static child_match children_match(const prefix_tree *tree, page_id parent, digest scope,
                                  const baton_token *tokens, uint32_t count)
{
    child_match best = {.whole = PAGE_NONE};
    for (page_id page = tree->nodes[parent].first_child; page != PAGE_NONE;) {
        const prefix_node *node = &tree->nodes[page];
        uint32_t common = node_common(node, scope, tokens, count);
        best.written = MAX(best.written, MIN(common, node->written));
        if (common == PAGE_TOKENS &&
            (best.whole == PAGE_NONE || node->written > tree->nodes[best.whole].written))
            best.whole = page;
        page = node->next;
    }
    return best;
}

prefix_match prefix_tree_match(const prefix_tree *tree, digest scope, const baton_token *tokens,
                               uint32_t count)
{
    prefix_match match = {0};
    page_id last_written = prefix_tree_root(tree);
    uint32_t edge = 0;
    for (page_id page = prefix_tree_root(tree);;) {
        uint32_t at = match.pages * PAGE_TOKENS;
        child_match child = children_match(tree, page, scope, tokens + at, count - at);
        if (match.cached == at)
            match.cached += child.written;
        page = child.whole;
        if (page == PAGE_NONE)
            break;
        match.pages++;
        match.held += tree->nodes[page].holders > 0;
        if (tree->nodes[page].written == PAGE_TOKENS) {
            last_written = page;
            edge = match.pages;
        }
    }
    if (checkpoints_are_needed(&tree->checkpoints.options))
        match.cached = checkpoints_find(tree, last_written, edge, 0) * PAGE_TOKENS;
    return match;
}

static page_id table_end(const prefix_tree *tree, const page_table *table)
{
    return table->count > 0 ? table->ids[table->count - 1] : prefix_tree_root(tree);
}

void prefix_tree_share(prefix_tree *tree, page_table *table, const baton_token *tokens,
                       uint32_t count)
{
    assert(table->count == 0);
    for (uint32_t at = 0;; at += PAGE_TOKENS) {
        page_id parent = table_end(tree, table);
        page_id page = children_match(tree, parent, table->scope, tokens + at, count - at).whole;
        if (page == PAGE_NONE)
            return;
        node_hold(tree, page);
        table->ids[table->count++] = page;
    }
}

borrow_outcome prefix_tree_borrow(prefix_tree *tree, page_id page, page_id *source)
{
    prefix_node *node = &tree->nodes[page];
    uint32_t now = node->written;
    uint32_t later = node->written;
    if (node_copyable(tree, node) != node->written)
        return BORROW_NOTHING; /* Another holder is computing it in this step. */
    for (page_id other = tree->nodes[node->parent].first_child; other != PAGE_NONE;) {
        const prefix_node *sibling = &tree->nodes[other];
        uint32_t common = node_common(sibling, node->scope, node->tokens, node->announced);
        uint32_t copyable = node_copyable(tree, sibling);
        later = MAX(later, MIN(common, sibling->written));
        if (MIN(common, copyable) > now) {
            now = MIN(common, copyable);
            *source = other;
        }
        other = sibling->next;
    }
    /* A decode gains one position a step, so waiting for it would be following it. */
    if (later > now + 1)
        return BORROW_LATER;
    if (now == node->written)
        return BORROW_NOTHING;
    node_write(tree, node, now);
    return BORROW_COPY;
}

/* ---- A sequence's pages ---- */

void prefix_tree_evict(prefix_tree *tree, uint32_t count)
{
    while (tree->idle_count > count)
        node_free(tree, tree->idle_leaves.entries[0].page);
}

bool prefix_tree_extend(prefix_tree *tree, page_table *table, uint32_t positions)
{
    uint32_t count = divide_up(positions, PAGE_TOKENS);
    if (count > table->count + prefix_tree_available(tree))
        return false;
    while (table->count < count) {
        prefix_tree_evict(tree, prefix_tree_available(tree) - 1);
        page_id page = page_pool_take(&tree->pools[POOL_PAGED]);
        tree->nodes[page] =
            (prefix_node){.holders = 1, .first_child = PAGE_NONE, .scope = table->scope};
        tree->held_count++;
        node_link(tree, page, table_end(tree, table));
        table->ids[table->count++] = page;
    }
    return true;
}

void prefix_tree_trim(prefix_tree *tree, page_table *table, uint32_t positions)
{
    while (table->count > divide_up(positions, PAGE_TOKENS))
        node_release(tree, table->ids[--table->count], false);
}

void prefix_tree_announce(prefix_tree *tree, const page_table *table, const baton_token *tokens,
                          uint32_t from, uint32_t end)
{
    for (uint32_t position = from; position < end; position++) {
        prefix_node *node = &tree->nodes[table->ids[position / PAGE_TOKENS]];
        if (node->announced == position % PAGE_TOKENS)
            node->tokens[node->announced++] = tokens[position];
    }
}

void prefix_tree_write(prefix_tree *tree, const page_table *table, const baton_token *tokens,
                       uint32_t from, uint32_t end)
{
    prefix_tree_announce(tree, table, tokens, from, end);
    for (uint32_t position = from; position < end; position++) {
        prefix_node *node = &tree->nodes[table->ids[position / PAGE_TOKENS]];
        assert(node->written >= position % PAGE_TOKENS);
        if (node->written == position % PAGE_TOKENS)
            node_write(tree, node, node->written + 1);
    }
}

uint32_t prefix_tree_written(const prefix_tree *tree, const page_table *table, uint32_t from)
{
    for (uint32_t index = from / PAGE_TOKENS; index < table->count; index++) {
        uint32_t written = tree->nodes[table->ids[index]].written;
        if (written < PAGE_TOKENS)
            return index * PAGE_TOKENS + written;
    }
    return table->count * PAGE_TOKENS;
}

/* ---- Releasing ---- */

/* A sibling in which all that is written in this page is written too, or PAGE_NONE. */
static page_id twin_find(const prefix_tree *tree, page_id page)
{
    const prefix_node *node = &tree->nodes[page];
    for (page_id other = tree->nodes[node->parent].first_child; other != PAGE_NONE;) {
        const prefix_node *sibling = &tree->nodes[other];
        if (other != page && sibling->written >= node->written &&
            node_common(sibling, node->scope, node->tokens, node->written) == node->written)
            return other;
        other = sibling->next;
    }
    return PAGE_NONE;
}

/* Returns the page that takes the place of this one: its twin, unless it has none or others hold
 * it. Otherwise every repeated request would leave a copy, and split the branches below. */
static page_id twin_merge(prefix_tree *tree, page_id page)
{
    prefix_node *node = &tree->nodes[page];
    page_id twin = node->holders == 1 ? twin_find(tree, page) : PAGE_NONE;
    if (twin == PAGE_NONE)
        return page;
    node_hold(tree, twin);
    checkpoints_merge(tree, page, twin);
    for (page_id child; (child = node->first_child) != PAGE_NONE;) {
        node_unlink(tree, child);
        node_link(tree, child, twin);
    }
    if (node->session)
        tree->nodes[twin].session = node->session;
    node->session = 0;
    node_release(tree, page, false);
    return twin;
}

static void session_move(prefix_tree *tree, uint64_t session, page_id end)
{
    for (page_id page = 0; page < tree->pools[POOL_PAGED].touched_count; page++) {
        if (tree->nodes[page].session == session) {
            tree->nodes[page].session = 0;
            node_requeue(tree, page);
        }
    }
    tree->nodes[end].session = session;
}

static void path_save(prefix_tree *tree, const page_table *table)
{
    page_label label = label_root(table->scope);
    for (uint32_t index = 0; index < table->count; index++) {
        const prefix_node *node = &tree->nodes[table->ids[index]];
        if (node->written < PAGE_TOKENS)
            return;
        label_advance(&label, node->tokens);
        ledger_use(&tree->pools[POOL_PAGED].ledger, table->ids[index], &label);
        checkpoint_save(tree, table->ids[index]);
    }
}

void prefix_tree_release(prefix_tree *tree, page_table *table, retention keep, uint64_t session,
                         bool save)
{
    prefix_tree_trim(tree, table, prefix_tree_written(tree, table, 0));
    for (uint32_t index = 0; index < table->count; index++)
        table->ids[index] = twin_merge(tree, table->ids[index]);
    if (session)
        session_move(tree, session, table_end(tree, table));
    if (save)
        path_save(tree, table);

    /* The delay lets pages outlast two turnovers of the idle cache. */
    tree->clock += table->count;
    uint64_t priority = tree->clock + (keep == RETAIN_LONGER ? 2 * (uint64_t)tree->idle_limit : 0);
    while (table->count > 0) {
        page_id page = table->ids[--table->count];
        tree->nodes[page].priority = MAX(tree->nodes[page].priority, priority);
        node_release(tree, page, keep != RETAIN_NONE);
    }
    prefix_tree_evict(tree, tree->idle_limit);
}

/* ---- Invariants ---- */

static const char *node_check(const prefix_tree *tree, page_id page)
{
    const prefix_node *node = &tree->nodes[page];
    const prefix_node *parent = &tree->nodes[node->parent];
    page_id listed =
        node->previous == PAGE_NONE ? parent->first_child : tree->nodes[node->previous].next;
    if (listed != page)
        return "a page is missing from its parent's children";
    if (node->written > node->announced)
        return "a page is written beyond its tokens";
    if (node->holders == 0 && (node->written == 0 || node->written != node->announced))
        return "an idle page has tokens that nobody will compute";
    if (node_is_idle_leaf(node) != (tree->idle_leaves.places[page] != 0))
        return "the eviction queue is not the idle leaves";
    if (node->parent == prefix_tree_root(tree))
        return NULL;
    if (parent->parent == PAGE_NONE || parent->holders < node->holders)
        return "a page outlives its parent";
    if (!digest_equals(parent->scope, node->scope) ||
        (node->written > 0 && parent->written < PAGE_TOKENS))
        return "a page does not continue its parent";
    return NULL;
}

const char *prefix_tree_check(const prefix_tree *tree, const uint32_t *holders)
{
    uint32_t held = 0;
    uint32_t idle = 0;
    for (page_id page = 0; page < tree->pools[POOL_PAGED].touched_count; page++) {
        const prefix_node *node = &tree->nodes[page];
        if (node->holders != holders[page])
            return "a page's holders are miscounted";
        if (node->parent == PAGE_NONE)
            continue;
        const char *fault = node_check(tree, page);
        if (fault)
            return fault;
        held += node->holders > 0;
        idle += node->holders == 0;
    }
    bool whole = true;
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        whole &= page_pool_is_whole(&tree->pools[pool]);
    if (!whole || held != tree->held_count || idle != tree->idle_count ||
        held + idle != tree->pools[POOL_PAGED].used_count)
        return "a page has leaked";
    return idle > tree->idle_limit ? "the idle cache is over its limit" : NULL;
}
