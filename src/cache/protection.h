/* The pages that clients have asked to keep: a session's last turn, or a request with a cache key.
 * Owned by the prefix tree; not thread-safe.
 *
 * A protected page is not evicted, and its ancestors are protected too. It becomes an ordinary one
 * when it has gone unused for some turnovers of the cache, or when something must be evicted while
 * protected pages are over half of the idle ones. So asking cannot take the cache from those who do
 * not ask. */
#pragma once

#include "cache/page_index.h"

typedef struct {
    uint64_t until;    /* On the set's clock. 0 for an ordinary page. */
    uint64_t session;  /* The one whose last turn ends here, or 0. */
    uint32_t children; /* Those that are protected. */
} protected_node;

typedef struct {
    protected_node *nodes; /* By the tree's page id, and then the root. */
    page_heap ends;        /* Protected pages with no such child, by `until`. */
    index_link *session_links;
    page_id sessions;    /* The pages that have one, in its order. */
    uint32_t idle_count; /* The tree counts a page as it is held and released. */
    uint64_t clock;      /* Pages that have joined the cache so far. The tree counts them. */
} protection_set;

typedef struct prefix_tree prefix_tree;

/* False when memory runs out; free it either way. */
bool protection_init(protection_set *set, uint32_t nodes);
void protection_free(protection_set *set);

static inline bool page_is_protected(const protection_set *set, page_id page)
{
    return set->nodes[page].until > 0;
}

/* Protects a held path from the root. With a `session` other than 0 it does so for longer, and in
 * place of that session's earlier path. */
void protection_grant(prefix_tree *tree, const page_id *path, uint32_t count, uint64_t session);
/* Before each eviction. If any page is idle, an ordinary leaf then is. */
void protection_age(prefix_tree *tree);
/* Makes a page that has no children an ordinary one. */
void protection_revoke(prefix_tree *tree, page_id page);
/* `twin` is taking the place and the children of `page`. Both are held. */
void protection_merge(prefix_tree *tree, page_id page, page_id twin);
/* For tests: NULL, or the invariant that is broken. */
const char *protection_check(const prefix_tree *tree);
