/* A tokenizer's life, its end tokens, and the way from tokens back to text. */
#include "text/tokenizer/description.h"

#include <stdlib.h>

#include "base/numeric.h"

/* Files name one end token, or three, and models use more. These end a reply however they are
 * typed, unless the vocabulary shows a family that uses them otherwise. */
static const struct {
    const char *spelling;
    const char *unless;
    bool may_be_text; /* It ends nothing where it is a normal token. */
} end_spellings[] = {
    {.spelling = "<|endoftext|>"},
    {.spelling = "<|end_of_text|>"},
    {.spelling = "<|im_end|>"},
    {.spelling = "<|eot_id|>"},
    {.spelling = "<|eom_id|>"},
    {.spelling = "<|eot|>"},
    {.spelling = "<|content_model_end_sampling|>"},
    {.spelling = "<|return|>"},
    {.spelling = "<|call|>"},
    {"<|end|>", .unless = "<|return|>"}, /* gpt-oss ends a message with it, and goes on. */
    {.spelling = "<eos>"},
    {.spelling = "<end_of_turn>"},
    {.spelling = "<turn|>"},
    {.spelling = "<|tool_response>"},
    {"</s>", "<eos>", true}, /* In Gemma and Qwen it is an HTML tag. */
    {.spelling = "<end_of_utterance>"},
    {.spelling = "<\uFF5Cend\u2581of\u2581sentence\uFF5C>"},
};

static bool in_vocabulary(const tokenizer *t, int64_t token)
{
    return token >= 0 && token < t->vocabulary.count;
}

static token_entry *find_entry(tokenizer *t, const char *spelling)
{
    baton_token token = spelling ? tokenizer_find(t, spelling, strlen(spelling)) : TOKEN_NONE;
    return tokenizer_kind(t, token) == TOKEN_UNUSED ? NULL : &t->vocabulary.entries[token];
}

tokenizer *tokenizer_create(baton_error *error)
{
    tokenizer *t = malloc(sizeof *t);
    if (t)
        *t = (tokenizer){.unknown = TOKEN_NONE, .bos = TOKEN_NONE, .eos = TOKEN_NONE};
    else
        error_no_memory(error);
    return t;
}

void tokenizer_use_wordpiece(tokenizer *t)
{
    t->words = WORDS_WORDPIECE;
    t->longest_word = WORDPIECE_USUAL_LONGEST_WORD;
    t->vocabulary.alphabet = ALPHABET_PIECES;
}

void tokenizer_frame_as_bert(tokenizer *t, baton_token start, baton_token separator, bool is_typed)
{
    t->opening = (token_frame){{start}, 1};
    t->closing = (token_frame){{separator}, 1};
    t->pair = (pair_frame){.exists = true,
                           .opening = t->opening,
                           .middle = {{separator, separator}, is_typed ? 1 : 2},
                           .closing = t->closing,
                           .is_typed = is_typed,
                           .middle_of_first = 1};
}

bool tokenizer_finish(tokenizer *t, baton_error *error)
{
    tokenizer_add_end_token(t, t->eos);
    for (size_t i = 0; i < COUNT_OF(end_spellings); i++) {
        token_entry *entry = find_entry(t, end_spellings[i].spelling);
        if (entry && (token_is_added(entry) || !end_spellings[i].may_be_text) &&
            !find_entry(t, end_spellings[i].unless)) {
            entry->is_end = true;
            entry->kind = token_is_added(entry) ? TOKEN_CONTROL : entry->kind;
        }
    }
    return merge_table_seal(&t->merges, error) &&
           added_index_build(&t->added, &t->vocabulary, NULL, error) &&
           added_index_build(&t->normalised, &t->vocabulary, &t->normaliser, error);
}

void tokenizer_close(tokenizer *t)
{
    if (!t)
        return;
    vocabulary_free(&t->vocabulary);
    added_index_free(&t->added);
    added_index_free(&t->normalised);
    normaliser_free(&t->normaliser);
    unigram_table_free(&t->unigram);
    splitter_free(&t->splitter);
    merge_table_free(&t->merges);
    free(t);
}

bool tokenizer_add_end_token(tokenizer *t, int64_t token)
{
    if (!in_vocabulary(t, token))
        return false;
    t->vocabulary.entries[token].is_end = true;
    return true;
}

bool tokenizer_add_lowercasing(tokenizer *t, baton_error *error)
{
    normaliser *n = &t->normaliser;
    if (!normaliser_add(n, NORMALISE_LOWERCASE, error))
        return false;
    memmove(n->steps + 1, n->steps, (n->count - 1) * sizeof *n->steps);
    n->steps[0] = NORMALISE_LOWERCASE;
    added_index_free(&t->normalised);
    return added_index_build(&t->normalised, &t->vocabulary, n, error);
}

void tokenizer_find_markers(tokenizer *t, const char *chat_template)
{
    added_mark(&t->added, &t->vocabulary, chat_template);
    added_mark(&t->normalised, &t->vocabulary, chat_template);
}

uint32_t tokenizer_size(const tokenizer *t)
{
    return t->vocabulary.count;
}

baton_token tokenizer_bos(const tokenizer *t)
{
    return t->bos;
}

baton_token tokenizer_eos(const tokenizer *t)
{
    return t->eos;
}

baton_token tokenizer_find(const tokenizer *t, const char *spelling, size_t length)
{
    return vocabulary_find(&t->vocabulary, spelling, length);
}

const char *tokenizer_bytes(const tokenizer *t, baton_token token, size_t *length)
{
    *length = 0;
    if (!in_vocabulary(t, token))
        return NULL;
    *length = t->vocabulary.entries[token].bytes_length;
    return t->vocabulary.text.bytes + t->vocabulary.entries[token].bytes_at;
}

token_kind tokenizer_kind(const tokenizer *t, baton_token token)
{
    return in_vocabulary(t, token) ? t->vocabulary.entries[token].kind : TOKEN_UNUSED;
}

bool tokenizer_is_end(const tokenizer *t, baton_token token)
{
    return in_vocabulary(t, token) && t->vocabulary.entries[token].is_end;
}

/* Unigram's unknown token and T5's sentinels stand for text, so a space after one is text too. */
static bool stands_for_text(const tokenizer *t, baton_token token)
{
    return t->words == WORDS_UNIGRAM &&
           (token == t->unknown || strncmp(vocabulary_spelling(&t->vocabulary, token),
                                           SENTINEL_OPENING, strlen(SENTINEL_OPENING)) == 0);
}

bool tokenizer_adds_space_after(const tokenizer *t, baton_token previous)
{
    if (t->words == WORDS_WORDPIECE)
        return previous == TOKEN_NONE;
    if (t->prefix == PREFIX_NEVER || !in_vocabulary(t, previous))
        return t->prefix != PREFIX_NEVER;
    if (t->prefix == PREFIX_EVERY)
        return token_is_added(&t->vocabulary.entries[previous]) && !stands_for_text(t, previous);
    return t->opening.count > 0 && previous == t->opening.tokens[t->opening.count - 1];
}

bool tokenizer_decode(const tokenizer *t, const baton_token *tokens, size_t count, buffer *out,
                      baton_error *error)
{
    for (size_t i = 0; i < count; i++) {
        size_t length;
        const char *bytes = tokenizer_bytes(t, tokens[i], &length);
        if (!bytes)
            return error_invalid(error, "tokens",
                                 "token %d is outside the vocabulary, which runs from 0 to %u",
                                 tokens[i], t->vocabulary.count - 1);
        bool prefixed = bytes[0] == ' ' && tokenizer_kind(t, tokens[i]) == TOKEN_NORMAL &&
                        tokenizer_adds_space_after(t, i > 0 ? tokens[i - 1] : TOKEN_NONE);
        buffer_append(out, bytes + prefixed, length - prefixed);
    }
    return !out->failed || error_no_memory(error);
}
