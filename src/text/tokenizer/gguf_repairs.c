#include "text/tokenizer/gguf_repairs.h"

#include <fnmatch.h>
#include <stdio.h>

#include "base/numeric.h"

#define T5_SENTINELS 100
#define LAST_SCORE (-1e9)

static bool architecture_is(const gguf_file *file, const char *name)
{
    return gguf_text_is(gguf_find(file, "general.architecture"), 0, name);
}

static bool is_normal_and_like(const vocabulary *v, baton_token token, const char *pattern)
{
    const char *spelling = vocabulary_spelling(v, token);
    return v->entries[token].kind == TOKEN_NORMAL && spelling[0] == '<' &&
           fnmatch(pattern, spelling, 0) == 0;
}

/* ---- Kinds ---- */

/* No training joins letters with these bars, nor makes the Gemmas' own tags. */
static void repair_controls(vocabulary *v)
{
    static const char *const shapes[] = {"<|[A-Za-z]*>", "<[A-Za-z]*|>", "<\uFF5C*\uFF5C>",
                                         "<[be]os>", "<*_of_turn>"};
    for (baton_token token = 0; token < (baton_token)v->count; token++) {
        for (size_t i = 0; i < COUNT_OF(shapes); i++) {
            if (is_normal_and_like(v, token, shapes[i]))
                v->entries[token].kind = TOKEN_CONTROL;
        }
    }
}

/* SentencePiece lists the symbols that it matches whole before its bytes. Ollama types them as
 * normal, and no merges lead to a tag such as Gemma's <table>. */
void repair_symbols(vocabulary *v, const gguf_value *scores)
{
    baton_token first_byte = 0;
    while (first_byte < (baton_token)v->count && v->entries[first_byte].kind != TOKEN_BYTE)
        first_byte++;
    for (baton_token token = 0; first_byte < (baton_token)v->count && token < first_byte; token++) {
        double score;
        if (gguf_number(scores, (size_t)token, &score) && score == 0 &&
            is_normal_and_like(v, token, "<?*>"))
            v->entries[token].kind = TOKEN_ADDED;
    }
}

/* They follow the other tokens, the last first, where the converter writes padding. */
static bool repair_sentinels(vocabulary *v, baton_error *error)
{
    uint32_t first = v->count;
    while (first > 0 && v->entries[first - 1].kind == TOKEN_UNUSED)
        first--;
    if (first == 0 || v->count - first < T5_SENTINELS ||
        strstr(vocabulary_spelling(v, (baton_token)first - 1), SENTINEL_OPENING))
        return true;
    for (uint32_t i = 0; i < T5_SENTINELS; i++) {
        char spelling[sizeof SENTINEL_OPENING + 8];
        int length =
            snprintf(spelling, sizeof spelling, SENTINEL_OPENING "%u>", T5_SENTINELS - 1 - i);
        if (!vocabulary_define(v, first + i, spelling, (size_t)length, TOKEN_CONTROL, error))
            return false;
    }
    return true;
}

bool repair_token_kinds(vocabulary *v, const gguf_file *file, baton_error *error)
{
    if (!architecture_is(file, "bert")) /* RoBERTa has GPT-2's end token as a spare word. */
        repair_controls(v);
    return !architecture_is(file, "t5") || repair_sentinels(v, error);
}

void repair_role(vocabulary *v, baton_token token)
{
    if (token != TOKEN_NONE && is_normal_and_like(v, token, "<?*>"))
        v->entries[token].kind = TOKEN_CONTROL;
}

void repair_stripping(tokenizer *t, const gguf_file *file)
{
    static const char *const exceptions[] = {"<unk>", "<s>", "<|endoftext|>"};
    if (!architecture_is(file, "phi3") || t->vocabulary.alphabet != ALPHABET_SPACE_MARK)
        return;
    for (baton_token token = 0; token < (baton_token)t->vocabulary.count; token++)
        t->vocabulary.entries[token].strips_right = token_is_added(&t->vocabulary.entries[token]);
    for (size_t i = 0; i < COUNT_OF(exceptions); i++) {
        baton_token token = tokenizer_find(t, exceptions[i], strlen(exceptions[i]));
        if (token != TOKEN_NONE)
            t->vocabulary.entries[token].strips_right = false;
    }
}

/* ---- Scores and case ---- */

bool scores_are_lost(const vocabulary *v, const gguf_value *scores)
{
    double least = 0, most = 0, score;
    bool any = false;
    for (uint32_t id = 0; id < v->count && gguf_number(scores, id, &score); id++) {
        if (v->entries[id].kind != TOKEN_NORMAL)
            continue;
        least = any ? MIN(least, score) : score;
        most = any ? MAX(most, score) : score;
        any = true;
    }
    return least == most;
}

/* Llama's and Mistral's runs of spaces were learnt early, and then made to merge last. Gemma's are
 * symbols, which come before the bytes. */
double score_from_id(const vocabulary *v, baton_token token)
{
    const char *rest = vocabulary_spelling(v, token);
    while (strncmp(rest, SPACE_MARK, strlen(SPACE_MARK)) == 0)
        rest += strlen(SPACE_MARK);
    return !*rest && token > v->by_byte[0] ? LAST_SCORE : -token;
}

bool vocabulary_is_cased(const vocabulary *v)
{
    baton_token capital = vocabulary_find(v, "T", 1);
    return capital != TOKEN_NONE && v->entries[capital].kind == TOKEN_NORMAL;
}
