#include "sample/sampler.h"

#include <assert.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>

#include "sample/bans.h"
#include "sample/infill.h"
#include "sample/model_rules.h"
#include "sample/row.h"
#include "sample/shortlist.h"

enum {
    BLOCK_SIZE = 64,
    LARGEST_BIAS = 100,
};

struct sampler {
    baton_sampling sampling;
    uint64_t seed;
    uint32_t streams; /* Choices that are this many apart draw the same random numbers. */
    uint32_t vocabulary_size;
    const tokenizer *words;
    baton_run end_tokens;
    const token_rules *model_rules;
    bool penalises_first; /* Before all the steps, and so only once however often it chooses. */
    uint32_t step_count;
    baton_sampler steps[BATON_MAX_SAMPLERS]; /* Without those that would do nothing. */
    bool has_bans;
    size_t bytes;
    size_t bans_offset; /* Of a token_bans, from the start of this. */
    size_t bias_count;
    baton_bias biases[]; /* One for each token that has any, bans included. */
};

struct sampler_scratch {
    uint32_t capacity;
    float *scores;    /* By token: the logit after biases and penalties. */
    float *later;     /* The same after penalties that follow a filter. */
    uint32_t *counts; /* By token; all 0 between calls. */
    float *peaks;     /* By block of BLOCK_SIZE tokens: its highest score. */
    shortlist blocks;
    shortlist tokens;
};

/* ---- A request's settings ---- */

bool sampling_validate(const baton_sampling *sampling, baton_error *error)
{
    const struct {
        const char *field;
        double value, lowest, highest;
        const char *expected;
    } rows[] = {
        {"temperature", sampling->temperature, 0, FLT_MAX, "0 or more"},
        {"top_k", sampling->top_k, -1, INT32_MAX, "positive, or 0 or -1 for no limit"},
        {"top_p", sampling->top_p, 0, 1, "from 0 to 1"},
        {"min_p", sampling->min_p, 0, 1, "from 0 to 1"},
        {"repeat_penalty", sampling->repeat_penalty, FLT_TRUE_MIN, FLT_MAX, "more than 0"},
        {"repeat_last_n", sampling->repeat_last_n, -1, INT32_MAX, "0 or more, or -1 for all"},
        {"presence_penalty", sampling->presence_penalty, -2, 2, "from -2 to 2"},
        {"frequency_penalty", sampling->frequency_penalty, -2, 2, "from -2 to 2"},
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (!(rows[i].value >= rows[i].lowest && rows[i].value <= rows[i].highest))
            return error_invalid(error, rows[i].field, "%s is %g, but must be %s", rows[i].field,
                                 rows[i].value, rows[i].expected);
    }
    return true;
}

static bool params_validate(const baton_params *params, uint32_t size, baton_error *error)
{
    if (params->top_logprobs > BATON_MAX_TOP_LOGPROBS)
        return error_invalid(error, "top_logprobs", "top_logprobs is %u, but must be at most %d",
                             params->top_logprobs, BATON_MAX_TOP_LOGPROBS);
    for (size_t i = 0; i < params->bias_count; i++) {
        baton_bias entry = params->biases[i];
        if ((uint32_t)entry.token >= size)
            return error_invalid(error, "logit_bias",
                                 "logit_bias names token %d, but ids run from 0 to %u", entry.token,
                                 size - 1);
        if (!(fabsf(entry.bias) <= LARGEST_BIAS || entry.bias == -INFINITY))
            return error_invalid(error, "logit_bias",
                                 "logit_bias for token %d is %g, but must be from -%d to %d",
                                 entry.token, entry.bias, LARGEST_BIAS, LARGEST_BIAS);
    }
    if (params->samplers && params->sampler_count > BATON_MAX_SAMPLERS)
        return error_invalid(error, "samplers", "samplers may have %d steps", BATON_MAX_SAMPLERS);
    for (size_t i = 0; params->samplers && i < params->sampler_count; i++) {
        if ((uint32_t)params->samplers[i] > BATON_SAMPLER_INFILL)
            return error_invalid(error, "samplers", "samplers holds an unknown step");
    }
    return sampling_validate(&params->sampling, error);
}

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

static bool step_is_on(const baton_sampling *sampling, baton_sampler step)
{
    switch (step) {
    case BATON_SAMPLER_PENALTIES:
        return sampling->repeat_penalty != 1 || sampling->presence_penalty != 0 ||
               sampling->frequency_penalty != 0;
    case BATON_SAMPLER_TEMPERATURE:
        return sampling->temperature != 1;
    case BATON_SAMPLER_TOP_K:
        return sampling->top_k > 0;
    case BATON_SAMPLER_TOP_P:
        return sampling->top_p < 1;
    case BATON_SAMPLER_MIN_P:
        return sampling->min_p > 0;
    default:
        return true;
    }
}

static void steps_choose(sampler *rules, const baton_params *params)
{
    size_t count = params->samplers ? params->sampler_count : BATON_SAMPLER_MIN_P + 1;
    for (size_t i = 0; i < count; i++) {
        baton_sampler step = params->samplers ? params->samplers[i] : (baton_sampler)i;
        if (!step_is_on(&rules->sampling, step))
            continue;
        if (step == BATON_SAMPLER_PENALTIES && rules->step_count == 0 && !rules->penalises_first)
            rules->penalises_first = true;
        else
            rules->steps[rules->step_count++] = step;
    }
}

static const token_bans *bans_of(const sampler *rules)
{
    return (const token_bans *)((const char *)rules + rules->bans_offset);
}

sampler *sampler_create(const baton_params *params, uint64_t seed,
                        const sampler_vocabulary *vocabulary, baton_error *error)
{
    size_t bans_bytes;
    if (!params_validate(params, vocabulary->size, error) ||
        !bans_measure(params, vocabulary->size, &bans_bytes, error))
        return NULL;
    size_t ends = params->ignore_eos ? vocabulary->end_count : 0;
    size_t bans = ends + vocabulary->suppressed_count;
    size_t bans_offset = sizeof(sampler) + (params->bias_count + bans) * sizeof(baton_bias);
    sampler *rules = calloc(1, bans_offset + bans_bytes);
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
                       .model_rules = vocabulary->rules,
                       .has_bans = params->allowed_count + params->banned_count > 0,
                       .bytes = bans_offset + bans_bytes,
                       .bans_offset = bans_offset};
    steps_choose(rules, params);
    bans_fill((token_bans *)bans_of(rules), params, vocabulary->size);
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
        .later = calloc(vocabulary_size, sizeof(float)),
        .counts = calloc(vocabulary_size, sizeof(uint32_t)),
        .peaks = calloc(blocks, sizeof(float)),
        .blocks.ids = calloc(blocks, sizeof(uint32_t)),
        .blocks.weights = calloc(blocks, sizeof(float)),
        .tokens.ids = calloc(vocabulary_size, sizeof(uint32_t)),
        .tokens.weights = calloc(vocabulary_size, sizeof(float)),
    };
    if (scratch->scores && scratch->later && scratch->counts && scratch->peaks &&
        scratch->blocks.ids && scratch->blocks.weights && scratch->tokens.ids &&
        scratch->tokens.weights)
        return scratch;
    sampler_scratch_free(scratch);
    return NULL;
}

void sampler_scratch_free(sampler_scratch *scratch)
{
    if (!scratch)
        return;
    free(scratch->scores);
    free(scratch->later);
    free(scratch->counts);
    free(scratch->peaks);
    free(scratch->blocks.ids);
    free(scratch->blocks.weights);
    free(scratch->tokens.ids);
    free(scratch->tokens.weights);
    free(scratch);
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

/* `temperature` is what the scores are yet to be divided by, though its step has passed. */
static void penalties_apply(const sampler *rules, sampler_scratch *scratch, float *scores,
                            const sampler_history *history, float temperature)
{
    const baton_sampling *sampling = &rules->sampling;
    if (sampling->repeat_penalty != 1) {
        size_t window = sampling->repeat_last_n < 0 ? SIZE_MAX : (size_t)sampling->repeat_last_n;
        penalise(rules, scratch, scores, history, history->count - MIN(window, history->count),
                 (penalties){sampling->repeat_penalty, 0, 0});
    }
    if (sampling->presence_penalty != 0 || sampling->frequency_penalty != 0)
        penalise(rules, scratch, scores, history, history->prompt_count,
                 (penalties){1, sampling->presence_penalty * temperature,
                             sampling->frequency_penalty * temperature});
}

static void compute_scores(const sampler *rules, sampler_scratch *scratch, const float *logits,
                           const sampler_history *history)
{
    assert(rules->vocabulary_size <= scratch->capacity);
    memcpy(scratch->scores, logits, rules->vocabulary_size * sizeof *logits);
    for (size_t i = 0; i < rules->bias_count; i++)
        scratch->scores[rules->biases[i].token] += rules->biases[i].bias;
    baton_run reply = {history->tokens + history->prompt_count,
                       history->count - history->prompt_count};
    bans_apply(bans_of(rules), reply, scratch->scores, rules->vocabulary_size);
    if (rules->penalises_first)
        penalties_apply(rules, scratch, scratch->scores, history, 1);
}

/* ---- The choice ---- */

/* Lists the `limit` best tokens, which all lie in the `limit` blocks with the highest peaks.
 * Returns the highest score, as row_peak does. */
static float list_best(sampler_scratch *scratch, uint32_t size, uint32_t limit)
{
    shortlist *blocks = &scratch->blocks, *tokens = &scratch->tokens;
    uint32_t block_count = (uint32_t)divide_up(size, BLOCK_SIZE);
    for (uint32_t block = 0, first = 0; block < block_count; block++, first += BLOCK_SIZE)
        scratch->peaks[block] = row_peak(scratch->scores + first, MIN(BLOCK_SIZE, size - first));
    blocks->count = tokens->count = 0;
    shortlist_add(blocks, 0, block_count);
    if (limit < block_count)
        shortlist_keep_best(blocks, scratch->peaks, limit);
    for (uint32_t i = 0; i < blocks->count; i++) {
        uint32_t first = blocks->ids[i] * BLOCK_SIZE;
        shortlist_add(tokens, first, MIN(BLOCK_SIZE, size - first));
    }
    if (limit < tokens->count)
        shortlist_keep_best(tokens, scratch->scores, limit);
    return row_peak(scratch->peaks, block_count);
}

/* The tokens that the steps so far have left. */
typedef struct {
    shortlist *tokens;
    const float *scores;
    float peak;
    float temperature;
    bool weighed; /* Their weights are their chances, with the best at exactly 1. */
} candidates;

static void candidates_weigh(candidates *left)
{
    shortlist *tokens = left->tokens;
    if (left->weighed)
        return;
    for (uint32_t i = 0; i < tokens->count; i++)
        tokens->weights[i] = left->scores[tokens->ids[i]];
    row_weigh(tokens->weights, tokens->count, left->peak, left->temperature);
    left->weighed = true;
}

static void keep_count(candidates *left, uint32_t count)
{
    shortlist *tokens = left->tokens;
    if (count >= tokens->count)
        return;
    for (uint32_t i = 0; i < tokens->count; i++)
        tokens->weights[i] = 1;
    shortlist_keep_best(tokens, left->scores, count);
    left->weighed = false;
}

static void keep_share(candidates *left, float top_p)
{
    shortlist *tokens = left->tokens;
    candidates_weigh(left);
    double total = row_sum(tokens->weights, tokens->count);
    /* All the tokens below this come to less than top_p leaves out, and most tokens are. */
    shortlist_drop_lighter(tokens, (float)((1.0 - top_p) * total / tokens->count / 2));
    shortlist_keep_best(tokens, left->scores, MAX(1, top_p * total));
}

static void peak_find(candidates *left)
{
    left->peak = -INFINITY;
    for (uint32_t i = 0; i < left->tokens->count; i++)
        left->peak = MAX(left->peak, left->scores[left->tokens->ids[i]]);
    left->weighed = false;
}

/* Where the reply should end and may not, the likeliest token goes on. */
static void keep_sure(const sampler *rules, candidates *left)
{
    shortlist *tokens = left->tokens;
    uint32_t best = 0;
    while (left->scores[tokens->ids[best]] < left->peak)
        best++;
    uint32_t fallback = tokens->ids[best];
    candidates_weigh(left);
    infill_filter(tokens, rules->words);
    float end_score = -INFINITY;
    for (size_t i = 0; i < rules->end_tokens.count; i++) {
        uint32_t end = (uint32_t)rules->end_tokens.tokens[i];
        fallback = left->scores[end] > end_score ? end : fallback;
        end_score = MAX(end_score, left->scores[end]);
    }
    if (tokens->count == 0)
        shortlist_add(tokens, fallback, 1);
    peak_find(left);
}

static void penalise_later(const sampler *rules, sampler_scratch *scratch,
                           const sampler_history *history, candidates *left)
{
    left->scores = memmove(scratch->later, left->scores, rules->vocabulary_size * sizeof(float));
    penalties_apply(rules, scratch, scratch->later, history, left->temperature);
    peak_find(left);
}

static void step_apply(const sampler *rules, sampler_scratch *scratch,
                       const sampler_history *history, baton_sampler step, candidates *left)
{
    const baton_sampling *sampling = &rules->sampling;
    if (step == BATON_SAMPLER_PENALTIES) {
        penalise_later(rules, scratch, history, left);
    } else if (step == BATON_SAMPLER_TOP_K) {
        keep_count(left, (uint32_t)sampling->top_k);
    } else if (step == BATON_SAMPLER_TOP_P) {
        keep_share(left, sampling->top_p);
    } else if (step == BATON_SAMPLER_MIN_P) {
        candidates_weigh(left);
        shortlist_drop_lighter(left->tokens, sampling->min_p);
    } else if (step == BATON_SAMPLER_INFILL) {
        keep_sure(rules, left);
    } else if (sampling->temperature == 0) {
        keep_count(left, 1);
    } else {
        float product = left->temperature * sampling->temperature;
        left->temperature = MAX(FLT_TRUE_MIN, MIN(product, FLT_MAX));
        left->weighed = false;
    }
}

/* How many of the best tokens can matter, going by the steps that only rank them. */
static uint32_t first_limit(const sampler *rules)
{
    const baton_sampling *sampling = &rules->sampling;
    uint32_t limit = UINT32_MAX;
    for (uint32_t i = 0; i < rules->step_count; i++) {
        if (rules->steps[i] == BATON_SAMPLER_TOP_K)
            limit = MIN(limit, (uint32_t)sampling->top_k);
        else if (rules->steps[i] != BATON_SAMPLER_TEMPERATURE)
            break;
        else if (sampling->temperature == 0)
            limit = 1;
    }
    return limit;
}

/* From 0 up to 1. The odd constant keeps zeros away from mix64's fixed point. */
static double random_fraction(uint64_t seed, uint32_t choice, size_t position)
{
    const uint64_t step = 0x9e3779b97f4a7c15U;
    uint64_t stream = mix64(mix64(seed + step) + step * (choice + 1ULL));
    return (double)(mix64(stream + step * (position + 1ULL)) >> 11) * 0x1p-53;
}

/* Chooses by the scores. Returns the highest, and no token unless that is finite. */
static float choose(const sampler *rules, sampler_scratch *scratch, const sampler_history *history,
                    baton_token *token)
{
    float peak = list_best(scratch, rules->vocabulary_size, first_limit(rules));
    if (!isfinite(peak))
        return peak;
    candidates left = {&scratch->tokens, scratch->scores, peak, .temperature = 1};
    for (uint32_t i = 0; i < rules->step_count && left.tokens->count > 1; i++)
        step_apply(rules, scratch, history, rules->steps[i], &left);
    candidates_weigh(&left);
    double fraction =
        random_fraction(rules->seed, history->choice % rules->streams, history->count);
    *token = (baton_token)shortlist_draw(left.tokens, fraction);
    return peak;
}

/* `own` and `mask` may be NULL. */
static void allowed_scores(const sampler *rules, const token_rules *own, sampler_scratch *scratch,
                           const float *logits, const sampler_history *history,
                           const uint64_t *mask)
{
    compute_scores(rules, scratch, logits, history);
    if (own)
        model_rules_apply(own, rules->end_tokens, history, scratch->scores, rules->vocabulary_size);
    if (mask)
        row_mask(scratch->scores, rules->vocabulary_size, mask);
}

bool sampler_pick(const sampler *rules, sampler_scratch *scratch, const float *logits,
                  const sampler_history *history, baton_token *token, baton_error *error)
{
    allowed_scores(rules, rules->model_rules, scratch, logits, history, NULL);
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
    const token_rules *own = rules->model_rules;
    allowed_scores(rules, own, scratch, logits, history, mask);
    do {
        float peak = choose(rules, scratch, history, token);
        if (peak == -INFINITY && own) { /* The model's rules give way to the request's. */
            own = NULL;
            allowed_scores(rules, own, scratch, logits, history, mask);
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
