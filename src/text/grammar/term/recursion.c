/* Rewriting rules that start with themselves, by Paull's algorithm. `a: a x | y` becomes `y x*`.
 * Rules are taken in turn, and the earlier ones at the start of a body are expanded, which brings
 * out a recursion that goes through several. */
#include <stdlib.h>

#include "base/numeric.h"
#include "text/grammar/term/term.h"

/* A term's texts, other than the empty one: the target and then `after`, or else `other`. */
typedef struct {
    term after, other;
} halves;

typedef struct {
    halves result;
    uint32_t round;
} split_note;

typedef struct {
    term_store *store;
    term target;      /* A rule that does not match the empty text. */
    term first_whole; /* Rules from this one on are not expanded, unless they may be empty. */
    uint32_t round;
    split_note *notes; /* By term. */
    size_t note_capacity;
} splitter;

static halves split(splitter *self, term t);

static halves halves_then(term_store *store, halves first, term rest)
{
    return (halves){term_then(store, first.after, rest), term_then(store, first.other, rest)};
}

static halves halves_or(term_store *store, halves a, halves b)
{
    return (halves){term_or(store, a.after, b.after), term_or(store, a.other, b.other)};
}

/* Walks the chain of a choice, or of a sequence as far as its heads may be empty. */
static halves chain_split(splitter *self, term t)
{
    term_store *store = self->store;
    halves sum = {TERM_NOTHING, TERM_NOTHING};
    while (t != TERM_NOTHING && !store->fault) {
        term_node node = store->nodes[t];
        if (node.kind != NODE_CHOICE && node.kind != NODE_SEQUENCE)
            return halves_or(store, sum, split(self, t));
        bool chooses = node.kind == NODE_CHOICE;
        sum = halves_or(store, sum,
                        halves_then(store, split(self, node.a), chooses ? TERM_EMPTY : node.b));
        t = chooses || term_is_nullable(store, node.a) ? node.b : TERM_NOTHING;
    }
    return sum;
}

static halves node_split(splitter *self, term t)
{
    term_store *store = self->store;
    term_node node = store->nodes[t];
    if (node.kind == NODE_CHOICE || node.kind == NODE_SEQUENCE)
        return chain_split(self, t);
    if (node.kind == NODE_REPEAT) {
        term more = term_repeat(store, node.a, MAX(node.c, 1) - 1, node.d - (node.d != UNBOUNDED));
        return halves_then(store, split(self, node.a), more);
    }
    if (node.kind == NODE_RULE && (node.nullable || t < self->first_whole))
        return split(self, node.a);
    return (halves){TERM_NOTHING, node.nullable ? term_except(store, t, TERM_EMPTY) : t};
}

static halves split(splitter *self, term t)
{
    term_store *store = self->store;
    if (t <= TERM_EMPTY || !term_store_charge(store, 1))
        return (halves){TERM_NOTHING, TERM_NOTHING};
    if (t == self->target)
        return (halves){TERM_EMPTY, TERM_NOTHING};
    if (!store->nodes[t].has_rule && !term_is_nullable(store, t))
        return (halves){TERM_NOTHING, t};
    if (self->notes[t].round == self->round)
        return self->notes[t].result;
    if (store->depth >= TERM_MAX_DEPTH)
        return (halves){term_store_fail(store, FAULT_DEPTH), TERM_NOTHING};
    store->depth++;
    halves result = node_split(self, t);
    store->depth--;
    if (result.after == TERM_NOTHING && !term_is_nullable(store, t))
        result.other = t;
    self->notes[t] = (split_note){result, self->round};
    return result;
}

/* Only terms that are there by now get a note. */
static halves split_anew(splitter *self, term t)
{
    size_t known = self->note_capacity;
    if (!array_reserve(&self->notes, &self->note_capacity, self->store->count, sizeof *self->notes))
        return (halves){term_store_fail(self->store, FAULT_MEMORY), TERM_NOTHING};
    memset(self->notes + known, 0, (self->note_capacity - known) * sizeof *self->notes);
    self->round++;
    return split(self, t);
}

/* A rule that may be empty becomes an optional new one that may not, so that a recursion behind
 * it can be told from it. */
static void empty_texts_separate(splitter *self, term first)
{
    term_store *store = self->store;
    term first_new = (term)store->count;
    for (term t = first; t < first_new; t++) {
        if (store->nodes[t].kind != NODE_RULE || !term_is_nullable(store, t))
            continue;
        term filled = term_rule(store);
        term_define(store, filled, store->nodes[t].a);
        term_define(store, t, term_optional(store, filled));
    }
    for (term t = first_new, end = (term)store->count; t < end; t++) {
        if (store->nodes[t].kind == NODE_RULE)
            term_define(store, t, split_anew(self, store->nodes[t].a).other);
    }
}

void term_remove_left_recursion(term_store *store, term first)
{
    if (term_find_left_recursion(store, first) == TERM_NOTHING)
        return;
    splitter self = {.store = store};
    empty_texts_separate(&self, first);
    for (term t = first, end = (term)store->count; t < end && !store->fault; t++) {
        if (store->nodes[t].kind != NODE_RULE || term_is_nullable(store, t))
            continue;
        self.target = self.first_whole = t;
        halves body = split_anew(&self, store->nodes[t].a);
        term_define(store, t,
                    term_then(store, body.other, term_repeat(store, body.after, 0, UNBOUNDED)));
    }
    free(self.notes);
    for (term t = first; t < store->count; t++) {
        if (store->nodes[t].has_rule && !term_is_nullable(store, t))
            store->nodes[t].life = LIFE_UNKNOWN;
    }
    term_store_seal(store, first);
}

term term_without_opening(term_store *store, term t, term rule)
{
    splitter self = {.store = store, .target = rule, .first_whole = (term)store->count};
    term other = split_anew(&self, t).other;
    free(self.notes);
    return term_is_nullable(store, t) ? term_optional(store, other) : other;
}
