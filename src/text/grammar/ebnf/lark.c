/* A Lark grammar's definitions and directives. */
#include "text/grammar/ebnf/lark.h"

#include <stdlib.h>

#include "base/utf8.h"
#include "text/grammar/ebnf/lark_compiler.h"

/* What the first pass finds, beside the names. */
typedef struct {
    const char **ignored; /* The bodies of %ignore. */
    size_t ignored_count, ignored_capacity;
    bool ignore_once;
} directives;

/* ---- The first pass ---- */

/* Takes what can hide a bracket or a comment's mark, or else one byte. */
static bool piece_skip(grammar_reader *in, ptrdiff_t *brackets)
{
    *brackets += reader_is_at(in, "([{") - reader_is_at(in, ")]}");
    char first = *in->at++;
    while (first == '<' && in->at < in->end && !reader_is_at(in, "> \t\n"))
        in->at++;
    return (first != '"' && first != '/') || lark_take_literal(in, first).bytes ||
           reader_refuse(in, first == '"' ? "a string that is not closed"
                                          : "a regular expression that is not closed");
}

static bool body_skip(grammar_reader *in)
{
    grammar_reader opening = *in;
    ptrdiff_t brackets = 0;
    do {
        for (lark_skip(in, brackets > 0); in->at < in->end && *in->at != '\n';
             lark_skip(in, brackets > 0)) {
            if (!piece_skip(in, &brackets))
                return false;
        }
    } while (lark_take_bar(in));
    return brackets <= 0 || reader_refuse(&opening, "a group is not closed");
}

static bool name_define(grammar_reader *in, slice name, const char *body)
{
    named_rule *found = reader_find(in, name);
    if (!found)
        return false;
    if (found->body)
        return reader_refuse_name(in, "name", name, "is defined twice");
    found->body = body;
    return true;
}

/* One name, perhaps with an alias. */
static bool imported_read(grammar_reader *in)
{
    term unused;
    lark_skip(in, true);
    slice name = lark_take_name(in), alias = name;
    if (!lark_common_term(in->store, name, &unused))
        return reader_refuse_name(in, "terminal", name, "is not in common");
    lark_skip(in, false);
    if (reader_take(in, "->")) {
        lark_skip(in, false);
        alias = lark_take_name(in);
        lark_skip(in, false);
    }
    return (lark_is_terminal(alias) || reader_refuse(in, "expected an alias in capitals")) &&
           name_define(in, alias, name.bytes);
}

static bool import_read(grammar_reader *in)
{
    lark_skip(in, false);
    slice module = lark_take_name(in);
    if (!slice_is(module, "common"))
        return reader_refuse_name(in, "module", module, "cannot be imported; only common can");
    lark_skip(in, false);
    if (reader_take(in, "."))
        return imported_read(in);
    if (!reader_take(in, "("))
        return reader_refuse(in, "expected a dot and a name, or names in parentheses");
    do {
        if (!imported_read(in))
            return false;
    } while (reader_take(in, ","));
    lark_skip(in, true);
    return reader_take(in, ")") || reader_refuse(in, "expected )");
}

/* llguidance's other options only allow more, or say how to cut tokens. */
static bool options_read(grammar_reader *in, directives *found)
{
    json_object *options = NULL;
    bool read = reader_read_json(in, &options);
    json_object *once = json_member(options, "ignore_once");
    found->ignore_once = once ? json_object_get_boolean(once) : found->ignore_once;
    json_object_put(options);
    return read;
}

static bool directive_read(grammar_reader *in, directives *found)
{
    slice name = lark_take_name(in);
    if (slice_is(name, "import"))
        return import_read(in);
    if (slice_is(name, "llguidance"))
        return options_read(in, found);
    if (!slice_is(name, "ignore"))
        return reader_refuse_name(in, "directive", name, "is not supported");
    if (!array_reserve(&found->ignored, &found->ignored_capacity, found->ignored_count + 1,
                       sizeof *found->ignored))
        return term_store_fail(in->store, FAULT_MEMORY);
    found->ignored[found->ignored_count++] = in->at;
    return body_skip(in);
}

static bool statement_read(grammar_reader *in, directives *found)
{
    if (reader_take(in, "%"))
        return directive_read(in, found);
    /* These only shape the tree. */
    reader_take(in, "!");
    reader_take(in, "?");
    slice name = lark_take_name(in);
    if (name.length == 0)
        return reader_refuse(in, "expected a rule, a terminal or a directive");
    return name_define(in, name, in->at) && body_skip(in);
}

/* ---- The second ---- */

static bool skip_define(lark_compiler *c, const directives *found)
{
    term_store *store = c->in.store;
    size_t from = store->stack_count;
    for (size_t i = 0; i < found->ignored_count; i++) {
        term ignored;
        c->in.at = found->ignored[i];
        if (!lark_read_body(c, BODY_TERMINAL, &ignored))
            return false;
        term_push(store, lark_greedy_term(store, ignored));
    }
    term any = term_join_choice(store, from);
    if (any != TERM_NOTHING) {
        c->skip = term_rule(store);
        term_define(store, c->skip, term_repeat(store, any, 1, found->ignore_once ? 1 : UNBOUNDED));
    }
    return true;
}

static bool rules_define(lark_compiler *c)
{
    grammar_reader *in = &c->in;
    for (size_t i = 0; i < in->rule_count; i++) {
        term body;
        if (lark_is_terminal(in->rules[i].name))
            continue;
        in->at = in->rules[i].body;
        if (!lark_read_definition(c, BODY_RULE, &body))
            return false;
        term_define(in->store, in->rules[i].rule, body);
    }
    return true;
}

static bool grammar_read(lark_compiler *c, directives *found, const char *closer, term *result)
{
    grammar_reader *in = &c->in;
    term_store *store = in->store;
    term first = (term)store->count;
    for (lark_skip(in, true); in->at < in->end; lark_skip(in, true)) {
        if (!statement_read(in, found))
            return false;
    }
    const named_rule *known = reader_find(in, (slice){"start", 5});
    if (!known || !known->body)
        return error_invalid(in->error, NULL, "the rule \"start\" is not defined");
    named_rule start = *known;
    c->terminals = calloc(in->rule_count, sizeof *c->terminals);
    if (!c->terminals)
        return term_store_fail(store, FAULT_MEMORY);
    if (!skip_define(c, found) || !rules_define(c))
        return false;
    term_store_seal(store, first);
    term_remove_left_recursion(store, first);
    /* As in llguidance, nothing is ignored before the first terminal or after the last. */
    term whole = c->skip ? term_without_opening(store, start.rule, c->skip) : start.rule;
    *result = term_filter(store, whole, c->carried);
    if (term_is_live(store, *result))
        return true;
    baton_error cause;
    error_fill(&cause, BATON_ERROR_INVALID, NULL, "matches no text%s%.80s",
               closer ? " without " : "", closer ? closer : "");
    return reader_refuse_name(in, "rule", start.name, cause.message);
}

bool lark_compile(term_store *store, const token_index *index, slice text, lark_options options,
                  term *result, baton_error *error)
{
    const char *start = text.bytes + utf8_bom_length(text.bytes, text.length);
    lark_compiler c = {
        .in = {store, index, options.named, start, start, text.bytes + text.length, .error = error},
        .carried = TERM_ANYTHING,
    };
    if (options.closer)
        c.carried = marked_raw_term(store, index, slice_of_string(options.closer));
    directives found = {0};
    size_t from = store->stack_count;
    *result = TERM_NOTHING;
    bool read = grammar_read(&c, &found, options.closer, result);
    store->stack_count = from;
    free(found.ignored);
    free(c.terminals);
    free(c.in.rules);
    return read || store->fault;
}
