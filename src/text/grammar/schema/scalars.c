/* A case's strings, numbers and words. */
#include <math.h>

#include "base/numeric.h"
#include "text/grammar/schema/compiler.h"
#include "text/grammar/term/regex.h"

/* ---- Strings ---- */

static term regex_term(compiler *c, slice text, regex_options options)
{
    term result;
    /* Its syntax was checked when it was read. */
    regex_compile(c->store, text.bytes, text.length, options, &result, NULL);
    return result;
}

term pattern_term(compiler *c, slice pattern, spelling style, bool generous)
{
    return regex_term(
        c, pattern,
        (regex_options){
            .style = style, .search = true, .generous = generous, .lenient = c->lenient});
}

static term constant_characters(compiler *c, json_object *string, spelling style)
{
    slice text = constant_text(string);
    return charset_text_term(c->store, text.bytes, text.length, style);
}

term noted_regex_term(compiler *c, const char *regex, spelling style)
{
    term *noted = term_note_find(c->store, regex, style);
    if (!*noted)
        *noted = regex_term(c, slice_of_string(regex), (regex_options){.style = style});
    return *noted;
}

/* What one shape says of the characters, other than their number or that they are a constant. */
static term shape_characters(compiler *c, const shape *item, spelling style)
{
    term result = TERM_ANYTHING;
    if (item->inverted && json_object_is_type(item->constant, json_type_string))
        result = constant_characters(c, item->constant, style);
    else if (item->pattern.bytes)
        result = pattern_term(c, item->pattern, style, item->inverted);
    else if (item->inverted)
        return TERM_ANYTHING;
    if (item->inverted)
        return term_not(c->store, result);
    if (!item->format)
        return result;
    term both = term_both(c->store, result, noted_regex_term(c, item->format->generated, style));
    if (!item->pattern.bytes || term_is_live(c->store, both))
        return both;
    /* Where no string can have both, the format can only be a label: zod gives "time" to a pattern
     * that has no zone. */
    term possible = term_both(c->store, pattern_term(c, item->pattern, style, true),
                              noted_regex_term(c, item->format->outline, style));
    return c->lenient || !term_is_live(c->store, possible) ? result : TERM_NOTHING;
}

term characters_term(compiler *c, const value_case *own, spelling style)
{
    term_store *store = c->store;
    count_range length = {0, UNBOUNDED};
    term allowed = TERM_ANYTHING;
    size_t from = store->stack_count;
    for (uint32_t i = 0; i < own->shapes.count; i++) {
        const shape *item = own->shapes.items[i];
        term characters = shape_characters(c, item, style);
        count_narrow(&length, item->length);
        if (item->inverted)
            term_push(store, term_not(store, characters));
        else
            allowed = term_both(store, allowed, characters);
    }
    allowed = term_except(store, allowed, term_join_choice(store, from));
    term constant = own->constant ? constant_characters(c, own->constant, style) : TERM_ANYTHING;
    if (own->constant && allowed == TERM_ANYTHING && length.least == 0 && length.most == UNBOUNDED)
        return constant;
    /* Other escapes would get past an exclusion. */
    bool any_escape = allowed == TERM_ANYTHING && style == SPELLING_JSON &&
                      (own->role == ROLE_VALUE || own->role == ROLE_TAGGED_MEMBER);
    term character = any_escape ? c->any_json_character : c->any_character[style];
    allowed = term_both(store, allowed, term_repeat(store, character, length.least, length.most));
    if (!own->constant)
        return term_prune(store, allowed);
    return term_is_live(store, term_both(store, constant, allowed)) ? constant : TERM_NOTHING;
}

/* In either kind of quotes. Any text may be spelt as Python has it, even with raw line breaks,
 * which templates write; a string with demands on it keeps JSON's escapes. */
static term python_string_term(compiler *c, const value_case *own)
{
#define ESCAPE "\\\\['\"\\\\bfnrt]"
    static const char any_single[] = "(?:[^'\\\\\\x00-\\x08\\x0b-\\x1f]|" ESCAPE ")*";
    static const char any_double[] = "(?:[^\"\\\\\\x00-\\x08\\x0b-\\x1f]|" ESCAPE ")*";
    term_store *store = c->store;
    term in_double = characters_term(c, own, SPELLING_JSON), in_single;
    if (in_double == term_repeat(store, c->any_json_character, 0, UNBOUNDED)) {
        in_single = noted_regex_term(c, any_single, SPELLING_UTF8);
        in_double = term_or(store, in_double, noted_regex_term(c, any_double, SPELLING_UTF8));
    } else {
        term plain = noted_regex_term(c, "[^']*", SPELLING_UTF8);
        in_single = term_prune(store, term_both(store, in_double, plain));
    }
    term single = term_string(store, "'");
    return term_or(store, term_sequence(store, single, in_single, single),
                   term_sequence(store, c->style.quote, in_double, c->style.quote));
}

static term string_term(compiler *c, const value_case *own)
{
    const notation *style = &c->style;
    bool tagged = own->role == ROLE_TAGGED_MEMBER;
    if (style->literals && (tagged || own->role == ROLE_VALUE))
        return term_then(c->store, tagged ? style->after_key : TERM_EMPTY,
                         python_string_term(c, own));
    term raw = tagged ? style->tagged_text : style->raw_text;
    term characters = characters_term(c, own, raw ? SPELLING_UTF8 : SPELLING_JSON);
    if (tagged)
        characters = term_except(c->store, characters, c->lookalikes);
    if (raw)
        characters = term_prune(c->store, term_both(c->store, characters, raw));
    return tagged ? term_then(c->store, style->after_string_key, characters)
                  : term_sequence(c->store, style->quote, characters, style->quote);
}

/* ---- Numbers ---- */

static bool excludes_number(const shape *item)
{
    return item->inverted && item->constant &&
           !json_object_is_type(item->constant, json_type_string);
}

static bool excludes_multiples(const shape *item)
{
    return item->inverted && item->step.digits;
}

static term constant_number_term(compiler *c, const value_case *own, number_range range,
                                 number_step step)
{
    long double value = constant_number(own->constant);
    bool allowed = value >= range.low && value <= range.high && number_is_multiple(value, step);
    for (uint32_t i = 0; allowed && i < own->shapes.count; i++) {
        const shape *item = own->shapes.items[i];
        allowed = excludes_multiples(item)
                      ? !number_is_multiple(value, item->step)
                      : !excludes_number(item) || !constants_equal(item->constant, own->constant);
    }
    term result = allowed ? number_constant_term(c->store, value) : TERM_NOTHING;
    if (own->types == TYPE_INTEGER && own->role != ROLE_COUNTED && fabsl(value) < 0x1p53L &&
        json_object_is_type(own->constant, json_type_double))
        result = term_then(c->store, result, term_optional(c->store, term_string(c->store, ".0")));
    return result;
}

static term range_term(compiler *c, number_range range, number_step step, unsigned forms)
{
    if (isfinite(range.low) || isfinite(range.high) || step.digits)
        return number_term(c->store, range, step, forms);
    static const char unbounded = 0;
    term *noted = term_note_find(c->store, &unbounded, forms);
    if (!*noted)
        *noted = number_term(c->store, range, step, forms);
    return *noted;
}

/* The ranges between the excluded constants. */
static term gaps_term(compiler *c, const value_case *own, number_range range, number_step step,
                      unsigned forms)
{
    size_t from = c->store->stack_count;
    for (bool more = true; more && term_store_charge(c->store, own->shapes.count);) {
        long double gap = INFINITY;
        for (uint32_t i = 0; i < own->shapes.count; i++) {
            const shape *item = own->shapes.items[i];
            if (excludes_number(item) && constant_number(item->constant) >= range.low)
                gap = MIN(gap, constant_number(item->constant));
        }
        more = isfinite(gap) && gap <= range.high;
        number_range part = {range.low, more ? number_below(gap) : range.high};
        term_push(c->store, range_term(c, part, step, forms));
        range.low = number_above(gap);
    }
    return term_prune(c->store, term_join_choice(c->store, from));
}

static term numbers_term(compiler *c, const value_case *own)
{
    number_range range = {-INFINITY, INFINITY};
    number_step step = {0};
    term multiples = TERM_NOTHING; /* Those that are excluded. */
    for (uint32_t i = 0; i < own->shapes.count; i++) {
        const shape *item = own->shapes.items[i];
        range = (number_range){MAX(range.low, item->range.low), MIN(range.high, item->range.high)};
        if (excludes_multiples(item))
            multiples = term_or(c->store, multiples, number_multiples_term(c->store, item->step));
        else if (!number_step_combine(&step, item->step) && !c->lenient)
            compiler_refuse(c, item, "multipleOf", "needs over nine digits beside another");
    }
    if (own->constant)
        return constant_number_term(c, own, range, step);
    for (uint32_t i = 0; multiples && step.digits && i < own->shapes.count; i++) {
        /* A search would have to try every remainder to see this. */
        const shape *item = own->shapes.items[i];
        if (excludes_multiples(item) && number_step_divides(item->step, step))
            return TERM_NOTHING;
    }
    unsigned forms = own->types & TYPE_INTEGER ? NUMBER_INTEGERS : 0;
    if (own->types & TYPE_FRACTION)
        forms |= own->role == ROLE_COUNTED || multiples ? NUMBER_FRACTIONS : NUMBER_ANY_FORM;
    term numbers = gaps_term(c, own, range, step, forms);
    /* Decimals this short are equal as doubles only if their digits are. */
    static const char short_form[] = "-?(?:\\d+|[\\d.]{1,16})";
    if (own->role == ROLE_DISTINCT && forms & NUMBER_ANY_FORM)
        numbers = term_both(c->store, numbers, noted_regex_term(c, short_form, SPELLING_UTF8));
    /* A reader may divide in floating point, which finds large numbers to be multiples. */
    static const char small_form[] = "-?\\d{1,9}(?:\\.\\d+)?";
    if (multiples)
        numbers = term_both(c->store, term_except(c->store, numbers, multiples),
                            noted_regex_term(c, small_form, SPELLING_UTF8));
    return term_prune(c->store, numbers);
}

term scalars_term(compiler *c, const value_case *own)
{
    static const struct {
        unsigned type;
        const char *json, *python;
    } words[] = {
        {TYPE_NULL, "null", "None"}, {TYPE_TRUE, "true", "True"}, {TYPE_FALSE, "false", "False"}};
    term_store *store = c->store;
    bool tagged = own->role == ROLE_TAGGED_MEMBER;
    bool is_python =
        c->style.literals ? tagged || own->role == ROLE_VALUE : tagged && c->style.python;
    size_t from = store->stack_count;
    for (size_t i = 0; i < COUNT_OF(words); i++) {
        if (own->types & words[i].type)
            term_push(store, term_string(store, words[i].json));
        if (own->types & words[i].type && is_python)
            term_push(store, term_string(store, words[i].python));
    }
    if (own->types & TYPE_NUMBER)
        term_push(store, numbers_term(c, own));
    term result = term_join_choice(store, from);
    if (tagged)
        result = term_then(store, c->style.after_key, result);
    return own->types & TYPE_STRING ? term_or(store, result, string_term(c, own)) : result;
}
