/* The escapes of a JSON string whose value must match a term. They are worked out where a reply
 * writes a backslash, so the term itself knows nothing of JSON. */
#include "base/numeric.h"
#include "text/grammar/term/term.h"

enum {
    ASCII_LAST = 0x7F
};

static term hex_term(term_store *store, uint32_t low, uint32_t high)
{
    term digits = term_range(store, '0' + low, '0' + MIN(high, 9), 0);
    if (high < 10)
        return digits;
    low = MAX(low, 10) - 10;
    return term_or(store, digits,
                   term_or(store, term_range(store, 'a' + low, 'a' + high - 10, 0),
                           term_range(store, 'A' + low, 'A' + high - 10, 0)));
}

/* Every escape of the ASCII characters from `low` to `high`, without its backslash. */
static term ascii_escapes_term(term_store *store, uint32_t low, uint32_t high)
{
    static const char names[] = "\"\\/bfnrt", values[] = "\"\\/\b\f\n\r\t";
    size_t from = store->stack_count;
    for (size_t i = 0; names[i]; i++) {
        if ((uint8_t)values[i] >= low && (uint8_t)values[i] <= high)
            term_push(store, term_bytes(store, &names[i], 1));
    }
    term start = term_string(store, "u00");
    for (; low <= high; low = (low | 15) + 1)
        term_push(store, term_sequence(store, start, hex_term(store, low >> 4, low >> 4),
                                       hex_term(store, low & 15, MIN(high, low | 15) & 15)));
    return term_join_choice(store, from);
}

/* Likewise for all other characters. */
static term other_escapes_term(term_store *store)
{
    term u = term_string(store, "u"), zero = hex_term(store, 0, 0), d = hex_term(store, 13, 13);
    term any = hex_term(store, 0, 15), two = term_then(store, any, any);
    term plain = term_or(store, hex_term(store, 1, 12), hex_term(store, 14, 15));
    size_t from = store->stack_count;
    term_push(store, term_sequence(store, zero, zero, hex_term(store, 8, 15), any));
    term_push(store, term_sequence(store, zero, hex_term(store, 1, 15), two));
    term_push(store, term_sequence(store, plain, any, two));
    term_push(store, term_sequence(store, d, hex_term(store, 0, 7), two));
    term_push(store, term_sequence(store, d, hex_term(store, 8, 11), two, term_string(store, "\\u"),
                                   d, hex_term(store, 12, 15), two));
    return term_then(store, u, term_join_choice(store, from));
}

/* The derivative by a byte of the range, if it is the same for all of them. */
static term range_derive(term_store *store, term t, uint32_t low, uint32_t high)
{
    term_edge edge = term_derive(store, t, low);
    term next = edge.next;
    while (next != TERM_NOTHING && edge.high < high) {
        edge = term_derive(store, t, edge.high + 1);
        next = edge.next == next ? next : TERM_NOTHING;
    }
    return next;
}

/* The derivative by a character beyond ASCII, if it is the same for all of them, as in free text.
 * Elsewhere they are not escaped. */
static term other_derive(term_store *store, term t)
{
    /* The first byte, the second byte, and how many follow. */
    static const uint8_t forms[][5] = {
        {0xC2, 0xDF, 0x80, 0xBF, 0}, {0xE0, 0xE0, 0xA0, 0xBF, 1}, {0xE1, 0xEC, 0x80, 0xBF, 1},
        {0xED, 0xED, 0x80, 0x9F, 1}, {0xEE, 0xEF, 0x80, 0xBF, 1}, {0xF0, 0xF0, 0x90, 0xBF, 2},
        {0xF1, 0xF3, 0x80, 0xBF, 2}, {0xF4, 0xF4, 0x80, 0x8F, 2},
    };
    term shared = TERM_NOTHING;
    for (size_t i = 0; i < COUNT_OF(forms); i++) {
        const uint8_t *form = forms[i];
        term next = range_derive(store, range_derive(store, t, form[0], form[1]), form[2], form[3]);
        for (int more = 0; more < form[4]; more++)
            next = range_derive(store, next, 0x80, 0xBF);
        if (next == TERM_NOTHING || (i > 0 && next != shared))
            return TERM_NOTHING;
        shared = next;
    }
    return shared;
}

term term_after_backslash(term_store *store, term t, bool exact)
{
    size_t from = store->stack_count;
    for (uint32_t low = 0, high; low <= ASCII_LAST && !store->fault; low = high + 1) {
        term_edge edge = exact ? (term_edge){term_derive_exactly(store, t, low), low, low}
                               : term_derive(store, t, low);
        high = MIN(edge.high, ASCII_LAST);
        if (edge.next != TERM_NOTHING)
            term_push(store, term_then(store, ascii_escapes_term(store, low, high),
                                       term_escaped(store, edge.next)));
    }
    term next = other_derive(store, t);
    /* Where items must differ, it matters which character it is. */
    if (next != TERM_NOTHING && (!exact || next == term_derive_bytes(store, t, "\xC3\xA9", 2)))
        term_push(store, term_then(store, other_escapes_term(store), term_escaped(store, next)));
    return term_join_choice(store, from);
}
