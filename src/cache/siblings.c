#include "cache/siblings.h"

#include "base/numeric.h"

typedef struct {
    const prefix_node *nodes;
    page_query query;
} sibling_key;

static int key_compare(const void *context, page_id page)
{
    const sibling_key *key = context;
    const page_query *query = &key->query;
    const prefix_node *node = &key->nodes[page];
    uint32_t count = MIN(query->count, PAGE_TOKENS);
    int order = memcmp(&query->tag, &node->tag, sizeof node->tag);
    if (order == 0)
        order =
            memcmp(query->tokens, node->tokens, MIN(count, node->announced) * sizeof(baton_token));
    return order ? order : (int)count - node->announced;
}

static sibling_key key_of(const prefix_tree *tree, page_id page)
{
    const prefix_node *node = &tree->nodes[page];
    return (sibling_key){tree->nodes, {node->tag, node->tokens, node->announced}};
}

void sibling_link(prefix_tree *tree, page_id page, page_id parent)
{
    prefix_node *node = &tree->nodes[page], *above = &tree->nodes[parent];
    node->parent = parent;
    above->child_count++;
    if (node->holders == 0) {
        sibling_key key = key_of(tree, page);
        page_index_add(tree->idle_links, &above->idle_children, page,
                       (index_place){key_compare, &key});
        return;
    }
    node->previous = PAGE_NONE;
    node->next = above->held_children;
    if (node->next != PAGE_NONE)
        tree->nodes[node->next].previous = page;
    above->held_children = page;
}

void sibling_unlink(prefix_tree *tree, page_id page)
{
    const prefix_node *node = &tree->nodes[page];
    prefix_node *above = &tree->nodes[node->parent];
    above->child_count--;
    if (node->holders == 0) {
        sibling_key key = key_of(tree, page);
        page_index_remove(tree->idle_links, &above->idle_children, page,
                          (index_place){key_compare, &key});
        return;
    }
    if (node->previous == PAGE_NONE)
        above->held_children = node->next;
    else
        tree->nodes[node->previous].next = node->next;
    if (node->next != PAGE_NONE)
        tree->nodes[node->next].previous = node->previous;
}

uint32_t sibling_common(const prefix_node *node, const page_query *query)
{
    uint32_t limit = digest_equals(node->tag, query->tag) ? MIN(query->count, node->announced) : 0;
    uint32_t common = 0;
    while (common < limit && node->tokens[common] == query->tokens[common])
        common++;
    return common;
}

sibling_search sibling_search_start(const prefix_tree *tree, page_id parent,
                                    const page_query *query)
{
    const prefix_node *above = &tree->nodes[parent];
    sibling_key key = {tree->nodes, *query};
    return (sibling_search){
        above->held_children,
        page_index_find(tree->idle_links, above->idle_children, (index_place){key_compare, &key})};
}

bool sibling_search_next(const prefix_tree *tree, sibling_search *search, page_id *page)
{
    if (search->held != PAGE_NONE) {
        *page = search->held;
        search->held = tree->nodes[*page].next;
        return true;
    }
    *page = search->idle.from != PAGE_NONE ? search->idle.from : search->idle.before;
    *(*page == search->idle.from ? &search->idle.from : &search->idle.before) = PAGE_NONE;
    return *page != PAGE_NONE;
}

bool sibling_is_linked(const prefix_tree *tree, page_id page)
{
    const prefix_node *node = &tree->nodes[page];
    if (node->holders > 0)
        return page == (node->previous == PAGE_NONE ? tree->nodes[node->parent].held_children
                                                    : tree->nodes[node->previous].next);
    sibling_key key = key_of(tree, page);
    page_id first = sibling_search_start(tree, node->parent, &key.query).idle.from;
    return first <= page && key_compare(&key, first) == 0;
}
