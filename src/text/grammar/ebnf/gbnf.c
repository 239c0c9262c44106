/* GBNF's rules, literals and classes. */
#include <stdlib.h>

#include "base/numeric.h"
#include "base/utf8.h"
#include "text/grammar/ebnf/gbnf_reader.h"
#include "text/grammar/ebnf/lark.h"
#include "text/grammar/term/regex.h"

void gbnf_skip(grammar_reader *in, bool lines)
{
    while (reader_is_at(in, lines ? " \t#\r\n" : " \t#")) {
        bool comment = *in->at++ == '#';
        while (comment && in->at < in->end && !reader_is_at(in, "\r\n"))
            in->at++;
    }
}

/* ---- Characters ---- */

static bool character_read(grammar_reader *in, uint32_t *point)
{
    static const char names[] = "trn\\\"[]-^", values[] = "\t\r\n\\\"[]-^";
    if (in->at == in->end)
        return reader_refuse(in, "the grammar ends inside a string or a class");
    if (!reader_take(in, "\\")) {
        int32_t decoded;
        in->at += utf8_decode(in->at, (size_t)(in->end - in->at), &decoded);
        *point = (uint32_t)decoded;
        return true;
    }
    if (reader_is_at(in, names)) {
        *point = (uint8_t)values[strchr(names, *in->at++) - names];
        return true;
    }
    int digits = reader_take(in, "x") ? 2 : reader_take(in, "u") ? 4 : reader_take(in, "U") ? 8 : 0;
    return (digits && regex_read_hex(&in->at, in->end, digits, point) &&
            *point <= CODE_POINT_LAST) ||
           reader_refuse(in, "a bad escape");
}

static bool literal_read(grammar_reader *in, term *result)
{
    size_t from = in->store->stack_count;
    while (!reader_take(in, "\"")) {
        uint32_t point = 0;
        if (!character_read(in, &point))
            return false;
        term_push(in->store, point < 0x80
                                 ? term_range(in->store, point, point, 1)
                                 : charset_range_term(in->store, point, point, SPELLING_UTF8));
    }
    *result = term_join_sequence(in->store, from);
    return true;
}

static bool class_read(grammar_reader *in, charset *set)
{
    bool negated = reader_take(in, "^");
    while (!reader_take(in, "]")) {
        uint32_t low = 0, high;
        if (!character_read(in, &low))
            return false;
        high = low;
        if (in->end - in->at > 1 && in->at[1] != ']' && reader_take(in, "-") &&
            !character_read(in, &high))
            return false;
        if (low > high)
            return reader_refuse(in, "a range that runs backwards");
        charset_add(in->store, set, low, high);
    }
    if (negated)
        charset_invert(in->store, set, CODE_POINT_LAST);
    return true;
}

/* ---- Structure ---- */

static bool set_read(grammar_reader *in, term *result)
{
    charset set = {0};
    bool read = class_read(in, &set);
    *result = charset_finish(in->store, &set, SPELLING_UTF8);
    return read;
}

static bool atom_read(grammar_reader *in, term *result)
{
    if (reader_take(in, "\""))
        return literal_read(in, result);
    if (reader_take(in, "["))
        return set_read(in, result);
    if (reader_is_at(in, "<!"))
        return reader_read_tokens(in, reader_take(in, "!"), result);
    if (reader_take(in, "@"))
        return gbnf_read_function(in, result);
    if (reader_take(in, "("))
        return gbnf_read_choice(in, result) &&
               (reader_take(in, ")") || reader_refuse(in, "expected )"));
    if (reader_take(in, ".")) {
        *result = charset_range_term(in->store, 0, CODE_POINT_LAST, SPELLING_UTF8);
        return true;
    }
    slice name = reader_take_name(in);
    if (name.length == 0)
        return reader_refuse(in, "expected a string, a class, a token, a group or a rule's name");
    const named_rule *found = reader_find(in, name);
    *result = found ? found->rule : TERM_NOTHING;
    return true;
}

static bool repeats_read(grammar_reader *in, term *result)
{
    for (gbnf_skip(in, in->depth > 1); reader_is_at(in, "*+?{"); gbnf_skip(in, in->depth > 1)) {
        count_range count = {*in->at == '+', *in->at == '?' ? 1 : UNBOUNDED};
        if (*in->at != '{')
            in->at++;
        else if (!regex_read_counts(&in->at, in->end, true, &count) || count.least > count.most)
            return reader_refuse(in, "expected {n}, {n,} or {n,m} with n at most m");
        *result = term_repeat(in->store, *result, count.least, count.most);
    }
    return true;
}

/* A line that starts with a bar goes on with the rule. */
static bool bar_take(grammar_reader *in)
{
    const char *before = in->at;
    gbnf_skip(in, true);
    if (reader_take(in, "|"))
        return true;
    in->at = before;
    return false;
}

bool gbnf_read_choice(grammar_reader *in, term *result)
{
    term_store *store = in->store;
    if (++in->depth > READER_DEEPEST_GROUP)
        return reader_refuse(in, "groups are nested too deeply");
    size_t choice = store->stack_count;
    do {
        size_t sequence = store->stack_count;
        gbnf_skip(in, true);
        while (in->at < in->end && !reader_is_at(in, "|),\r\n")) {
            if (!atom_read(in, result) || !repeats_read(in, result) || store->fault)
                return false;
            term_push(store, *result);
        }
        term_push(store, term_join_sequence(store, sequence));
    } while (bar_take(in));
    *result = term_join_choice(store, choice);
    in->depth--;
    return true;
}

static bool rule_read(grammar_reader *in)
{
    slice name = reader_take_name(in);
    gbnf_skip(in, false);
    if (name.length == 0 || !reader_take(in, "::="))
        return reader_refuse(in, "expected a rule's name and ::=");
    named_rule *found = reader_find(in, name);
    if (!found)
        return false;
    if (found->body)
        return reader_refuse_name(in, "rule", name, "is defined twice");
    found->body = in->at;
    term rule = found->rule, body;
    if (!gbnf_read_choice(in, &body))
        return false;
    term_define(in->store, rule, body);
    return true;
}

static bool rules_check(grammar_reader *in, term first, term *result)
{
    const named_rule *root = reader_find(in, (slice){"root", 4});
    if (!root || !root->body)
        return error_invalid(in->error, NULL, "the rule \"root\" is not defined");
    for (size_t i = 0; i < in->rule_count; i++) {
        if (!in->rules[i].body)
            return reader_refuse_name(in, "rule", in->rules[i].name, "is not defined");
    }
    term_store_seal(in->store, first);
    term looping = term_find_left_recursion(in->store, first);
    for (size_t i = 0; looping && i < in->rule_count; i++) {
        if (in->rules[i].rule == looping)
            return reader_refuse_name(in, "rule", in->rules[i].name,
                                      "is left-recursive; use * or + instead");
    }
    *result = root->rule;
    return term_is_live(in->store, *result) ||
           reader_refuse_name(in, "rule", root->name, "matches no text");
}

/* Lark comes in GBNF's place from vLLM's clients, and from llama-server's after "%llguidance". No
 * GBNF starts as it does. */
static bool is_lark(grammar_reader ahead)
{
    gbnf_skip(&ahead, true);
    if (reader_take_name(&ahead).length == 0)
        return reader_is_at(&ahead, "%?!") || reader_take(&ahead, "//");
    gbnf_skip(&ahead, false);
    return reader_is_at(&ahead, ":.[{") && !reader_take(&ahead, "::") && !reader_take(&ahead, ":=");
}

bool gbnf_compile(term_store *store, const token_index *index, const char *text, size_t length,
                  charset *named, term *result, baton_error *error)
{
    const char *start = text + utf8_bom_length(text, length);
    grammar_reader in = {store, index, named, start, start, text + length, .error = error};
    if (is_lark(in))
        return lark_compile(store, index, (slice){text, length}, (lark_options){.named = named},
                            result, error);
    term first = (term)store->count;
    bool read = true;
    *result = TERM_NOTHING;
    for (gbnf_skip(&in, true); read && in.at < in.end; gbnf_skip(&in, true))
        read = rule_read(&in);
    read = read && rules_check(&in, first, result);
    free(in.rules);
    return read || store->fault;
}
