/* The right-hand sides of Lark's rules and terminals. */
#include "text/grammar/ebnf/lark_compiler.h"
#include "text/grammar/schema/schema.h"
#include "text/grammar/term/regex.h"

static bool choice_read(lark_compiler *c, lark_body body, term *result);

static void layout_skip(lark_compiler *c)
{
    lark_skip(&c->in, c->brackets > 0);
}

/* ---- Terminals within rules ---- */

term lark_greedy_term(term_store *store, term terminal)
{
    count_range length = store->nodes[terminal].length;
    if (term_is_nullable(store, terminal))
        terminal = term_except(store, terminal, TERM_EMPTY);
    return length.least == length.most ? terminal : term_greedy(store, terminal);
}

static term after_skip(const lark_compiler *c, term t)
{
    return term_then(c->in.store, term_optional(c->in.store, c->skip), t);
}

/* Where something is ignored, that is what keeps two words apart, so a terminal takes all it can.
 * Elsewhere it may end at any match, since nothing else could end it. */
static term lexeme_term(const lark_compiler *c, term terminal)
{
    term_store *store = c->in.store;
    if (term_is_live(store, term_except(store, terminal, c->carried)))
        terminal = term_both(store, terminal, c->carried);
    if (c->skip == TERM_NOTHING)
        return terminal;
    term lexeme = after_skip(c, lark_greedy_term(store, terminal));
    return term_is_nullable(store, terminal) ? term_optional(store, lexeme) : lexeme;
}

/* ---- Names ---- */

static bool terminal_read(lark_compiler *c, size_t at, lark_body body, term *result)
{
    grammar_reader *in = &c->in;
    lark_terminal *terminal = &c->terminals[at];
    if (terminal->open)
        return reader_refuse_name(in, "terminal", in->rules[at].name,
                                  "holds itself, which only a rule can");
    if (!terminal->known[body]) {
        const char *use = in->at;
        uint32_t brackets = c->brackets;
        in->at = in->rules[at].body;
        c->brackets = 0;
        terminal->open = true;
        /* An import's body is the name that it imports. */
        slice imported = lark_take_name(in);
        if (imported.length > 0)
            lark_common_term(in->store, imported, &terminal->terms[body]);
        else if (!lark_read_definition(c, body, &terminal->terms[body]))
            return false;
        terminal->open = false;
        terminal->known[body] = true;
        c->brackets = brackets;
        in->at = use;
    }
    *result = terminal->terms[body];
    return true;
}

static bool template_is_next(grammar_reader ahead)
{
    if (!reader_take(&ahead, "{"))
        return reader_take(&ahead, "::");
    lark_skip(&ahead, false);
    return !reader_is_at(&ahead, ",0123456789");
}

static bool name_read(lark_compiler *c, lark_body body, term *result)
{
    grammar_reader *in = &c->in;
    slice name = lark_take_name(in);
    if (name.length == 0)
        return reader_refuse(in, "expected a string, a regular expression, a group or a name");
    if (template_is_next(*in))
        return reader_refuse(in, "templates and parameters are not supported");
    const named_rule *found = reader_find(in, name);
    if (!found)
        return false;
    if (!found->body)
        return reader_refuse_name(in, "name", name, "is not defined");
    if (lark_is_terminal(name))
        return terminal_read(c, (size_t)(found - in->rules), body, result);
    *result = found->rule;
    return body == BODY_RULE ||
           reader_refuse_name(in, "rule", name, "cannot be part of a terminal");
}

/* ---- Atoms ---- */

static bool group_read(lark_compiler *c, lark_body body, term *result)
{
    bool optional = *c->in.at++ == '[';
    c->brackets++;
    if (!choice_read(c, body, result))
        return false;
    c->brackets--;
    *result = optional ? term_optional(c->in.store, *result) : *result;
    return reader_take(&c->in, optional ? "]" : ")") ||
           reader_refuse(&c->in, optional ? "expected ]" : "expected )");
}

static bool json_read(grammar_reader *in, term *result)
{
    grammar_reader opening = *in;
    json_object *schema = NULL;
    baton_error cause;
    bool read = reader_read_json(in, &schema) &&
                (schema_compile(in->store, in->index, schema, NULL, result, &cause) ||
                 reader_refuse(&opening, cause.message));
    json_object_put(schema);
    return read;
}

/* What only a rule can hold, other than a rule. */
static bool embedded_read(lark_compiler *c, lark_body body, term *result)
{
    grammar_reader *in = &c->in;
    bool is_token = reader_is_at(in, "<");
    if (body != BODY_RULE)
        return reader_refuse(in, "a terminal can hold no token and no other grammar");
    if (is_token && !in->named)
        return reader_refuse(in, "a token, which a tool's text cannot hold");
    if (!is_token && !reader_take(in, "%json"))
        return reader_refuse(in, "of other grammars, only %json is supported");
    if (!(is_token ? reader_read_tokens(in, false, result) : json_read(in, result)))
        return false;
    *result = after_skip(c, *result);
    return true;
}

static bool atom_read(lark_compiler *c, lark_body body, term *result);

static bool negation_read(lark_compiler *c, lark_body body, term *result)
{
    term_store *store = c->in.store;
    layout_skip(c);
    if (reader_is_at(&c->in, "~"))
        return reader_refuse(&c->in, "expected what to negate");
    if (!atom_read(c, body == BODY_NEGATED ? BODY_TERMINAL : BODY_NEGATED, result))
        return false;
    *result = term_except(store, marked_without_term(store, TERM_NOTHING), *result);
    return true;
}

static bool atom_read(lark_compiler *c, lark_body body, term *result)
{
    grammar_reader *in = &c->in;
    grammar_reader ahead = *in;
    slice name = lark_take_name(&ahead);
    if (reader_is_at(in, "(["))
        return group_read(c, body, result);
    if (reader_is_at(in, "<%@"))
        return embedded_read(c, body, result);
    if (name.length > 0 && !lark_is_terminal(name))
        return name_read(c, body, result);
    lark_body own = body == BODY_RULE ? BODY_TERMINAL : body;
    bool read = reader_take(in, "\"")  ? lark_read_string(in, result)
                : reader_take(in, "/") ? lark_read_regex(in, own, result)
                : reader_take(in, "~") ? negation_read(c, own, result)
                                       : name_read(c, own, result);
    if (read && body == BODY_RULE)
        *result = lexeme_term(c, *result);
    return read;
}

/* ---- Repeats, sequences and choices ---- */

/* False if there is none. It skips the layout on both sides. */
static bool number_take(grammar_reader *in, uint32_t *number)
{
    lark_skip(in, false);
    bool found = regex_read_count(&in->at, in->end, number);
    lark_skip(in, false);
    return found;
}

/* Leaves `count` alone if no repeat is next. */
static bool counts_read(grammar_reader *in, count_range *count)
{
    grammar_reader ahead = *in;
    bool sound = true;
    if (reader_is_at(in, "*+?")) {
        *count = (count_range){*in->at == '+', *in->at == '?' ? 1 : UNBOUNDED};
        in->at++;
    } else if (reader_take(&ahead, "~") && number_take(&ahead, &count->least)) {
        in->at = ahead.at;
        count->most = count->least;
        sound = !reader_take(in, "..") || number_take(in, &count->most);
    } else if (reader_take(in, "{")) {
        *count = (count_range){0, UNBOUNDED};
        sound = number_take(in, &count->least);
        if (reader_take(in, ","))
            sound |= number_take(in, &count->most);
        else
            count->most = count->least;
        sound = sound && reader_take(in, "}");
    }
    return (sound && count->least <= count->most) ||
           reader_refuse(in, "expected ~n, ~n..m, {n}, {n,} or {n,m} with n at most m");
}

static bool sequence_read(lark_compiler *c, lark_body body, term *result)
{
    grammar_reader *in = &c->in;
    size_t from = in->store->stack_count;
    for (layout_skip(c); in->at < in->end && !reader_is_at(in, "|&)],-\n"); layout_skip(c)) {
        count_range count = {1, 1};
        if (!atom_read(c, body, result) || in->store->fault)
            return false;
        layout_skip(c);
        if (!counts_read(in, &count))
            return false;
        term_push(in->store, term_repeat(in->store, *result, count.least, count.most));
    }
    *result = term_join_sequence(in->store, from);
    return true;
}

/* An alias only names a node of the tree, which nobody builds here. */
static bool alternative_read(lark_compiler *c, lark_body body, term *result)
{
    grammar_reader *in = &c->in;
    if (!sequence_read(c, body, result))
        return false;
    for (term other; reader_take(in, "&"); *result = term_both(in->store, *result, other)) {
        if (body == BODY_RULE)
            return reader_refuse(in, "only a terminal can hold &");
        if (!sequence_read(c, body, &other))
            return false;
    }
    if (!reader_take(in, "->"))
        return true;
    layout_skip(c);
    bool named = lark_take_name(in).length > 0;
    layout_skip(c);
    return named || reader_refuse(in, "expected an alias");
}

static bool choice_read(lark_compiler *c, lark_body body, term *result)
{
    grammar_reader *in = &c->in;
    if (++in->depth > READER_DEEPEST_GROUP)
        return reader_refuse(in, "groups and terminals are nested too deeply");
    size_t from = in->store->stack_count;
    do {
        if (!alternative_read(c, body, result))
            return false;
        term_push(in->store, *result);
    } while (lark_take_bar(in));
    *result = term_join_choice(in->store, from);
    in->depth--;
    return true;
}

bool lark_read_body(lark_compiler *c, lark_body body, term *result)
{
    return choice_read(c, body, result) && (c->in.at == c->in.end || reader_is_at(&c->in, "\n") ||
                                            reader_refuse(&c->in, "expected the end of the line"));
}

/* ---- Definitions ---- */

/* After the '['. `*suffix` gets what follows the body of a lazy rule. Captures change no text. */
static bool options_read(lark_compiler *c, term *suffix, bool *lazy)
{
    grammar_reader *in = &c->in;
    do {
        lark_skip(in, false);
        slice name = lark_take_name(in);
        bool has_suffix = slice_is(name, "suffix");
        *lazy |= has_suffix || slice_is(name, "lazy");
        if (!has_suffix && !slice_is(name, "lazy") && !slice_is(name, "capture") &&
            !slice_is(name, "stop_capture"))
            return reader_refuse_name(in, "option", name, "is not supported; lazy and suffix are");
        term value = TERM_EMPTY;
        lark_skip(in, false);
        if (reader_take(in, "=") && !sequence_read(c, BODY_TERMINAL, &value))
            return false;
        *suffix = has_suffix ? value : *suffix;
    } while (reader_take(in, ","));
    return reader_take(in, "]") || reader_refuse(in, "expected ]");
}

bool lark_read_definition(lark_compiler *c, lark_body body, term *result)
{
    grammar_reader *in = &c->in;
    term_store *store = in->store;
    term suffix = TERM_EMPTY;
    bool lazy = false;
    uint32_t priority; /* It chooses among the parses of a text, and allows no other. */
    lark_skip(in, false);
    if (reader_take(in, ".")) {
        in->at += reader_is_at(in, "+-");
        if (!number_take(in, &priority))
            return reader_refuse(in, "expected a priority");
    }
    if (body == BODY_RULE && reader_take(in, "[") && !options_read(c, &suffix, &lazy))
        return false;
    lark_skip(in, false);
    if (reader_is_at(in, "{") || reader_take(in, "::"))
        return reader_refuse(in, "templates and parameters are not supported");
    if (!reader_take(in, ":"))
        return reader_refuse(in, "expected a colon");
    if (!lark_read_body(c, lazy ? BODY_TERMINAL : body, result))
        return false;
    if (lazy) {
        term whole = term_then(store, *result, suffix);
        term longer =
            term_sequence(store, whole, term_range(store, 0, SYMBOL_LAST, 0), TERM_ANYTHING);
        *result = lexeme_term(c, term_except(store, whole, longer));
    }
    return true;
}
