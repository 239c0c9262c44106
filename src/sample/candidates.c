#include "sample/candidates.h"

#include <float.h>
#include <math.h>

#include "base/elementary.h"
#include "base/exp.h"
#include "sample/infill.h"
#include "sample/row.h"

void candidates_weigh(candidates *left)
{
    if (!left->weighed)
        shortlist_weigh(left->tokens, left->scores, left->peak, left->temperature);
    left->weighed = true;
}

static double total_weight(candidates *left)
{
    candidates_weigh(left);
    return shortlist_total(left->tokens);
}

float *candidates_change(candidates *left)
{
    if (left->scores != left->changed)
        left->scores = memcpy(left->changed, left->scores, left->size * sizeof *left->scores);
    return left->changed;
}

void candidates_find_peak(candidates *left)
{
    left->peak = -INFINITY;
    for (uint32_t i = 0; i < left->tokens->count; i++)
        left->peak = MAX(left->peak, left->scores[left->tokens->ids[i]]);
    left->weighed = false;
}

/* ---- Filters that keep the first in some order ---- */

static void keep_count(candidates *left, const float *ranks, uint32_t count)
{
    shortlist *tokens = left->tokens;
    if (count >= tokens->count)
        return;
    for (uint32_t i = 0; i < tokens->count; i++)
        tokens->weights[i] = 1;
    shortlist_keep_best(tokens, ranks, count);
    left->weighed = false;
}

/* Before a filter that min_keep holds back. The result is for filter_end. */
static uint32_t filter_begin(candidates *left)
{
    if (left->min_keep > 1)
        memcpy(left->spare, left->tokens->ids, left->tokens->count * sizeof *left->spare);
    return left->tokens->count;
}

static void filter_end(candidates *left, const float *ranks, uint32_t count_before)
{
    if (left->tokens->count >= left->min_keep)
        return;
    memcpy(left->tokens->ids, left->spare, count_before * sizeof *left->spare);
    left->tokens->count = count_before;
    left->weighed = false;
    keep_count(left, ranks, left->min_keep);
}

void candidates_top_k(candidates *left, uint32_t count)
{
    keep_count(left, left->scores, count);
}

void candidates_top_p(candidates *left, float share)
{
    shortlist *tokens = left->tokens;
    uint32_t before = filter_begin(left);
    double total = total_weight(left);
    /* All the tokens below this come to less than top_p leaves out, and most tokens are. */
    shortlist_drop_lighter(tokens, (float)((1.0 - share) * total / tokens->count / 2));
    shortlist_keep_best(tokens, left->scores, MAX(1, share * total));
    filter_end(left, left->scores, before);
}

void candidates_min_p(candidates *left, float share)
{
    uint32_t before = filter_begin(left);
    candidates_weigh(left);
    shortlist_drop_lighter(left->tokens, share);
    filter_end(left, left->scores, before);
}

/* How far below the peak the score of a drawn token is, on average. */
static double expected_gap(const candidates *left, double total)
{
    const shortlist *tokens = left->tokens;
    double sum = 0;
    for (uint32_t i = 0; i < tokens->count; i++) {
        if (tokens->weights[i] > 0)
            sum += tokens->weights[i] * ((double)left->peak - left->scores[tokens->ids[i]]);
    }
    return sum / total;
}

/* A token's surprise differs from the entropy as its score does from the expected one. */
void candidates_typical_p(candidates *left, float share)
{
    shortlist *tokens = left->tokens;
    uint32_t before = filter_begin(left);
    double total = total_weight(left), expected = left->peak - expected_gap(left, total);
    for (uint32_t i = 0; i < tokens->count; i++) {
        float score = left->scores[tokens->ids[i]];
        double distance = MIN(fabs(score - expected), FLT_MAX);
        left->ranks[tokens->ids[i]] = score == -INFINITY ? score : (float)-distance;
    }
    shortlist_keep_best(tokens, left->ranks, nextafter(share * total, INFINITY));
    filter_end(left, left->ranks, before);
    candidates_find_peak(left);
}

/* ---- The others ---- */

void candidates_top_n_sigma(candidates *left, float deviations)
{
    const shortlist *tokens = left->tokens;
    float *scores = candidates_change(left);
    double count = 0, sum = 0, squares = 0;
    for (uint32_t i = 0; i < tokens->count; i++) {
        double gap = (double)left->peak - scores[tokens->ids[i]];
        if (gap < INFINITY) {
            count++;
            sum += gap;
            squares += gap * gap;
        }
    }
    double mean = sum / count;
    double least = left->peak - deviations * sqrt(MAX(0, squares / count - mean * mean));
    for (uint32_t i = 0; i < tokens->count; i++) {
        float *score = &scores[tokens->ids[i]];
        *score = *score < least ? -INFINITY : *score;
    }
    left->weighed = false;
}

void candidates_xtc(candidates *left, float threshold)
{
    shortlist *tokens = left->tokens;
    double least = threshold * total_weight(left);
    least = MAX(least, FLT_TRUE_MIN);
    uint32_t likely = 0, spared = 0;
    for (uint32_t i = 0; i < tokens->count; i++) {
        uint32_t id = tokens->ids[i];
        if (tokens->weights[i] >= least &&
            (likely++ == 0 || left->scores[id] <= left->scores[spared]))
            spared = id;
    }
    if (likely < 2 || tokens->count - (likely - 1) < left->min_keep)
        return;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < tokens->count; i++) {
        if (tokens->weights[i] < least || tokens->ids[i] == spared)
            tokens->ids[kept++] = tokens->ids[i];
    }
    tokens->count = kept;
    candidates_find_peak(left);
}

void candidates_temperature(candidates *left, float temperature)
{
    if (temperature == 0) {
        candidates_top_k(left, 1);
        return;
    }
    float product = left->temperature * temperature;
    left->temperature = MAX(FLT_TRUE_MIN, MIN(product, FLT_MAX));
    left->weighed = false;
}

float candidates_dynamic_temperature(candidates *left, const baton_sampling *sampling)
{
    double total = total_weight(left);
    double entropy = log_f64(total) + expected_gap(left, total) / left->temperature;
    double evenness = MAX(entropy / log_f64(left->tokens->count), DBL_MIN);
    double share = exp_f32((float)MAX(sampling->dynatemp_exponent * log_f64(evenness), -1e3));
    double lowest = MAX(0, (double)sampling->temperature - sampling->dynatemp_range);
    double highest = (double)sampling->temperature + sampling->dynatemp_range;
    return (float)MIN(lowest + (highest - lowest) * share, FLT_MAX);
}

void candidates_infill(candidates *left, const tokenizer *words, baton_run end_tokens)
{
    shortlist *tokens = left->tokens;
    uint32_t best = 0;
    while (left->scores[tokens->ids[best]] < left->peak)
        best++;
    uint32_t fallback = tokens->ids[best];
    candidates_weigh(left);
    infill_filter(tokens, words);
    float end_score = -INFINITY;
    for (size_t i = 0; i < end_tokens.count; i++) {
        uint32_t end = (uint32_t)end_tokens.tokens[i];
        fallback = left->scores[end] > end_score ? end : fallback;
        end_score = MAX(end_score, left->scores[end]);
    }
    if (tokens->count == 0)
        shortlist_add(tokens, fallback, 1);
    candidates_find_peak(left);
}
