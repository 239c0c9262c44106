#include "sample/logprobs.h"

#include <math.h>

#include "base/elementary.h"
#include "sample/row.h"

enum {
    PIECE_SIZE = 256,
    MOST_PIECES = 1024 /* In one pass. */
};

typedef struct {
    const float *logits;
    float peak;
    bool wants_peaks;
    float peaks[MOST_PIECES]; /* By part, and later by piece. */
    double sums[MOST_PIECES]; /* Of exp(logit - peak), by piece. */
} logit_pass;

static void part_find_peak(void *context, row_part part)
{
    logit_pass *pass = context;
    pass->peaks[part.number] = row_peak(pass->logits + part.first, part.count);
}

static void part_sum(void *context, row_part part)
{
    logit_pass *pass = context;
    for (uint32_t at = part.first, end = at + part.count; at < end; at += PIECE_SIZE) {
        float weights[PIECE_SIZE];
        uint32_t size = MIN(PIECE_SIZE, end - at);
        memcpy(weights, pass->logits + at, size * sizeof *weights);
        if (pass->wants_peaks)
            pass->peaks[at / PIECE_SIZE] = row_peak(weights, size);
        row_weigh(weights, size, pass->peak, 1.0f);
        pass->sums[at / PIECE_SIZE] = row_sum(weights, size);
    }
}

static bool top_admits(const baton_logprob *top, uint32_t top_count, uint32_t id, float logit)
{
    return id < top_count || logit > top[top_count - 1].logprob;
}

/* Insertion into a short sorted list, which holds the best of those before `first`. */
static void find_top(const float *logits, uint32_t first, uint32_t end, baton_logprob *top,
                     uint32_t top_count)
{
    for (uint32_t id = first; id < end; id++) {
        if (!top_admits(top, top_count, id, logits[id]))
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

bool logprobs_compute(thread_pool *threads, const float *logits, uint32_t count, baton_token token,
                      float *logprob, baton_logprob *top, uint32_t top_count, baton_error *error)
{
    top_count = MIN(top_count, count);
    logit_pass pass = {logits, .wants_peaks = top_count > 0};
    row_parts_run(threads, count, part_find_peak, &pass);
    float peak = pass.peak = row_peak(pass.peaks, row_part_count(count));
    if (!row_check_peak(peak, error))
        return false;
    double total = 0;
    for (uint32_t at = 0; at < count;) {
        uint32_t end = at + MIN(count - at, MOST_PIECES * PIECE_SIZE);
        pass.logits = logits + at;
        row_parts_run(threads, end - at, part_sum, &pass);
        for (uint32_t piece = 0; at < end; piece++, at += PIECE_SIZE) {
            total += pass.sums[piece];
            if (top_count > 0 && top_admits(top, top_count, at, pass.peaks[piece]))
                find_top(logits, at, MIN(at + PIECE_SIZE, end), top, top_count);
        }
    }
    double offset = log_f64(total);
    *logprob = (uint32_t)token < count ? normalise(logits[token], peak, offset) : LOGPROB_FLOOR;
    for (uint32_t i = 0; i < top_count; i++)
        top[i].logprob = normalise(top[i].logprob, peak, offset);
    return true;
}

uint32_t logprobs_of_draw(const shortlist *tokens, baton_token token, float *logprob,
                          baton_logprob *top, uint32_t top_count)
{
    double total = shortlist_total(tokens);
    for (uint32_t i = 0; i < tokens->count; i++) {
        if (tokens->ids[i] == (uint32_t)token)
            *logprob = (float)log_f64(tokens->weights[i] / total);
    }
    top_count = MIN(top_count, tokens->count);
    if (top_count > 0)
        find_top(tokens->weights, 0, tokens->count, top, top_count);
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
