#include "text/grammar/tokens/automaton.h"

#include <stdlib.h>

#include "base/numeric.h"
#include "text/tokenizer/vocabulary.h"

enum {
    STATE_DEAD = 0,
    STATE_UNKNOWN = UINT16_MAX,
    KEPT_STATES = 16384, /* Beyond this the table starts afresh, between masks. */
    MOST_PLAIN_STATES = 256,
    PLAIN_CREDIT = 50000, /* Beyond this, walking the trie is the cheaper way. */
};

void automaton_free(automaton *machine)
{
    charset_free(&machine->named);
    free(machine->edges);
    free(machine->terms);
    for (size_t i = 0; i < COUNT_OF(machine->masks); i++)
        free(machine->masks[i]);
}

/* ---- States ---- */

static uint16_t state_add(automaton *machine, term t)
{
    term_store *store = machine->store;
    size_t state = machine->state_count;
    if (state == STATE_UNKNOWN)
        return term_store_fail(store, FAULT_WORK);
    if (!array_reserve(&machine->edges, &machine->edge_capacity, state + 1,
                       sizeof *machine->edges) ||
        !array_reserve(&machine->terms, &machine->term_capacity, state + 1, sizeof t))
        return term_store_fail(store, FAULT_MEMORY);
    memset(machine->edges[state], t ? 0xFF : STATE_DEAD, sizeof *machine->edges);
    machine->terms[machine->state_count++] = t;
    return store->nodes[t].state = (uint16_t)state;
}

static void states_drop(automaton *machine)
{
    for (size_t i = 0; i < machine->state_count; i++)
        machine->store->nodes[machine->terms[i]].state = 0;
    machine->state_count = 0;
}

void automaton_forget(automaton *machine)
{
    states_drop(machine);
    memset(machine->mask_terms, 0, sizeof machine->mask_terms);
}

static uint16_t state_of(automaton *machine, term t)
{
    if (!term_is_live(machine->store, t) || machine->store->fault)
        return STATE_DEAD;
    uint16_t state = machine->store->nodes[t].state;
    return state ? state : state_add(machine, t);
}

static uint16_t edge_fill(automaton *machine, uint16_t state, uint8_t byte)
{
    term_edge edge = term_derive(machine->store, machine->terms[state], byte);
    uint16_t next = state_of(machine, edge.next);
    for (uint32_t own = edge.low; own <= MIN(edge.high, 255) && !machine->store->fault; own++)
        machine->edges[state][own] = next;
    return next;
}

static inline uint16_t edge_follow(automaton *machine, uint16_t state, uint8_t byte)
{
    uint16_t next = machine->edges[state][byte];
    return next != STATE_UNKNOWN ? next : edge_fill(machine, state, byte);
}

/* ---- How much plain text is sure to be allowed ---- */

typedef struct {
    uint16_t states[MOST_PLAIN_STATES];
    size_t count;
} state_set;

static bool set_add(state_set *set, uint16_t state)
{
    for (size_t i = set->count; i-- > 0;) {
        if (set->states[i] == state)
            return true;
    }
    if (state == STATE_DEAD || set->count == MOST_PLAIN_STATES)
        return false;
    set->states[set->count++] = state;
    return true;
}

/* Adds the states after each byte of the range and `more` continuation bytes. False if one is
 * dead, or if there are too many. */
static bool bytes_follow(automaton *machine, uint16_t state, code_range range, int more,
                         state_set *set)
{
    uint16_t previous = STATE_UNKNOWN;
    for (uint32_t byte = range.low; byte <= range.high; byte++) {
        if (byte < 0x80 && !ascii_is_plain((uint8_t)byte))
            continue;
        uint16_t next = edge_follow(machine, state, (uint8_t)byte);
        if (next != previous &&
            !(more ? bytes_follow(machine, next, (code_range){0x80, 0xBF}, more - 1, set)
                   : set_add(set, next)))
            return false;
        previous = next;
    }
    return true;
}

static bool character_follow(automaton *machine, uint16_t state, state_set *set)
{
    /* UTF-8's first bytes; four of them restrict the second. */
    static const struct {
        uint8_t first;
        code_range range;
        int more;
    } forms[] = {
        {0, {0x20, 0x7F}, 0},    {0, {0xC2, 0xDF}, 1},    {0, {0xE1, 0xEC}, 2},
        {0, {0xEE, 0xEF}, 2},    {0, {0xF1, 0xF3}, 3},    {0xE0, {0xA0, 0xBF}, 1},
        {0xED, {0x80, 0x9F}, 1}, {0xF0, {0x90, 0xBF}, 2}, {0xF4, {0x80, 0x8F}, 2},
    };
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        uint16_t from = forms[i].first ? edge_follow(machine, state, forms[i].first) : state;
        if (!bytes_follow(machine, from, forms[i].range, forms[i].more, set))
            return false;
    }
    return true;
}

/* Breadth first, a character a round. A state that was met before has been followed further. */
static uint8_t plain_reach(automaton *machine, uint16_t start)
{
    state_set set = {{start}, 1};
    size_t followed = 0;
    int64_t least_credit = machine->store->credit - PLAIN_CREDIT;
    for (int reach = 0; reach < PLAIN_MOST_CHARACTERS; reach++) {
        for (size_t end = set.count; followed < end; followed++) {
            if (machine->store->credit < least_credit ||
                !character_follow(machine, set.states[followed], &set))
                return (uint8_t)reach;
        }
    }
    return PLAIN_MOST_CHARACTERS;
}

/* ---- Masks ---- */

/* Skips the parts that hold only plain tokens of at most `reach` characters. */
static void trie_walk(automaton *machine, const token_trie *trie, uint16_t start, uint8_t reach,
                      bool drops_space, uint64_t *mask)
{
    uint16_t states[VOCABULARY_MAX_SPELLING + 1];
    states[0] = start;
    for (uint32_t at = 0; at < trie->count;) {
        const trie_node *node = &trie->nodes[at];
        uint16_t next = STATE_DEAD;
        if (drops_space && node->depth == 0 && node->byte == ' ')
            next = start;
        else if (node->characters > reach)
            next = edge_follow(machine, states[node->depth], node->byte);
        if (next == STATE_DEAD) {
            at = node->after;
            continue;
        }
        states[node->depth + 1] = next;
        if (node->token != TOKEN_NONE)
            mask[(uint32_t)node->token / 64] |= UINT64_C(1) << (uint32_t)node->token % 64;
        at++;
    }
}

static void mask_put_range(uint64_t *mask, uint32_t low, uint32_t high, bool allowed)
{
    while (low <= high) {
        bool whole = low % 64 == 0 && high - low >= 63;
        if (whole)
            mask[low / 64] = allowed ? UINT64_MAX : 0;
        else
            mask_put(mask, low, allowed);
        low += whole ? 64 : 1;
    }
}

static void text_tokens_put(automaton *machine, term t, bool drops_space, uint64_t *mask)
{
    const token_index *index = machine->index;
    if (machine->state_count > KEPT_STATES)
        states_drop(machine);
    if (machine->state_count == 0)
        state_add(machine, TERM_NOTHING);
    uint16_t start = state_of(machine, t);
    if (machine->store->fault)
        return;
    uint8_t reach = plain_reach(machine, start);
    memcpy(mask, index->plain_masks + (size_t)reach * index->mask_words,
           index->mask_words * sizeof *mask);
    if (reach < PLAIN_MOST_CHARACTERS)
        trie_walk(machine, &index->plain, start, reach, drops_space, mask);
    trie_walk(machine, &index->other, start, 0, drops_space, mask);
    for (size_t i = 0; i < index->twin_count; i++)
        mask_put(mask, index->twins[i].token, mask_has(mask, index->twins[i].in_trie));
    for (size_t i = 0; i < machine->named.count; i++)
        mask_put_range(mask, machine->named.ranges[i].low, machine->named.ranges[i].high, false);
}

static void whole_tokens_put(automaton *machine, term t, uint64_t *mask)
{
    const token_index *index = machine->index;
    for (uint32_t token = 0; token < index->size && !machine->store->fault;) {
        term_edge edge = term_derive(machine->store, t, SYMBOL_FIRST_TOKEN + token);
        uint32_t last = MIN(edge.high - SYMBOL_FIRST_TOKEN, index->size - 1);
        if (term_is_live(machine->store, edge.next))
            mask_put_range(mask, token, last, true);
        token = last + 1;
    }
    for (size_t i = 0; i < index->end_count; i++)
        mask_put(mask, index->end_tokens[i],
                 automaton_step(machine, t, index->end_tokens[i], false) != TERM_NOTHING);
}

/* The place that holds the term's mask, or else the one that was used longest ago. */
static size_t mask_place(const automaton *machine, term t)
{
    size_t oldest = 0;
    for (size_t i = 0; i < AUTOMATON_KEPT_MASKS; i++) {
        if (machine->mask_terms[i] == t)
            return i;
        oldest = machine->mask_uses[i] < machine->mask_uses[oldest] ? i : oldest;
    }
    return oldest;
}

const uint64_t *automaton_mask(automaton *machine, term t, bool drops_space)
{
    size_t place = drops_space ? AUTOMATON_KEPT_MASKS : mask_place(machine, t);
    if (!drops_space) {
        machine->mask_uses[place] = ++machine->use_count;
        if (machine->mask_terms[place] == t)
            return machine->masks[place];
    }
    if (!machine->masks[place])
        machine->masks[place] = calloc(machine->index->mask_words, sizeof(uint64_t));
    uint64_t *mask = machine->masks[place];
    if (!mask) {
        term_store_fail(machine->store, FAULT_MEMORY);
        return NULL;
    }
    text_tokens_put(machine, t, drops_space, mask);
    whole_tokens_put(machine, t, mask);
    if (!drops_space)
        machine->mask_terms[place] = machine->store->fault ? TERM_NOTHING : t;
    return machine->store->fault ? NULL : mask;
}

static bool token_is_text(const automaton *machine, baton_token token)
{
    token_kind kind = tokenizer_kind(machine->index->words, token);
    for (size_t i = 0; i < machine->named.count; i++) {
        code_range range = machine->named.ranges[i];
        if ((uint32_t)token >= range.low && (uint32_t)token <= range.high)
            return false;
    }
    return kind != TOKEN_CONTROL && kind != TOKEN_UNUSED;
}

term automaton_step(const automaton *machine, term t, baton_token token, bool drops_space)
{
    term_store *store = machine->store;
    if ((uint32_t)token >= machine->index->size)
        return TERM_NOTHING;
    term next = term_derive_exactly(store, t, SYMBOL_FIRST_TOKEN + (uint32_t)token);
    if (tokenizer_is_end(machine->index->words, token))
        return term_is_nullable(store, t) || term_is_nullable(store, next) ? TERM_EMPTY
                                                                           : TERM_NOTHING;
    size_t length;
    const char *bytes = tokenizer_bytes(machine->index->words, token, &length);
    if (length > 0 && token_is_text(machine, token)) {
        bool dropped = drops_space && *bytes == ' ';
        next = term_or(store, next, term_derive_bytes(store, t, bytes + dropped, length - dropped));
    }
    return term_prune(store, next);
}
