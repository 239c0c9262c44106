/* The children of a node of the prefix tree, and finding those that match. For the tree alone.
 *
 * Held children are in a list: their tokens still grow, and each has a running sequence of its own.
 * Idle ones may be as many as the cache has pages, but do not change, so they are sorted by tag and
 * tokens. The one that has the longest start in common with any tokens is then beside their place.
 */
#pragma once

#include "cache/prefix_tree.h"

/* A node must be unlinked while it changes between held and idle. */
void sibling_link(prefix_tree *tree, page_id page, page_id parent);
void sibling_unlink(prefix_tree *tree, page_id page);

/* What a page is to start with. */
typedef struct {
    digest tag;
    const baton_token *tokens;
    uint32_t count;
} page_query;

/* How many of the tokens the node's announced ones start with. */
uint32_t sibling_common(const prefix_node *node, const page_query *query);

/* Goes through every held child, and then idle ones of which no other is a better match. */
typedef struct {
    page_id held;
    index_neighbours idle;
} sibling_search;

sibling_search sibling_search_start(const prefix_tree *tree, page_id parent,
                                    const page_query *query);
bool sibling_search_next(const prefix_tree *tree, sibling_search *search, page_id *page);

/* For tests: whether a search among its parent's children would find the page, or its equal. */
bool sibling_is_linked(const prefix_tree *tree, page_id page);
