#include <assert.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "cache/prefix_tree.h"

/* An ordinary page lasts one turnover of the idle cache. */
#define KEY_TURNOVERS 3
#define SESSION_TURNOVERS 5

bool protection_init(protection_set *set, uint32_t nodes)
{
    *set = (protection_set){.nodes = calloc((size_t)nodes + 1, sizeof *set->nodes),
                            .session_links = calloc(nodes, sizeof *set->session_links),
                            .sessions = PAGE_NONE};
    return page_heap_init(&set->ends, nodes) && set->nodes && set->session_links;
}

void protection_free(protection_set *set)
{
    free(set->nodes);
    free(set->session_links);
    page_heap_free(&set->ends);
}

/* ---- Where sessions end ---- */

typedef struct {
    const protected_node *nodes;
    uint64_t session;
} session_key;

static int session_compare(const void *context, page_id page)
{
    const session_key *key = context;
    uint64_t other = key->nodes[page].session;
    return (key->session > other) - (key->session < other);
}

static page_id session_find(const protection_set *set, uint64_t session)
{
    session_key key = {set->nodes, session};
    page_id page =
        page_index_find(set->session_links, set->sessions, (index_place){session_compare, &key})
            .from;
    return page != PAGE_NONE && set->nodes[page].session == session ? page : PAGE_NONE;
}

/* The session, unless it is 0, must end nowhere else. Returns the one that ended here before. */
static uint64_t session_swap(protection_set *set, page_id page, uint64_t session)
{
    session_key old = {set->nodes, set->nodes[page].session}, new = {set->nodes, session};
    if (old.session)
        page_index_remove(set->session_links, &set->sessions, page,
                          (index_place){session_compare, &old});
    set->nodes[page].session = session;
    if (session)
        page_index_add(set->session_links, &set->sessions, page,
                       (index_place){session_compare, &new});
    return old.session;
}

/* ---- Single pages ---- */

static bool node_is_end(const protected_node *node)
{
    return node->until > 0 && node->children == 0;
}

static void end_requeue(prefix_tree *tree, page_id page)
{
    protection_set *set = &tree->protection;
    if (page == prefix_tree_root(tree))
        return;
    page_heap_remove(&set->ends, page);
    if (node_is_end(&set->nodes[page]))
        page_heap_add(&set->ends, page, set->nodes[page].until);
}

static void page_protect(prefix_tree *tree, page_id page, uint64_t until)
{
    protection_set *set = &tree->protection;
    page_id parent = tree->nodes[page].parent;
    assert(tree->nodes[page].holders > 0);
    set->nodes[parent].children += !page_is_protected(set, page);
    set->nodes[page].until = MAX(set->nodes[page].until, until);
    end_requeue(tree, parent);
    end_requeue(tree, page);
}

/* A session that ended in it now ends in its parent. */
static void end_unprotect(prefix_tree *tree, page_id page)
{
    protection_set *set = &tree->protection;
    page_id parent = tree->nodes[page].parent;
    assert(node_is_end(&set->nodes[page]));
    uint64_t session = session_swap(set, page, 0);
    if (parent != prefix_tree_root(tree) && !set->nodes[parent].session)
        session_swap(set, parent, session);
    set->nodes[page].until = 0;
    set->nodes[parent].children--;
    set->idle_count -= tree->nodes[page].holders == 0;
    end_requeue(tree, page);
    end_requeue(tree, parent);
    prefix_tree_requeue(tree, page);
}

/* ---- Paths ---- */

void protection_grant(prefix_tree *tree, const page_id *path, uint32_t count, uint64_t session)
{
    protection_set *set = &tree->protection;
    uint64_t turnovers = session ? SESSION_TURNOVERS : KEY_TURNOVERS;
    for (uint32_t index = 0; index < count; index++)
        page_protect(tree, path[index], set->clock + turnovers * tree->idle_limit + 1);
    if (!session || count == 0)
        return;
    page_id old = session_find(set, session);
    if (old != PAGE_NONE)
        session_swap(set, old, 0);
    session_swap(set, path[count - 1], session);
    for (; old != PAGE_NONE && node_is_end(&set->nodes[old]) && !set->nodes[old].session;
         old = tree->nodes[old].parent)
        end_unprotect(tree, old);
}

void protection_age(prefix_tree *tree)
{
    const protection_set *set = &tree->protection;
    const page_heap_entry *first = set->ends.entries;
    while (set->ends.count > 0 &&
           (first->key <= set->clock || set->idle_count > tree->idle_count / 2))
        end_unprotect(tree, first->page);
}

void protection_revoke(prefix_tree *tree, page_id page)
{
    if (page_is_protected(&tree->protection, page))
        end_unprotect(tree, page);
}

void protection_merge(prefix_tree *tree, page_id page, page_id twin)
{
    protection_set *set = &tree->protection;
    protected_node *from = &set->nodes[page];
    if (!page_is_protected(set, page))
        return;
    set->nodes[twin].children += from->children;
    from->children = 0;
    page_protect(tree, twin, from->until);
    if (from->session)
        session_swap(set, twin, session_swap(set, page, 0));
    end_unprotect(tree, page);
}

/* ---- Invariants ---- */

static const char *nodes_check(const prefix_tree *tree, uint32_t *children)
{
    const protection_set *set = &tree->protection;
    uint32_t count = tree->pools[POOL_PAGED].touched_count, idle = 0;
    for (page_id page = 0; page < count; page++) {
        page_id parent = tree->nodes[page].parent;
        if (!page_is_protected(set, page))
            continue;
        if (parent == PAGE_NONE ||
            (parent != prefix_tree_root(tree) && set->nodes[parent].until < set->nodes[page].until))
            return "a page is protected for longer than its parent";
        children[parent]++;
        idle += tree->nodes[page].holders == 0;
    }
    for (page_id page = 0; page < count; page++) {
        const protected_node *node = &set->nodes[page];
        if (node->children != children[page] || node_is_end(node) != (set->ends.places[page] != 0))
            return "the ends of the protected paths are miscounted";
        if (node->session && (node->until == 0 || session_find(set, node->session) != page))
            return "a session does not end in one protected page";
    }
    return idle == set->idle_count ? NULL : "the idle protected pages are miscounted";
}

const char *protection_check(const prefix_tree *tree)
{
    uint32_t *children = calloc((size_t)tree->page_count + 1, sizeof *children);
    const char *fault = children ? nodes_check(tree, children) : "out of memory";
    free(children);
    return fault;
}
