#include "text/grammar/tokens/marked.h"

#include <ctype.h>

#include "text/grammar/term/charset.h"

term marked_token_term(term_store *store, baton_token token)
{
    uint32_t symbol = SYMBOL_FIRST_TOKEN + (uint32_t)token;
    return term_range(store, symbol, symbol, 1);
}

term marked_term(term_store *store, const token_index *index, slice text)
{
    size_t from = store->stack_count;
    for (size_t at = 0, length; at < text.length && !store->fault; at += length ? length : 1) {
        baton_token token =
            token_trie_match(&index->control, text.bytes + at, text.length - at, &length);
        term_push(store,
                  length ? marked_token_term(store, token) : term_bytes(store, text.bytes + at, 1));
    }
    return term_join_sequence(store, from);
}

term marked_either_term(term_store *store, const token_index *index, slice text)
{
    return term_or(store, marked_term(store, index, text),
                   term_bytes(store, text.bytes, text.length));
}

static term characters_term(term_store *store)
{
    return term_repeat(store, charset_range_term(store, 0, CODE_POINT_LAST, SPELLING_UTF8), 0,
                       UNBOUNDED);
}

term marked_without_term(term_store *store, term stops)
{
    return term_except(store, characters_term(store),
                       term_sequence(store, TERM_ANYTHING, stops, TERM_ANYTHING));
}

term marked_raw_term(term_store *store, const token_index *index, slice closer)
{
    while (closer.length > 1 && isspace((uint8_t)closer.bytes[closer.length - 1]))
        closer.length--;
    while (closer.length > 1 && isspace((uint8_t)*closer.bytes))
        closer = (slice){closer.bytes + 1, closer.length - 1};
    return marked_without_term(store, closer.length ? marked_either_term(store, index, closer)
                                                    : TERM_NOTHING);
}

term marked_until_term(term_store *store, const token_index *index, slice text)
{
    term ends_so = term_then(store, characters_term(store), marked_term(store, index, text));
    term goes_on = term_sequence(store, TERM_ANYTHING, marked_either_term(store, index, text),
                                 term_range(store, 0, SYMBOL_LAST, 0), TERM_ANYTHING);
    return term_except(store, ends_so, goes_on);
}
