#include "sample/infill.h"

#include "sample/row.h"

#define MOST_MERGED 256 /* Merging is quadratic. Less likely tokens than these take no part. */
#define END_FAVOUR 3
#define SURE_CHANCE 0.2

static bool is_end_at(const shortlist *tokens, const tokenizer *words, uint32_t at)
{
    return tokenizer_is_end(words, (baton_token)tokens->ids[at]);
}

/* The places of the heaviest, in that order. */
static uint32_t places_rank(const shortlist *tokens, uint32_t places[MOST_MERGED])
{
    uint32_t count = 0;
    for (uint32_t place = 0; place < tokens->count; place++) {
        float weight = tokens->weights[place];
        if (count == MOST_MERGED && weight <= tokens->weights[places[count - 1]])
            continue;
        count += count < MOST_MERGED;
        uint32_t at = count - 1;
        for (; at > 0 && tokens->weights[places[at - 1]] < weight; at--)
            places[at] = places[at - 1];
        places[at] = place;
    }
    return count;
}

static bool is_prefix(const tokenizer *words, baton_token start, baton_token whole)
{
    size_t start_length, whole_length;
    const char *start_bytes = tokenizer_bytes(words, start, &start_length);
    const char *whole_bytes = tokenizer_bytes(words, whole, &whole_length);
    return tokenizer_kind(words, start) != TOKEN_CONTROL &&
           tokenizer_kind(words, whole) != TOKEN_CONTROL && start_length > 0 &&
           start_length <= whole_length && memcmp(start_bytes, whole_bytes, start_length) == 0;
}

/* Of two tokens that agree as far as both go, the heavier takes the weight of the other. */
static void prefixes_merge(shortlist *tokens, const tokenizer *words)
{
    uint32_t places[MOST_MERGED], count = places_rank(tokens, places);
    for (uint32_t i = 0; i < count; i++) {
        float *start = &tokens->weights[places[i]];
        for (uint32_t j = 0; j<count && * start> 0; j++) {
            float *whole = &tokens->weights[places[j]];
            if (i == j || *whole == 0 ||
                !is_prefix(words, (baton_token)tokens->ids[places[i]],
                           (baton_token)tokens->ids[places[j]]))
                continue;
            float both = *start + *whole;
            *start = *whole > *start ? 0 : both;
            *whole = both - *start;
        }
    }
}

/* Keeps end tokens, and text of at least this weight. Returns how much of the text is left. */
static uint32_t text_drop(shortlist *tokens, const tokenizer *words, double least_weight)
{
    uint32_t kept = 0, text = 0;
    for (uint32_t at = 0; at < tokens->count; at++) {
        bool is_end = is_end_at(tokens, words, at);
        if (tokens->weights[at] == 0 || (!is_end && tokens->weights[at] < least_weight))
            continue;
        text += !is_end;
        tokens->ids[kept] = tokens->ids[at];
        tokens->weights[kept++] = tokens->weights[at];
    }
    tokens->count = kept;
    return text;
}

void infill_filter(shortlist *tokens, const tokenizer *words)
{
    double total = row_sum(tokens->weights, tokens->count), ends = 0;
    for (uint32_t at = 0; at < tokens->count; at++)
        ends += is_end_at(tokens, words, at) ? tokens->weights[at] : 0;
    if (END_FAVOUR * ends * tokens->count > total - ends) {
        text_drop(tokens, words, 2 * total);
        return;
    }
    prefixes_merge(tokens, words);
    uint32_t sure = text_drop(tokens, words, SURE_CHANCE * total);
    if (sure == 0)
        tokens->count = 0;
    else
        text_drop(tokens, words, row_sum(tokens->weights, tokens->count) / (sure + 1));
}
