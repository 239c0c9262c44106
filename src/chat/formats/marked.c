#include "chat/formats/marked.h"

#include <string.h>

#include "base/numeric.h"
#include "base/os/search.h"

match marked_starts(slice text, const char *marker)
{
    if (!marker)
        return MATCH_NO;
    size_t length = strlen(marker);
    if (memcmp(text.bytes, marker, MIN(length, text.length)) != 0)
        return MATCH_NO;
    return text.length < length ? MATCH_MAYBE : MATCH_YES;
}

size_t marked_find(slice text, const char *const *markers, size_t count, size_t *found)
{
    *found = count;
    bool in_token = false;
    for (size_t at = 0; at < text.length; at++) {
        bool unsettled = false;
        for (size_t i = 0; i < count && !in_token; i++) {
            match result = marked_starts(slice_from(text, at), markers[i]);
            unsettled |= result == MATCH_MAYBE;
            if (result == MATCH_YES) {
                *found = i;
                return at;
            }
        }
        if (unsettled)
            return at;
        in_token = text.bytes[at] == MARK_OPEN || (in_token && text.bytes[at] != MARK_CLOSE);
    }
    return text.length;
}

void marked_append_token(buffer *out, const char *spelling, size_t length)
{
    buffer_append_byte(out, MARK_OPEN);
    buffer_append(out, spelling, length);
    buffer_append_byte(out, MARK_CLOSE);
}

bool marked_take(slice *text, slice *piece)
{
    bool is_token = text->bytes[0] == MARK_OPEN;
    slice rest = slice_from(*text, is_token);
    const char *end = memchr(rest.bytes, is_token ? MARK_CLOSE : MARK_OPEN, rest.length);
    *piece = (slice){rest.bytes, end ? (size_t)(end - rest.bytes) : rest.length};
    *text = slice_from(rest, piece->length + (is_token && end));
    return is_token;
}

void marked_spell(buffer *out, slice text)
{
    for (slice piece; text.length > 0;) {
        marked_take(&text, &piece);
        buffer_append(out, piece.bytes, piece.length);
    }
}

/* Whether the text, read with or without control tokens, holds this token. */
static bool holds_token(const baton_engine *engine, baton_text text, baton_token token)
{
    baton_token *tokens = NULL;
    size_t count = 0;
    baton_error error;
    bool held = false;
    if (baton_tokenize(engine, &text, &tokens, &count, &error) == BATON_OK) {
        for (size_t i = 0; i < count; i++)
            held |= tokens[i] == token;
    }
    baton_free(tokens);
    return held;
}

static bool is_control(const baton_engine *engine, baton_token token)
{
    baton_text text = {0};
    text.bytes = baton_token_bytes(engine, token, &text.length);
    if (text.length < 2 || holds_token(engine, text, token))
        return false;
    text.parse_special = true;
    return holds_token(engine, text, token);
}

baton_token marked_token(const baton_engine *engine, const char *spelling)
{
    baton_text text = {.bytes = spelling, .length = strlen(spelling), .parse_special = true};
    baton_token *tokens = NULL;
    size_t count = 0, length;
    baton_error error;
    baton_token token = -1;
    if (baton_tokenize(engine, &text, &tokens, &count, &error) == BATON_OK && count > 0 &&
        baton_token_bytes(engine, tokens[count - 1], &length) && length == text.length)
        token = tokens[count - 1];
    baton_free(tokens);
    return token;
}

static bool mark(const baton_engine *engine, arena *memory, const char **string)
{
    if (!*string)
        return true;
    const char *rest = *string;
    baton_text text = {.bytes = rest, .length = strlen(rest), .parse_special = true};
    baton_token *tokens = NULL;
    size_t count = 0;
    baton_error error;
    buffer out = {.failed = baton_tokenize(engine, &text, &tokens, &count, &error) != BATON_OK};
    for (size_t i = 0; !out.failed && i < count; i++) {
        size_t length;
        const char *spelling = baton_token_bytes(engine, tokens[i], &length);
        const char *at = bytes_find(rest, strlen(rest), spelling, length);
        if (!at || !is_control(engine, tokens[i]))
            continue;
        buffer_append(&out, rest, (size_t)(at - rest));
        marked_append_token(&out, spelling, length);
        rest = at + length;
    }
    buffer_append_string(&out, rest);
    *string = out.failed ? NULL : arena_copy(memory, buffer_string(&out), out.length);
    baton_free(tokens);
    buffer_free(&out);
    return *string != NULL;
}

static bool mark_all(const baton_engine *engine, arena *memory, const char **const *strings,
                     size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (!mark(engine, memory, strings[i]))
            return false;
    }
    return true;
}

bool marked_tool_format(const baton_engine *engine, arena *memory, tool_format *format)
{
    const char **const strings[] = {&format->tail,
                                    &format->next,
                                    &format->close,
                                    &format->quote,
                                    &format->before_key,
                                    &format->after_key,
                                    &format->after_string_key,
                                    &format->after_value};
    for (size_t i = 0; i < MAX_OPENINGS; i++) {
        call_opening *opening = &format->openings[i];
        if (!mark(engine, memory, &opening->trigger) || !mark(engine, memory, &opening->head))
            return false;
    }
    return mark_all(engine, memory, strings, COUNT_OF(strings));
}

bool marked_reasoning_format(const baton_engine *engine, arena *memory, reasoning_format *format)
{
    const char **const strings[] = {&format->open,        &format->close,
                                    &format->resume,      &format->answer_open,
                                    &format->remark_open, &format->answer_close};
    return mark_all(engine, memory, strings, COUNT_OF(strings));
}
