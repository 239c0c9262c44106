/* The methods of a string. */
#include "text/jinja/builtins.h"

text string_join(render *run, text separator, const list *items)
{
    text out = TEXT("");
    render_charge(run, items->count);
    for (size_t i = 0; i < items->count; i++) {
        if (i > 0)
            text_append(run, &out, separator);
        text_append(run, &out, value_text(run, items->items[i]));
    }
    return out;
}

static void push_slice(render *run, list *parts, value string, size_t start, size_t end)
{
    list_push(run, parts, value_string_like(string, text_slice(run, string.text, start, end)));
}

list *string_split(render *run, value string, text separator, int64_t limit)
{
    list *parts = list_new(run);
    size_t start = 0;
    for (int64_t at; limit-- != 0 && (at = text_find(run, string.text, separator, start)) >= 0;
         start = (size_t)at + separator.length)
        push_slice(run, parts, string, start, (size_t)at);
    push_slice(run, parts, string, start, string.text.length);
    return parts;
}

static list *split_from_right(render *run, value string, text separator, int64_t limit)
{
    list *parts = list_new(run);
    size_t end = string.text.length;
    for (int64_t at; limit-- != 0 && (at = text_find_last(run, string.text, separator, end)) >= 0;
         end = (size_t)at)
        push_slice(run, parts, string, (size_t)at + separator.length, end);
    push_slice(run, parts, string, 0, end);
    list_reverse(run, parts);
    return parts;
}

static list *split_at_spaces(render *run, value string, int64_t limit, text_side from)
{
    bool forwards = from == SIDE_LEFT;
    list *parts = list_new(run);
    for (text rest = string.text; (rest = text_strip(run, rest, NULL, from)).length > 0; limit--) {
        size_t far = forwards ? rest.length : 0;
        size_t cut = limit == 0 ? far : rest.length - far;
        for (size_t at = cut; cut != far; cut = at)
            if (character_is_space((forwards ? text_next : text_previous)(run, rest, &at)))
                break;
        text before = text_slice(run, rest, 0, cut);
        text after = text_slice(run, rest, cut, rest.length);
        list_push(run, parts, value_string_like(string, forwards ? before : after));
        rest = forwards ? after : before;
    }
    if (!forwards)
        list_reverse(run, parts);
    return parts;
}

list *string_lines(render *run, value string, bool keep_ends)
{
    list *lines = list_new(run);
    size_t start = 0;
    for (size_t at = 0; at < string.text.length;) {
        size_t end = at;
        int32_t code_point = text_next(run, string.text, &at);
        if (!character_ends_line(code_point))
            continue;
        at += code_point == '\r' && at < string.text.length && string.text.bytes[at] == '\n';
        push_slice(run, lines, string, start, keep_ends ? at : end);
        start = at;
    }
    if (start < string.text.length)
        push_slice(run, lines, string, start, string.text.length);
    return lines;
}

text string_replace(render *run, text string, text old, text replacement, int64_t limit)
{
    text out = TEXT("");
    size_t done = 0;
    size_t from = 0;
    for (int64_t at; limit-- != 0 && (at = text_find(run, string, old, from)) >= 0;) {
        text_append(run, &out, text_slice(run, string, done, (size_t)at));
        text_append(run, &out, replacement);
        done = from = (size_t)at + old.length;
        if (from == string.length)
            limit = old.length > 0 ? limit : 0;
        else if (old.length == 0)
            text_next(run, string, &from);
    }
    text_append(run, &out, text_slice(run, string, done, string.length));
    return out;
}

bool string_has_case(render *run, text string, text_case wanted)
{
    bool lower = false;
    bool upper = false;
    for (size_t at = 0; at < string.length;) {
        int32_t code_point = text_next(run, string, &at);
        lower |= character_is_lower(code_point);
        upper |= character_is_upper(code_point);
    }
    return lower != upper && lower == (wanted == CASE_LOWER);
}

/* What a method of a `safe` string puts into it is escaped. */
static text text_to_insert(render *run, value self, value inserted)
{
    return self.safe ? value_escaped(run, inserted).text : value_as_text(run, inserted);
}

static text read_separator(render *run, value argument)
{
    text separator = value_as_text(run, argument);
    if (separator.length == 0)
        render_fail(run, "the separator is empty");
    return separator;
}

static int64_t read_limit(render *run, value argument)
{
    return value_as_index(run, value_or(argument, value_integer(-1)));
}

static list *split_from(render *run, value string, text separator, int64_t limit, text_side from)
{
    return (from == SIDE_LEFT ? string_split : split_from_right)(run, string, separator, limit);
}

static value method_split(render *run, const arguments *given)
{
    int64_t limit = read_limit(run, given->at[1]);
    list *parts =
        value_is_given(given->at[0])
            ? split_from(run, given->self, read_separator(run, given->at[0]), limit, given->variant)
            : split_at_spaces(run, given->self, limit, given->variant);
    return value_holding(VALUE_LIST, parts);
}

static value method_partition(render *run, const arguments *given)
{
    value self = given->self;
    text separator = read_separator(run, given->at[0]);
    const list *sides = split_from(run, self, separator, 1, given->variant);
    bool found = sides->count == 2;
    size_t start = found || given->variant == SIDE_LEFT ? sides->items[0].text.length : 0;
    size_t end = found ? start + separator.length : start;
    list *parts = list_new(run);
    push_slice(run, parts, self, 0, start);
    push_slice(run, parts, self, start, end);
    push_slice(run, parts, self, end, self.text.length);
    return value_holding(VALUE_TUPLE, parts);
}

static value method_splitlines(render *run, const arguments *given)
{
    return value_holding(VALUE_LIST, string_lines(run, given->self, value_is_true(given->at[0])));
}

static value method_strip(render *run, const arguments *given)
{
    bool has_set = value_is_given(given->at[0]);
    text set = has_set ? value_as_text(run, given->at[0]) : TEXT("");
    return value_string_like(
        given->self, text_strip(run, given->self.text, has_set ? &set : NULL, given->variant));
}

/* The part from argument `start` to argument `end`, and the index at which it starts. False if
 * the start is past the end, where not even an empty string is found. */
static bool read_window(render *run, const arguments *given, text *window, int64_t *index)
{
    int64_t length = given->self.text.characters;
    int64_t bounds[] = {0, length};
    for (size_t i = 0; i < COUNT_OF(bounds); i++) {
        if (value_is_given(given->at[1 + i]))
            bounds[i] = value_as_index(run, given->at[1 + i]);
        bounds[i] = bounds[i] < 0 ? MAX(bounds[i] + length, 0) : bounds[i];
    }
    *window = value_slice(run, given->self, given->at[1], given->at[2], NONE).text;
    *index = bounds[0];
    return bounds[0] <= MIN(bounds[1], length);
}

static bool has_affix(render *run, text string, text affix, text_side side)
{
    render_charge(run, 1 + affix.length / BYTES_PER_STEP);
    return affix.length <= string.length &&
           memcmp(string.bytes + (side == SIDE_LEFT ? 0 : string.length - affix.length),
                  affix.bytes, affix.length) == 0;
}

static value method_has_affix(render *run, const arguments *given)
{
    value wanted = given->at[0];
    const list *affixes =
        wanted.kind == VALUE_TUPLE ? wanted.list : &(list){.items = &wanted, .count = 1};
    text window;
    int64_t index;
    bool possible = read_window(run, given, &window, &index);
    for (size_t i = 0; i < affixes->count; i++)
        if (has_affix(run, window, value_as_text(run, affixes->items[i]), given->variant) &&
            possible)
            return value_boolean(true);
    return value_boolean(false);
}

static value method_remove_affix(render *run, const arguments *given)
{
    text string = given->self.text;
    text affix = value_as_text(run, given->at[0]);
    if (!has_affix(run, string, affix, given->variant))
        return given->self;
    size_t start = given->variant == SIDE_LEFT ? affix.length : 0;
    return value_string_like(given->self,
                             text_slice(run, string, start, start + string.length - affix.length));
}

static value method_find_part(render *run, const arguments *given)
{
    text part = value_as_text(run, given->at[0]);
    text window;
    int64_t index;
    if (!read_window(run, given, &window, &index))
        return value_integer(-1);
    int64_t at = given->variant == SIDE_LEFT ? text_find(run, window, part, 0)
                                             : text_find_last(run, window, part, window.length);
    return value_integer(at < 0 ? -1 : index + text_slice(run, window, 0, (size_t)at).characters);
}

static value method_index(render *run, const arguments *given)
{
    value index = method_find_part(run, given);
    if (index.integer < 0)
        render_fail(run, "the string does not hold '%.*s'", TEXT_SHOWN(given->at[0].text));
    return index;
}

static value method_count(render *run, const arguments *given)
{
    text part = value_as_text(run, given->at[0]);
    text window;
    int64_t index;
    if (!read_window(run, given, &window, &index))
        return value_integer(0);
    if (part.length == 0)
        return value_integer(window.characters + 1);
    return value_integer(string_split(run, value_string(window), part, -1)->count - 1);
}

static value method_replace(render *run, const arguments *given)
{
    text old = value_as_text(run, given->at[0]);
    text replacement = text_to_insert(run, given->self, given->at[1]);
    int64_t limit = read_limit(run, given->at[2]);
    return value_string_like(given->self,
                             string_replace(run, given->self.text, old, replacement, limit));
}

static value method_join(render *run, const arguments *given)
{
    list *items = list_copy(run, value_items(run, given->at[0]));
    for (size_t i = 0; i < items->count; i++)
        items->items[i] = value_string(text_to_insert(run, given->self, items->items[i]));
    return value_string_like(given->self, string_join(run, given->self.text, items));
}

static value method_recase(render *run, const arguments *given)
{
    return value_string_like(given->self, text_recased(run, given->self.text, given->variant));
}

static value method_has_case(render *run, const arguments *given)
{
    return value_boolean(string_has_case(run, given->self.text, given->variant));
}

enum {
    ALL_SPACES,
    ALL_LETTERS,
    ALL_DIGITS,
    ALL_ALPHANUMERIC,
};

static value method_is_all(render *run, const arguments *given)
{
    static bool (*const classes[])(int32_t) = {
        [ALL_SPACES] = character_is_space,
        [ALL_LETTERS] = character_is_letter,
        [ALL_DIGITS] = character_is_digit,
        [ALL_ALPHANUMERIC] = character_is_alphanumeric,
    };
    text string = given->self.text;
    for (size_t at = 0; at < string.length;)
        if (!classes[given->variant](text_next(run, string, &at)))
            return value_boolean(false);
    return value_boolean(string.length > 0);
}

static value method_pad(render *run, const arguments *given)
{
    int64_t width = value_as_index(run, given->at[0]);
    text fill = text_to_insert(run, given->self, value_or(given->at[1], value_string(TEXT(" "))));
    if (fill.characters != 1)
        render_fail(run, "the fill must be one character");
    return value_string_like(given->self,
                             text_pad(run, given->self.text, width, fill, given->variant));
}

static value method_zfill(render *run, const arguments *given)
{
    text string = given->self.text;
    bool has_sign = string.length > 0 && (string.bytes[0] == '+' || string.bytes[0] == '-');
    text out = text_slice(run, string, 0, has_sign);
    text_repeat(run, &out, TEXT("0"), value_as_index(run, given->at[0]) - string.characters);
    text_append(run, &out, text_slice(run, string, has_sign, string.length));
    return value_string_like(given->self, out);
}

static value method_format(render *run, const arguments *given)
{
    return format_braces(run, given->self, given->rest, given->named);
}

const builtin string_methods[] = {
    {"split", method_split, "sep? maxsplit?", SIDE_LEFT},
    {"rsplit", method_split, "sep? maxsplit?", SIDE_RIGHT},
    {"partition", method_partition, "sep", SIDE_LEFT},
    {"rpartition", method_partition, "sep", SIDE_RIGHT},
    {"splitlines", method_splitlines, "keepends?", 0},
    {"strip", method_strip, "chars?", SIDE_BOTH},
    {"lstrip", method_strip, "chars?", SIDE_LEFT},
    {"rstrip", method_strip, "chars?", SIDE_RIGHT},
    {"startswith", method_has_affix, "prefix start? end?", SIDE_LEFT},
    {"endswith", method_has_affix, "suffix start? end?", SIDE_RIGHT},
    {"removeprefix", method_remove_affix, "prefix", SIDE_LEFT},
    {"removesuffix", method_remove_affix, "suffix", SIDE_RIGHT},
    {"find", method_find_part, "sub start? end?", SIDE_LEFT},
    {"rfind", method_find_part, "sub start? end?", SIDE_RIGHT},
    {"index", method_index, "sub start? end?", SIDE_LEFT},
    {"rindex", method_index, "sub start? end?", SIDE_RIGHT},
    {"count", method_count, "sub start? end?", 0},
    {"replace", method_replace, "old new count?", 0},
    {"join", method_join, "iterable", 0},
    {"lower", method_recase, "", CASE_LOWER},
    {"upper", method_recase, "", CASE_UPPER},
    {"capitalize", method_recase, "", CASE_CAPITALIZED},
    {"title", method_recase, "", CASE_TITLE},
    {"islower", method_has_case, "", CASE_LOWER},
    {"isupper", method_has_case, "", CASE_UPPER},
    {"isspace", method_is_all, "", ALL_SPACES},
    {"isalpha", method_is_all, "", ALL_LETTERS},
    {"isdigit", method_is_all, "", ALL_DIGITS},
    {"isdecimal", method_is_all, "", ALL_DIGITS},
    {"isalnum", method_is_all, "", ALL_ALPHANUMERIC},
    {"ljust", method_pad, "width fillchar?", SIDE_RIGHT},
    {"rjust", method_pad, "width fillchar?", SIDE_LEFT},
    {"center", method_pad, "width fillchar?", SIDE_BOTH},
    {"zfill", method_zfill, "width", 0},
    {"format", method_format, "*", 0},
    {0},
};
