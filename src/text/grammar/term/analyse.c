/* Whether a term matches any text. A token is allowed only if the text can still be finished, and
 * with intersections and rules that cannot be read off a term's form. */
#include "base/numeric.h"
#include "text/grammar/term/term.h"

enum {
    DEEPEST_COUNT = 1024
};

/* ---- Liveness ---- */

/* Pushes the successors that this search has not met, with the one nearest to an end on top.
 * Stops at one that is known to live, and is then true. */
static bool successors_push(term_store *store, term t)
{
    size_t from = store->stack_count;
    for (term_edge edge = {.high = 0};; edge.high++) {
        edge = term_derive(store, t, edge.high);
        term_node *next = &store->nodes[edge.next];
        if (next->life == LIFE_LIVE)
            return true;
        if (next->life == LIFE_UNKNOWN && next->visit != store->visit) {
            next->visit = store->visit;
            term_push(store, edge.next);
            uint64_t *top = &store->stack[store->stack_count - 1];
            if (store->stack_count > from + 1 &&
                store->nodes[top[-1]].length.least <= next->length.least) {
                top[0] = top[-1];
                top[-1] = edge.next;
            }
        }
        if (edge.high == SYMBOL_LAST || store->fault)
            return false;
    }
}

/* Depth first through the derivatives. Entries on the path to the top are flagged. */
static bool search(term_store *store, term start)
{
    const uint64_t on_path = UINT64_C(1) << 32;
    size_t from = store->stack_count;
    bool found = false;
    store->nodes[start].visit = ++store->visit;
    term_push(store, start);
    while (store->stack_count > from && !found && !store->fault) {
        uint64_t *top = &store->stack[store->stack_count - 1];
        if (*top & on_path) {
            store->stack_count--;
        } else {
            *top |= on_path;
            found = successors_push(store, (term)*top);
        }
    }
    for (size_t i = from; found && i < store->stack_count; i++) {
        if (store->stack[i] & on_path)
            store->nodes[(term)store->stack[i]].life = LIFE_LIVE;
    }
    store->stack_count = from;
    return found;
}

static bool is_exclusion(const term_store *store, term t)
{
    return store->nodes[t].kind == NODE_BOTH && store->nodes[t].has_rule;
}

/* An item of a term_unique, less the values that are used. Those are few and end, so this is a
 * matter of finding a way to leave them. Lists within the item must remember their own items, or
 * a repeat would seem to be such a way. No text needs a tab or a line break to go on. */
static bool exclusion_is_live(term_store *store, term t)
{
    for (int stays = 0; stays < 2; stays++) {
        for (term_edge edge = {.low = SYMBOL_LAST}; edge.low > ' ' && !store->fault;) {
            uint32_t symbol = edge.low - 1;
            edge = term_derive(store, t, symbol);
            term next = edge.next ? term_derive_exactly(store, t, symbol) : TERM_NOTHING;
            if (is_exclusion(store, next) == stays && term_is_live(store, next))
                return true;
        }
    }
    return false;
}

/* A sequence lives if all its parts do, and a choice if any does. */
static bool chain_is_live(term_store *store, term t)
{
    node_kind kind = store->nodes[t].kind;
    bool decisive = kind == NODE_CHOICE;
    for (; store->nodes[t].kind == kind && !store->nodes[t].life; t = store->nodes[t].b) {
        if (!term_store_charge(store, 1) || term_is_live(store, store->nodes[t].a) == decisive)
            return decisive;
    }
    return term_is_live(store, t);
}

bool term_is_live(term_store *store, term t)
{
    if (store->nodes[t].life || store->fault)
        return store->nodes[t].life == LIFE_LIVE;
    if (store->depth >= TERM_MAX_DEPTH)
        return term_store_fail(store, FAULT_DEPTH);
    node_kind kind = store->nodes[t].kind;
    bool lives;
    store->depth++;
    if (kind == NODE_SEQUENCE || kind == NODE_CHOICE)
        lives = chain_is_live(store, t);
    else if (is_exclusion(store, t))
        lives = exclusion_is_live(store, t);
    else if (kind == NODE_BOTH || kind == NODE_NOT || kind == NODE_MULTIPLE)
        lives = search(store, t);
    else
        lives = term_is_live(store, store->nodes[t].a);
    store->depth--;
    if (!store->fault)
        store->nodes[t].life = lives ? LIFE_LIVE : LIFE_DEAD;
    return lives;
}

term term_prune(term_store *store, term t)
{
    return term_is_live(store, t) ? t : TERM_NOTHING;
}

/* True if the node has learnt something from its operands. */
static bool node_update(term_store *store, term t)
{
    term_node node = store->nodes[t];
    bool was_nullable = node.nullable, was_live = node.life == LIFE_LIVE;
    term_is_live(store, node.a);
    if (node.kind == NODE_SEQUENCE || node.kind == NODE_CHOICE)
        term_is_live(store, node.b);
    term_describe(store, &node);
    node.life = node.life == LIFE_LIVE ? LIFE_LIVE : LIFE_DEAD;
    store->nodes[t] = node;
    return node.nullable != was_nullable || (node.life == LIFE_LIVE) != was_live;
}

/* The least fixed point: a term with rules is dead until its operands show otherwise. */
void term_store_seal(term_store *store, term first)
{
    size_t count = store->count;
    for (term t = first; t < count; t++) {
        if (store->nodes[t].has_rule && !store->nodes[t].life)
            store->nodes[t].life = LIFE_DEAD;
    }
    for (bool changed = true; changed && term_store_charge(store, (count - first) / 4);) {
        changed = false;
        for (term t = first; t < count; t++) {
            if (store->nodes[t].has_rule && !store->nodes[t].nullable)
                changed |= node_update(store, t);
        }
    }
}

/* ---- Counting ---- */

static uint32_t texts_count(term_store *store, term t, uint32_t enough, uint32_t depth)
{
    if (!term_is_live(store, t))
        return 0;
    if (depth == DEEPEST_COUNT)
        return 1;
    uint64_t count = term_is_nullable(store, t);
    for (term_edge edge = {.high = 0}; count < enough && !store->fault; edge.high++) {
        uint32_t low = edge.high;
        edge = term_derive(store, t, low);
        uint64_t width = (uint64_t)edge.high - low + 1;
        count += width * texts_count(store, edge.next, divide_up(enough - count, width), depth + 1);
        if (edge.high == SYMBOL_LAST)
            break;
    }
    return (uint32_t)MIN(count, enough);
}

uint32_t term_count_texts(term_store *store, term t, uint32_t enough)
{
    return texts_count(store, t, enough, 0);
}

/* ---- Left recursion ---- */

/* A rule's `visit` is the store's while it is open, and one less once it is cleared. */
static term left_recursion_find(term_store *store, term t)
{
    if (store->depth >= TERM_MAX_DEPTH)
        return term_store_fail(store, FAULT_DEPTH);
    term found = TERM_NOTHING;
    store->depth++;
    while (!found && store->nodes[t].has_rule && store->nodes[t].visit != store->visit - 1 &&
           term_store_charge(store, 1)) {
        term_node *node = &store->nodes[t];
        bool is_rule = node->kind == NODE_RULE;
        if (is_rule && node->visit == store->visit) {
            found = t;
            break;
        }
        node->visit = store->visit;
        found = left_recursion_find(store, node->a);
        bool goes_on = node->kind == NODE_CHOICE ||
                       (node->kind == NODE_SEQUENCE && term_is_nullable(store, node->a));
        if (!goes_on)
            node->visit = store->visit - 1;
        t = goes_on ? node->b : TERM_NOTHING;
    }
    store->depth--;
    return found;
}

term term_find_left_recursion(term_store *store, term first)
{
    store->visit += 2;
    term found = TERM_NOTHING;
    for (term t = first; t < store->count && !found; t++) {
        if (store->nodes[t].kind == NODE_RULE)
            found = left_recursion_find(store, t);
    }
    return found;
}
