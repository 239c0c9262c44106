#include "text/grammar/grammar.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "base/utf8.h"
#include "text/grammar/ebnf/gbnf.h"
#include "text/grammar/ebnf/lark.h"
#include "text/grammar/schema/schema.h"
#include "text/grammar/term/regex.h"
#include "text/grammar/tokens/automaton.h"

/* In steps, which take some tens of nanoseconds each. */
enum {
    COMPILE_CREDIT = 30000000,
    TOKEN_CREDIT = 200000,
    SAVED_CREDIT = 5000000,
    GUESS_CREDIT = 50000,
};

enum {
    COLLECT_AFTER_TERMS = 1 << 18,
    LONGEST_FORCED = 64, /* Bytes that are looked at for one token. */
};

struct grammar {
    term_store store;
    automaton machine;
    term root;
    term first_derived; /* Compiling made the terms before this. */
    size_t collect_at;  /* A count of terms. */
};

/* ---- Compiling ---- */

static bool fault_report(term_fault fault, const char *field, const char *work, baton_error *error)
{
    if (fault == FAULT_REFUSED)
        return false; /* The monitor has said why. */
    if (fault == FAULT_MEMORY)
        return error_no_memory(error);
    const char *cause = fault == FAULT_SIZE    ? "is too large"
                        : fault == FAULT_DEPTH ? "is nested too deeply"
                                               : work;
    return error_invalid(error, field, "%s %s; simplify it", field, cause);
}

static bool source_compile(grammar *rules, const baton_grammar *source, baton_error *error)
{
    term_store *store = &rules->store;
    const token_index *index = rules->machine.index;
    const char *text = source->text ? source->text : "";
    size_t length = source->text ? source->length : 0;
    if (length > GRAMMAR_MAX_BYTES)
        return error_invalid(error, NULL, "it has %zu bytes, but may have %d MiB", length,
                             GRAMMAR_MAX_BYTES >> 20);
    if (utf8_valid_length(text, length) < length)
        return error_invalid(error, NULL, "it is not valid UTF-8");
    if (source->kind == BATON_GRAMMAR_GBNF)
        return gbnf_compile(store, index, text, length, &rules->machine.named, &rules->root, error);
    if (source->kind == BATON_GRAMMAR_LARK)
        return lark_compile(store, index, (slice){text, length},
                            (lark_options){.named = &rules->machine.named}, &rules->root, error);
    if (source->kind == BATON_GRAMMAR_REGEX)
        return regex_compile(store, text, length, (regex_options){0}, &rules->root, error) &&
               (term_is_live(store, rules->root) ||
                error_invalid(error, NULL, "the regular expression matches no text"));
    if (source->kind != BATON_GRAMMAR_JSON_SCHEMA)
        return error_invalid(error, NULL, "its kind is unknown");
    json_object *schema = NULL;
    bool compiled = json_parse(text, length, &schema, error) &&
                    schema_compile(store, index, schema, NULL, &rules->root, error);
    json_object_put(schema);
    error->field[0] = '\0';
    return compiled;
}

grammar *grammar_compile(const baton_grammar *source, const token_index *index, baton_error *error)
{
    return grammar_compile_while((baton_monitor){0}, source, index, error);
}

grammar *grammar_compile_while(baton_monitor monitor, const baton_grammar *source,
                               const token_index *index, baton_error *error)
{
    grammar *rules = calloc(1, sizeof *rules);
    if (!rules) {
        error_no_memory(error);
        return NULL;
    }
    rules->machine = (automaton){.store = &rules->store, .index = index};
    term_store_init(&rules->store, COMPILE_CREDIT);
    rules->store.monitor = monitor;
    rules->store.refusal = error;
    baton_error cause = {0};
    if (!rules->store.fault && source_compile(rules, source, &cause) && !rules->store.fault) {
        charset_tidy(&rules->machine.named);
        rules->store.monitor = (baton_monitor){0};
        rules->store.credit = SAVED_CREDIT;
        rules->first_derived = (term)rules->store.count;
        rules->collect_at = rules->store.count + COLLECT_AFTER_TERMS;
        return rules;
    }
    const char *field = cause.field[0] ? cause.field : "grammar";
    if (rules->store.fault)
        fault_report(rules->store.fault, field, "takes too long to compile", error);
    else
        error_fill(error, cause.status, field, "%s: %s", field, cause.message);
    grammar_free(rules);
    return NULL;
}

void grammar_free(grammar *rules)
{
    if (!rules)
        return;
    automaton_free(&rules->machine);
    term_store_free(&rules->store);
    free(rules);
}

/* ---- Matching ---- */

bool grammar_is_sound(const grammar *rules, baton_error *error)
{
    return !rules->store.fault ||
           fault_report(rules->store.fault, "grammar",
                        "is too ambiguous to follow without holding up other requests", error);
}

/* How many symbols can come next: 0, 1, or 2 for more. `*only` is one of them. */
static uint32_t symbols_count(term_store *store, term t, uint32_t enough, uint32_t *only)
{
    uint32_t count = 0;
    for (term_edge edge = {.high = 0}; count < enough && !store->fault; edge.high++) {
        *only = count ? *only : edge.high;
        edge = term_derive(store, t, edge.high);
        if (term_is_live(store, edge.next))
            count += edge.high > *only ? 2 : 1;
        if (edge.high == SYMBOL_LAST)
            break;
    }
    return count;
}

static void cursor_move(grammar *rules, grammar_cursor *at, term rest, baton_token previous)
{
    uint32_t symbol = 0;
    at->rest = rest;
    at->drops_space = tokenizer_adds_space_after(rules->machine.index->words, previous);
    at->complete = term_is_nullable(&rules->store, rest);
    at->finished = at->complete && symbols_count(&rules->store, rest, 1, &symbol) == 0;
}

grammar_cursor grammar_start(grammar *rules, baton_token previous)
{
    grammar_cursor at = {0};
    cursor_move(rules, &at, rules->root, previous);
    return at;
}

const uint64_t *grammar_mask(grammar *rules, grammar_cursor at, baton_error *error)
{
    rules->store.credit = MIN(rules->store.credit + TOKEN_CREDIT, SAVED_CREDIT);
    const uint64_t *mask = automaton_mask(&rules->machine, at.rest, at.drops_space);
    return grammar_is_sound(rules, error) ? mask : NULL;
}

bool grammar_advance(grammar *rules, grammar_cursor *at, baton_token token)
{
    term_store *store = &rules->store;
    grammar_cursor next = *at;
    term rest = automaton_step(&rules->machine, at->rest, token, at->drops_space);
    if (rest == TERM_NOTHING)
        return false;
    if (store->nodes[rest].in_budget)
        rest = term_expire(store, rest, ++next.budget_spent);
    cursor_move(rules, &next, rest, token);
    if (!store->fault)
        *at = next;
    return !store->fault;
}

void grammar_collect(grammar *rules, grammar_cursor *cursors, size_t count)
{
    if (rules->store.count < rules->collect_at || rules->store.fault)
        return;
    term *roots[BATON_MAX_BATCH_CHOICES];
    for (size_t i = 0; i < count; i++)
        roots[i] = &cursors[i].rest;
    automaton_forget(&rules->machine);
    term_store_collect(&rules->store, rules->first_derived, roots, count);
    rules->collect_at = rules->store.count + COLLECT_AFTER_TERMS;
}

/* ---- Guesses. Nothing that was worked out under a fault is kept, so it can be lifted. ---- */

static int64_t guess_begin(grammar *rules)
{
    int64_t credit = rules->store.credit;
    rules->store.credit = GUESS_CREDIT;
    return credit;
}

static void guess_end(grammar *rules, int64_t credit)
{
    rules->store.credit = credit;
    rules->store.fault = FAULT_NONE;
}

uint32_t grammar_count_allowed(grammar *rules, grammar_cursor at, const baton_token *tokens,
                               uint32_t count)
{
    if (rules->store.fault)
        return 0;
    int64_t credit = guess_begin(rules);
    uint32_t allowed = 0;
    while (allowed < count && !at.finished && grammar_advance(rules, &at, tokens[allowed]))
        allowed++;
    guess_end(rules, credit);
    return allowed;
}

static baton_token token_forced(grammar *rules, grammar_cursor at)
{
    term_store *store = &rules->store;
    const token_index *index = rules->machine.index;
    char text[LONGEST_FORCED];
    size_t length = 0;
    uint32_t symbol = 0;
    for (term t = at.rest; length < sizeof text && !term_is_nullable(store, t) &&
                           symbols_count(store, t, 2, &symbol) == 1;
         t = term_derive(store, t, symbol).next) {
        if (symbol >= SYMBOL_FIRST_TOKEN && length == 0)
            return (baton_token)(symbol - SYMBOL_FIRST_TOKEN);
        if (symbol >= SYMBOL_FIRST_TOKEN)
            break;
        text[length++] = (char)symbol;
    }
    size_t plain_length, other_length;
    baton_token plain = token_trie_match(&index->plain, text, length, &plain_length);
    baton_token other = token_trie_match(&index->other, text, length, &other_length);
    return plain_length > other_length ? plain : other;
}

uint32_t grammar_forced(grammar *rules, grammar_cursor at, baton_token *tokens, uint32_t most)
{
    if (rules->store.fault)
        return 0;
    int64_t credit = guess_begin(rules);
    uint32_t count = 0;
    for (; count < most; count++) {
        baton_token token = token_forced(rules, at);
        if (!grammar_advance(rules, &at, token))
            break;
        tokens[count] = token;
    }
    guess_end(rules, credit);
    return count;
}
