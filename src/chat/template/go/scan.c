/* Moving through the source, and making pieces of code. */
#include <stdarg.h>
#include <stdio.h>

#include "chat/template/go/translator.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

enum {
    MAX_DEPTH = 64
};

void go_fail(translator *self, const char *format, ...)
{
    char cause[256];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(cause, sizeof cause, format, arguments);
    va_end(arguments);
    if (!self->failed)
        error_fill(self->error, BATON_ERROR_MODEL, NULL, "line %zu: %s", self->line, cause);
    self->failed = true;
    self->at = "";
}

static char *allocate(translator *self, size_t length)
{
    char *bytes = self->failed ? NULL : arena_alloc(&self->memory, length + 1, 1);
    if (!bytes)
        go_fail(self, "the template is too large");
    return bytes;
}

const char *go_code(translator *self, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    size_t length = self->failed ? 0 : (size_t)vsnprintf(NULL, 0, format, arguments);
    va_end(arguments);
    char *code = allocate(self, length);
    if (!code)
        return "";
    va_start(arguments, format);
    vsnprintf(code, length + 1, format, arguments);
    va_end(arguments);
    return code;
}

const char *go_quote(translator *self, slice text)
{
    char *code = allocate(self, 2 * text.length + 2), *next = code;
    if (!code)
        return "";
    *next++ = '"';
    for (size_t i = 0; i < text.length; i++) {
        char byte = text.bytes[i];
        if (strchr("\"\\\n\r", byte))
            *next++ = '\\';
        *next++ = (char)(byte == '\n' ? 'n' : byte == '\r' ? 'r' : byte);
    }
    *next = '"';
    return code;
}

bool go_descend(translator *self)
{
    if (++self->depth > MAX_DEPTH)
        go_fail(self, "it is nested more than %d deep", MAX_DEPTH);
    return !self->failed;
}

void go_advance(translator *self, size_t length)
{
    for (; length > 0 && *self->at; length--)
        self->line += *self->at++ == '\n';
}

void go_skip_spaces(translator *self)
{
    go_advance(self, strspn(self->at, GO_SPACES));
}

slice go_read_name(translator *self)
{
    slice name = {self->at, strspn(self->at, NAME_CHARACTERS)};
    go_advance(self, name.length);
    return name;
}

bool go_take(translator *self, const char *symbol)
{
    go_skip_spaces(self);
    bool found = strncmp(self->at, symbol, strlen(symbol)) == 0;
    go_advance(self, found ? strlen(symbol) : 0);
    return found;
}

bool go_take_word(translator *self, const char *word)
{
    go_skip_spaces(self);
    return strspn(self->at, NAME_CHARACTERS) == strlen(word) && go_take(self, word);
}

bool go_at_action_end(translator *self)
{
    go_skip_spaces(self);
    return strncmp(self->at + (*self->at == '-'), "}}", 2) == 0;
}
