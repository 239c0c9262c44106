/* Cuts a template into lexemes, applying whitespace control, trim_blocks and lstrip_blocks. */
#pragma once

#include "base/arena.h"
#include "text/jinja/values/guard.h"
#include "text/jinja/values/value.h"

typedef enum {
    LEXEME_END,
    LEXEME_DATA,    /* Text outside tags. */
    LEXEME_SYMBOL,  /* An operator, a bracket, or one of {{ }} {% %}. */
    LEXEME_NAME,    /* Keywords too. */
    LEXEME_LITERAL, /* A string or number. */
} lexeme_kind;

typedef struct lexeme {
    lexeme_kind kind;
    uint32_t line;
    text spelling;
    value literal;
    const struct lexeme *next; /* NULL after LEXEME_END. */
} lexeme;

/* The lexemes go in `temporary`, and the text that they point to in `lasting`. */
const lexeme *lexemes_read(guard *failure, const char *source, size_t length, arena *lasting,
                           arena *temporary);
