/* Members in any order, without listing the orders. A state holds two balanced trees of members:
 * those still unused, and the candidates, which are what is left of those that the current member
 * may yet be. Once a single candidate is left it leaves the unused, which copies one path. So a
 * symbol costs a step for each candidate, and only the subsets that a text reaches are made. */
#include "text/grammar/term/term.h"

typedef struct {
    term_store *store;
    term_node plan;
    term_deriver *derive;
    void *context;
} walk;

static uint32_t required_count(const term_store *store, term tree)
{
    const term_node *node = &store->nodes[tree];
    return node->kind == NODE_MEMBER ? node->d == MEMBER_REQUIRED : node->d;
}

/* The members of `second` have the numbers from `split` on. */
static term trees_join(term_store *store, term first, term second, uint32_t split)
{
    if (first == TERM_NOTHING || second == TERM_NOTHING)
        return first == TERM_NOTHING ? second : first;
    uint32_t required = required_count(store, first) + required_count(store, second);
    return term_intern(store, NODE_MEMBERS, first, second, split, required);
}

static term tree_build(term_store *store, const term_member *members, uint32_t from, uint32_t end)
{
    uint32_t split = from + (end - from) / 2;
    if (split == from)
        return term_intern(store, NODE_MEMBER, members[from].text, 0, from, members[from].use);
    term first = tree_build(store, members, from, split);
    return trees_join(store, first, tree_build(store, members, split, end), split);
}

static term tree_without(term_store *store, term tree, uint32_t number)
{
    term_node node = store->nodes[tree];
    if (node.kind != NODE_MEMBERS)
        return node.d == MEMBER_REPEATED ? tree : TERM_NOTHING;
    return number < node.c ? trees_join(store, tree_without(store, node.a, number), node.b, node.c)
                           : trees_join(store, node.a, tree_without(store, node.b, number), node.c);
}

static bool any_is_live(term_store *store, term tree)
{
    term_node node = store->nodes[tree];
    if (node.kind != NODE_MEMBERS)
        return term_is_live(store, node.a);
    return term_store_charge(store, 1) &&
           (any_is_live(store, node.a) || any_is_live(store, node.b));
}

term term_any_order(term_store *store, const term_member *members, uint32_t count, term separator,
                    uint32_t most)
{
    if (count == 0 || most == 0)
        return TERM_NOTHING;
    term tree = tree_build(store, members, 0, count);
    uint32_t required = required_count(store, tree);
    size_t from = store->stack_count;
    for (uint32_t i = 0; i < count; i++) {
        if (required == 0 || members[i].use == MEMBER_REQUIRED)
            term_push(store, members[i].text);
    }
    term witness = required ? term_join_sequence(store, from) : term_join_choice(store, from);
    if (witness == TERM_NOTHING || required > most)
        return TERM_NOTHING;
    term plan = term_intern(store, NODE_PLAN, tree, separator, 0, most);
    return term_intern(store, NODE_ANY_ORDER, witness, plan, tree, 0);
}

/* The rest of a candidate, and then the members that may follow it. */
static term candidate_finish(const walk *self, term rest, uint32_t number)
{
    term_store *store = self->store;
    term unused = tree_without(store, self->plan.a, number);
    uint32_t most = self->plan.d - (self->plan.d != UNBOUNDED);
    if (most == 0 || !any_is_live(store, unused))
        return rest;
    term plan = term_intern(store, NODE_PLAN, unused, self->plan.b, 0, most);
    term more = term_then(store, self->plan.b,
                          term_intern(store, NODE_ANY_ORDER, TERM_EMPTY, plan, unused, 0));
    return term_then(store, rest,
                     required_count(store, unused) > 0 ? more : term_optional(store, more));
}

/* Those that the symbol may end are pushed as parses of their own. */
static term candidates_derive(const walk *self, term tree)
{
    term_store *store = self->store;
    term_node node = store->nodes[tree];
    if (node.kind == NODE_MEMBERS) {
        term first = candidates_derive(self, node.a);
        return trees_join(store, first, candidates_derive(self, node.b), node.c);
    }
    if (node.d != MEMBER_REQUIRED && required_count(store, self->plan.a) == self->plan.d)
        return TERM_NOTHING;
    term rest = term_prune(store, self->derive(store, node.a, self->context));
    if (rest == TERM_NOTHING)
        return TERM_NOTHING;
    if (!term_is_nullable(store, rest))
        return term_intern(store, NODE_MEMBER, rest, 0, node.c, node.d);
    term_push(store, candidate_finish(self, rest, node.c));
    return TERM_NOTHING;
}

term term_any_order_derive(term_store *store, term t, term_deriver *derive, void *context)
{
    term_node node = store->nodes[t];
    if (!term_is_live(store, node.a))
        return TERM_NOTHING;
    walk self = {store, store->nodes[node.b], derive, context};
    size_t from = store->stack_count;
    term candidates = candidates_derive(&self, node.c);
    term_node top = store->nodes[candidates];
    if (top.kind == NODE_MEMBER)
        term_push(store, candidate_finish(&self, top.a, top.c));
    else if (top.kind == NODE_MEMBERS)
        term_push(store, term_intern(store, NODE_ANY_ORDER, TERM_EMPTY, node.b, candidates, 0));
    return term_join_choice(store, from);
}
