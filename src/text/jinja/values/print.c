/* Values as Python prints them. An escape has the origin of the character that it stands for. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "text/jinja/values/render.h"

/* The containers that are being printed, innermost first, so that a cycle is seen. */
typedef struct ancestor {
    const list *items;
    const struct ancestor *outer;
} ancestor;

static void print_value(render *run, text *out, value subject, const ancestor *outer);

/* The fewest digits that read back as the same number. */
static void print_float(render *run, text *out, double number)
{
    if (!isfinite(number)) {
        text_printf(run, out, "%s", isnan(number) ? "nan" : number < 0 ? "-inf" : "inf");
        return;
    }
    char digits[32];
    int decimals = -1;
    do {
        render_charge(run, 32);
        snprintf(digits, sizeof digits, "%.*e", ++decimals, number);
    } while (strtod(digits, NULL) != number);
    int exponent = (int)strtol(strchr(digits, 'e') + 1, NULL, 10);
    if (exponent < -4 || exponent >= 16)
        text_printf(run, out, "%s", digits);
    else
        text_printf(run, out, "%.*f", MAX(decimals - exponent, 1), number);
}

/* Appends the string with each character replaced by what `escape` writes for it, if anything. */
static void append_escaped(render *run, text *out, text string, char quote,
                           void (*escape)(int32_t code_point, char quote, char escaped[static 12]))
{
    size_t done = 0;
    for (size_t at = 0; at < string.length;) {
        size_t start = at;
        char escaped[12] = "";
        escape(text_next(run, string, &at), quote, escaped);
        if (!escaped[0])
            continue;
        text_append(run, out, text_slice(run, string, done, start));
        text_add(run, out, escaped, strlen(escaped), text_from_request(string, start));
        done = at;
    }
    text_append(run, out, text_slice(run, string, done, string.length));
}

static void escape_for_python(int32_t code_point, char quote, char escaped[static 12])
{
    if (code_point == quote || code_point == '\\')
        snprintf(escaped, 12, "\\%c", code_point);
    else if (code_point == '\t' || code_point == '\n' || code_point == '\r')
        snprintf(escaped, 12, "\\%c", "tnvfr"[code_point - '\t']);
    else if (!character_is_printable(code_point))
        snprintf(escaped, 12,
                 code_point < 0x100     ? "\\x%02x"
                 : code_point < 0x10000 ? "\\u%04x"
                                        : "\\U%08x",
                 code_point);
}

static void escape_for_html(int32_t code_point, char quote, char escaped[static 12])
{
    static const char *const entities[] = {
        ['"'] = "&#34;", ['&'] = "&amp;", ['\''] = "&#39;", ['<'] = "&lt;", ['>'] = "&gt;"};
    (void)quote;
    if ((size_t)code_point < COUNT_OF(entities) && entities[code_point])
        snprintf(escaped, 12, "%s", entities[code_point]);
}

static void print_string(render *run, text *out, value string)
{
    bool double_quoted = text_find(run, string.text, TEXT("'"), 0) >= 0 &&
                         text_find(run, string.text, TEXT("\""), 0) < 0;
    text quote = double_quoted ? TEXT("\"") : TEXT("'");
    text_append(run, out, string.safe ? TEXT("Markup(") : TEXT(""));
    text_append(run, out, quote);
    append_escaped(run, out, string.text, quote.bytes[0], escape_for_python);
    text_append(run, out, quote);
    text_append(run, out, string.safe ? TEXT(")") : TEXT(""));
}

static void print_items(render *run, text *out, value container, const ancestor *outer)
{
    const list *items = container.list;
    for (const ancestor *above = outer; above; above = above->outer) {
        render_charge(run, 1);
        if (above->items == items) {
            text_append(run, out, TEXT("..."));
            return;
        }
    }
    bool keyed = container.kind == VALUE_DICT || container.kind == VALUE_NAMESPACE;
    for (size_t i = 0; i < items->count; i++) {
        if (i > 0)
            text_append(run, out, keyed && i % 2 ? TEXT(": ") : TEXT(", "));
        print_value(run, out, items->items[i], &(ancestor){items, outer});
    }
    if (container.kind == VALUE_TUPLE && items->count == 1)
        text_append(run, out, TEXT(","));
}

static void print_value(render *run, text *out, value subject, const ancestor *outer)
{
    static const char *const brackets[VALUE_FUNCTION + 1][2] = {
        [VALUE_LIST] = {"[", "]"},
        [VALUE_TUPLE] = {"(", ")"},
        [VALUE_KEYS] = {"dict_keys([", "])"},
        [VALUE_VALUES] = {"dict_values([", "])"},
        [VALUE_ITEMS] = {"dict_items([", "])"},
        [VALUE_DICT] = {"{", "}"},
        [VALUE_NAMESPACE] = {"<Namespace {", "}>"},
    };
    guard_check_stack(&run->guard);
    const char *const *pair = brackets[subject.kind];
    if (pair[0]) {
        text_add(run, out, pair[0], strlen(pair[0]), false);
        print_items(run, out, subject, outer);
        text_add(run, out, pair[1], strlen(pair[1]), false);
    } else if (subject.kind == VALUE_STRING) {
        print_string(run, out, subject);
    } else if (subject.kind == VALUE_FLOAT && subject.spelling) {
        text_add(run, out, subject.spelling, strlen(subject.spelling), false);
    } else if (subject.kind == VALUE_FLOAT) {
        print_float(run, out, subject.real);
    } else if (subject.kind == VALUE_INTEGER) {
        bool negative = subject.integer < 0;
        text_printf(run, out, "%s%" PRIu64, negative ? "-" : "",
                    (uint64_t)(negative ? -subject.integer : subject.integer));
    } else if (subject.kind == VALUE_BOOLEAN) {
        text_append(run, out, subject.integer ? TEXT("True") : TEXT("False"));
    } else if (subject.kind <= VALUE_NONE) {
        text_append(run, out, subject.kind == VALUE_NONE ? TEXT("None") : TEXT("Undefined"));
    } else {
        text_printf(run, out, "<%s>", value_type_name(subject));
    }
}

text value_repr(render *run, value subject)
{
    text out = TEXT("");
    print_value(run, &out, subject, NULL);
    return out;
}

text value_text(render *run, value subject)
{
    if (subject.kind == VALUE_STRING)
        return subject.text;
    return subject.kind <= VALUE_UNDEFINED ? TEXT("") : value_repr(run, subject);
}

value value_escaped(render *run, value subject)
{
    if (subject.safe)
        return subject;
    value escaped = {.kind = VALUE_STRING, .safe = true, .text = TEXT("")};
    append_escaped(run, &escaped.text, value_text(run, subject), 0, escape_for_html);
    return escaped;
}
