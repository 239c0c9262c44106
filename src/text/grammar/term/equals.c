/* From one text of a JSON value to all its texts. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "text/grammar/term/number.h"

enum {
    LONGEST_NUMBER = 400, /* Any double, written out. */
    MOST_DECIMALS = 14,
};

typedef struct {
    term_store *store;
    const uint32_t *at, *end;
    term blanks;
} scanner;

static bool is_at(const scanner *in, const char *bytes)
{
    return in->at<in->end && * in->at> 0 && *in->at < SYMBOL_FIRST_TOKEN &&
           strchr(bytes, (int)*in->at);
}

static void skip(scanner *in, const char *bytes)
{
    while (is_at(in, bytes))
        in->at++;
}

/* What has been passed since `first`. */
static term passed_term(const scanner *in, const uint32_t *first)
{
    term tail = TERM_EMPTY;
    for (const uint32_t *at = in->at; at-- > first;)
        tail = term_then(in->store, term_range(in->store, *at, *at, 0), tail);
    return tail;
}

/* A string, or else what stands before one of the ends. */
static term text_read(scanner *in, const char *ends)
{
    const uint32_t *first = in->at;
    if (in->at < in->end && (*first == '"' || *first >= SYMBOL_FIRST_TOKEN)) {
        for (in->at++; in->at < in->end && *in->at != *first; in->at++)
            in->at += *first == '"' && *in->at == '\\' && in->at + 1 < in->end;
    }
    while (in->at < in->end && !is_at(in, ends))
        in->at++;
    return passed_term(in, first);
}

/* Only a constant has an exponent. */
static term number_read(scanner *in)
{
    term_store *store = in->store;
    char text[LONGEST_NUMBER] = "";
    for (size_t length = 0; is_at(in, "+-.0123456789eE"); in->at++) {
        if (length + 1 < sizeof text)
            text[length++] = (char)*in->at;
    }
    long double value = strpbrk(text, ".eE") ? strtod(text, NULL) : strtold(text, NULL);
    term constant = number_constant_term(store, value);
    if (strpbrk(text, "eE")) {
        snprintf(text, sizeof text, "%.*Lf", MOST_DECIMALS, value);
        if (strtod(text, NULL) != value)
            return constant;
    }
    size_t whole = strcspn(text, "."), length = strlen(text);
    while (length > whole && (text[length - 1] == '0' || text[length - 1] == '.'))
        length--;
    term zeros = term_repeat(store, term_string(store, "0"), 0, UNBOUNDED);
    if (length == whole)
        zeros = term_optional(store, term_then(store, term_string(store, "."), zeros));
    term digits = value == 0 ? term_or(store, term_string(store, "0"), term_string(store, "-0"))
                             : term_bytes(store, text, length);
    return term_or(store, constant, term_then(store, digits, zeros));
}

static term value_read(scanner *in);

static term entry_read(scanner *in, bool is_member)
{
    if (!is_member)
        return value_read(in);
    term key = text_read(in, ":");
    in->at += in->at < in->end;
    term value = value_read(in);
    return term_sequence(in->store, key, term_string(in->store, ":"), in->blanks, value);
}

/* As no key is repeated, any n of an object's n members are all of them. */
static term container_read(scanner *in)
{
    term_store *store = in->store;
    bool is_object = *in->at++ == '{';
    term comma = term_then(store, term_string(store, ","), in->blanks);
    size_t from = store->stack_count;
    uint32_t count = 0;
    for (skip(in, " \t\n"); in->at < in->end && !is_at(in, "]}") && term_store_charge(store, 1);
         count++) {
        if (count > 0 && !is_object)
            term_push(store, comma);
        term_push(store, entry_read(in, is_object));
        skip(in, ", \t\n");
    }
    in->at += in->at < in->end;
    term inside = is_object ? term_join_choice(store, from) : term_join_sequence(store, from);
    if (is_object && count > 0)
        inside =
            term_then(store, inside,
                      term_repeat(store, term_then(store, comma, inside), count - 1, count - 1));
    inside = count > 0 ? term_sequence(store, in->blanks, inside, in->blanks) : in->blanks;
    return term_sequence(store, term_string(store, is_object ? "{" : "["), inside,
                         term_string(store, is_object ? "}" : "]"));
}

static term value_read(scanner *in)
{
    skip(in, " \t\n");
    if (is_at(in, "-0123456789"))
        return number_read(in);
    if (!is_at(in, "[{"))
        return text_read(in, ",]} \t\n");
    if (in->store->depth >= TERM_MAX_DEPTH)
        return term_store_fail(in->store, FAULT_DEPTH);
    in->store->depth++;
    term result = container_read(in);
    in->store->depth--;
    return result;
}

term term_equals(term_store *store, const uint32_t *symbols, size_t count)
{
    term blank = term_or(store, term_range(store, '\t', '\n', 1), term_string(store, " "));
    scanner in = {store, symbols, symbols + count, term_repeat(store, blank, 0, UNBOUNDED)};
    term equals = value_read(&in);
    if (in.at == in.end)
        return equals;
    /* A string between quotes of some other kind. */
    in.at = in.end;
    return passed_term(&in, symbols);
}
