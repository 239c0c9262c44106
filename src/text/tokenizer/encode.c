/* The way from text to tokens. All that changes lives in one encoder, on the caller's stack. */
#include "text/tokenizer/description.h"

#include <stdlib.h>

#include "base/numeric.h"
#include "base/utf8.h"

enum {
    MAX_TEXT_MIB = 256
};

typedef struct {
    const tokenizer *tokenizer;
    baton_token *tokens;
    size_t count;
    size_t capacity;
    buffer
        stages[3]; /* The segment normalised; a piece with its words joined, and as it is spelt. */
    buffer spelling; /* Of the word. */
    merge_scratch scratch;
    unigram_scratch paths;
    pacer pace;
    baton_error *error;
} encoder;

static bool reserve_tokens(encoder *e, size_t extra)
{
    if (!pacer_step(&e->pace, extra))
        return false;
    return array_reserve(&e->tokens, &e->capacity, e->count + extra, sizeof *e->tokens) ||
           error_no_memory(e->error);
}

static bool append_tokens(encoder *e, const baton_token *tokens, size_t count)
{
    if (!reserve_tokens(e, count))
        return false;
    for (size_t i = 0; i < count; i++)
        e->tokens[e->count++] = tokens[i];
    return true;
}

/* ---- Words ---- */

static baton_token find_whole_word(encoder *e, const char *word, size_t length)
{
    const vocabulary *v = &e->tokenizer->vocabulary;
    if (!e->tokenizer->whole_words || length > VOCABULARY_MAX_SPELLING)
        return TOKEN_NONE;
    if (v->alphabet != ALPHABET_BYTES)
        return vocabulary_find_ordinary(v, word, length);
    buffer_truncate(&e->spelling, 0);
    vocabulary_spell_bytes(&e->spelling, word, length);
    return vocabulary_find_ordinary(v, buffer_string(&e->spelling), e->spelling.length);
}

/* Writes a token for each byte, and returns how many; 0 unless every byte has one. */
static size_t write_byte_tokens(const vocabulary *v, const char *bytes, size_t length,
                                baton_token *tokens)
{
    for (size_t i = 0; i < length; i++) {
        tokens[i] = v->by_byte[(uint8_t)bytes[i]];
        if (tokens[i] == TOKEN_NONE)
            return 0;
    }
    return length;
}

/* Writes the tokens that merging starts from, at most one for each byte, and returns how many. */
static size_t write_first_tokens(const tokenizer *t, const char *word, size_t length,
                                 baton_token *tokens)
{
    const vocabulary *v = &t->vocabulary;
    size_t count = 0;
    for (size_t at = 0, size = 1; at < length; at += size) {
        baton_token token = TOKEN_NONE;
        if (v->alphabet != ALPHABET_BYTES) {
            int32_t character;
            size = utf8_decode(word + at, length - at, &character);
            token = vocabulary_find_ordinary(v, word + at, size);
        }
        tokens[count] = token;
        size_t written =
            token != TOKEN_NONE ? 1 : write_byte_tokens(v, word + at, size, tokens + count);
        bool fused = t->fuse_unknown && count > 0 && tokens[count - 1] == t->unknown;
        if (written == 0 && t->unknown != TOKEN_NONE && !fused)
            tokens[count++] = t->unknown;
        count += written;
    }
    return count;
}

/* Writes at most one token for each byte. False when memory runs out, or the pacer refuses. */
static bool cut_word(encoder *e, const char *word, size_t length, baton_token *tokens,
                     size_t *count)
{
    const tokenizer *t = e->tokenizer;
    if (t->words == WORDS_UNIGRAM)
        return unigram_cut(&t->unigram, &t->vocabulary, &e->paths, &e->pace, t->unknown, word,
                           length, tokens, count);
    if (t->words == WORDS_WORDPIECE) {
        *count = wordpiece_cut(&t->vocabulary, t->longest_word, word, length, tokens);
        if (*count == 0 && t->unknown != TOKEN_NONE)
            tokens[(*count)++] = t->unknown;
        return true;
    }
    tokens[0] = find_whole_word(e, word, length);
    *count = tokens[0] != TOKEN_NONE ? 1 : write_first_tokens(t, word, length, tokens);
    return !e->spelling.failed &&
           merge_word(&t->merges, &t->vocabulary, &e->scratch, &e->pace, tokens, count);
}

static bool encode_word(void *context, const char *word, size_t length)
{
    encoder *e = context;
    size_t count;
    if (!reserve_tokens(e, length))
        return false;
    if (!cut_word(e, word, length, e->tokens + e->count, &count))
        return !e->pace.refused && error_no_memory(e->error);
    e->count += count;
    return true;
}

/* ---- Segments ---- */

/* Appends a piece with its prefix, and with spaces as the vocabulary spells them. */
static void append_spaced(const tokenizer *t, buffer *out, const char *at, size_t length,
                          bool is_first)
{
    const char *space = t->vocabulary.alphabet == ALPHABET_SPACE_MARK ? SPACE_MARK : " ";
    const char *end = at + length;
    bool wants_prefix = t->prefix == PREFIX_EVERY || (t->prefix == PREFIX_FIRST && is_first);
    bool has_space = text_opens_with(at, length, " ") || text_opens_with(at, length, space);
    if (wants_prefix && at < end && (t->prefix_doubles || !has_space))
        buffer_append_string(out, space);
    for (const char *next; (next = memchr(at, ' ', (size_t)(end - at))); at = next + 1) {
        buffer_append(out, at, (size_t)(next - at));
        buffer_append_string(out, space);
    }
    buffer_append(out, at, (size_t)(end - at));
}

/* Normalised text that holds no added token. */
static bool encode_piece(encoder *e, const char *bytes, size_t length, bool is_first)
{
    const tokenizer *t = e->tokenizer;
    buffer *joined = &e->stages[1];
    buffer *spaced = &e->stages[2];
    if (t->joins_words) {
        buffer_truncate(joined, 0);
        whitespace_join_words(joined, bytes, length);
        bytes = buffer_string(joined);
        length = joined->length;
    }
    buffer_truncate(spaced, 0);
    append_spaced(t, spaced, bytes, length, is_first);
    if (joined->failed || spaced->failed)
        return error_no_memory(e->error);
    return splitter_run(&t->splitter, spaced->bytes, spaced->length, encode_word, e, e->error);
}

static bool encode_segment(encoder *e, const baton_text *text, size_t start, size_t end)
{
    if (start == end)
        return true;
    const tokenizer *t = e->tokenizer;
    buffer *normal = &e->stages[0];
    buffer_truncate(normal, 0);
    utf8_append_mended(normal, text->bytes + start, end - start);
    if (!normaliser_run(&t->normaliser, normal, &e->stages[2], e->error))
        return false;
    baton_text segment = {.bytes = buffer_string(normal), .length = normal->length};
    size_t at = 0;
    size_t range = 0;
    added_match match;
    for (; added_find(&t->normalised, &t->vocabulary, &segment, at, &range, &match); at = match.end)
        if (!encode_piece(e, segment.bytes + at, match.start - at, start + at == 0) ||
            !append_tokens(e, &match.token, 1))
            return false;
    return encode_piece(e, segment.bytes + at, segment.length - at, start + at == 0);
}

/* ---- The whole text ---- */

static bool encode_body(encoder *e, const baton_text *text)
{
    const tokenizer *t = e->tokenizer;
    size_t at = 0;
    size_t range = 0;
    added_match match;
    for (; added_find(&t->added, &t->vocabulary, text, at, &range, &match); at = match.end)
        if (!encode_segment(e, text, at, match.start) || !append_tokens(e, &match.token, 1))
            return false;
    return encode_segment(e, text, at, text->length);
}

static bool check_text(const baton_text *text, baton_error *error)
{
    if (text->length > (size_t)MAX_TEXT_MIB << 20)
        return error_set(error, BATON_ERROR_INVALID, "the text is longer than %d MiB",
                         MAX_TEXT_MIB);
    size_t previous_end = 0;
    for (size_t i = 0; i < text->plain_count; i++) {
        baton_range range = text->plain[i];
        if (range.start < previous_end || range.end < range.start || range.end > text->length)
            return error_invalid(error, "plain",
                                 "plain range %zu, from %zu to %zu, is out of order or outside "
                                 "the text's %zu bytes",
                                 i, range.start, range.end, text->length);
        previous_end = range.end;
    }
    return true;
}

bool tokenizer_encode(const tokenizer *t, const baton_text *text, baton_token **tokens,
                      size_t *count, baton_error *error)
{
    encoder e = {
        .tokenizer = t, .pace = {.monitor = text->monitor, .error = error}, .error = error};
    bool ok = check_text(text, error) && monitor_allows(text->monitor, 0, error) &&
              reserve_tokens(&e, 1) &&
              append_tokens(&e, t->opening.tokens, text->add_special ? t->opening.count : 0) &&
              encode_body(&e, text) &&
              append_tokens(&e, t->closing.tokens, text->add_special ? t->closing.count : 0);
    for (size_t i = 0; i < COUNT_OF(e.stages); i++)
        buffer_free(&e.stages[i]);
    buffer_free(&e.spelling);
    merge_scratch_free(&e.scratch);
    unigram_scratch_free(&e.paths);
    if (!ok)
        free(e.tokens);
    *tokens = ok ? e.tokens : NULL;
    *count = ok ? e.count : 0;
    return ok;
}
