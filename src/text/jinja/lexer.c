#include "text/jinja/lexer.h"

#include <errno.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "base/utf8.h"

enum {
    LIMIT_SOURCE_BYTES = 2 << 20
};

static const char DIGITS[] = "0123456789";
static const char HEX_DIGITS[] = "0123456789abcdefABCDEF";

typedef struct {
    guard *guard;
    arena *lasting;
    arena *temporary;
    const char *start; /* The source, with "\n" for every line end and a NUL after it. */
    const char *end;
    const char *at;
    const lexeme **tail;
} lexer;

static void advance_to(lexer *in, const char *to)
{
    for (; in->at < to; in->at++)
        in->guard->line += *in->at == '\n';
}

static lexeme *emit(lexer *in, lexeme_kind kind, const char *spelling, size_t length)
{
    lexeme *added = guard_memory(in->guard, arena_alloc(in->temporary, 1, sizeof *added));
    *added = (lexeme){kind, in->guard->line, text_constant(spelling, length), {0}, NULL};
    *in->tail = added;
    in->tail = &added->next;
    return added;
}

static lexeme *emit_up_to(lexer *in, lexeme_kind kind, const char *end)
{
    lexeme *added = emit(in, kind, in->at, (size_t)(end - in->at));
    advance_to(in, end);
    return added;
}

static bool starts_with(const char *at, const char *prefix)
{
    return strncmp(at, prefix, strlen(prefix)) == 0;
}

static const char *skip_while(const lexer *in, const char *at, bool (*wanted)(int32_t))
{
    while (at < in->end) {
        int32_t code_point;
        size_t size = utf8_decode(at, (size_t)(in->end - at), &code_point);
        if (!wanted(code_point))
            break;
        at += size;
    }
    return at;
}

static const char *skip_spaces(const lexer *in, const char *at)
{
    return skip_while(in, at, character_is_space);
}

/* ---- Inside a tag ---- */

static bool is_name_character(int32_t code_point)
{
    return code_point == '_' || character_is_alphanumeric(code_point);
}

/* Single underscores may come between digits. */
static const char *skip_digits(const char *at, const char *digits)
{
    while (character_is_one_of(at[0], digits) ||
           (at[0] == '_' && character_is_one_of(at[1], digits)))
        at++;
    return at;
}

static const char *skip_fraction_and_exponent(const char *at)
{
    if (at[0] == '.' && character_is_one_of(at[1], DIGITS))
        at = skip_digits(at + 1, DIGITS);
    if (!character_is_one_of(at[0], "eE"))
        return at;
    const char *exponent = at + 1 + character_is_one_of(at[1], "+-");
    return character_is_one_of(*exponent, DIGITS) ? skip_digits(exponent, DIGITS) : at;
}

static void read_number(lexer *in)
{
    const char *at = in->at;
    int base = at[0] != '0'                       ? 10
               : character_is_one_of(at[1], "xX") ? 16
               : character_is_one_of(at[1], "oO") ? 8
               : character_is_one_of(at[1], "bB") ? 2
                                                  : 10;
    at += base == 10 ? 0 : 2;
    const char *whole_end = skip_digits(at, base == 16 ? HEX_DIGITS : DIGITS);
    /* In `a.0.1`, the numbers are two indexes. */
    bool may_be_float = base == 10 && in->at[-1] != '.';
    const char *end = may_be_float ? skip_fraction_and_exponent(whole_end) : whole_end;
    char *digits = guard_memory(in->guard, arena_alloc(in->temporary, (size_t)(end - at) + 1, 1));
    for (char *out = digits; at < end; at++)
        if (*at != '_')
            *out++ = *at;
    char *rest = digits;
    errno = 0;
    value number = end > whole_end ? value_float(strtod(digits, &rest))
                                   : value_integer(strtoull(digits, &rest, base));
    if (*rest || rest == digits || (errno && number.kind == VALUE_INTEGER))
        guard_fail(in->guard, "'%.*s' is not a 64-bit number", (int)(end - in->at), in->at);
    emit_up_to(in, LEXEME_LITERAL, end)->literal = number;
}

/* Reads the digits of \ooo, \xhh, \uhhhh or \Uhhhhhhhh; `*at` is just past the backslash. */
static int32_t read_numeric_escape(lexer *in, const char **at)
{
    size_t wanted = **at == 'x' ? 2 : **at == 'u' ? 4 : **at == 'U' ? 8 : 0;
    *at += wanted > 0;
    char digits[9] = "";
    size_t count = 0;
    while (count < (wanted ? wanted : 3) &&
           character_is_one_of(**at, wanted ? HEX_DIGITS : "01234567"))
        digits[count++] = *(*at)++;
    long code_point = strtol(digits, NULL, wanted ? 16 : 8);
    if (count < wanted || code_point > INT32_MAX || !utf8proc_codepoint_valid((int32_t)code_point))
        guard_fail(in->guard, "a string holds an escape that is no character");
    return (int32_t)code_point;
}

static void read_string(lexer *in)
{
    static const char named[] = "\\'\"abfnrtv";
    const char *close = in->at + 1;
    while (close < in->end && *close != *in->at)
        close += *close == '\\' ? 2 : 1;
    if (close >= in->end)
        guard_fail(in->guard, "a string is not closed");
    char *bytes = guard_memory(in->guard, arena_alloc(in->lasting, (size_t)(close - in->at), 1));
    char *out = bytes;
    for (const char *at = in->at + 1; at < close;) {
        char byte = *at++;
        if (byte == '\\' && character_is_one_of(*at, named))
            *out++ = "\\'\"\a\b\f\n\r\t\v"[strchr(named, *at++) - named];
        else if (byte == '\\' && character_is_one_of(*at, "xuU01234567"))
            out += utf8proc_encode_char(read_numeric_escape(in, &at), (utf8proc_uint8_t *)out);
        else if (byte == '\\' && *at == '\n')
            at++;
        else
            *out++ = byte;
    }
    value string = value_string(text_constant(bytes, (size_t)(out - bytes)));
    emit_up_to(in, LEXEME_LITERAL, close + 1)->literal = string;
}

/* Returns how it changes the depth of brackets. */
static int read_symbol(lexer *in)
{
    static const char *const pairs[] = {"//", "**", "==", "!=", "<=", ">="};
    char first = *in->at;
    size_t length = character_is_one_of(first, "+-*/%~[](){}<>=.:|,");
    for (size_t i = 0; i < COUNT_OF(pairs); i++)
        length = starts_with(in->at, pairs[i]) ? 2 : length;
    if (length == 0) {
        int32_t code_point;
        size_t size = utf8_decode(in->at, (size_t)(in->end - in->at), &code_point);
        guard_fail(in->guard, "unexpected character '%.*s'", (int)size, in->at);
    }
    emit_up_to(in, LEXEME_SYMBOL, in->at + length);
    return character_is_one_of(first, "([{") - character_is_one_of(first, ")]}");
}

/* If the closer of a tag is at `at`, where the text after it starts; otherwise NULL. */
static const char *skip_closer(const lexer *in, const char *at, const char *closer)
{
    bool is_block = closer[0] != '}';
    if (at[0] == '-' && starts_with(at + 1, closer))
        return skip_spaces(in, at + 3);
    if (at[0] == '+' && is_block && starts_with(at + 1, closer))
        return at + 3;
    return starts_with(at, closer) ? at + 2 + (is_block && at[2] == '\n') : NULL;
}

static void read_tag(lexer *in, const char *closer)
{
    uint32_t first_line = in->guard->line;
    for (int depth = 0;;) {
        advance_to(in, skip_spaces(in, in->at));
        const char *after = depth <= 0 ? skip_closer(in, in->at, closer) : NULL;
        const char *name_end = NULL;
        if (after) {
            emit(in, LEXEME_SYMBOL, closer, 2);
            advance_to(in, after);
            return;
        }
        if (in->at == in->end) {
            in->guard->line = first_line;
            guard_fail(in->guard, "a tag or a bracket in it is not closed");
        }
        if (character_is_one_of(*in->at, DIGITS))
            read_number(in);
        else if (character_is_one_of(*in->at, "'\""))
            read_string(in);
        else if ((name_end = skip_while(in, in->at, is_name_character)) > in->at)
            emit_up_to(in, LEXEME_NAME, name_end);
        else
            depth += read_symbol(in);
    }
}

/* ---- Between tags ---- */

static const char *skip_opener(const char *tag)
{
    return tag + 2 + character_is_one_of(tag[2], "+-");
}

/* Where the spaces that end at `end` start. */
static const char *spaces_before(const lexer *in, const char *from, const char *end)
{
    const char *start = from;
    for (const char *at = from; (at = skip_spaces(in, at)) < end; start = at) {
        int32_t code_point;
        at += utf8_decode(at, (size_t)(end - at), &code_point);
    }
    return start;
}

/* Emits the text before `tag`, less the spaces that the tag removes. */
static void read_data(lexer *in, const char *tag)
{
    const char *end = tag;
    if (tag < in->end && tag[2] == '-') {
        end = spaces_before(in, in->at, tag);
    } else if (tag < in->end && tag[1] != '{' && tag[2] != '+') {
        const char *line = tag;
        while (line > in->at && line[-1] != '\n')
            line--;
        if ((line == in->start || line[-1] == '\n') && skip_spaces(in, line) == tag)
            end = line;
    }
    if (end > in->at)
        emit_up_to(in, LEXEME_DATA, end);
    advance_to(in, tag);
}

static const char *find_tag(const lexer *in, const char *at)
{
    while (at < in->end && !(at[0] == '{' && character_is_one_of(at[1], "{%#")))
        at++;
    return at;
}

/* If `tag` opens a block with `word`, where the word and the spaces after it end. */
static const char *skip_block_word(const lexer *in, const char *tag, const char *word)
{
    const char *at = skip_spaces(in, skip_opener(tag));
    return tag[1] == '%' && starts_with(at, word) ? skip_spaces(in, at + strlen(word)) : NULL;
}

/* False if the tag ahead is not {% raw %}. */
static bool read_raw(lexer *in)
{
    const char *closer = skip_block_word(in, in->at, "raw");
    const char *body = closer && closer[0] != '+' ? skip_closer(in, closer, "%}") : NULL;
    if (!body)
        return false;
    advance_to(in, closer[0] == '%' ? closer + 2 : body); /* This tag keeps its newline. */
    for (const char *tag = in->at; (tag = find_tag(in, tag)) < in->end; tag++) {
        closer = skip_block_word(in, tag, "endraw");
        const char *after = closer ? skip_closer(in, closer, "%}") : NULL;
        if (after) {
            read_data(in, tag);
            advance_to(in, after);
            return true;
        }
    }
    guard_fail(in->guard, "'raw' has no 'endraw'");
}

static void skip_comment(lexer *in)
{
    for (const char *at = skip_opener(in->at); at < in->end; at++) {
        const char *after = skip_closer(in, at, "#}");
        if (after) {
            advance_to(in, after);
            return;
        }
    }
    guard_fail(in->guard, "a comment is not closed");
}

/* Drops a byte order mark and one final newline, and makes every line end "\n". */
static void copy_source(lexer *in, const char *source, size_t length)
{
    if (length > LIMIT_SOURCE_BYTES)
        guard_fail(in->guard, "the template is longer than %d MiB", LIMIT_SOURCE_BYTES >> 20);
    char *copy = guard_memory(in->guard, arena_alloc(in->lasting, length + 1, 1));
    size_t used = 0;
    for (size_t at = utf8_bom_length(source, length); at < length; at++)
        if (source[at] != '\n' || at == 0 || source[at - 1] != '\r')
            copy[used++] = source[at] == '\r' ? '\n' : source[at];
    if (used > 0 && copy[used - 1] == '\n')
        copy[--used] = '\0';
    in->start = in->at = copy;
    in->end = copy + used;
    size_t valid = utf8_valid_length(copy, used);
    if (valid < used) {
        advance_to(in, copy + valid);
        guard_fail(in->guard, "the template is not valid UTF-8");
    }
}

const lexeme *lexemes_read(guard *failure, const char *source, size_t length, arena *lasting,
                           arena *temporary)
{
    const lexeme *first = NULL;
    lexer in = {.guard = failure, .lasting = lasting, .temporary = temporary, .tail = &first};
    copy_source(&in, source, length);
    for (;;) {
        const char *tag = find_tag(&in, in.at);
        read_data(&in, tag);
        if (tag == in.end)
            break;
        if (tag[1] == '#') {
            skip_comment(&in);
        } else if (!read_raw(&in)) {
            emit(&in, LEXEME_SYMBOL, tag, 2);
            advance_to(&in, skip_opener(tag));
            read_tag(&in, tag[1] == '{' ? "}}" : "%}");
        }
    }
    emit(&in, LEXEME_END, "", 0);
    return first;
}
