#include "sample/bans.h"

#include <math.h>

#include "sample/row.h"

#define LONGEST_RUN 64

static bool run_check(baton_run run, uint32_t size, const char *field, baton_error *error)
{
    for (size_t i = 0; i < run.count; i++) {
        if ((uint32_t)run.tokens[i] >= size)
            return error_invalid(error, field, "%s names token %d, but ids run from 0 to %u", field,
                                 run.tokens[i], size - 1);
    }
    return true;
}

static size_t mask_words(const baton_params *params, uint32_t size)
{
    return params->allowed_count > 0 ? divide_up(size, 64) : 0;
}

bool bans_measure(const baton_params *params, uint32_t vocabulary_size, size_t *bytes,
                  baton_error *error)
{
    size_t words = mask_words(params, vocabulary_size);
    if (params->banned_count > BATON_MAX_BANNED_RUNS)
        return error_invalid(error, "bad_words", "bad_words gives over %d runs of tokens",
                             BATON_MAX_BANNED_RUNS);
    for (size_t i = 0; i < params->banned_count; i++) {
        baton_run run = params->banned[i];
        if (run.count == 0 || run.count > LONGEST_RUN)
            return error_invalid(error, "bad_words", "each of bad_words must have 1 to %d tokens",
                                 LONGEST_RUN);
        if (!run_check(run, vocabulary_size, "bad_words", error))
            return false;
        words += 1 + run.count;
    }
    *bytes = sizeof(token_bans) + words * sizeof(uint64_t);
    return run_check((baton_run){params->allowed, params->allowed_count}, vocabulary_size,
                     "allowed_token_ids", error);
}

void bans_fill(token_bans *bans, const baton_params *params, uint32_t vocabulary_size)
{
    bans->mask_words = (uint32_t)mask_words(params, vocabulary_size);
    for (size_t i = 0; i < params->allowed_count; i++)
        bans->words[params->allowed[i] / 64] |= 1ULL << params->allowed[i] % 64;
    uint64_t *runs = bans->words + bans->mask_words;
    for (size_t i = 0; i < params->banned_count; i++) {
        baton_run run = params->banned[i];
        runs[bans->run_words++] = run.count;
        for (size_t at = 0; at < run.count; at++)
            runs[bans->run_words++] = (uint64_t)run.tokens[at];
    }
}

static bool ends_with(baton_run reply, const uint64_t *tokens, size_t count)
{
    size_t same = 0;
    while (same < MIN(count, reply.count) &&
           (uint64_t)reply.tokens[reply.count - 1 - same] == tokens[count - 1 - same])
        same++;
    return same == count;
}

void bans_apply(const token_bans *bans, baton_run reply, float *scores, uint32_t vocabulary_size)
{
    if (bans->mask_words > 0)
        row_mask(scores, vocabulary_size, bans->words);
    const uint64_t *run = bans->words + bans->mask_words, *end = run + bans->run_words;
    for (; run < end; run += 1 + run[0]) {
        if (ends_with(reply, run + 1, run[0] - 1))
            scores[run[run[0]]] = -INFINITY;
    }
}
