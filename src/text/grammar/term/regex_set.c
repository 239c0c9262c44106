/* The parts of a regular expression that match one character. */
#include <ctype.h>

#include "base/numeric.h"
#include "base/utf8.h"
#include "text/grammar/term/regex_reader.h"

static uint32_t take_character(regex_reader *in)
{
    int32_t point;
    in->at += utf8_decode(in->at, (size_t)(in->end - in->at), &point);
    return (uint32_t)point;
}

static void shorthand_add(const regex_reader *in, charset *set, char letter, bool generous)
{
    term_store *store = in->store;
    const char *pairs = letter == 'd' ? "09" : letter == 'w' ? "09azAZ__" : "\t\r  ";
    for (; *pairs; pairs += 2)
        charset_add(store, set, (uint8_t)pairs[0], (uint8_t)pairs[1]);
    if (letter == 'w' && in->terminal) {
        charset_add_category(store, set, "L", 1);
        charset_add_category(store, set, "Nd", 2);
    }
    if (!generous)
        return;
    if (letter == 'w' && in->terminal) {
        static const code_range others[] = {{0x200C, 0x200D}, {0x24B6, 0x24E9}, {0x1F130, 0x1F189}};
        for (size_t i = 0; i < COUNT_OF(others); i++)
            charset_add(store, set, others[i].low, others[i].high);
        charset_add_category(store, set, "M", 1);
        charset_add_category(store, set, "Pc", 2);
    }
    if (letter == 'd') {
        charset_add_category(store, set, "Nd", 2);
    } else if (letter == 'w') {
        charset_add_category(store, set, "L", 1);
        charset_add_category(store, set, "N", 1);
    } else {
        charset_add_category(store, set, "Z", 1);
        charset_add(store, set, 0x1C, 0x1F);
        charset_add(store, set, 0x85, 0x85);
        charset_add(store, set, 0xFEFF, 0xFEFF);
    }
}

/* Unicode's long names, each with the general categories that it stands for. */
static const char *const category_names[][2] = {
    {"Letter", "L"},
    {"Cased_Letter", "Lu Ll Lt"},
    {"LC", "Lu Ll Lt"},
    {"Uppercase_Letter", "Lu"},
    {"Lowercase_Letter", "Ll"},
    {"Titlecase_Letter", "Lt"},
    {"Modifier_Letter", "Lm"},
    {"Other_Letter", "Lo"},
    {"Mark", "M"},
    {"Combining_Mark", "M"},
    {"Nonspacing_Mark", "Mn"},
    {"Spacing_Mark", "Mc"},
    {"Enclosing_Mark", "Me"},
    {"Number", "N"},
    {"Decimal_Number", "Nd"},
    {"digit", "Nd"},
    {"Letter_Number", "Nl"},
    {"Other_Number", "No"},
    {"Punctuation", "P"},
    {"punct", "P"},
    {"Connector_Punctuation", "Pc"},
    {"Dash_Punctuation", "Pd"},
    {"Open_Punctuation", "Ps"},
    {"Close_Punctuation", "Pe"},
    {"Initial_Punctuation", "Pi"},
    {"Final_Punctuation", "Pf"},
    {"Other_Punctuation", "Po"},
    {"Symbol", "S"},
    {"Math_Symbol", "Sm"},
    {"Currency_Symbol", "Sc"},
    {"Modifier_Symbol", "Sk"},
    {"Other_Symbol", "So"},
    {"Separator", "Z"},
    {"Space_Separator", "Zs"},
    {"Line_Separator", "Zl"},
    {"Paragraph_Separator", "Zp"},
    {"Other", "C"},
    {"Control", "Cc"},
    {"cntrl", "Cc"},
    {"Format", "Cf"},
    {"Surrogate", "Cs"},
    {"Private_Use", "Co"},
    {"Unassigned", "Cn"},
    {"Any", "L M N P S Z C"},
};

static bool category_add(term_store *store, charset *set, const char *name, size_t length)
{
    for (size_t i = 0; i < COUNT_OF(category_names); i++) {
        if (strlen(category_names[i][0]) != length ||
            memcmp(category_names[i][0], name, length) != 0)
            continue;
        for (const char *at = category_names[i][1]; *at; at += strspn(at, " ")) {
            charset_add_category(store, set, at, strcspn(at, " "));
            at += strcspn(at, " ");
        }
        return true;
    }
    return charset_add_category(store, set, name, length);
}

static bool category_read(regex_reader *in, charset *set)
{
    bool braced = regex_take(in, "{");
    if (braced && !regex_take(in, "General_Category="))
        regex_take(in, "gc=");
    const char *close = braced ? memchr(in->at, '}', (size_t)(in->end - in->at)) : NULL;
    size_t length = close ? (size_t)(close - in->at) : !braced && in->at < in->end;
    if (!category_add(in->store, set, in->at, length))
        return regex_refuse(in, "a Unicode property that is no general category, such as L or Nd,");
    in->at += length + braced;
    return true;
}

/* After the backslash of \d, \W, \p{L} and their like. */
static bool class_escape_read(regex_reader *in, charset *set, bool generous)
{
    char letter = *in->at++;
    bool negated = isupper((uint8_t)letter);
    charset own = {0};
    bool read = true;
    if (tolower(letter) == 'p')
        read = category_read(in, &own);
    else
        shorthand_add(in, &own, (char)tolower(letter), generous != negated);
    if (negated)
        charset_invert(in->store, &own, CODE_POINT_LAST);
    charset_add_all(in->store, set, &own);
    charset_free(&own);
    return read;
}

static bool code_escape_read(regex_reader *in, uint32_t letter, uint32_t *point)
{
    if (regex_take(in, "{")) {
        uint32_t digit;
        for (*point = 0; *point <= CODE_POINT_LAST && regex_read_hex(&in->at, in->end, 1, &digit);)
            *point = *point * 16 + digit;
        return (in->at[-1] != '{' && regex_take(in, "}")) || regex_refuse(in, "a bad escape");
    }
    if (!regex_read_hex(&in->at, in->end, letter == 'x' ? 2 : letter == 'u' ? 4 : 8, point))
        return regex_refuse(in, "a bad escape");
    const char *single = in->at;
    uint32_t low;
    if (*point >> 10 == 0xD800 >> 10 && regex_take(in, "\\u") &&
        regex_read_hex(&in->at, in->end, 4, &low) && low >> 10 == 0xDC00 >> 10)
        *point = 0x10000 + ((*point & 0x3FF) << 10 | (low & 0x3FF));
    else
        in->at = single;
    return true;
}

/* After a backslash that is followed by one character's name. */
static bool escape_read(regex_reader *in, bool in_class, uint32_t *point)
{
    static const char names[] = "tnvfrab0", values[] = "\t\n\v\f\r\a\b";
    if (in->at == in->end)
        return regex_refuse(in, "a backslash with nothing after it");
    uint32_t letter = *point = take_character(in);
    if (in->terminal && !in_class && (letter == '<' || letter == '>'))
        return regex_refuse(in, "a word boundary, which is not supported,");
    if (letter >= 0x80 || !isalnum((int)letter))
        return true;
    if (letter == 'x' || letter == 'u' || letter == 'U')
        return code_escape_read(in, letter, point) &&
               (*point <= CODE_POINT_LAST || regex_refuse(in, "an escape beyond Unicode"));
    if (!in_class && tolower((int)letter) == 'b')
        return regex_refuse(in, "a word boundary, which is not supported,");
    if (letter == 'k' || (isdigit((int)letter) &&
                          (letter != '0' || (in->at < in->end && isdigit((uint8_t)*in->at)))))
        return regex_refuse(in, "a backreference or octal escape, which is not supported,");
    const char *name = strchr(names, (int)letter);
    if (name)
        *point = (uint8_t)values[name - names];
    return name || regex_refuse(in, "an unknown escape");
}

static bool class_escape_is_next(const regex_reader *in)
{
    return in->end - in->at > 1 && in->at[0] == '\\' && in->at[1] && strchr("dDwWsSpP", in->at[1]);
}

static bool character_read(regex_reader *in, bool in_class, uint32_t *point)
{
    *point = take_character(in);
    return *point != '\\' || escape_read(in, in_class, point);
}

static bool member_read(regex_reader *in, charset *set, bool in_class, bool generous)
{
    if (class_escape_is_next(in)) {
        in->at++;
        return class_escape_read(in, set, generous);
    }
    uint32_t low, high;
    if (!character_read(in, in_class, &low))
        return false;
    high = low;
    if (in_class && in->end - in->at > 1 && in->at[1] != ']' && regex_take(in, "-")) {
        if (class_escape_is_next(in))
            in->at--;
        else if (!character_read(in, true, &high))
            return false;
    }
    charset_add(in->store, set, low, high);
    return low <= high || regex_refuse(in, "a range that runs backwards");
}

static bool posix_class_is_next(const regex_reader *in)
{
    regex_reader ahead = *in;
    if (!regex_take(&ahead, "[:"))
        return false;
    regex_take(&ahead, "^");
    while (ahead.at < ahead.end && isalpha((uint8_t)*ahead.at))
        ahead.at++;
    return regex_take(&ahead, ":]");
}

/* Rust has sets within sets and operators on them, and may skip spaces. Python has none of it. */
static bool disputed_member_is_next(const regex_reader *in)
{
    regex_reader ahead = *in;
    return regex_take(&ahead, "[") || regex_take(&ahead, "&&") || regex_take(&ahead, "--") ||
           regex_take(&ahead, "~~") ||
           (in->modes.verbose && (isspace((uint8_t)*in->at) || *in->at == '#'));
}

/* Whatever a dialect makes of \s, [\s\S] is every character. */
static bool opposites_take(regex_reader *in)
{
    static const char *const pairs[] = {"\\s\\S", "\\S\\s", "\\d\\D", "\\D\\d", "\\w\\W", "\\W\\w"};
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (regex_take(in, pairs[i]))
            return true;
    }
    return false;
}

static bool class_read(regex_reader *in, charset *set)
{
    bool negated = regex_take(in, "^");
    /* A first ] is a member, as in Python, unless it can only be ECMAScript's [] or [^]. */
    if (in->at < in->end && *in->at == ']' && memchr(in->at + 1, ']', in->end - in->at - 1))
        charset_add(in->store, set, ']', (uint8_t)*in->at++);
    while (!regex_take(in, "]")) {
        if (in->at == in->end)
            return regex_refuse(in, "a [ that is not closed");
        if (posix_class_is_next(in))
            return regex_refuse(in, "a POSIX class, which is not supported,");
        if (in->terminal && disputed_member_is_next(in))
            return regex_refuse(in, "a character that needs a backslash in a class");
        if (opposites_take(in))
            charset_add(in->store, set, 0, CODE_POINT_LAST);
        else if (!member_read(in, set, true, in->modes.generous != negated))
            return false;
    }
    if (in->modes.ignore_case)
        charset_add_other_cases(in->store, set);
    if (negated)
        charset_invert(in->store, set, CODE_POINT_LAST);
    return true;
}

bool regex_read_set(regex_reader *in, charset *set)
{
    if (regex_take(in, "["))
        return class_read(in, set);
    if (!regex_take(in, ".")) {
        bool read = member_read(in, set, false, in->modes.generous);
        if (read && in->modes.ignore_case)
            charset_add_other_cases(in->store, set);
        return read;
    }
    if (!in->modes.dot_all)
        charset_add(in->store, set, '\n', '\n');
    if (!in->modes.dot_all && !in->modes.generous && !in->terminal) {
        charset_add(in->store, set, '\r', '\r');
        charset_add(in->store, set, 0x2028, 0x2029);
    }
    charset_invert(in->store, set, CODE_POINT_LAST);
    return true;
}
