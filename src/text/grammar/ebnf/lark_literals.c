/* Lark's layout, names, strings and regular expressions, and the terminals that it can import. */
#include <ctype.h>

#include "base/numeric.h"
#include "base/utf8.h"
#include "text/grammar/ebnf/lark_compiler.h"
#include "text/grammar/term/regex.h"

/* ---- Layout and names ---- */

void lark_skip(grammar_reader *in, bool lines)
{
    for (;;) {
        if (reader_take(in, "#") || reader_take(in, "//")) {
            while (in->at < in->end && *in->at != '\n')
                in->at++;
        } else if (reader_is_at(in, lines ? " \t\r\n" : " \t\r")) {
            in->at++;
        } else if (!reader_take(in, "\\\n") && !reader_take(in, "\\\r\n")) {
            return;
        }
    }
}

slice lark_take_name(grammar_reader *in)
{
    slice name = reader_take_name(in);
    /* The hyphen of "name->alias". */
    size_t surplus = name.length > 0 && in->at[-1] == '-' && reader_is_at(in, ">");
    in->at -= surplus;
    return (slice){name.bytes, name.length - surplus};
}

bool lark_is_terminal(slice name)
{
    size_t at = 0;
    while (at + 1 < name.length && name.bytes[at] == '_')
        at++;
    return name.length > 0 && isupper((uint8_t)name.bytes[at]);
}

bool lark_take_bar(grammar_reader *in)
{
    const char *before = in->at;
    lark_skip(in, true);
    if (reader_take(in, "|"))
        return true;
    in->at = before;
    return false;
}

slice lark_take_literal(grammar_reader *in, char mark)
{
    for (const char *at = in->at; at < in->end && (*at != '\n' || mark == '/'); at++) {
        if (*at == mark) {
            slice inside = {in->at, (size_t)(at - in->at)};
            in->at = at + 1;
            return inside;
        }
        at += *at == '\\' && at + 1 < in->end;
    }
    return (slice){0};
}

/* ---- Strings ---- */

static bool code_read(grammar_reader *in, uint32_t *point)
{
    int digits = reader_take(in, "x") ? 2 : reader_take(in, "u") ? 4 : reader_take(in, "U") ? 8 : 0;
    uint32_t low;
    if (!digits || !regex_read_hex(&in->at, in->end, digits, point))
        return false;
    if (*point >> 10 == 0xD800 >> 10 && reader_take(in, "\\u") &&
        regex_read_hex(&in->at, in->end, 4, &low) && low >> 10 == 0xDC00 >> 10)
        *point = 0x10000 + ((*point & 0x3FF) << 10 | (low & 0x3FF));
    return *point <= CODE_POINT_LAST && *point >> 11 != 0xD800 >> 11;
}

static bool character_read(grammar_reader *in, uint32_t *point)
{
    static const char names[] = "\"\\/bfnrt", values[] = "\"\\/\b\f\n\r\t";
    if (in->at == in->end)
        return reader_refuse(in, "a string that is not closed");
    if (!reader_take(in, "\\")) {
        int32_t decoded;
        in->at += utf8_decode(in->at, (size_t)(in->end - in->at), &decoded);
        *point = (uint32_t)decoded;
        return true;
    }
    if (!reader_is_at(in, names))
        return code_read(in, point) || reader_refuse(in, "a bad escape in a string");
    *point = (uint8_t)values[strchr(names, *in->at++) - names];
    return true;
}

/* From after the first quotation mark of "a".."z". */
static bool range_read(grammar_reader *in, term *result)
{
    uint32_t ends[2] = {0};
    for (size_t i = 0; i < COUNT_OF(ends); i++) {
        if ((i > 0 && !reader_take(in, "\"")) || reader_is_at(in, "\"") ||
            !character_read(in, &ends[i]) || !reader_take(in, "\""))
            return reader_refuse(in, "a range needs a string of one character at each end");
        if (i == 0) {
            lark_skip(in, false);
            reader_take(in, "..");
            lark_skip(in, false);
        }
    }
    *result = charset_range_term(in->store, ends[0], ends[1], SPELLING_UTF8);
    return ends[0] <= ends[1] || reader_refuse(in, "a range that runs backwards");
}

bool lark_read_string(grammar_reader *in, term *result)
{
    grammar_reader after = *in;
    if (!lark_take_literal(&after, '"').bytes)
        return reader_refuse(in, "a string that is not closed");
    bool any_case = reader_take(&after, "i");
    const char *end = after.at;
    lark_skip(&after, false);
    if (!any_case && reader_take(&after, ".."))
        return range_read(in, result);
    size_t from = in->store->stack_count;
    while (!reader_take(in, "\"")) {
        uint32_t point = 0;
        if (!character_read(in, &point))
            return false;
        charset set = {0};
        charset_add(in->store, &set, point, point);
        if (any_case)
            charset_add_other_cases(in->store, &set);
        term_push(in->store, charset_finish(in->store, &set, SPELLING_UTF8));
    }
    in->at = end;
    *result = term_join_sequence(in->store, from);
    return true;
}

/* ---- Regular expressions ---- */

bool lark_read_regex(grammar_reader *in, lark_body body, term *result)
{
    grammar_reader opening = *in;
    slice text = lark_take_literal(in, '/');
    if (!text.bytes)
        return reader_refuse(in, "a regular expression that is not closed");
    char flags[8] = "";
    while (reader_is_at(in, "imsux")) {
        if (!strchr(flags, *in->at))
            flags[strlen(flags)] = *in->at;
        in->at++;
    }
    if (reader_is_at(in, "l"))
        return reader_refuse(in, "the flag l is not supported");
    regex_options options = {.generous = body == BODY_NEGATED, .terminal = true, .flags = flags};
    baton_error cause;
    return regex_compile(in->store, text.bytes, text.length, options, result, &cause) ||
           reader_refuse(&opening, cause.message);
}

#define SIGN "[+-]?"
#define DECIMAL "(?:\\d+\\.\\d*|\\.\\d+)"
#define EXPONENT "(?:[eE]" SIGN "\\d+)"
#define FLOAT "(?:\\d+" EXPONENT "|" DECIMAL EXPONENT "?)"
#define NUMBER "(?:\\d+|" FLOAT ")"

bool lark_common_term(term_store *store, slice name, term *result)
{
    static const char *const rows[][2] = {
        {"DIGIT", "\\d"},
        {"HEXDIGIT", "[\\dA-Fa-f]"},
        {"INT", "\\d+"},
        {"SIGNED_INT", SIGN "\\d+"},
        {"DECIMAL", DECIMAL},
        {"_EXP", EXPONENT},
        {"FLOAT", FLOAT},
        {"SIGNED_FLOAT", SIGN FLOAT},
        {"NUMBER", NUMBER},
        {"SIGNED_NUMBER", SIGN NUMBER},
        {"ESCAPED_STRING", "\"(?:\\\\[^\\n]|[^\\n\\\\\"])*\""},
        {"LCASE_LETTER", "[a-z]"},
        {"UCASE_LETTER", "[A-Z]"},
        {"LETTER", "[a-zA-Z]"},
        {"WORD", "[a-zA-Z]+"},
        {"CNAME", "[a-zA-Z_]\\w*"},
        {"WS_INLINE", "[\\t ]+"},
        {"WS", "[\\t\\n\\f\\r ]+"},
        {"CR", "\\r"},
        {"LF", "\\n"},
        {"NEWLINE", "(?:\\r\\n|\\n)+"},
        {"SH_COMMENT", "#[^\\n]*"},
        {"CPP_COMMENT", "//[^\\n]*"},
        {"C_COMMENT", "/\\*(?:\\**[^*/]|/)*\\*+/"},
        {"SQL_COMMENT", "--[^\\n]*"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (slice_is(name, rows[i][0]))
            return regex_compile(store, rows[i][1], strlen(rows[i][1]), (regex_options){0}, result,
                                 NULL);
    }
    return false;
}
