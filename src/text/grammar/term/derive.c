/* Derivatives. Each also finds the run of symbols that have the same one, so that a state costs a
 * derivative for each edge and not for each byte. Nodes move as the store grows, hence the copies.
 */
#include "base/numeric.h"
#include "text/grammar/term/term.h"

typedef struct {
    uint32_t symbol;
    uint32_t low, high; /* Every test so far has the same answer for these symbols. */
    bool exact;
} probe;

static term derive(term_store *store, term t, probe *by);

static bool probe_test(probe *by, uint32_t low, uint32_t high)
{
    if (by->symbol < low) {
        by->high = MIN(by->high, low - 1);
        return false;
    }
    if (by->symbol > high) {
        by->low = MAX(by->low, high + 1);
        return false;
    }
    by->low = MAX(by->low, low);
    by->high = MIN(by->high, high);
    return true;
}

static void push_unless_nothing(term_store *store, term t)
{
    if (t != TERM_NOTHING)
        term_push(store, t);
}

/* Whether the term is a choice that its next symbol may not settle. */
static bool is_open_choice(const term_store *store, term t)
{
    if (store->nodes[t].kind != NODE_CHOICE)
        return false;
    for (bool more = true; more; t = store->nodes[t].b) {
        more = store->nodes[t].kind == NODE_CHOICE;
        const term_node *first = &store->nodes[more ? store->nodes[t].a : t];
        first = first->kind == NODE_SEQUENCE ? &store->nodes[first->a] : first;
        if (first->kind != NODE_RANGE)
            return true;
    }
    return false;
}

/* Pushes `first` and then `rest`. Rival parses each get the rest, so that a state is a flat set
 * of them: as a tree, the same set could be reached in exponentially many forms. */
static void parses_push(term_store *store, term first, term rest)
{
    for (bool open = rest != TERM_EMPTY && is_open_choice(store, first);
         open && store->nodes[first].kind == NODE_CHOICE; first = store->nodes[first].b)
        term_push(store, term_then(store, store->nodes[first].a, rest));
    push_unless_nothing(store, term_then(store, first, rest));
}

static term parses_join(term_store *store, size_t from)
{
    if (store->stack_count == from + 1)
        return (term)store->stack[--store->stack_count];
    return term_join_choice(store, from);
}

/* Walks the chain of a choice, or of a sequence as far as its heads may be empty. */
static term chain_derive(term_store *store, term t, probe *by)
{
    size_t from = store->stack_count;
    while (t != TERM_NOTHING && !store->fault) {
        node_kind kind = store->nodes[t].kind;
        term head = store->nodes[t].a, rest = store->nodes[t].b;
        if (kind == NODE_CHOICE) {
            push_unless_nothing(store, derive(store, head, by));
        } else if (kind == NODE_SEQUENCE) {
            term within = derive(store, head, by);
            bool taken = within != TERM_NOTHING && store->nodes[head].kind == NODE_GREEDY;
            parses_push(store, within, rest);
            rest = term_is_nullable(store, head) && !taken ? rest : TERM_NOTHING;
        } else {
            push_unless_nothing(store, derive(store, t, by));
            rest = TERM_NOTHING;
        }
        t = rest;
    }
    return parses_join(store, from);
}

static uint32_t one_fewer(uint32_t count)
{
    return count == 0 || count == UNBOUNDED ? count : count - 1;
}

static term budget_continue(term_store *store, term rest, uint32_t tokens)
{
    if (rest == TERM_NOTHING)
        return TERM_NOTHING;
    if (tokens == 0 && term_is_nullable(store, rest))
        return TERM_EMPTY;
    return term_intern(store, NODE_BUDGET, rest, 0, tokens, true);
}

static term multiple_derive(term_store *store, const term_node *node, probe *by)
{
    bool after_point = node->d;
    if (!after_point && probe_test(by, '.', '.'))
        return term_intern(store, NODE_MULTIPLE, node->a, node->b, node->c, true);
    if (!probe_test(by, '0', '9') || (after_point && node->c == 0))
        return TERM_NOTHING;
    probe_test(by, by->symbol, by->symbol);
    uint32_t remainder = (uint32_t)((node->b * UINT64_C(10) + by->symbol - '0') % node->a);
    return term_intern(store, NODE_MULTIPLE, node->a, remainder, node->c - after_point, node->d);
}

static term distinct_derive(term_store *store, const term_node *node, probe *by)
{
    term_node plan = store->nodes[node->b];
    count_range more = {one_fewer(plan.c), one_fewer(plan.d)};
    term within = derive(store, node->a, by);
    if (by->exact && within != TERM_NOTHING) {
        term spelt = term_then(store, term_range(store, by->symbol, by->symbol, 0), node->c);
        within = term_intern(store, NODE_DISTINCT, within, node->b, spelt, node->d);
    } else if (within != TERM_NOTHING) {
        term other = term_then(store, plan.b, term_distinct_later(store, node));
        within = term_then(store, within, term_repeat(store, other, more.least, more.most));
    }
    if (!term_is_nullable(store, node->a) ||
        (!term_is_nullable(store, plan.b) && derive(store, plan.b, by) == TERM_NOTHING))
        return within;
    term next = term_then(store, plan.b, term_distinct_next(store, node));
    return term_or(store, within, derive(store, next, by));
}

static term escaped_derive(term_store *store, term t, probe *by)
{
    if (probe_test(by, '\\', '\\'))
        return term_after_backslash(store, t, by->exact);
    if (!probe_test(by, ' ', 0xFF) || probe_test(by, '"', '"'))
        return TERM_NOTHING;
    return term_escaped(store, derive(store, t, by));
}

static term member_derive(term_store *store, term t, void *by)
{
    return derive(store, t, by);
}

static term node_derive(term_store *store, term t, probe *by)
{
    term_node node = store->nodes[t];
    size_t from = store->stack_count;
    term first;
    switch ((node_kind)node.kind) {
    case NODE_SEQUENCE:
    case NODE_CHOICE:
        return chain_derive(store, t, by);
    case NODE_NOT:
        return term_not(store, derive(store, node.a, by));
    case NODE_BOTH:
        first = derive(store, node.a, by);
        return first ? term_both(store, first, derive(store, node.b, by)) : TERM_NOTHING;
    case NODE_REPEAT:
        first = derive(store, node.a, by);
        if (first == TERM_NOTHING)
            return TERM_NOTHING;
        parses_push(store, first, term_repeat(store, node.a, one_fewer(node.c), one_fewer(node.d)));
        return parses_join(store, from);
    case NODE_RULE:
        return derive(store, node.a, by);
    case NODE_BUDGET:
        if (node.c == 0 && node.nullable)
            return TERM_NOTHING;
        return budget_continue(store, derive(store, node.a, by), node.c);
    case NODE_MULTIPLE:
        return multiple_derive(store, &node, by);
    case NODE_DISTINCT:
        return distinct_derive(store, &node, by);
    case NODE_FILTER:
        first = derive(store, node.a, by);
        return first ? term_filter(store, first, derive(store, node.b, by)) : TERM_NOTHING;
    case NODE_GREEDY:
        return term_greedy(store, term_prune(store, derive(store, node.a, by)));
    case NODE_ESCAPED:
        return escaped_derive(store, node.a, by);
    case NODE_ANY_ORDER:
        return term_any_order_derive(store, t, member_derive, by);
    default:
        return TERM_NOTHING;
    }
}

/* A node remembers its last derivative, which is enough to visit shared operands once. */
static term derive(term_store *store, term t, probe *by)
{
    term_node *node = &store->nodes[t];
    if (!term_store_charge(store, 1))
        return TERM_NOTHING;
    if (node->kind == NODE_RANGE)
        return probe_test(by, node->a, node->b) ? TERM_EMPTY : TERM_NOTHING;
    if (by->symbol < node->last_low || by->symbol > node->last_high ||
        by->exact != node->last_exact) {
        if (store->depth >= TERM_MAX_DEPTH)
            return term_store_fail(store, FAULT_DEPTH);
        probe own = {by->symbol, 0, SYMBOL_LAST, by->exact};
        store->depth++;
        term result = node_derive(store, t, &own);
        store->depth--;
        if (store->fault)
            return TERM_NOTHING;
        node = &store->nodes[t];
        node->last = result;
        node->last_exact = by->exact;
        node->last_low = by->exact ? by->symbol : own.low;
        node->last_high = by->exact ? by->symbol : own.high;
    }
    probe_test(by, node->last_low, node->last_high);
    return node->last;
}

term_edge term_derive(term_store *store, term t, uint32_t symbol)
{
    probe by = {symbol, 0, SYMBOL_LAST, false};
    term next = derive(store, t, &by);
    return (term_edge){next, by.low, by.high};
}

term term_derive_exactly(term_store *store, term t, uint32_t symbol)
{
    return derive(store, t, &(probe){symbol, 0, SYMBOL_LAST, true});
}

term term_derive_bytes(term_store *store, term t, const char *bytes, size_t length)
{
    for (size_t i = 0; i < length && t != TERM_NOTHING; i++)
        t = term_derive_exactly(store, t, (uint8_t)bytes[i]);
    return t;
}

term term_expire(term_store *store, term t, uint32_t tokens_spent)
{
    term_node node = store->nodes[t];
    if (!node.in_budget || !term_store_charge(store, 1))
        return t;
    if (store->depth >= TERM_MAX_DEPTH)
        return term_store_fail(store, FAULT_DEPTH);
    store->depth++;
    term first = term_expire(store, node.a, tokens_spent);
    if (node.kind == NODE_BUDGET)
        t = budget_continue(store, first, tokens_spent >= node.c ? 0 : node.c);
    else if (node.kind == NODE_SEQUENCE)
        t = term_then(store, first, node.b);
    else if (node.kind == NODE_FILTER)
        t = term_filter(store, first, node.b);
    else
        t = term_or(store, first, term_expire(store, node.b, tokens_spent));
    store->depth--;
    return t;
}
