#include "sample/sampler.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "sample/bans.h"
#include "sample/candidates.h"
#include "sample/dry.h"
#include "sample/logprobs.h"
#include "sample/model_rules.h"
#include "sample/row.h"
#include "sample/settings.h"

enum {
    BLOCK_SIZE = 64
};

struct sampler {
    baton_sampling sampling;
    uint64_t seed;
    uint32_t streams; /* Choices that are this many apart draw the same random numbers. */
    uint32_t vocabulary_size;
    const tokenizer *words;
    baton_run end_tokens;
    token_rules model_rules; /* With the request's `min_tokens`. */
    uint32_t early_count;    /* The penalties that lead the steps: a second choice keeps those. */
    uint32_t step_count;
    baton_sampler steps[BATON_MAX_SAMPLERS]; /* Without those that would do nothing. */
    bool has_bans;
    size_t bytes;
    size_t bans_offset;     /* Of a token_bans, from the start of this. */
    size_t breakers_offset; /* Likewise, of a dry_breakers. */
    size_t bias_count;
    baton_bias biases[]; /* One for each token that has any, bans included. */
};

struct sampler_scratch {
    uint32_t capacity;
    float *scores;  /* By token: the logit after biases and penalties. */
    float *changed; /* These three are for `candidates`. */
    float *ranks;
    uint32_t *spare;
    uint32_t *counts; /* By token; all 0 between calls. */
    float *peaks;     /* By block of BLOCK_SIZE tokens: its highest score. */
    shortlist blocks;
    shortlist tokens;
};

/* ---- A request's settings ---- */

static int compare_biases(const void *left, const void *right)
{
    const baton_bias *a = left, *b = right;
    if (a->token != b->token)
        return a->token < b->token ? -1 : 1;
    return (a->bias > b->bias) - (a->bias < b->bias);
}

/* Adds up the entries for each token, and returns how many tokens are banned. */
static size_t merge_biases(sampler *rules)
{
    qsort(rules->biases, rules->bias_count, sizeof *rules->biases, compare_biases);
    size_t kept = 0, banned = 0;
    for (size_t i = 0; i < rules->bias_count; i++) {
        if (kept > 0 && rules->biases[kept - 1].token == rules->biases[i].token) {
            rules->biases[kept - 1].bias += rules->biases[i].bias;
        } else {
            banned += rules->biases[i].bias == -INFINITY; /* A ban sorts first. */
            rules->biases[kept++] = rules->biases[i];
        }
    }
    rules->bias_count = kept;
    return banned;
}

static void add_bans(sampler *rules, const baton_token *tokens, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if ((uint32_t)tokens[i] < rules->vocabulary_size)
            rules->biases[rules->bias_count++] = (baton_bias){tokens[i], -INFINITY};
    }
}

static const token_bans *bans_of(const sampler *rules)
{
    return (const token_bans *)((const char *)rules + rules->bans_offset);
}

static const dry_breakers *breakers_of(const sampler *rules)
{
    return (const dry_breakers *)((const char *)rules + rules->breakers_offset);
}

static void steps_choose(sampler *rules, const baton_params *params)
{
    sampler_order order = sampling_steps(params);
    for (size_t i = 0; i < order.count; i++) {
        baton_sampler step = order.steps[i];
        bool penalises = step == BATON_SAMPLER_PENALTIES || step == BATON_SAMPLER_DRY;
        rules->early_count += penalises && rules->early_count == i;
        rules->steps[rules->step_count++] = step;
    }
}

sampler *sampler_create(const baton_params *params, uint64_t seed,
                        const sampler_vocabulary *vocabulary, baton_error *error)
{
    size_t bans_bytes, breakers_bytes;
    if (!sampling_check(params, vocabulary->size, error) ||
        !dry_measure(params, vocabulary->size, &breakers_bytes, error) ||
        !bans_measure(params, vocabulary->size, &bans_bytes, error))
        return NULL;
    size_t ends = params->ignore_eos ? vocabulary->end_count : 0;
    size_t bans = ends + vocabulary->suppressed_count;
    size_t bans_offset = sizeof(sampler) + (params->bias_count + bans) * sizeof(baton_bias);
    sampler *rules = calloc(1, bans_offset + bans_bytes + breakers_bytes);
    if (!rules) {
        error_no_memory(error);
        return NULL;
    }
    /* With a seed, each prompt of a batch gets what it would get alone. */
    *rules = (sampler){.sampling = params->sampling,
                       .seed = seed,
                       .streams = params->has_seed ? params->choices : UINT32_MAX,
                       .vocabulary_size = vocabulary->size,
                       .words = vocabulary->words,
                       .end_tokens = {vocabulary->end_tokens, vocabulary->end_count},
                       .model_rules = vocabulary->rules ? *vocabulary->rules : (token_rules){0},
                       .has_bans = params->allowed_count + params->banned_count > 0,
                       .bytes = bans_offset + bans_bytes + breakers_bytes,
                       .bans_offset = bans_offset,
                       .breakers_offset = bans_offset + bans_bytes};
    rules->model_rules.least_generated =
        MAX(rules->model_rules.least_generated, params->min_tokens);
    steps_choose(rules, params);
    bans_fill((token_bans *)bans_of(rules), params, vocabulary->size);
    if (breakers_bytes > 0)
        dry_fill((dry_breakers *)breakers_of(rules), params, vocabulary->words, vocabulary->size);
    for (size_t i = 0; i < params->bias_count; i++)
        rules->biases[rules->bias_count++] = params->biases[i];
    add_bans(rules, vocabulary->end_tokens, ends);
    add_bans(rules, vocabulary->suppressed, vocabulary->suppressed_count);
    if (merge_biases(rules) == vocabulary->size) {
        error_invalid(error, "logit_bias", "logit_bias leaves no token that can be sampled");
        free(rules);
        return NULL;
    }
    return rules;
}

sampler *sampler_copy(const sampler *rules)
{
    sampler *copy = malloc(rules->bytes);
    return copy ? memcpy(copy, rules, rules->bytes) : NULL;
}

void sampler_free(sampler *rules)
{
    free(rules);
}

/* ---- Scratch memory ---- */

sampler_scratch *sampler_scratch_create(uint32_t vocabulary_size)
{
    sampler_scratch *scratch = malloc(sizeof *scratch);
    if (!scratch)
        return NULL;
    size_t blocks = divide_up(vocabulary_size, BLOCK_SIZE);
    *scratch = (sampler_scratch){
        .capacity = vocabulary_size,
        .scores = calloc(vocabulary_size, sizeof(float)),
        .changed = calloc(vocabulary_size, sizeof(float)),
        .ranks = calloc(vocabulary_size, sizeof(float)),
        .spare = calloc(vocabulary_size, sizeof(uint32_t)),
        .counts = calloc(vocabulary_size, sizeof(uint32_t)),
        .peaks = calloc(blocks, sizeof(float)),
        .blocks.ids = calloc(blocks, sizeof(uint32_t)),
        .blocks.weights = calloc(blocks, sizeof(float)),
        .tokens.ids = calloc(vocabulary_size, sizeof(uint32_t)),
        .tokens.weights = calloc(vocabulary_size, sizeof(float)),
    };
    if (scratch->scores && scratch->changed && scratch->ranks && scratch->spare &&
        scratch->counts && scratch->peaks && scratch->blocks.ids && scratch->blocks.weights &&
        scratch->tokens.ids && scratch->tokens.weights)
        return scratch;
    sampler_scratch_free(scratch);
    return NULL;
}

void sampler_scratch_free(sampler_scratch *scratch)
{
    if (!scratch)
        return;
    free(scratch->scores);
    free(scratch->changed);
    free(scratch->ranks);
    free(scratch->spare);
    free(scratch->counts);
    free(scratch->peaks);
    free(scratch->blocks.ids);
    free(scratch->blocks.weights);
    free(scratch->tokens.ids);
    free(scratch->tokens.weights);
    free(scratch);
}

void sampler_scratch_spread(sampler_scratch *scratch, thread_pool *threads)
{
    scratch->tokens.threads = threads;
}

thread_pool *sampler_scratch_threads(const sampler_scratch *scratch)
{
    return scratch->tokens.threads;
}

/* ---- Scores ---- */

typedef struct {
    float repeat, presence, frequency;
} penalties;

/* Applies the penalties once to each distinct token in the history from `first` on. */
static void penalise(const sampler *rules, sampler_scratch *scratch, float *scores,
                     const sampler_history *history, size_t first, penalties by)
{
    for (size_t i = first; i < history->count; i++) {
        if ((uint32_t)history->tokens[i] < rules->vocabulary_size)
            scratch->counts[history->tokens[i]]++;
    }
    for (size_t i = first; i < history->count; i++) {
        uint32_t id = (uint32_t)history->tokens[i];
        if (id >= rules->vocabulary_size || scratch->counts[id] == 0)
            continue;
        float score = scores[id];
        if (isfinite(score)) {
            score = score < 0 ? score * by.repeat : score / by.repeat;
            score -= by.presence + by.frequency * (float)scratch->counts[id];
            /* An extreme penalty must not pass for a ban, or for a damaged model. */
            scores[id] = MAX(-FLT_MAX, MIN(score, FLT_MAX));
        }
        scratch->counts[id] = 0;
    }
}

static size_t window_start(const sampler_history *history, int32_t last_n)
{
    return last_n < 0 ? 0 : history->count - MIN((size_t)last_n, history->count);
}

static void penalties_apply(const sampler *rules, sampler_scratch *scratch, float *scores,
                            const sampler_history *history, float temperature)
{
    const baton_sampling *sampling = &rules->sampling;
    if (sampling->repeat_penalty != 1)
        penalise(rules, scratch, scores, history, window_start(history, sampling->repeat_last_n),
                 (penalties){sampling->repeat_penalty, 0, 0});
    if (sampling->presence_penalty != 0 || sampling->frequency_penalty != 0)
        penalise(rules, scratch, scores, history, history->prompt_count,
                 (penalties){1, sampling->presence_penalty * temperature,
                             sampling->frequency_penalty * temperature});
}

static void dry_apply(const sampler *rules, sampler_scratch *scratch, float *scores,
                      const sampler_history *history, float temperature)
{
    const baton_sampling *sampling = &rules->sampling;
    size_t first = window_start(history, sampling->dry_penalty_last_n);
    dry_find_repeats(breakers_of(rules), rules->words,
                     (baton_run){history->tokens + first, history->count - first},
                     (uint32_t)sampling->dry_allowed_length, scratch->counts);
    for (size_t i = first; i < history->count; i++) {
        uint32_t id = (uint32_t)history->tokens[i];
        if (id >= rules->vocabulary_size || scratch->counts[id] == 0)
            continue;
        double score = scores[id] - dry_penalty(sampling, scratch->counts[id] - 1) * temperature;
        if (isfinite(scores[id]))
            scores[id] = (float)MAX(-FLT_MAX, score);
        scratch->counts[id] = 0;
    }
}

/* `temperature` is what the scores are yet to be divided by, though its step has passed. */
static void penalty_step(const sampler *rules, sampler_scratch *scratch, baton_sampler step,
                         float *scores, const sampler_history *history, float temperature)
{
    (step == BATON_SAMPLER_DRY ? dry_apply : penalties_apply)(rules, scratch, scores, history,
                                                              temperature);
}

typedef struct {
    float *to;
    const float *from;
} row_pair;

static void part_copy(void *context, row_part part)
{
    const row_pair *rows = context;
    memcpy(rows->to + part.first, rows->from + part.first, part.count * sizeof *rows->to);
}

static void compute_scores(const sampler *rules, sampler_scratch *scratch, const float *logits,
                           const sampler_history *history)
{
    assert(rules->vocabulary_size <= scratch->capacity);
    row_parts_run(scratch->tokens.threads, rules->vocabulary_size, part_copy,
                  &(row_pair){scratch->scores, logits});
    for (size_t i = 0; i < rules->bias_count; i++)
        scratch->scores[rules->biases[i].token] += rules->biases[i].bias;
    baton_run reply = {history->tokens + history->prompt_count,
                       history->count - history->prompt_count};
    bans_apply(bans_of(rules), reply, scratch->scores, rules->vocabulary_size);
    for (uint32_t i = 0; i < rules->early_count; i++)
        penalty_step(rules, scratch, rules->steps[i], scratch->scores, history, 1);
}

/* ---- The choice ---- */

static void part_find_peaks(void *context, row_part part)
{
    const row_pair *rows = context;
    for (uint32_t at = part.first, end = at + part.count; at < end; at += BLOCK_SIZE)
        rows->to[at / BLOCK_SIZE] = row_peak(rows->from + at, MIN(BLOCK_SIZE, end - at));
}

/* Lists the `limit` best tokens, which all lie in the `limit` blocks with the highest peaks.
 * Returns the highest score, as row_peak does. */
static float list_best(sampler_scratch *scratch, uint32_t size, uint32_t limit)
{
    shortlist *blocks = &scratch->blocks, *tokens = &scratch->tokens;
    uint32_t block_count = (uint32_t)divide_up(size, BLOCK_SIZE);
    row_parts_run(tokens->threads, size, part_find_peaks,
                  &(row_pair){scratch->peaks, scratch->scores});
    float peak = row_peak(scratch->peaks, block_count);
    blocks->count = tokens->count = 0;
    if (limit == 1 && isfinite(peak)) {
        uint32_t id = 0;
        while (scratch->peaks[id / BLOCK_SIZE] != peak)
            id += BLOCK_SIZE;
        while (scratch->scores[id] != peak)
            id++;
        shortlist_add(tokens, id, 1);
        return peak;
    }
    if (limit < block_count) {
        shortlist_add(blocks, 0, block_count);
        shortlist_keep_best(blocks, scratch->peaks, limit);
    } else {
        shortlist_add(tokens, 0, size);
    }
    for (uint32_t i = 0; i < blocks->count; i++) {
        uint32_t first = blocks->ids[i] * BLOCK_SIZE;
        shortlist_add(tokens, first, MIN(BLOCK_SIZE, size - first));
    }
    if (limit < tokens->count)
        shortlist_keep_best(tokens, scratch->scores, limit);
    return peak;
}

/* From 0 up to 1. The odd constant keeps zeros away from mix64's fixed point. Each position has a
 * number for the draw, and another for each step. */
static double random_fraction(const sampler *rules, const sampler_history *history, uint32_t use)
{
    const uint64_t step = 0x9e3779b97f4a7c15U;
    uint64_t choice = history->choice % rules->streams + ((uint64_t)use << 32);
    uint64_t stream = mix64(mix64(rules->seed + step) + step * (choice + 1));
    return (double)(mix64(stream + step * (history->count + 1ULL)) >> 11) * 0x1p-53;
}

static void step_apply(const sampler *rules, sampler_scratch *scratch,
                       const sampler_history *history, uint32_t place, candidates *left)
{
    const baton_sampling *sampling = &rules->sampling;
    baton_sampler step = rules->steps[place];
    switch (step) {
    case BATON_SAMPLER_PENALTIES:
    case BATON_SAMPLER_DRY:
        penalty_step(rules, scratch, step, candidates_change(left), history, left->temperature);
        candidates_find_peak(left);
        break;
    case BATON_SAMPLER_TEMPERATURE:
        candidates_temperature(left, sampling->dynatemp_range > 0
                                         ? candidates_dynamic_temperature(left, sampling)
                                         : sampling->temperature);
        break;
    case BATON_SAMPLER_TOP_K:
        candidates_top_k(left, (uint32_t)sampling->top_k);
        break;
    case BATON_SAMPLER_TOP_P:
        candidates_top_p(left, sampling->top_p);
        break;
    case BATON_SAMPLER_MIN_P:
        candidates_min_p(left, sampling->min_p);
        break;
    case BATON_SAMPLER_TYPICAL_P:
        candidates_typical_p(left, sampling->typical_p);
        break;
    case BATON_SAMPLER_TOP_N_SIGMA:
        candidates_top_n_sigma(left, sampling->top_n_sigma);
        break;
    case BATON_SAMPLER_XTC:
        if (random_fraction(rules, history, 1 + place) < sampling->xtc_probability)
            candidates_xtc(left, sampling->xtc_threshold);
        break;
    case BATON_SAMPLER_INFILL:
        candidates_infill(left, rules->words, rules->end_tokens);
        break;
    }
}

/* How many of the best tokens can matter, going by the steps that only rank them. */
static uint32_t first_limit(const sampler *rules)
{
    const baton_sampling *sampling = &rules->sampling;
    uint32_t limit = UINT32_MAX;
    for (uint32_t i = rules->early_count; i < rules->step_count; i++) {
        if (rules->steps[i] == BATON_SAMPLER_TOP_K)
            limit = MIN(limit, (uint32_t)sampling->top_k);
        else if (rules->steps[i] != BATON_SAMPLER_TEMPERATURE || sampling->dynatemp_range > 0)
            break;
        else if (sampling->temperature == 0)
            limit = 1;
    }
    return limit;
}

/* Chooses by the scores. Returns the highest, and no token unless that is finite. */
static float choose(const sampler *rules, sampler_scratch *scratch, const sampler_history *history,
                    baton_token *token)
{
    float peak = list_best(scratch, rules->vocabulary_size, first_limit(rules));
    if (!isfinite(peak))
        return peak;
    candidates left = {.tokens = &scratch->tokens,
                       .scores = scratch->scores,
                       .peak = peak,
                       .temperature = 1,
                       .min_keep = (uint32_t)rules->sampling.min_keep,
                       .changed = scratch->changed,
                       .ranks = scratch->ranks,
                       .spare = scratch->spare,
                       .size = rules->vocabulary_size};
    for (uint32_t i = rules->early_count; i < rules->step_count && left.tokens->count > 1; i++)
        step_apply(rules, scratch, history, i, &left);
    candidates_weigh(&left);
    *token = (baton_token)shortlist_draw(left.tokens, random_fraction(rules, history, 0));
    return peak;
}

/* `mask` may be NULL. */
static void allowed_scores(const sampler *rules, bool with_rules, sampler_scratch *scratch,
                           const float *logits, const sampler_history *history,
                           const uint64_t *mask)
{
    compute_scores(rules, scratch, logits, history);
    if (with_rules)
        model_rules_apply(&rules->model_rules, rules->end_tokens, history, logits, scratch->scores,
                          rules->vocabulary_size);
    if (mask)
        row_mask(scratch->scores, rules->vocabulary_size, mask);
}

bool sampler_pick(const sampler *rules, sampler_scratch *scratch, const float *logits,
                  const sampler_history *history, baton_token *token, baton_error *error)
{
    allowed_scores(rules, true, scratch, logits, history, NULL);
    float peak = choose(rules, scratch, history, token);
    if (peak == -INFINITY && rules->has_bans)
        return error_invalid(error, "allowed_token_ids",
                             "allowed_token_ids and bad_words leave no token after %zu",
                             history->count - history->prompt_count);
    return row_check_peak(peak, error);
}

bool sampler_pick_allowed(const sampler *rules, sampler_scratch *scratch, const float *logits,
                          const sampler_history *history, grammar *syntax, grammar_cursor *cursor,
                          baton_token *token, baton_error *error)
{
    const uint64_t *mask = grammar_mask(syntax, *cursor, error);
    if (!mask)
        return false;
    bool with_rules = true;
    allowed_scores(rules, with_rules, scratch, logits, history, mask);
    do {
        float peak = choose(rules, scratch, history, token);
        if (peak == -INFINITY && with_rules) { /* The model's rules give way to the request's. */
            with_rules = false;
            allowed_scores(rules, with_rules, scratch, logits, history, mask);
            continue;
        }
        if (peak == -INFINITY)
            return error_invalid(error, "grammar",
                                 "grammar allows only tokens that are banned, or that the "
                                 "vocabulary lacks, after %zu tokens",
                                 history->count - history->prompt_count);
        if (!row_check_peak(peak, error))
            return false;
        if (grammar_advance(syntax, cursor, *token))
            return true;
        scratch->scores[*token] = -INFINITY;
    } while (grammar_is_sound(syntax, error));
    return false;
}

const float *sampler_last_scores(const sampler_scratch *scratch)
{
    return scratch->scores;
}

uint32_t sampler_last_logprobs(const sampler_scratch *scratch, baton_token token, float *logprob,
                               baton_logprob *top, uint32_t top_count)
{
    return logprobs_of_draw(&scratch->tokens, token, logprob, top, top_count);
}
