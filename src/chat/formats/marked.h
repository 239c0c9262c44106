/* Marked text: UTF-8 in which a control token is its spelling between two bytes that no UTF-8
 * holds. So the token can be told from the same characters written out, by comparing bytes. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"
#include "base/slice.h"
#include "chat/formats/format.h"

#define MARK_OPEN '\xFF'
#define MARK_CLOSE '\xFE'
#define BLANKS " \t\n"

typedef enum {
    MATCH_NO,
    MATCH_MAYBE, /* The text ends before that is settled. */
    MATCH_YES,
} match;

/* Whether the text starts with the marker. A NULL marker is never there. */
match marked_starts(slice text, const char *marker);
/* Where the first of the markers starts, or may start; else the text's length. `*found` is its
 * index when it is there in full, and otherwise `count`. */
size_t marked_find(slice text, const char *const *markers, size_t count, size_t *found);

void marked_append_token(buffer *out, const char *spelling, size_t length);
/* Takes the text up to the next token, or that token's spelling. True for a token. */
bool marked_take(slice *text, slice *piece);
/* Appends the text with its tokens spelt out. */
void marked_spell(buffer *out, slice text);

/* The token that the vocabulary spells so, or -1. */
baton_token marked_token(const baton_engine *engine, const char *spelling);
/* Each marks the strings of a copy of a format for this vocabulary. False when memory runs out. */
bool marked_tool_format(const baton_engine *engine, arena *memory, tool_format *format);
bool marked_reasoning_format(const baton_engine *engine, arena *memory, reasoning_format *format);
