/* Languages as terms: regular expressions with intersection and complement, and rules that may
 * recur. Every kind of grammar compiles to one term.
 *
 * Matching takes derivatives: the derivative of a term by a symbol is the term for what may follow
 * that symbol. So a term is also a matcher's whole state, stack included. Equal terms are stored
 * once, which makes them the states of an automaton that is built only where it is used.
 *
 * A store belongs to one grammar and is not thread-safe. Once it has failed, results mean nothing
 * and no call takes long, so callers check `fault` once, at the end. */
#pragma once

#include "base/buffer.h"

typedef uint32_t term;

enum {
    TERM_NOTHING,  /* Matches no text. */
    TERM_EMPTY,    /* Matches the empty text. */
    TERM_ANYTHING, /* Any symbols at all: only for use inside an intersection. */
};

/* A symbol is a byte, or a whole token's id plus this. */
#define SYMBOL_FIRST_TOKEN 256U
#define SYMBOL_LAST UINT32_MAX
#define UNBOUNDED UINT32_MAX
#define TERM_MAX_COUNT (1U << 21)
#define TERM_MAX_DEPTH 2000
#define TERM_NOTES 64

typedef struct {
    uint32_t least;
    uint32_t most; /* May be UNBOUNDED. */
} count_range;

/* What a node's `a`, `b`, `c` and `d` are. */
typedef enum {
    NODE_NOTHING,
    NODE_EMPTY,
    NODE_NOT,      /* term */
    NODE_RANGE,    /* lowest symbol, highest symbol, characters that it counts for */
    NODE_SEQUENCE, /* head, which is no sequence; tail */
    NODE_CHOICE,   /* first, which is no choice; the others */
    NODE_BOTH,     /* term, term */
    NODE_REPEAT,   /* term, -, least, most */
    NODE_RULE,     /* body */
    NODE_BUDGET,   /* term, -, tokens, whether it has begun */
    NODE_MULTIPLE, /* divisor, remainder, decimals left, whether the point has been seen */
    /* The rest of this item, a NODE_PLAN, this item's symbols from the last back, and whether items
     * are compared as values. */
    NODE_DISTINCT,
    NODE_PLAN,    /* unused items, separator, least, most; the counts include this item */
    NODE_PLACE,   /* As unused items: those for this place, and those for the later ones. */
    NODE_FILTER,  /* term, filter */
    NODE_GREEDY,  /* term */
    NODE_ESCAPED, /* term */
    /* A term that lives if this does, a NODE_PLAN with a tree of the unused, one of candidates. */
    NODE_ANY_ORDER,
    NODE_MEMBERS, /* tree, tree, the lowest number that the second may hold, required members */
    NODE_MEMBER,  /* term, -, its number, its member_use */
} node_kind;

typedef enum {
    LIFE_UNKNOWN,
    LIFE_LIVE, /* Some text matches. */
    LIFE_DEAD,
} node_life;

typedef struct {
    uint32_t a, b, c, d;
    uint8_t kind;
    uint8_t life;
    bool nullable : 1;
    bool has_rule : 1;
    bool in_budget : 1; /* It starts inside a budget that has begun. */
    bool last_exact : 1;
    uint16_t state;     /* Its row in the automaton's table, or 0. */
    count_range length; /* Bounds on the characters of a match; not tight. */
    uint32_t last_low;  /* The last derivative, and the symbols that it holds for. */
    uint32_t last_high;
    term last;
    uint32_t visit;
} term_node;

typedef enum {
    FAULT_NONE,
    FAULT_MEMORY,
    FAULT_SIZE,
    FAULT_WORK,
    FAULT_DEPTH,
    FAULT_REFUSED, /* By the monitor. */
} term_fault;

/* A term that was dear to build, by an address that stands for it. */
typedef struct {
    const void *key;
    uint32_t variant;
    term result;
} term_note;

typedef struct {
    term_node *nodes;
    size_t count, capacity;
    size_t most; /* At most TERM_MAX_COUNT. */
    term *slots; /* Open addressing; 0 is free. */
    size_t slot_mask;
    uint64_t *stack;
    size_t stack_count, stack_capacity;
    int64_t credit; /* Steps of work left. Counted, not timed, so that load changes nothing. */
    uint32_t depth;
    uint32_t visit;
    term_fault fault;
    baton_monitor monitor; /* Hears of the store's growth... */
    baton_error *refusal;  /* ...and fills this. */
    term_note notes[TERM_NOTES];
} term_store;

/* Free the store whether or not this leaves a fault. */
void term_store_init(term_store *store, int64_t credit);
void term_store_free(term_store *store);
/* Keeps the terms before `first`, which must hold all the rules, and what the roots need. Updates
 * the roots; all other later terms are void. No node may have a `state`. */
void term_store_collect(term_store *store, term first, term *const *roots, size_t root_count);
/* Drops the terms from `first` on, which no earlier rule may name, and lifts the fault. */
void term_store_rewind(term_store *store, term first);
/* Fills `slots` anew. */
void term_store_reindex(term_store *store);
/* Records the first fault. Always false. */
bool term_store_fail(term_store *store, term_fault fault);

/* False once the store has failed. */
static inline bool term_store_charge(term_store *store, size_t steps)
{
    store->credit -= (int64_t)steps;
    return store->credit >= 0 ? !store->fault : term_store_fail(store, FAULT_WORK);
}

static inline bool term_is_nullable(const term_store *store, term t)
{
    return store->nodes[t].nullable;
}

/* ---- Building (term.c) ---- */

/* `characters` is 1 for a character's first symbol and 0 for its others. */
term term_range(term_store *store, uint32_t low, uint32_t high, uint32_t characters);
term term_bytes(term_store *store, const char *bytes, size_t length);
term term_string(term_store *store, const char *string);
term term_then(term_store *store, term first, term second);
term term_or(term_store *store, term one, term other);
term term_optional(term_store *store, term t);
term term_repeat(term_store *store, term t, uint32_t least, uint32_t most);
/* These take no term that holds a rule, and the two sides must count characters alike. */
term term_both(term_store *store, term one, term other);
term term_not(term_store *store, term t);
term term_except(term_store *store, term t, term excluded);
/* Ends as soon as it can, once term_expire is told of that many tokens. */
term term_budget(term_store *store, term t, uint32_t tokens);
/* Digits, with up to `decimals` after a point, of a multiple of divisor / 10^decimals. */
term term_multiple(term_store *store, uint32_t divisor, uint32_t decimals);
/* One or more items, no two spelt alike. `item` holds no rule, and has `count.least` spellings. */
term term_distinct(term_store *store, term item, term separator, count_range count);
/* The same for JSON values, of which no two are equal; see term_equals. They may hold rules. The
 * last of the places is repeated. Each of the first `count.least` must always have a value left. */
term term_unique(term_store *store, const term *places, uint32_t place_count, term separator,
                 count_range count);
/* The texts of `t`, which may hold rules, that match the filter, which holds none and matches each
 * start of its matches. It counts as live while both are, so it has a dead end where all that `t`
 * can do is leave the filter. */
term term_filter(term_store *store, term t, term filter);
/* What follows starts only with a symbol that `t` cannot go on with. `t` holds no rule, and does
 * not match the empty text. Liveness does not know of this. */
term term_greedy(term_store *store, term t);
/* The texts of `t` as the inside of a JSON string. `t` holds no tokens. */
term term_escaped(term_store *store, term t);
/* A rule can be used before it is defined. Call term_store_seal after the last definition. */
term term_rule(term_store *store);
void term_define(term_store *store, term rule, term body);

/* For any number of parts: note `stack_count`, push them, and join from there, which pops them. */
void term_push(term_store *store, term t);
term term_join_sequence(term_store *store, size_t from);
term term_join_choice(term_store *store, size_t from);
term term_sequence_of(term_store *store, const term *parts, size_t count);
#define term_sequence(store, ...) \
    term_sequence_of(store, (term[]){__VA_ARGS__}, sizeof((term[]){__VA_ARGS__}) / sizeof(term))

/* Where to keep a term while compiling; it holds TERM_NOTHING if there is none yet. Valid until
 * the next call. */
term *term_note_find(term_store *store, const void *key, uint32_t variant);

/* The stored node with these fields, without any simplification. */
term term_intern(term_store *store, node_kind kind, uint32_t a, uint32_t b, uint32_t c, uint32_t d);
/* Works out what a node's operands say of it. */
void term_describe(const term_store *store, term_node *node);

/* ---- Matching (derive.c) ---- */

typedef struct {
    term next;
    uint32_t low, high; /* The symbols that lead there too. */
} term_edge;

/* Forgets which items of a term_distinct have been spelt from here on, so that symbols can share
 * edges. It therefore allows a little too much. */
term_edge term_derive(term_store *store, term t, uint32_t symbol);
term term_derive_exactly(term_store *store, term t, uint32_t symbol);
term term_derive_bytes(term_store *store, term t, const char *bytes, size_t length);
term term_expire(term_store *store, term t, uint32_t tokens_spent);

/* What follows the separator after a NODE_DISTINCT's item, which has ended (distinct.c). */
term term_distinct_next(term_store *store, const term_node *node);
/* Any one item that a NODE_DISTINCT may have later. */
term term_distinct_later(term_store *store, const term_node *node);
/* The texts that are the same JSON value as the symbols, whatever their blanks, the order of their
 * keys and the zeros that end their decimals (equals.c). Strings are compared as they are spelt,
 * and may stand between two of a token; keys may be bare, and must differ. */
term term_equals(term_store *store, const uint32_t *symbols, size_t count);

/* What may follow a backslash in a term_escaped of `t` (escapes.c). */
term term_after_backslash(term_store *store, term t, bool exact);

/* ---- Members in any order (any_order.c) ---- */

typedef enum {
    MEMBER_OPTIONAL,
    MEMBER_REQUIRED,
    MEMBER_REPEATED, /* The others come once at most. */
} member_use;

typedef struct {
    term text; /* It may hold rules. */
    member_use use;
} term_member;

/* From one to `most` of the members, with the separator between them. It counts as holding a rule.
 */
term term_any_order(term_store *store, const term_member *members, uint32_t count, term separator,
                    uint32_t most);
/* Takes a term's derivative by the symbol that `context` stands for. */
typedef term term_deriver(term_store *store, term t, void *context);
term term_any_order_derive(term_store *store, term t, term_deriver *derive, void *context);

/* ---- Analysis (analyse.c). Terms with rules need a sealed store. ---- */

/* Settles the terms from `first` on, whose rules must all be defined. */
void term_store_seal(term_store *store, term first);
/* Whether any text matches. */
bool term_is_live(term_store *store, term t);
/* TERM_NOTHING if no text matches; otherwise `t`. */
term term_prune(term_store *store, term t);
/* A lower bound on the number of texts that match, of at most `enough`. */
uint32_t term_count_texts(term_store *store, term t, uint32_t enough);
/* A rule that can start with itself, which derivatives cannot follow, or TERM_NOTHING. */
term term_find_left_recursion(term_store *store, term first);

/* ---- Rewriting (recursion.c). Both take sealed terms, and seal what they make. ---- */

/* Redefines the rules from `first` on so that they match the same texts, with no left recursion. */
void term_remove_left_recursion(term_store *store, term first);
/* What `t` matches without starting by way of the rule, which does not match the empty text. */
term term_without_opening(term_store *store, term t, term rule);
