/* Storing terms once each, in forms that make equal languages equal as often as is cheap. */
#include "text/grammar/term/term.h"

#include <stdlib.h>

#include "base/monitor.h"
#include "base/numeric.h"

enum {
    FIRST_SLOTS = 1024,
    MONITORED_NODES = 4096,
    NODE_BYTES = sizeof(term_node) + 6 * sizeof(term), /* With its slots, as they are doubled. */
    DEEPEST_FACTORING = 256,
    LONGEST_INSERTION_SORT = 16,
};

bool term_store_fail(term_store *store, term_fault fault)
{
    if (!store->fault)
        store->fault = fault;
    return false;
}

/* ---- What a node's operands say of it ---- */

static uint32_t saturate(uint64_t value)
{
    return (uint32_t)MIN(value, UNBOUNDED);
}

static void multiple_describe(term_node *node)
{
    /* After n more digits the remainder can be 0 if what it lacks has at most n digits. */
    uint32_t digits = 0;
    for (uint64_t power = 1; (node->a - node->b * power % node->a) % node->a >= power; power *= 10)
        digits++;
    uint64_t padded = node->b;
    for (uint32_t i = 0; i < node->c; i++)
        padded = padded * 10 % node->a;
    node->nullable = padded == 0;
    node->length.least = digits > node->c ? digits - node->c : 0;
}

static void pair_describe(const term_node *a, const term_node *b, term_node *node)
{
    bool a_lives = a->life == LIFE_LIVE, b_lives = b->life == LIFE_LIVE;
    node->has_rule = a->has_rule || b->has_rule;
    node->nullable = a->nullable && b->nullable;
    if (node->kind == NODE_SEQUENCE) {
        node->in_budget = a->in_budget;
        node->life = a_lives && b_lives ? LIFE_LIVE : LIFE_UNKNOWN;
        node->length = (count_range){saturate((uint64_t)a->length.least + b->length.least),
                                     saturate((uint64_t)a->length.most + b->length.most)};
    } else if (node->kind == NODE_CHOICE) {
        node->nullable = a->nullable || b->nullable;
        node->in_budget = a->in_budget || b->in_budget;
        node->life = a_lives || b_lives ? LIFE_LIVE : LIFE_UNKNOWN;
        node->length = (count_range){MIN(a->length.least, b->length.least),
                                     MAX(a->length.most, b->length.most)};
    } else {
        node->length = (count_range){MAX(a->length.least, b->length.least),
                                     MIN(a->length.most, b->length.most)};
    }
}

static void wrapper_describe(const term_store *store, term_node *node)
{
    const term_node *a = &store->nodes[node->a];
    node->has_rule = a->has_rule || node->kind == NODE_RULE;
    node->nullable = a->nullable;
    node->life = a->life == LIFE_LIVE ? LIFE_LIVE : LIFE_UNKNOWN;
    if (node->kind == NODE_REPEAT) {
        node->nullable |= node->c == 0;
        node->length = (count_range){saturate((uint64_t)a->length.least * node->c),
                                     saturate((uint64_t)a->length.most * node->d)};
    } else if (node->kind == NODE_BUDGET) {
        node->in_budget = node->d || a->in_budget;
    } else if (node->kind == NODE_FILTER) {
        node->in_budget = a->in_budget;
        node->nullable &= store->nodes[node->b].nullable;
    } else if (node->kind == NODE_ANY_ORDER) {
        node->nullable = false;
        node->has_rule = true;
    } else if (node->kind == NODE_DISTINCT) {
        node->nullable &= store->nodes[node->b].c <= 1;
        node->has_rule = store->nodes[node->b].has_rule;
    }
}

void term_describe(const term_store *store, term_node *node)
{
    node->length = (count_range){0, UNBOUNDED};
    switch ((node_kind)node->kind) {
    case NODE_PLAN:
    case NODE_PLACE:
        node->has_rule = store->nodes[node->a].has_rule || store->nodes[node->b].has_rule;
        node->life = LIFE_DEAD;
        break;
    case NODE_NOTHING:
    case NODE_MEMBERS:
    case NODE_MEMBER:
        node->life = LIFE_DEAD;
        break;
    case NODE_EMPTY:
        node->nullable = true;
        node->length.most = 0;
        break;
    case NODE_NOT:
        node->nullable = !store->nodes[node->a].nullable;
        break;
    case NODE_RANGE:
        node->life = LIFE_LIVE;
        node->length = (count_range){node->c, node->c};
        break;
    case NODE_MULTIPLE:
        multiple_describe(node);
        break;
    case NODE_SEQUENCE:
    case NODE_CHOICE:
    case NODE_BOTH:
        pair_describe(&store->nodes[node->a], &store->nodes[node->b], node);
        break;
    case NODE_REPEAT:
    case NODE_RULE:
    case NODE_BUDGET:
    case NODE_DISTINCT:
    case NODE_FILTER:
    case NODE_GREEDY:
    case NODE_ESCAPED:
    case NODE_ANY_ORDER:
        wrapper_describe(store, node);
        break;
    }
    if (node->nullable)
        node->life = LIFE_LIVE;
}

/* ---- The store ---- */

static term *slot_find(const term_store *store, const term_node *key)
{
    uint64_t operands = (uint64_t)key->a << 32 | key->b;
    uint64_t counts = ((uint64_t)key->c << 32 | key->d) * 0x9e3779b97f4a7c15U;
    for (size_t at = mix64(operands + counts) + key->kind;; at++) {
        term *slot = &store->slots[at & store->slot_mask];
        const term_node *node = &store->nodes[*slot];
        if (!*slot || (node->a == key->a && node->b == key->b && node->c == key->c &&
                       node->d == key->d && node->kind == key->kind))
            return slot;
    }
}

void term_store_reindex(term_store *store)
{
    memset(store->slots, 0, (store->slot_mask + 1) * sizeof *store->slots);
    for (term t = TERM_EMPTY; t < store->count; t++) {
        if (store->nodes[t].kind != NODE_RULE)
            *slot_find(store, &store->nodes[t]) = t;
    }
}

static bool slots_grow(term_store *store)
{
    size_t count = MAX(FIRST_SLOTS, 2 * (store->slot_mask + 1));
    term *slots = calloc(count, sizeof *slots);
    if (!slots)
        return term_store_fail(store, FAULT_MEMORY);
    free(store->slots);
    store->slots = slots;
    store->slot_mask = count - 1;
    term_store_reindex(store);
    return true;
}

static term node_add(term_store *store, term_node node)
{
    if (store->count >= store->most)
        return term_store_fail(store, FAULT_SIZE);
    if (store->count % MONITORED_NODES == MONITORED_NODES - 1 &&
        (store->fault ||
         !monitor_allows(store->monitor, (uint64_t)MONITORED_NODES * NODE_BYTES, store->refusal)))
        return term_store_fail(store, FAULT_REFUSED);
    if (!array_reserve(&store->nodes, &store->capacity, store->count + 1, sizeof node))
        return term_store_fail(store, FAULT_MEMORY);
    node.last_low = 1;
    term_describe(store, &node);
    store->nodes[store->count] = node;
    return (term)store->count++;
}

term term_intern(term_store *store, node_kind kind, uint32_t a, uint32_t b, uint32_t c, uint32_t d)
{
    if (!term_store_charge(store, 1) || (2 * store->count > store->slot_mask && !slots_grow(store)))
        return TERM_NOTHING;
    term_node node = {.kind = kind, .a = a, .b = b, .c = c, .d = d};
    term *slot = slot_find(store, &node);
    if (!*slot)
        *slot = node_add(store, node);
    return *slot;
}

void term_store_init(term_store *store, int64_t credit)
{
    *store = (term_store){.most = TERM_MAX_COUNT, .credit = credit};
    node_add(store, (term_node){.kind = NODE_NOTHING});
    term_intern(store, NODE_EMPTY, 0, 0, 0, 0);
    term_intern(store, NODE_NOT, TERM_NOTHING, 0, 0, 0);
}

void term_store_free(term_store *store)
{
    free(store->nodes);
    free(store->slots);
    free(store->stack);
}

term *term_note_find(term_store *store, const void *key, uint32_t variant)
{
    term_note *note = store->notes;
    while (note < store->notes + TERM_NOTES - 1 && note->key &&
           (note->key != key || note->variant != variant))
        note++;
    if (note->key != key || note->variant != variant)
        *note = (term_note){key, variant, TERM_NOTHING};
    return &note->result;
}

void term_push(term_store *store, term t)
{
    if (store->stack_count < store->stack_capacity ||
        array_reserve(&store->stack, &store->stack_capacity, store->stack_count + 1,
                      sizeof *store->stack))
        store->stack[store->stack_count++] = t;
    else
        term_store_fail(store, FAULT_MEMORY);
}

/* ---- Sequences ---- */

term term_range(term_store *store, uint32_t low, uint32_t high, uint32_t characters)
{
    return low > high ? TERM_NOTHING : term_intern(store, NODE_RANGE, low, high, characters, 0);
}

term term_bytes(term_store *store, const char *bytes, size_t length)
{
    term tail = TERM_EMPTY;
    while (length-- > 0) {
        uint8_t byte = (uint8_t)bytes[length];
        tail = term_then(store, term_range(store, byte, byte, (byte & 0xC0) != 0x80), tail);
    }
    return tail;
}

term term_string(term_store *store, const char *string)
{
    return term_bytes(store, string, strlen(string));
}

static term head_prepend(term_store *store, term head, term tail)
{
    if (tail == TERM_ANYTHING && term_is_nullable(store, head))
        return TERM_ANYTHING;
    /* x* x* is x*. Otherwise each operator of `sum: sum "+" sum` would add a parse. */
    const term_node *first = &store->nodes[head], *rest = &store->nodes[tail];
    if (first->kind == NODE_REPEAT && first->c == 0 && first->d == UNBOUNDED &&
        (rest->kind == NODE_SEQUENCE ? rest->a : tail) == head)
        return tail;
    return term_intern(store, NODE_SEQUENCE, head, tail, 0, 0);
}

term term_then(term_store *store, term first, term second)
{
    if (first == TERM_NOTHING || second == TERM_NOTHING || store->fault)
        return TERM_NOTHING;
    if (first == TERM_EMPTY || second == TERM_EMPTY)
        return first == TERM_EMPTY ? second : first;
    size_t from = store->stack_count;
    for (; store->nodes[first].kind == NODE_SEQUENCE; first = store->nodes[first].b)
        term_push(store, store->nodes[first].a);
    term tail = head_prepend(store, first, second);
    while (store->stack_count > from)
        tail = head_prepend(store, (term)store->stack[--store->stack_count], tail);
    return tail;
}

term term_join_sequence(term_store *store, size_t from)
{
    term tail = TERM_EMPTY;
    while (store->stack_count > from) {
        term part = (term)store->stack[--store->stack_count];
        tail = term_then(store, part, tail);
    }
    return tail;
}

term term_sequence_of(term_store *store, const term *parts, size_t count)
{
    term tail = TERM_EMPTY;
    while (count-- > 0)
        tail = term_then(store, parts[count], tail);
    return tail;
}

/* ---- Choices ---- */

static int compare_keys(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left, b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

/* Most choices have a few alternatives. */
static void keys_sort(uint64_t *keys, size_t count)
{
    if (count > LONGEST_INSERTION_SORT) {
        qsort(keys, count, sizeof *keys, compare_keys);
        return;
    }
    for (size_t i = 1; i < count; i++) {
        uint64_t key = keys[i];
        size_t at = i;
        for (; at > 0 && keys[at - 1] > key; at--)
            keys[at] = keys[at - 1];
        keys[at] = key;
    }
}

/* Rewrites the stack from `from` on as distinct alternatives that are no choices, each with its
 * head in the upper half, in order. */
static void alternatives_sort(term_store *store, size_t from)
{
    for (size_t i = from, end = store->stack_count; i < end; i++) {
        term t = (term)store->stack[i];
        for (; store->nodes[t].kind == NODE_CHOICE && term_store_charge(store, 1);
             t = store->nodes[t].b)
            term_push(store, store->nodes[t].a);
        store->stack[i] = t;
    }
    uint64_t *keys = store->stack + from;
    size_t count = 0, kept = 0;
    for (size_t i = 0; i < store->stack_count - from; i++) {
        const term_node *node = &store->nodes[keys[i]];
        if (keys[i] != TERM_NOTHING)
            keys[count++] = (node->kind == NODE_SEQUENCE ? node->a : keys[i]) << 32 | keys[i];
    }
    keys_sort(keys, count);
    for (size_t i = 0; i < count; i++) {
        if (kept == 0 || keys[kept - 1] != keys[i])
            keys[kept++] = keys[i];
    }
    store->stack_count = from + kept;
}

/* One head, then a choice of the tails. This turns a list of words into a trie, and lets parses
 * that differ only in what follows share their work. */
static term alternatives_factor(term_store *store, size_t first, size_t end)
{
    term head = (term)(store->stack[first] >> 32);
    size_t from = store->stack_count;
    for (size_t i = first; i < end; i++) {
        term t = (term)store->stack[i];
        term_push(store, t == head ? TERM_EMPTY : store->nodes[t].b);
    }
    store->depth++;
    term tails = term_join_choice(store, from);
    store->depth--;
    return term_then(store, head, tails);
}

term term_join_choice(term_store *store, size_t from)
{
    if (store->stack_count == from)
        return TERM_NOTHING;
    alternatives_sort(store, from);
    term others = TERM_NOTHING;
    for (size_t first = from, end; first < store->stack_count && !store->fault; first = end) {
        end = first + 1;
        while (end < store->stack_count && store->depth < DEEPEST_FACTORING &&
               store->stack[end] >> 32 == store->stack[first] >> 32)
            end++;
        term t =
            end - first > 1 ? alternatives_factor(store, first, end) : (term)store->stack[first];
        if (others == TERM_NOTHING || t == TERM_ANYTHING)
            others = t;
        else if (others != TERM_ANYTHING)
            others = term_intern(store, NODE_CHOICE, t, others, 0, 0);
    }
    store->stack_count = from;
    return others;
}

term term_or(term_store *store, term one, term other)
{
    if (one == TERM_NOTHING || other == TERM_NOTHING || one == other)
        return one == TERM_NOTHING ? other : one;
    size_t from = store->stack_count;
    term_push(store, one);
    term_push(store, other);
    return term_join_choice(store, from);
}

term term_optional(term_store *store, term t)
{
    return term_is_nullable(store, t) ? t : term_or(store, t, TERM_EMPTY);
}

/* ---- The rest ---- */

term term_repeat(term_store *store, term t, uint32_t least, uint32_t most)
{
    if (least > most || (t == TERM_NOTHING && least > 0))
        return TERM_NOTHING;
    if (most == 0 || t == TERM_NOTHING || t == TERM_EMPTY)
        return TERM_EMPTY;
    if (most == 1)
        return least == 1 ? t : term_optional(store, t);
    return term_intern(store, NODE_REPEAT, t, 0, term_is_nullable(store, t) ? 0 : least, most);
}

term term_both(term_store *store, term one, term other)
{
    term low = MIN(one, other), high = MAX(one, other);
    if (low == TERM_NOTHING || low == high)
        return low;
    if (low == TERM_EMPTY)
        return term_is_nullable(store, high) ? TERM_EMPTY : TERM_NOTHING;
    if (low == TERM_ANYTHING)
        return high;
    count_range a = store->nodes[low].length, b = store->nodes[high].length;
    if (a.least > b.most || b.least > a.most)
        return TERM_NOTHING;
    return term_intern(store, NODE_BOTH, low, high, 0, 0);
}

term term_not(term_store *store, term t)
{
    if (store->nodes[t].kind == NODE_NOT)
        return store->nodes[t].a;
    return term_intern(store, NODE_NOT, t, 0, 0, 0);
}

term term_except(term_store *store, term t, term excluded)
{
    return term_both(store, t, term_not(store, excluded));
}

term term_budget(term_store *store, term t, uint32_t tokens)
{
    return term_intern(store, NODE_BUDGET, t, 0, tokens, false);
}

term term_multiple(term_store *store, uint32_t divisor, uint32_t decimals)
{
    return term_intern(store, NODE_MULTIPLE, divisor, 0, decimals, false);
}

term term_filter(term_store *store, term t, term filter)
{
    if (t <= TERM_EMPTY || filter == TERM_NOTHING || filter == TERM_ANYTHING)
        return term_both(store, t, filter);
    return term_intern(store, NODE_FILTER, t, filter, 0, 0);
}

term term_greedy(term_store *store, term t)
{
    return t <= TERM_EMPTY ? t : term_intern(store, NODE_GREEDY, t, 0, 0, 0);
}

term term_escaped(term_store *store, term t)
{
    return t <= TERM_EMPTY ? t : term_intern(store, NODE_ESCAPED, t, 0, 0, 0);
}

term term_rule(term_store *store)
{
    return term_store_charge(store, 1) ? node_add(store, (term_node){.kind = NODE_RULE})
                                       : TERM_NOTHING;
}

void term_define(term_store *store, term rule, term body)
{
    if (!store->fault)
        store->nodes[rule].a = body;
}
