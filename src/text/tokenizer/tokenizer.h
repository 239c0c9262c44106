/* Text to tokens and back, as the model's own tokenizer does it.
 *
 * Open one, finish setting it up, then share it: every function that takes it const is
 * thread-safe. It copies what it needs, so the files may be closed once it is open. */
#pragma once

#include "base/buffer.h"
#include "format/gguf.h"

#define TOKEN_NONE (-1)

typedef struct tokenizer tokenizer;

typedef enum {
    TOKEN_NORMAL,
    TOKEN_BYTE,    /* One byte of a character that has no token. */
    TOKEN_ADDED,   /* Matched whole before any merging, and shown like normal text: <think>. */
    TOKEN_CONTROL, /* Structure, not text: hide it from replies. The unknown token is one. */
    TOKEN_UNUSED,  /* A spare id that no text encodes to. */
} token_kind;

/* ---- Setting up. Not thread-safe. ---- */

/* NULL on failure. The caller adds the GGUF's path to an error; a folder's errors name the file. */
tokenizer *tokenizer_open_gguf(const gguf_file *file, baton_error *error);
/* Reads tokenizer.json or vocab.txt, and where present tokenizer_config.json,
 * special_tokens_map.json and config.json. */
tokenizer *tokenizer_open_folder(const char *folder, baton_error *error);
/* NULL is allowed. */
void tokenizer_close(tokenizer *t);

/* Makes one more token end a reply. False, and no change, if it is outside the vocabulary. */
bool tokenizer_add_end_token(tokenizer *t, int64_t token);
/* Has text put in lower case before anything else is done to it. */
bool tokenizer_add_lowercasing(tokenizer *t, baton_error *error);
/* Makes a marker of each added token that this chat template spells out, other than words and
 * whitespace. Like a control token, a marker is never read from a plain range. Call it for each
 * template. */
void tokenizer_find_markers(tokenizer *t, const char *chat_template);

/* ---- The vocabulary ---- */

/* Ids run from 0 to this, less one. A model may have spare rows beyond them. */
uint32_t tokenizer_size(const tokenizer *t);
/* TOKEN_NONE when there is none. */
baton_token tokenizer_bos(const tokenizer *t);
baton_token tokenizer_eos(const tokenizer *t);
/* The token that the vocabulary spells so, or TOKEN_NONE. A control or added token is spelt as its
 * text; a normal one as the model file has it, with a stand-in for a space. */
baton_token tokenizer_find(const tokenizer *t, const char *spelling, size_t length);
/* The bytes that a token stands for, followed by a NUL; they need not be whole characters. A
 * control token gives its text, and an unused one nothing. NULL outside the vocabulary. */
const char *tokenizer_bytes(const tokenizer *t, baton_token token, size_t *length);
/* TOKEN_UNUSED outside the vocabulary. */
token_kind tokenizer_kind(const tokenizer *t, baton_token token);
/* Whether sampling this token ends a reply. */
bool tokenizer_is_end(const tokenizer *t, baton_token token);

/* ---- Text ---- */

/* `*tokens` is the caller's to free, and is not NULL on success. Each bad UTF-8 sequence is read
 * as U+FFFD. Ranges that are out of order or outside the text are BATON_ERROR_INVALID. */
bool tokenizer_encode(const tokenizer *t, const baton_text *text, baton_token **tokens,
                      size_t *count, baton_error *error);
/* Appends the text of a sequence from its start, control tokens included, without the spaces that
 * encoding put in. It is raw bytes: mend it before it goes into JSON. A token outside the
 * vocabulary is BATON_ERROR_INVALID. */
bool tokenizer_decode(const tokenizer *t, const baton_token *tokens, size_t count, buffer *out,
                      baton_error *error);
/* Whether encoding puts a space before text that follows `previous` (TOKEN_NONE at the start), as
 * SentencePiece does. If so, one leading space of the next token is no part of the text. */
bool tokenizer_adds_space_after(const tokenizer *t, baton_token previous);

/* ---- An encoder's input ---- */

typedef struct {
    const baton_token *tokens;
    size_t count;
} token_run;

typedef struct {
    size_t count;
    size_t second_start; /* Tokens from here on have type 1. 0 when none has. */
} framed_input;

/* Whether the files say how to join two texts. */
bool tokenizer_has_pairs(const tokenizer *t);
/* How many special tokens go around one text, or around a pair. */
size_t tokenizer_frame_size(const tokenizer *t, bool is_pair);
/* If `*run` starts and ends with the special tokens of one text, takes them off. */
bool tokenizer_unframe(const tokenizer *t, token_run *run);
/* At most `most` of its tokens, without its end or else its start. */
token_run token_run_cut(token_run run, size_t most, bool at_start);
/* Writes texts that were encoded without special tokens, with those around them. `second` may be
 * NULL. The texts are cut so that all fits in `limit`, which is at least the frame's size. */
framed_input tokenizer_frame(const tokenizer *t, token_run first, const token_run *second,
                             size_t limit, bool cut_start, baton_token *out);

/* The tokens around two texts. */
typedef struct {
    token_run opening;
    token_run middle;
    token_run closing;
} pair_runs;

/* As tokenizer_frame does with a pair. `second_start` is where the middle starts. */
framed_input pair_runs_frame(const pair_runs *frame, token_run first, token_run second,
                             size_t limit, bool cut_start, baton_token *out);
