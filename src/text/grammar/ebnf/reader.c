#include "text/grammar/ebnf/reader.h"

#include <ctype.h>

#include "base/numeric.h"

enum {
    LONGEST_QUOTED_NAME = 80
};

void reader_fill_error(const grammar_reader *in, const char *cause)
{
    size_t line = 1, column = 1;
    for (const char *at = in->start; at < in->at; at++) {
        line += *at == '\n';
        column = *at == '\n' ? 1 : column + ((*at & 0xC0) != 0x80);
    }
    error_fill(in->error, BATON_ERROR_INVALID, NULL, "line %zu, column %zu: %s", line, column,
               cause);
}

void reader_blame_name(grammar_reader *in, const char *noun, slice name, const char *cause)
{
    baton_error message;
    error_fill(&message, BATON_ERROR_INVALID, NULL, "the %s \"%.*s\" %s", noun,
               (int)MIN(name.length, LONGEST_QUOTED_NAME), name.bytes, cause);
    in->at = name.bytes;
    reader_fill_error(in, message.message);
}

bool reader_take(grammar_reader *in, const char *text)
{
    size_t length = strlen(text);
    bool found = (size_t)(in->end - in->at) >= length && memcmp(in->at, text, length) == 0;
    in->at += found ? length : 0;
    return found;
}

bool reader_is_at(const grammar_reader *in, const char *bytes)
{
    return in->at < in->end && *in->at && strchr(bytes, *in->at);
}

slice reader_take_name(grammar_reader *in)
{
    const char *first = in->at;
    while (in->at < in->end && (isalnum((uint8_t)*in->at) || reader_is_at(in, "-_")))
        in->at++;
    return (slice){first, (size_t)(in->at - first)};
}

named_rule *reader_find(grammar_reader *in, slice name)
{
    if (!term_store_charge(in->store, in->rule_count / 16))
        return NULL;
    for (size_t i = in->rule_count; i-- > 0;) {
        slice known = in->rules[i].name;
        if (known.length == name.length && memcmp(known.bytes, name.bytes, name.length) == 0)
            return &in->rules[i];
    }
    if (!array_reserve(&in->rules, &in->rule_capacity, in->rule_count + 1, sizeof *in->rules)) {
        term_store_fail(in->store, FAULT_MEMORY);
        return NULL;
    }
    in->rules[in->rule_count] = (named_rule){name, NULL, term_rule(in->store)};
    return &in->rules[in->rule_count++];
}

static size_t json_length(const char *at, const char *end)
{
    const char *first = at;
    bool in_string = false;
    for (ptrdiff_t depth = 0; at < end; at++) {
        if (in_string && *at == '\\' && at + 1 < end)
            at++;
        else if (*at == '"')
            in_string = !in_string;
        else if (in_string)
            continue;
        else if (*at == ')' || (*at == ',' && depth == 0))
            break;
        else if (*at == '{' || *at == '[')
            depth++;
        else if ((*at == '}' || *at == ']') && --depth == 0)
            return (size_t)(at + 1 - first);
    }
    return (size_t)(at - first);
}

bool reader_read_json(grammar_reader *in, json_object **value)
{
    size_t length = json_length(in->at, in->end);
    baton_error cause;
    if (!json_parse(in->at, length, value, &cause))
        return reader_refuse(in, cause.message);
    in->at += length;
    return true;
}

/* ---- Tokens ---- */

static bool id_read(grammar_reader *in, uint32_t *id)
{
    const char *first = in->at;
    for (*id = 0; reader_is_at(in, "0123456789") && *id < in->index->size; in->at++)
        *id = *id * 10 + (uint32_t)(*in->at - '0');
    return (in->at > first && *id < in->index->size) ||
           reader_refuse(in, "expected the id of a token in the vocabulary");
}

static bool ids_read(grammar_reader *in, charset *ids)
{
    do {
        uint32_t low, high;
        if (!id_read(in, &low))
            return false;
        high = low;
        if (reader_take(in, "-") && !id_read(in, &high))
            return false;
        if (low > high)
            return reader_refuse(in, "a range that runs backwards");
        charset_add(in->store, ids, low, high);
    } while (reader_take(in, ","));
    return reader_take(in, "]>") || reader_refuse(in, "expected ]>");
}

static bool tokens_read(grammar_reader *in, charset *ids)
{
    if (reader_take(in, "<["))
        return ids_read(in, ids);
    const char *close = memchr(in->at, '>', (size_t)(in->end - in->at));
    baton_token token =
        close ? tokenizer_find(in->index->words, in->at, close + 1 - in->at) : TOKEN_NONE;
    if (token == TOKEN_NONE)
        return reader_refuse(in, "the vocabulary has no such token");
    charset_add(in->store, ids, (uint32_t)token, (uint32_t)token);
    in->at = close + 1;
    return true;
}

static term tokens_term(grammar_reader *in, charset *ids, bool negated)
{
    term_store *store = in->store;
    charset_add_all(store, in->named, ids);
    if (negated) {
        for (size_t i = 0; i < in->index->end_count; i++)
            charset_add(store, ids, in->index->end_tokens[i], in->index->end_tokens[i]);
        charset_invert(store, ids, in->index->size - 1);
    }
    size_t from = store->stack_count;
    for (size_t i = 0; i < ids->count; i++)
        term_push(store, term_range(store, SYMBOL_FIRST_TOKEN + ids->ranges[i].low,
                                    SYMBOL_FIRST_TOKEN + ids->ranges[i].high, 1));
    return term_join_choice(store, from);
}

bool reader_read_tokens(grammar_reader *in, bool negated, term *result)
{
    charset ids = {0};
    bool read = tokens_read(in, &ids);
    *result = tokens_term(in, &ids, negated);
    charset_free(&ids);
    return read;
}
