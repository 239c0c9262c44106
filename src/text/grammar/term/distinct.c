/* Lists whose items differ. A state remembers how its item has been spelt, and when the item ends,
 * that text leaves those that later places allow. So a repeat is ruled out at the first symbol
 * after which nothing else could follow, and no list has a dead end. */
#include <stdlib.h>

#include "base/numeric.h"
#include "text/grammar/term/term.h"

static term list_term(term_store *store, term places, term separator, count_range count,
                      bool by_value)
{
    term item = store->nodes[places].kind == NODE_PLACE ? store->nodes[places].a : places;
    if (item == TERM_NOTHING || count.most == 0 || count.least > count.most)
        return TERM_NOTHING;
    term plan = term_intern(store, NODE_PLAN, places, separator, MAX(count.least, 1), count.most);
    return term_intern(store, NODE_DISTINCT, item, plan, TERM_EMPTY, by_value);
}

term term_distinct(term_store *store, term item, term separator, count_range count)
{
    return list_term(store, item, separator, count, false);
}

term term_unique(term_store *store, const term *places, uint32_t place_count, term separator,
                 count_range count)
{
    term later = places[--place_count];
    while (place_count-- > 0)
        later = term_intern(store, NODE_PLACE, places[place_count], later, 0, 0);
    return list_term(store, later, separator, count, true);
}

static term later_places(const term_store *store, const term_node *node)
{
    term places = store->nodes[node->b].a;
    return store->nodes[places].kind == NODE_PLACE ? store->nodes[places].b : places;
}

/* Pushes the items of each place. */
static void places_push(term_store *store, term places)
{
    for (; store->nodes[places].kind == NODE_PLACE; places = store->nodes[places].b)
        term_push(store, store->nodes[places].a);
    term_push(store, places);
}

term term_distinct_later(term_store *store, const term_node *node)
{
    term places = later_places(store, node);
    if (store->nodes[places].kind != NODE_PLACE)
        return places;
    size_t from = store->stack_count;
    places_push(store, places);
    return term_join_choice(store, from);
}

/* The item that has ended, and the texts that count as the same. */
static term used_term(term_store *store, const term_node *node)
{
    term text = TERM_EMPTY, t = node->c;
    size_t count = t != TERM_EMPTY;
    for (; store->nodes[t].kind == NODE_SEQUENCE; t = store->nodes[t].b, count++)
        text = term_then(store, store->nodes[t].a, text);
    text = term_then(store, t, text);
    if (!node->d || count == 0 || store->fault)
        return text;
    uint32_t *symbols = calloc(count, sizeof *symbols);
    if (!symbols)
        return term_store_fail(store, FAULT_MEMORY);
    t = text;
    for (size_t i = 0; i < count; i++, t = store->nodes[t].b)
        symbols[i] = store->nodes[i + 1 < count ? store->nodes[t].a : t].a;
    term equals = term_equals(store, symbols, count);
    free(symbols);
    return equals;
}

/* Keeps one complement of all that is used, so that a long list makes no deep term. */
static term items_without(term_store *store, term items, term used)
{
    term_node node = store->nodes[items];
    if (node.kind == NODE_BOTH && store->nodes[node.b].kind == NODE_NOT)
        return term_except(store, node.a, term_or(store, store->nodes[node.b].a, used));
    if (node.kind == NODE_BOTH && store->nodes[node.a].kind == NODE_NOT)
        return term_except(store, node.b, term_or(store, store->nodes[node.a].a, used));
    return term_except(store, items, used);
}

term term_distinct_next(term_store *store, const term_node *node)
{
    term_node plan = store->nodes[node->b];
    count_range more = {plan.c - 1, plan.d == UNBOUNDED ? UNBOUNDED : plan.d - 1};
    term used = used_term(store, node), places = TERM_NOTHING;
    size_t from = store->stack_count;
    places_push(store, later_places(store, node));
    for (bool last = true; store->stack_count > from; last = false) {
        term items = items_without(store, (term)store->stack[--store->stack_count], used);
        places = last ? items : term_intern(store, NODE_PLACE, items, places, 0, 0);
    }
    return list_term(store, places, plan.b, more, node->d);
}
