#include "cache/prefix_tree.h"

#include <assert.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "cache/siblings.h"

static const prefix_node childless = {.held_children = PAGE_NONE, .idle_children = PAGE_NONE};

bool prefix_tree_init(prefix_tree *tree, step_limits pools, uint32_t idle_limit,
                      const checkpoint_options *checkpoints)
{
    *tree = (prefix_tree){.nodes = calloc((size_t)pools.pages + 1, sizeof *tree->nodes),
                          .idle_links = calloc(pools.pages, sizeof *tree->idle_links),
                          .page_count = pools.pages,
                          .idle_limit = idle_limit};
    if (!tree->nodes || !tree->idle_links || !page_heap_init(&tree->idle_leaves, pools.pages) ||
        !protection_init(&tree->protection, pools.pages) ||
        !page_pool_init(&tree->pools[POOL_PAGED], pools.pages) ||
        !page_pool_init(&tree->pools[POOL_WINDOW], pools.window_pages) ||
        !page_pool_init(&tree->pools[POOL_RECURRENT], pools.recurrent_pages) ||
        !checkpoints_init(&tree->checkpoints, checkpoints, pools.pages))
        return false;
    tree->nodes[prefix_tree_root(tree)] = childless;
    return true;
}

void prefix_tree_free(prefix_tree *tree)
{
    free(tree->nodes);
    free(tree->idle_links);
    page_heap_free(&tree->idle_leaves);
    protection_free(&tree->protection);
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        page_pool_free(&tree->pools[pool]);
    checkpoints_free(&tree->checkpoints);
}

/* ---- Single nodes ---- */

static bool node_is_evictable(const prefix_tree *tree, page_id page)
{
    const prefix_node *node = &tree->nodes[page];
    return node->holders == 0 && node->child_count == 0 &&
           !page_is_protected(&tree->protection, page);
}

void prefix_tree_requeue(prefix_tree *tree, page_id page)
{
    if (page == prefix_tree_root(tree))
        return;
    page_heap_remove(&tree->idle_leaves, page);
    if (node_is_evictable(tree, page))
        page_heap_add(&tree->idle_leaves, page, tree->nodes[page].priority);
}

static void node_hold(prefix_tree *tree, page_id page)
{
    prefix_node *node = &tree->nodes[page];
    if (node->holders > 0) {
        node->holders++;
        return;
    }
    sibling_unlink(tree, page);
    node->holders = 1;
    sibling_link(tree, page, node->parent);
    tree->held_count++;
    tree->idle_count--;
    tree->protection.idle_count -= page_is_protected(&tree->protection, page);
    prefix_tree_requeue(tree, page);
}

static void node_free(prefix_tree *tree, page_id page)
{
    prefix_node *node = &tree->nodes[page];
    assert(node_is_evictable(tree, page));
    page_heap_remove(&tree->idle_leaves, page);
    checkpoint_drop(tree, page);
    tree->checkpoints.nodes[page] = (node_state){0};
    sibling_unlink(tree, page);
    prefix_tree_requeue(tree, node->parent);
    *node = (prefix_node){.parent = PAGE_NONE};
    page_pool_give(&tree->pools[POOL_PAGED], page);
    tree->idle_count--;
}

static void node_release(prefix_tree *tree, page_id page, bool keep)
{
    prefix_node *node = &tree->nodes[page];
    assert(node->holders > 0);
    if (node->holders > 1) {
        node->holders--;
        return;
    }
    sibling_unlink(tree, page);
    node->holders = 0;
    node->announced = node->written;
    sibling_link(tree, page, node->parent);
    tree->held_count--;
    tree->idle_count++;
    tree->protection.idle_count += page_is_protected(&tree->protection, page);
    if (keep && node->written > 0)
        prefix_tree_requeue(tree, page);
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

/* ---- Finding prefixes ---- */

typedef struct {
    page_id whole;    /* The most written child that matches a whole page, or PAGE_NONE. */
    uint32_t written; /* The longest written match in any child. */
} child_match;

/* For the page at this index of a sequence that has `count` tokens. */
static child_match children_match(const prefix_tree *tree, page_id parent,
                                  const prefix_context *context, uint32_t index,
                                  const baton_token *tokens, uint32_t count)
{
    child_match best = {.whole = PAGE_NONE};
    uint32_t at = index * PAGE_TOKENS;
    page_query query = {page_tag(context, index), tokens + at, count - at};
    sibling_search search = sibling_search_start(tree, parent, &query);
    for (page_id page; sibling_search_next(tree, &search, &page);) {
        const prefix_node *node = &tree->nodes[page];
        uint32_t common = sibling_common(node, &query);
        best.written = MAX(best.written, MIN(common, node->written));
        if (common == PAGE_TOKENS &&
            (best.whole == PAGE_NONE || node->written > tree->nodes[best.whole].written))
            best.whole = page;
    }
    return best;
}

prefix_match prefix_tree_match(const prefix_tree *tree, const prefix_context *context,
                               const baton_token *tokens, uint32_t count)
{
    prefix_match match = {0};
    page_id last_written = prefix_tree_root(tree);
    uint32_t edge = 0;
    for (page_id page = prefix_tree_root(tree);;) {
        child_match child = children_match(tree, page, context, match.pages, tokens, count);
        if (match.cached == match.pages * PAGE_TOKENS)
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
    for (;;) {
        page_id parent = table_end(tree, table);
        page_id page =
            children_match(tree, parent, &table->context, table->count, tokens, count).whole;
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
    page_query query = {node->tag, node->tokens, node->announced};
    sibling_search search = sibling_search_start(tree, node->parent, &query);
    for (page_id other; sibling_search_next(tree, &search, &other);) {
        const prefix_node *sibling = &tree->nodes[other];
        uint32_t common = sibling_common(sibling, &query);
        uint32_t copyable = node_copyable(tree, sibling);
        later = MAX(later, MIN(common, sibling->written));
        if (MIN(common, copyable) > now) {
            now = MIN(common, copyable);
            *source = other;
        }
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
    while (tree->idle_count > count) {
        protection_age(tree);
        node_free(tree, tree->idle_leaves.entries[0].page);
    }
}

/* A child whose tokens start the query's, or start with them; or PAGE_NONE. */
static page_id ending_find(const prefix_tree *tree, page_id parent, const page_query *query)
{
    sibling_search search = sibling_search_start(tree, parent, query);
    for (page_id page; sibling_search_next(tree, &search, &page);) {
        uint32_t common = sibling_common(&tree->nodes[page], query);
        if (common > 0 && common == MIN(query->count, tree->nodes[page].announced))
            return page;
    }
    return PAGE_NONE;
}

void prefix_tree_forget(prefix_tree *tree, const prefix_context *context, const baton_token *tokens,
                        uint32_t count)
{
    page_id last = prefix_tree_root(tree), page;
    uint32_t index = 0;
    for (; (page = children_match(tree, last, context, index, tokens, count).whole) != PAGE_NONE;
         index++)
        last = page;
    uint32_t at = index * PAGE_TOKENS;
    page =
        ending_find(tree, last, &(page_query){page_tag(context, index), tokens + at, count - at});
    last = page != PAGE_NONE ? page : last;
    while (last != prefix_tree_root(tree) && tree->nodes[last].holders == 0 &&
           tree->nodes[last].child_count == 0) {
        page = last;
        last = tree->nodes[page].parent;
        protection_revoke(tree, page);
        node_free(tree, page);
    }
}

bool prefix_tree_extend(prefix_tree *tree, page_table *table, uint32_t positions)
{
    uint32_t count = divide_up(positions, PAGE_TOKENS);
    if (count > table->count + prefix_tree_available(tree))
        return false;
    while (table->count < count) {
        prefix_tree_evict(tree, prefix_tree_available(tree) - 1);
        page_id page = page_pool_take(&tree->pools[POOL_PAGED]);
        prefix_node *node = &tree->nodes[page];
        *node = childless;
        node->holders = 1;
        node->tag = page_tag(&table->context, table->count);
        tree->held_count++;
        sibling_link(tree, page, table_end(tree, table));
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

/* A sibling in which all that is written in this page is written too, or PAGE_NONE. A held one with
 * fewer children does not count: it will come over to this page, which moves less. */
static page_id twin_find(const prefix_tree *tree, page_id page)
{
    const prefix_node *node = &tree->nodes[page];
    page_query query = {node->tag, node->tokens, node->written};
    sibling_search search = sibling_search_start(tree, node->parent, &query);
    for (page_id other; sibling_search_next(tree, &search, &other);) {
        const prefix_node *sibling = &tree->nodes[other];
        if (other != page && sibling->written >= node->written &&
            sibling_common(sibling, &query) == node->written &&
            (sibling->holders == 0 || sibling->child_count >= node->child_count))
            return other;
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
    protection_merge(tree, page, twin);
    while (node->child_count > 0) {
        page_id child =
            node->held_children != PAGE_NONE ? node->held_children : node->idle_children;
        sibling_unlink(tree, child);
        sibling_link(tree, child, twin);
    }
    node_release(tree, page, false);
    return twin;
}

static void path_save(prefix_tree *tree, const page_table *table)
{
    page_label label = label_root();
    for (uint32_t index = 0; index < table->count; index++) {
        const prefix_node *node = &tree->nodes[table->ids[index]];
        if (node->written < PAGE_TOKENS)
            return;
        label_advance(&label, node->tag, node->tokens);
        ledger_use(&tree->pools[POOL_PAGED].ledger, table->ids[index], &label);
        checkpoint_save(tree, table->ids[index]);
    }
}

void prefix_tree_release(prefix_tree *tree, page_table *table, retention keep, uint64_t session,
                         bool save)
{
    prefix_tree_trim(tree, table, prefix_tree_written(tree, table, 0));
    for (uint32_t index = 0; index < table->count; index++) {
        table->ids[index] = twin_merge(tree, table->ids[index]);
        tree->protection.clock += keep != RETAIN_NONE && !tree->nodes[table->ids[index]].priority;
    }
    if (keep == RETAIN_LONGER || (keep == RETAIN_USUAL && session))
        protection_grant(tree, table->ids, table->count, session);
    if (save)
        path_save(tree, table);
    tree->clock++;
    while (table->count > 0) {
        page_id page = table->ids[--table->count];
        tree->nodes[page].priority = tree->clock;
        node_release(tree, page, keep != RETAIN_NONE);
    }
    prefix_tree_evict(tree, tree->idle_limit);
}

/* ---- Invariants ---- */

static const char *node_check(const prefix_tree *tree, page_id page)
{
    const prefix_node *node = &tree->nodes[page];
    const prefix_node *parent = &tree->nodes[node->parent];
    if (!sibling_is_linked(tree, page))
        return "a page is missing from its parent's children";
    if (node->written > node->announced)
        return "a page is written beyond its tokens";
    if (node->holders == 0 && (node->written == 0 || node->written != node->announced))
        return "an idle page has tokens that nobody will compute";
    if (node_is_evictable(tree, page) != (tree->idle_leaves.places[page] != 0))
        return "the eviction queue is not the idle leaves";
    if (node->parent == prefix_tree_root(tree))
        return NULL;
    if (parent->parent == PAGE_NONE || parent->holders < node->holders)
        return "a page outlives its parent";
    if (node->written > 0 && parent->written < PAGE_TOKENS)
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
    return idle > tree->idle_limit ? "the idle cache is over its limit" : protection_check(tree);
}
