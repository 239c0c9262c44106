#include "chat/template/template_wrapper.h"

#include <string.h>
#include <strings.h>

#include "base/numeric.h"

#define SPACES " \t"
#define QUOTES "\"'`"
#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
#define NAME_BYTES LETTERS "0123456789_.-[]{\"'" SPACES

static bool has(slice text, const char *word)
{
    size_t length = strlen(word);
    for (size_t at = 0; at + length <= text.length; at++) {
        if (strncasecmp(text.bytes + at, word, length) == 0)
            return true;
    }
    return false;
}

static slice before_first_tag(const char *text)
{
    const char *at = text;
    while (*at && !(at[0] == '{' && at[1] && strchr("{%#", at[1])))
        at++;
    return (slice){text, (size_t)(at - text)};
}

/* Whether the line starts a string in a program, or a template or a block of text in YAML. */
static bool is_setting(const char *line)
{
    slice name = {line, strspn(line, NAME_BYTES)};
    char sign = line[name.length];
    if (name.length == 0 || (sign != '=' && sign != ':'))
        return false;
    const char *value = line + name.length + 1;
    value += strspn(value, SPACES);
    if (sign == '=')
        return has(name, "template") || strspn(value + strspn(value, "(rf"), QUOTES) > 0;
    bool opens_block = strspn(value, "|>") == 1 && value[1 + strspn(value + 1, "+- ")] == '\n';
    return opens_block || (has(name, "template") && !has(name, " "));
}

const char *template_wrapper_name(const char *text)
{
    static const char *const page_marks[] = {"<!doctype html", "<html", "&lt;|", "{\\rtf"};
    slice lead = before_first_tag(text);
    for (size_t i = 0; i < COUNT_OF(page_marks); i++) {
        if (has(lead, page_marks[i]))
            return "a saved web page or document";
    }
    if (!text[lead.length])
        return NULL;
    bool fenced = false, set = false;
    for (const char *line = text; line < text + lead.length; line += strcspn(line, "\n")) {
        line += strspn(line, BLANKS);
        fenced ^= strspn(line, "`~") >= 3 && line < text + lead.length;
        set |= line < text + lead.length && is_setting(line);
    }
    if (fenced)
        return "Markdown with text around its fenced block";
    bool only_quotes =
        slice_span(lead, "r(" QUOTES BLANKS) == lead.length && strcspn(text, QUOTES) < lead.length;
    return set || only_quotes || has(lead, "chat_template") || has(lead, "chat-template")
               ? "part of a program or a settings file"
               : NULL;
}

/* Returns what follows the closing quotes; NULL if there are none, or an escape is not common. */
static const char *read_string(const char *at, buffer *source)
{
    static const char escapes[] = "nt\\'\"", meanings[] = "\n\t\\'\"";
    bool raw = *at == 'r';
    const char *open = at + raw;
    if (*open != '"' && *open != '\'')
        return NULL;
    size_t quotes = open[1] == *open && open[2] == *open ? 3 : 1;
    for (at = open + quotes; strncmp(at, open, quotes) != 0; at++) {
        if (!*at || (*at == '\\' && !at[1]))
            return NULL;
        if (*at != '\\') {
            buffer_append_byte(source, *at);
            continue;
        }
        const char *escape = strchr(escapes, *++at);
        if (raw)
            buffer_append(source, at - 1, 2);
        else if (escape)
            buffer_append_byte(source, meanings[escape - escapes]);
        else if (*at != '\n')
            return NULL;
    }
    return at + quotes;
}

bool template_wrapper_read_assignment(const char *text, buffer *source)
{
    text += strspn(text, BLANKS);
    const char *sign = text + strspn(text, NAME_BYTES);
    if (*sign != '=' || sign > text + before_first_tag(text).length)
        return false;
    size_t start = source->length;
    const char *rest = read_string(sign + 1 + strspn(sign + 1, SPACES), source);
    if (rest && !rest[strspn(rest, ";," BLANKS)])
        return true;
    buffer_truncate(source, start);
    return false;
}
