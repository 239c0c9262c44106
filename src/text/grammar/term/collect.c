/* Dropping the derivatives that no cursor needs, so that a reply of any length fits the store.
 * Operands are older than their nodes, and the order of nodes is kept, as choices rely on it. */
#include <stdlib.h>

#include "text/grammar/term/term.h"

/* How many of `a`, `b` and `c`, in that order, are terms. */
static const uint8_t operand_counts[] = {
    [NODE_NOT] = 1,       [NODE_SEQUENCE] = 2, [NODE_CHOICE] = 2, [NODE_BOTH] = 2,
    [NODE_REPEAT] = 1,    [NODE_RULE] = 1,     [NODE_BUDGET] = 1, [NODE_DISTINCT] = 3,
    [NODE_PLAN] = 2,      [NODE_FILTER] = 2,   [NODE_GREEDY] = 1, [NODE_ESCAPED] = 1,
    [NODE_ANY_ORDER] = 3, [NODE_MEMBERS] = 2,  [NODE_MEMBER] = 1, [NODE_PLACE] = 2,
};

static term *operand(term_node *node, int at)
{
    return at == 0 ? &node->a : at == 1 ? &node->b : &node->c;
}

void term_store_collect(term_store *store, term first, term *const *roots, size_t root_count)
{
    /* By term: first whether it is needed, and then where it has gone. */
    term *moved = calloc(store->count, sizeof *moved);
    if (!moved) {
        term_store_fail(store, FAULT_MEMORY);
        return;
    }
    for (size_t i = 0; i < root_count; i++)
        moved[*roots[i]] = true;
    for (size_t t = store->count; t-- > first;) {
        for (int at = 0; moved[t] && at < operand_counts[store->nodes[t].kind]; at++)
            moved[*operand(&store->nodes[t], at)] = true;
    }
    term kept = 0;
    for (term t = 0; t < store->count; t++) {
        if (t >= first && !moved[t])
            continue;
        term_node node = store->nodes[t];
        for (int at = 0; t >= first && at < operand_counts[node.kind]; at++)
            *operand(&node, at) = moved[*operand(&node, at)];
        node.last_low = 1;
        node.last_high = 0;
        store->nodes[kept] = node;
        moved[t] = kept++;
    }
    for (size_t i = 0; i < root_count; i++)
        *roots[i] = moved[*roots[i]];
    free(moved);
    store->count = kept;
    term_store_reindex(store);
}

void term_store_rewind(term_store *store, term first)
{
    store->fault = FAULT_NONE;
    store->count = first;
    for (size_t i = 0; i < TERM_NOTES; i++) {
        if (store->notes[i].result >= first)
            store->notes[i].result = TERM_NOTHING;
    }
    term_store_collect(store, first, NULL, 0);
}
