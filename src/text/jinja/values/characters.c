/* Character classes and case changes, as Python defines them. */
#include <utf8proc.h>

#include "text/jinja/values/render.h"

enum {
    DOTTED_CAPITAL_I = 0x130,
    CAPITAL_SIGMA = 0x3A3,
    FINAL_SIGMA = 0x3C2,
    LONGEST_CASING = 3,
};

static bool category_within(int32_t code_point, utf8proc_category_t first, utf8proc_category_t last)
{
    utf8proc_category_t category = utf8proc_category(code_point);
    return category >= first && category <= last;
}

bool character_is_one_of(int32_t code_point, const char *set)
{
    return code_point > 0 && code_point < 0x80 && strchr(set, code_point);
}

bool character_is_space(int32_t code_point)
{
    if (code_point < 0x80)
        return (code_point >= '\t' && code_point <= '\r') ||
               (code_point >= 0x1C && code_point <= ' ');
    return code_point == 0x85 ||
           category_within(code_point, UTF8PROC_CATEGORY_ZS, UTF8PROC_CATEGORY_ZP);
}

bool character_ends_line(int32_t code_point)
{
    return (code_point >= '\n' && code_point <= '\r') ||
           (code_point >= 0x1C && code_point <= 0x1E) || code_point == 0x85 ||
           code_point == 0x2028 || code_point == 0x2029;
}

bool character_is_letter(int32_t code_point)
{
    return category_within(code_point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LO);
}

bool character_is_digit(int32_t code_point)
{
    return utf8proc_category(code_point) == UTF8PROC_CATEGORY_ND;
}

bool character_is_alphanumeric(int32_t code_point)
{
    return character_is_letter(code_point) ||
           category_within(code_point, UTF8PROC_CATEGORY_ND, UTF8PROC_CATEGORY_NO);
}

bool character_is_lower(int32_t code_point)
{
    return utf8proc_category(code_point) == UTF8PROC_CATEGORY_LL;
}

bool character_is_upper(int32_t code_point)
{
    return utf8proc_category(code_point) == UTF8PROC_CATEGORY_LU;
}

bool character_is_printable(int32_t code_point)
{
    return code_point == ' ' ||
           category_within(code_point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_SO);
}

static bool is_cased(int32_t code_point)
{
    return category_within(code_point, UTF8PROC_CATEGORY_LU, UTF8PROC_CATEGORY_LT);
}

/* The characters that grow when their case changes (ß to SS) are those that case folding expands,
 * and they grow the same way. `style` is lower, upper or title. */
static size_t recase(int32_t code_point, text_case style, int32_t *out)
{
    bool may_grow = style == CASE_LOWER ? code_point == DOTTED_CAPITAL_I
                                        : code_point >= 0x80 && !character_is_upper(code_point);
    utf8proc_ssize_t count =
        may_grow ? utf8proc_decompose_char(code_point, out, LONGEST_CASING, UTF8PROC_CASEFOLD, NULL)
                 : 1;
    if (count <= 1 || count > LONGEST_CASING) {
        out[0] = code_point;
        count = 1;
    }
    for (utf8proc_ssize_t i = 0; i < count; i++)
        out[i] = style == CASE_UPPER             ? utf8proc_toupper(out[i])
                 : style == CASE_TITLE && i == 0 ? utf8proc_totitle(out[i])
                                                 : utf8proc_tolower(out[i]);
    return (size_t)count;
}

/* The case that `style` gives a character; `previous` is -1 for the first. */
static text_case case_after(text_case style, int32_t previous)
{
    switch (style) {
    case CASE_CAPITALIZED:
        return previous < 0 ? CASE_TITLE : CASE_LOWER;
    case CASE_TITLE:
        return previous >= 0 && is_cased(previous) ? CASE_LOWER : CASE_TITLE;
    case CASE_JINJA_TITLE:
        if (previous < 0 || character_is_space(previous))
            return CASE_UPPER;
        return character_is_one_of(previous, "-({[<") ? CASE_UPPER : CASE_LOWER;
    default:
        return style;
    }
}

static bool ends_word(render *run, text string, int32_t previous, size_t after)
{
    return previous >= 0 && is_cased(previous) &&
           (after == string.length || !is_cased(text_next(run, string, &after)));
}

text text_recased(render *run, text string, text_case style)
{
    text out = TEXT("");
    int32_t previous = -1;
    for (size_t at = 0; at < string.length;) {
        bool from_request = text_from_request(string, at);
        int32_t code_point = text_next(run, string, &at);
        text_case wanted = case_after(style, previous);
        bool final = code_point == CAPITAL_SIGMA && ends_word(run, string, previous, at);
        int32_t changed[LONGEST_CASING];
        size_t count = recase(final ? FINAL_SIGMA : code_point, wanted, changed);
        for (size_t i = 0; i < count; i++) {
            utf8proc_uint8_t bytes[4];
            size_t length = (size_t)utf8proc_encode_char(changed[i], bytes);
            text_add(run, &out, (const char *)bytes, length, from_request);
        }
        previous = code_point;
    }
    return out;
}
