#include "text/tokenizer/unigram.h"

#include <stdlib.h>

#include "base/numeric.h"
#include "base/utf8.h"

#define UNKNOWN_PENALTY 10 /* Below the lowest score, as in SentencePiece. */

/* The best way found to reach a byte of the word. */
struct unigram_path {
    double score;
    baton_token token; /* Its last... */
    uint32_t size;     /* ...and the bytes that this covers. 0 until there is a way. */
};

bool unigram_table_init(unigram_table *table, const vocabulary *v, baton_error *error)
{
    table->scores = calloc(v->count, sizeof *table->scores);
    return table->scores || error_no_memory(error);
}

void unigram_table_set(unigram_table *table, baton_token token, double score)
{
    table->scores[token] = score;
    table->lowest = MIN(table->lowest, score);
}

void unigram_table_free(unigram_table *table)
{
    free(table->scores);
}

void unigram_scratch_free(unigram_scratch *scratch)
{
    free(scratch->paths);
}

/* Of two equal ways the first stays, which is the one with the longer last piece. */
static void offer(struct unigram_path *from, size_t size, baton_token token, double score)
{
    if (from[size].size == 0 || from->score + score > from[size].score)
        from[size] = (struct unigram_path){from->score + score, token, (uint32_t)size};
}

static void offer_pieces(const unigram_table *table, const vocabulary *v, baton_token unknown,
                         const char *text, size_t length, struct unigram_path *from)
{
    bool is_first = true;
    for (size_t size = 1; size <= length && (is_first || size <= v->longest_spelling); size++) {
        if (size < length && utf8_continues(text[size]))
            continue;
        baton_token token = vocabulary_find_ordinary(v, text, size);
        if (token != TOKEN_NONE)
            offer(from, size, token, table->scores[token]);
        else if (is_first)
            offer(from, size, unknown, table->lowest - UNKNOWN_PENALTY);
        is_first = false;
    }
}

bool unigram_cut(const unigram_table *table, const vocabulary *v, unigram_scratch *scratch,
                 pacer *pace, baton_token unknown, const char *word, size_t length,
                 baton_token *tokens, size_t *count)
{
    if (!array_reserve(&scratch->paths, &scratch->capacity, length + 1, sizeof *scratch->paths))
        return false;
    struct unigram_path *paths = memset(scratch->paths, 0, (length + 1) * sizeof *paths);
    for (size_t at = 0; at < length; at++) {
        if (!pacer_step(pace, 1))
            return false;
        if (!utf8_continues(word[at]))
            offer_pieces(table, v, unknown, word + at, length - at, paths + at);
    }

    size_t first = length;
    for (size_t at = length; at > 0; at -= paths[at].size) {
        baton_token token = paths[at].token;
        bool fuses = token == unknown && first < length && tokens[first] == unknown;
        if (token != TOKEN_NONE && !fuses)
            tokens[--first] = token;
    }
    *count = length - first;
    memmove(tokens, tokens + first, *count * sizeof *tokens);
    return true;
}
