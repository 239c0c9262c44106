/* The filters that take a value whole: text, numbers and JSON. */
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/json_reader.h"
#include "text/jinja/builtins.h"

static value filter_default(render *run, const arguments *given)
{
    (void)run;
    bool missing = given->self.kind == VALUE_UNDEFINED ||
                   (value_is_true(given->at[1]) && !value_is_true(given->self));
    return missing ? value_or(given->at[0], value_string(TEXT(""))) : given->self;
}

/* ---- Text ---- */

static value filter_string(render *run, const arguments *given)
{
    return value_string_like(given->self, value_text(run, given->self));
}

static value filter_safe(render *run, const arguments *given)
{
    return (value){.kind = VALUE_STRING, .safe = true, .text = value_text(run, given->self)};
}

static value filter_escape(render *run, const arguments *given)
{
    return value_escaped(run, given->self);
}

static value filter_recase(render *run, const arguments *given)
{
    text recased = text_recased(run, value_text(run, given->self), given->variant);
    return given->variant == CASE_JINJA_TITLE ? value_string(recased)
                                              : value_string_like(given->self, recased);
}

static value filter_trim(render *run, const arguments *given)
{
    return builtin_call(run, builtin_find(string_methods, TEXT("strip")), filter_string(run, given),
                        given->rest, given->named);
}

static value filter_center(render *run, const arguments *given)
{
    int64_t width = value_as_index(run, value_or(given->at[0], value_integer(80)));
    return value_string_like(
        given->self, text_pad(run, value_text(run, given->self), width, TEXT(" "), SIDE_BOTH));
}

static value filter_replace(render *run, const arguments *given)
{
    int64_t limit = value_is_given(given->at[2]) ? value_as_index(run, given->at[2]) : -1;
    return value_string(string_replace(run, value_text(run, given->self),
                                       value_text(run, given->at[0]), value_text(run, given->at[1]),
                                       limit));
}

static value filter_format(render *run, const arguments *given)
{
    bool named = given->named->count > 0;
    if (named && given->rest->count > 0)
        render_fail(run, "'format' takes positional or named arguments, not both");
    value operand = value_holding(named ? VALUE_DICT : VALUE_TUPLE,
                                  list_copy(run, named ? given->named : given->rest));
    return format_percent(run, filter_string(run, given), operand);
}

/* A string, or a number of spaces. */
static text read_indent(render *run, value width)
{
    text indent = width.kind == VALUE_STRING ? width.text : TEXT("");
    if (width.kind != VALUE_STRING)
        text_repeat(run, &indent, TEXT(" "), value_as_index(run, width));
    return indent;
}

static value filter_indent(render *run, const arguments *given)
{
    text indent = read_indent(run, value_or(given->at[0], value_integer(4)));
    text string = value_as_text(run, given->self);
    text_append(run, &string, TEXT("\n"));
    const list *lines = string_lines(run, value_string(string), false);
    text out = value_is_true(given->at[1]) ? indent : TEXT("");
    for (size_t i = 0; i < lines->count; i++) {
        text line = lines->items[i].text;
        if (i > 0 && (line.length > 0 || value_is_true(given->at[2])))
            text_append(run, &out, indent);
        text_append(run, &out, line);
        size_t line_end = (size_t)(line.bytes - string.bytes) + line.length;
        if (i + 1 < lines->count)
            text_add(run, &out, "\n", 1, text_from_request(string, line_end));
    }
    return value_string_like(given->self, out);
}

static value filter_truncate(render *run, const arguments *given)
{
    int64_t length = value_as_index(run, value_or(given->at[0], value_integer(255)));
    value ending = value_or(given->at[2], value_string(TEXT("...")));
    int64_t kept = length - value_as_text(run, ending).characters;
    int64_t leeway = value_is_given(given->at[3]) ? value_as_index(run, given->at[3]) : 5;
    if (kept < 0 || leeway < 0)
        render_fail(run, "'truncate' needs room for its ending, and a leeway of 0 or more");
    if ((int64_t)value_length(run, given->self) <= length + leeway)
        return given->self;
    value start = value_slice(run, given->self, NONE, value_integer(kept), NONE);
    text string = value_as_text(run, start);
    int64_t space = text_find_last(run, string, TEXT(" "), string.length);
    if (space >= 0 && !value_is_true(given->at[1]))
        start.text = text_slice(run, string, 0, (size_t)space);
    return operator_apply(run, OPERATOR_ADD, start, ending);
}

static value filter_wordcount(render *run, const arguments *given)
{
    text string = value_text(run, given->self);
    size_t count = 0;
    bool in_word = false;
    for (size_t at = 0; at < string.length;) {
        int32_t code_point = text_next(run, string, &at);
        bool continues = code_point == '_' || character_is_alphanumeric(code_point);
        count += continues && !in_word;
        in_word = continues;
    }
    return value_integer(count);
}

/* ---- Numbers ---- */

/* The string as the C library should read it: ending in NUL, and without the spaces around it or
 * the underscores between digits. Empty if it holds a byte that Python's numbers never do. */
static const char *number_spelling(render *run, text string)
{
    string = text_strip(run, string, NULL, SIDE_BOTH);
    text out = TEXT("");
    for (size_t at = 0; at < string.length; at++) {
        const char *byte = &string.bytes[at];
        if (*byte < '+' || *byte > 'z')
            return "";
        if (*byte != '_' || at == 0 || at + 1 == string.length || !character_is_digit(byte[-1]) ||
            !character_is_digit(byte[1] & 0x7F))
            text_add(run, &out, byte, 1, false);
    }
    text_add(run, &out, "", 1, false);
    return out.bytes;
}

static bool read_real(render *run, value subject, double *number)
{
    if (subject.kind == VALUE_STRING) {
        const char *spelling = number_spelling(run, subject.text);
        char *rest;
        *number = strtod(spelling, &rest);
        return rest > spelling && !*rest && !strpbrk(spelling, "xX");
    }
    if (!value_is_number(subject) && subject.kind != VALUE_UNDEFINED)
        return false;
    *number = value_as_real(run, subject);
    return true;
}

static value filter_float(render *run, const arguments *given)
{
    double number;
    return read_real(run, given->self, &number) ? value_float(number)
                                                : value_or(given->at[0], value_float(0));
}

static bool read_integer(render *run, text string, value base, integer *number)
{
    if (!value_is_whole(base) || base.integer < 2 || base.integer > 36)
        return false;
    const char *spelling = number_spelling(run, string);
    bool negative = spelling[0] == '-';
    const char *digits = spelling + (negative || spelling[0] == '+');
    char *rest;
    errno = 0;
    uint64_t magnitude = strtoull(digits, &rest, (int)base.integer);
    *number = negative ? -(integer)magnitude : magnitude;
    return digits[0] >= '0' && !*rest && errno == 0;
}

static value filter_int(render *run, const arguments *given)
{
    value subject = given->self;
    integer whole;
    double number;
    if (value_is_whole(subject))
        return value_integer(subject.integer);
    if (subject.kind == VALUE_STRING &&
        read_integer(run, subject.text, value_or(given->at[1], value_integer(10)), &whole))
        return value_integer(whole);
    if (read_real(run, subject, &number) && isfinite(number))
        return value_truncated(run, number);
    return value_or(given->at[0], value_integer(0));
}

static value filter_abs(render *run, const arguments *given)
{
    bool negative = signbit(value_as_real(run, given->self));
    return operator_apply(run, OPERATOR_MULTIPLY, given->self, value_integer(negative ? -1 : 1));
}

/* To the nearest, and ties to even, going by the number's exact decimal digits. */
static double round_to_nearest(render *run, double number, int precision)
{
    if (precision < 0)
        return nearbyint(number / pow(10, -precision)) * pow(10, -precision);
    char digits[700];
    render_charge(run, (size_t)snprintf(digits, sizeof digits, "%.*f", precision, number));
    return strtod(digits, NULL);
}

static value filter_round(render *run, const arguments *given)
{
    double number = value_as_real(run, given->self);
    int64_t wanted = value_as_index(run, value_or(given->at[0], value_integer(0)));
    int precision = (int)MAX(-300, MIN(wanted, 300));
    text method = value_as_text(run, value_or(given->at[1], value_string(TEXT("common"))));
    if (text_is(method, "ceil") || text_is(method, "floor")) {
        double scale = pow(10, precision);
        double whole = (text_is(method, "ceil") ? ceil : floor)(number * scale);
        return value_float((whole + 0.0) / scale); /* The sum turns -0 into 0. */
    }
    if (!text_is(method, "common"))
        render_fail(run, "'round' has the methods common, ceil and floor");
    if (given->self.kind == VALUE_FLOAT)
        return value_float(round_to_nearest(run, number, precision));
    return precision >= 0 ? value_integer(given->self.integer)
                          : value_truncated(run, round_to_nearest(run, number, precision));
}

/* ---- JSON ---- */

static value filter_tojson(render *run, const arguments *given)
{
    bool indented = value_is_given(given->at[1]);
    json_style style = {
        .ascii_only = value_is_true(given->at[0]),
        .sort_keys = value_is_true(given->at[3]),
        .indented = indented,
        .indent = indented ? read_indent(run, given->at[1]) : TEXT(""),
        .item_separator = indented ? TEXT(",") : TEXT(", "),
        .key_separator = TEXT(": "),
    };
    if (value_is_given(given->at[2])) {
        const list *separators = value_items(run, given->at[2]);
        if (separators->count != 2)
            render_fail(run, "'tojson' takes two separators");
        style.item_separator = value_as_text(run, separators->items[0]);
        style.key_separator = value_as_text(run, separators->items[1]);
    }
    return value_string(value_to_json(run, given->self, &style));
}

/* json-c does not say where a string was, so one byte of the request's marks them all. */
static value filter_from_json(render *run, const arguments *given)
{
    text source = value_as_text(run, given->self);
    render_charge(run, 64 + source.length);
    baton_error error;
    if (!json_parse(source.bytes, source.length, &run->parsed, &error))
        render_fail(run, "%s", error.message);
    bool from_request = text_from_request(source, 0) || text_origin_end(source, 0) < source.length;
    value parsed = value_from_json(run, run->parsed, from_request);
    json_object_put(run->parsed);
    run->parsed = NULL;
    return parsed;
}

const builtin scalar_filters[] = {
    {"default", filter_default, "default_value? boolean?", 0},
    {"d", filter_default, "default_value? boolean?", 0},
    {"string", filter_string, "", 0},
    {"safe", filter_safe, "", 0},
    {"escape", filter_escape, "", 0},
    {"e", filter_escape, "", 0},
    {"lower", filter_recase, "", CASE_LOWER},
    {"upper", filter_recase, "", CASE_UPPER},
    {"capitalize", filter_recase, "", CASE_CAPITALIZED},
    {"title", filter_recase, "", CASE_JINJA_TITLE},
    {"trim", filter_trim, "chars?", 0},
    {"center", filter_center, "width?", 0},
    {"replace", filter_replace, "old new count?", 0},
    {"format", filter_format, "*", 0},
    {"indent", filter_indent, "width? first? blank?", 0},
    {"truncate", filter_truncate, "length? killwords? end? leeway?", 0},
    {"wordcount", filter_wordcount, "", 0},
    {"float", filter_float, "default?", 0},
    {"int", filter_int, "default? base?", 0},
    {"abs", filter_abs, "", 0},
    {"round", filter_round, "precision? method?", 0},
    {"tojson", filter_tojson, "ensure_ascii? indent? separators? sort_keys?", 0},
    {"from_json", filter_from_json, "", 0},
    {0},
};
