/* The tokens: how the model's file spells each, and the bytes that each stands for.
 * Owned by a tokenizer. Init, define the tokens, seal; from then on only kinds and flags change. */
#pragma once

#include <string.h>

#include "text/tokenizer/tokenizer.h"

#define VOCABULARY_MAX_TOKENS (1 << 24)
#define VOCABULARY_MAX_SPELLING 4096 /* Bytes. It bounds the work at each position of a text. */
#define SPACE_MARK "\u2581"          /* SentencePiece's stand-in for a space. */
#define PIECE_MARK "##"              /* Opens a WordPiece token that continues a word. */

/* How normal tokens are spelt. */
typedef enum {
    ALPHABET_TEXT,       /* As they read. */
    ALPHABET_SPACE_MARK, /* As they read, with SPACE_MARK for a space. */
    ALPHABET_BYTES,      /* GPT-2's printable character for each byte. */
    ALPHABET_PIECES, /* A word's start stands for a space and its text; others have PIECE_MARK. */
} alphabet;

typedef struct {
    uint32_t spelling_at; /* Both offsets are into the vocabulary's `text`. */
    uint32_t bytes_at;
    uint16_t spelling_length;
    uint16_t bytes_length;
    uint8_t kind; /* A token_kind. */
    bool is_end : 1;
    bool is_marker : 1;
    bool strips_left : 1; /* A match swallows the whitespace on that side. */
    bool strips_right : 1;
    bool is_normalised : 1; /* It is matched after normalising, unless it is reserved. */
} token_entry;

typedef struct {
    alphabet alphabet;
    uint32_t count;
    token_entry *entries; /* By id. */
    buffer text;          /* Spellings and bytes, each followed by a NUL. */
    uint32_t *slots;      /* Open addressing by spelling: an id plus 1, or 0. */
    size_t slot_mask;
    size_t longest_spelling;  /* Of a normal token. */
    baton_token by_byte[256]; /* The token for a lone byte, or TOKEN_NONE. */
} vocabulary;

/* Every token starts unused. Free the vocabulary whether or not this succeeds. */
bool vocabulary_init(vocabulary *v, uint64_t count, baton_error *error);
/* Defines a token, or defines it anew. `id` is below the count. */
bool vocabulary_define(vocabulary *v, uint32_t id, const char *spelling, size_t length,
                       token_kind kind, baton_error *error);
/* Builds the index, and reads each token's bytes from its spelling. Set `alphabet` first. */
bool vocabulary_seal(vocabulary *v, baton_error *error);
void vocabulary_free(vocabulary *v);

/* The lowest id that is spelt so, or TOKEN_NONE. */
baton_token vocabulary_find(const vocabulary *v, const char *spelling, size_t length);
/* The same, but TOKEN_NONE for a token that ordinary text must not come out as. */
baton_token vocabulary_find_ordinary(const vocabulary *v, const char *spelling, size_t length);
/* Appends bytes as ALPHABET_BYTES spells them. */
void vocabulary_spell_bytes(buffer *out, const char *bytes, size_t length);
/* The byte that a spelling such as <0x0A> names, or -1. */
int vocabulary_named_byte(const char *spelling, size_t length);

/* The size of an open-addressed table for this many keys: a power of two, at least a third empty.
 */
static inline size_t hash_slot_count(size_t keys)
{
    size_t slots = 2;
    while (slots <= keys + keys / 2)
        slots *= 2;
    return slots;
}

static inline bool text_opens_with(const char *text, size_t length, const char *opening)
{
    return length >= strlen(opening) && memcmp(text, opening, strlen(opening)) == 0;
}

static inline const char *vocabulary_spelling(const vocabulary *v, baton_token token)
{
    return v->text.bytes + v->entries[token].spelling_at;
}

/* Whether the token is matched whole, before any merging. */
static inline bool token_is_added(const token_entry *entry)
{
    return entry->kind == TOKEN_ADDED || entry->kind == TOKEN_CONTROL;
}

/* Whether plain text must never come out as this token. */
static inline bool token_is_reserved(const token_entry *entry)
{
    return entry->kind == TOKEN_CONTROL || entry->kind == TOKEN_UNUSED || entry->is_marker;
}
