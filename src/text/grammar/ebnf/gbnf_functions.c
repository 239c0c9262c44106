/* GBNF's functions, such as @json(...), whose arguments are mostly JSON values. */
#include <stdio.h>

#include "base/numeric.h"
#include "text/grammar/ebnf/gbnf_reader.h"
#include "text/grammar/ebnf/lark.h"
#include "text/grammar/schema/schema.h"
#include "text/grammar/term/regex.h"

enum {
    DEPTH_OF_A_GRAMMAR = 250 /* What an embedded grammar takes of TERM_MAX_DEPTH. */
};

typedef enum {
    FIRST_JSON,
    FIRST_TEXT,
    FIRST_GBNF,
} argument_kind;

typedef struct {
    const char *name;
    /* Called with the first argument, if that is JSON. It may read more, and leaves the reader
     * before the ')'. */
    bool (*read)(grammar_reader *in, json_object *first, term *result);
    argument_kind first;
} function;

static bool argument_read(grammar_reader *in, json_object **value)
{
    bool read = reader_read_json(in, value);
    gbnf_skip(in, true);
    return read;
}

static slice text_of(json_object *string)
{
    return (slice){json_object_get_string(string), (size_t)json_object_get_string_len(string)};
}

static bool text_check(grammar_reader *in, json_object *value)
{
    return json_object_is_type(value, json_type_string) || reader_refuse(in, "expected a string");
}

/* ---- Text ---- */

static bool text_read(grammar_reader *in, json_object *first, term *result)
{
    *result = marked_term(in->store, in->index, text_of(first));
    return true;
}

static bool token_read(grammar_reader *in, json_object *first, term *result)
{
    slice text = text_of(first);
    baton_token token = tokenizer_find(in->index->words, text.bytes, text.length);
    if (tokenizer_kind(in->index->words, token) != TOKEN_ADDED)
        return text_read(in, first, result);
    *result = marked_token_term(in->store, token);
    return true;
}

static bool until_read(grammar_reader *in, json_object *first, term *result)
{
    *result = marked_until_term(in->store, in->index, text_of(first));
    return true;
}

static bool without_read(grammar_reader *in, json_object *first, term *result)
{
    term_store *store = in->store;
    size_t from = store->stack_count;
    if (first && !text_check(in, first))
        return false;
    if (first)
        term_push(store, marked_either_term(store, in->index, text_of(first)));
    while (reader_take(in, ",")) {
        json_object *stop = NULL;
        bool read = argument_read(in, &stop) && text_check(in, stop);
        if (read)
            term_push(store, marked_either_term(store, in->index, text_of(stop)));
        json_object_put(stop);
        if (!read)
            return false;
    }
    *result = marked_without_term(store, term_join_choice(store, from));
    return true;
}

static bool budget_read(grammar_reader *in, json_object *first, term *result)
{
    int64_t tokens = json_object_is_type(first, json_type_int) ? json_object_get_int64(first) : -1;
    if (tokens < 0 || !reader_take(in, ","))
        return reader_refuse(in, "expected a count of tokens, a comma and what they are spent on");
    if (!gbnf_read_choice(in, result))
        return false;
    *result = term_budget(in->store, *result, (uint32_t)MIN(tokens, UNBOUNDED));
    return true;
}

static bool unless_read(grammar_reader *in, json_object *first, term *result)
{
    (void)first;
    term start;
    if (!gbnf_read_choice(in, &start))
        return false;
    if (in->store->nodes[start].has_rule || !reader_take(in, ","))
        return reader_refuse(in, "expected a start that names no rule, a comma and what it is for");
    if (!gbnf_read_choice(in, result))
        return false;
    term starts_so = term_then(in->store, start, TERM_ANYTHING);
    *result = term_filter(in->store, *result, term_not(in->store, starts_so));
    return true;
}

/* ---- Other languages ---- */

typedef bool embedding(grammar_reader *in, json_object *source, json_object *options, term *result);

/* An error is that of the field which the options name, and says nothing of the grammar around. */
static bool embedded_read(grammar_reader *in, embedding *compile, json_object *source, term *result)
{
    json_object *options = NULL;
    if (reader_take(in, ",") && !argument_read(in, &options))
        return false;
    bool compiled = compile(in, source, options, result);
    const char *name = json_member_string(options, "name");
    if ((!compiled || in->store->fault) && name)
        snprintf(in->error->field, sizeof in->error->field, "%s", name);
    json_object_put(options);
    return compiled && !in->store->fault;
}

static bool schema_embed(grammar_reader *in, json_object *source, json_object *options,
                         term *result)
{
    return schema_compile(in->store, in->index, source, options, result, in->error);
}

/* The texts that can stand before the closer that the options give. */
static term carried_term(const grammar_reader *in, json_object *options)
{
    json_object *closer = json_member(options, "closer");
    return json_object_is_type(closer, json_type_string)
               ? marked_raw_term(in->store, in->index, text_of(closer))
               : TERM_ANYTHING;
}

/* Applies the options of a text that travels inside something else. `compiled` is passed on. */
static bool text_finish(grammar_reader *in, json_object *options, bool compiled, term *result)
{
    term_store *store = in->store;
    if (!compiled && !json_object_get_boolean(json_member(options, "lenient")))
        return false;
    if (!compiled)
        *result =
            term_both(store, marked_without_term(store, TERM_NOTHING), carried_term(in, options));
    if (json_object_get_boolean(json_member(options, "escaped")))
        *result = term_escaped(store, *result);
    return true;
}

static bool regex_embed(grammar_reader *in, json_object *source, json_object *options, term *result)
{
    term_store *store = in->store;
    slice text = text_of(source);
    bool compiled =
        regex_compile(store, text.bytes, text.length, (regex_options){0}, result, in->error) &&
        (term_is_live(store, *result) ||
         error_invalid(in->error, NULL, "the regular expression matches no text"));
    *result = term_both(store, *result, carried_term(in, options));
    compiled =
        compiled && (term_is_live(store, *result) ||
                     error_invalid(in->error, NULL, "every match holds %s, which would end it",
                                   json_member_string(options, "closer")));
    return text_finish(in, options, compiled, result);
}

static bool lark_embed(grammar_reader *in, json_object *source, json_object *options, term *result)
{
    bool inside =
        json_member(options, "closer") || json_object_get_boolean(json_member(options, "escaped"));
    lark_options own = {inside ? NULL : in->named, json_member_string(options, "closer")};
    bool compiled = lark_compile(in->store, in->index, text_of(source), own, result, in->error);
    return text_finish(in, options, compiled, result);
}

static bool grammar_embed(grammar_reader *in, json_object *source, json_object *options,
                          term *result)
{
    (void)options;
    slice text = text_of(source);
    if (in->store->depth + 2 * DEPTH_OF_A_GRAMMAR > TERM_MAX_DEPTH / 2)
        return term_store_fail(in->store, FAULT_DEPTH);
    in->store->depth += DEPTH_OF_A_GRAMMAR;
    bool compiled =
        gbnf_compile(in->store, in->index, text.bytes, text.length, in->named, result, in->error);
    in->store->depth -= DEPTH_OF_A_GRAMMAR;
    return compiled;
}

static bool json_read(grammar_reader *in, json_object *first, term *result)
{
    return embedded_read(in, schema_embed, first, result);
}

static bool regex_read(grammar_reader *in, json_object *first, term *result)
{
    return embedded_read(in, regex_embed, first, result);
}

static bool grammar_read(grammar_reader *in, json_object *first, term *result)
{
    return embedded_read(in, grammar_embed, first, result);
}

static bool lark_read(grammar_reader *in, json_object *first, term *result)
{
    return embedded_read(in, lark_embed, first, result);
}

static const function functions[] = {
    {"text(", text_read, FIRST_TEXT},     {"token(", token_read, FIRST_TEXT},
    {"until(", until_read, FIRST_TEXT},   {"without(", without_read, FIRST_JSON},
    {"budget(", budget_read, FIRST_JSON}, {"unless(", unless_read, FIRST_GBNF},
    {"json(", json_read, FIRST_JSON},     {"regex(", regex_read, FIRST_TEXT},
    {"gbnf(", grammar_read, FIRST_TEXT},  {"lark(", lark_read, FIRST_TEXT},
};

bool gbnf_read_function(grammar_reader *in, term *result)
{
    const function *row = functions;
    while (row < functions + COUNT_OF(functions) && !reader_take(in, row->name))
        row++;
    if (row == functions + COUNT_OF(functions))
        return reader_refuse(in, "an unknown function");
    json_object *first = NULL;
    gbnf_skip(in, true);
    bool read = row->first == FIRST_GBNF || reader_is_at(in, ")") || argument_read(in, &first);
    read =
        read && (row->first != FIRST_TEXT || text_check(in, first)) && row->read(in, first, result);
    json_object_put(first);
    return read && (reader_take(in, ")") || reader_refuse(in, "expected )"));
}
