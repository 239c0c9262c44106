#include "sample/logprobs.h"

#include <math.h>

#include "base/logarithm.h"
#include "sample/row.h"

enum {
    PIECE_SIZE = 256
};

/* The log of the sum of exp(logit - peak). */
static double log_total(const float *logits, uint32_t count, float peak)
{
    double total = 0;
    for (uint32_t first = 0; first < count; first += PIECE_SIZE) {
        float weights[PIECE_SIZE];
        uint32_t size = MIN(PIECE_SIZE, count - first);
        memcpy(weights, logits + first, size * sizeof *weights);
        row_weigh(weights, size, peak, 1.0f);
        total += row_sum(weights, size);
    }
    return log(total);
}

/* Insertion into a short sorted list, which most logits miss after one comparison. */
static void find_top(const float *logits, uint32_t count, baton_logprob *top, uint32_t top_count)
{
    for (uint32_t id = 0; id < count; id++) {
        if (id >= top_count && logits[id] <= top[top_count - 1].logprob)
            continue;
        uint32_t at = MIN(id, top_count - 1);
        for (; at > 0 && top[at - 1].logprob < logits[id]; at--)
            top[at] = top[at - 1];
        top[at] = (baton_logprob){(baton_token)id, logits[id]};
    }
}

static float normalise(float logit, float peak, double offset)
{
    return (float)fmax((double)logit - peak - offset, LOGPROB_FLOOR);
}

bool logprobs_compute(const float *logits, uint32_t count, baton_token token, float *logprob,
                      baton_logprob *top, uint32_t top_count, baton_error *error)
{
    float peak = row_peak(logits, count);
    if (!row_check_peak(peak, error))
        return false;
    double offset = log_total(logits, count, peak);
    *logprob = (uint32_t)token < count ? normalise(logits[token], peak, offset) : LOGPROB_FLOOR;
    top_count = MIN(top_count, count);
    if (top_count > 0)
        find_top(logits, count, top, top_count);
    for (uint32_t i = 0; i < top_count; i++)
        top[i].logprob = normalise(top[i].logprob, peak, offset);
    return true;
}

uint32_t logprobs_of_draw(const shortlist *tokens, baton_token token, float *logprob,
                          baton_logprob *top, uint32_t top_count)
{
    double total = row_sum(tokens->weights, tokens->count);
    for (uint32_t i = 0; i < tokens->count; i++) {
        if (tokens->ids[i] == (uint32_t)token)
            *logprob = (float)log_f64(tokens->weights[i] / total);
    }
    top_count = MIN(top_count, tokens->count);
    if (top_count > 0)
        find_top(tokens->weights, tokens->count, top, top_count);
    uint32_t count = 0;
    for (; count < top_count && top[count].logprob > 0; count++)
        top[count] = (baton_logprob){(baton_token)tokens->ids[top[count].token],
                                     (float)log_f64(top[count].logprob / total)};
    return count;
}

uint32_t logprobs_rank(const float *logits, uint32_t count, baton_token token)
{
    float own = (uint32_t)token < count ? logits[token] : -INFINITY;
    uint32_t rank = 1;
    for (uint32_t id = 0; id < count; id++)
        rank += logits[id] > own;
    return rank;
}
