#include "sample/transcript.h"

#include <math.h>

#include "base/exp.h"
#include "sample/row.h"

static void ban_range(float *scores, uint32_t first, uint32_t end)
{
    for (uint32_t token = first; token < end; token++)
        scores[token] = -INFINITY;
}

static baton_token likeliest(token_run among, const float *logits)
{
    baton_token best = among.tokens[0];
    for (size_t i = 1; i < among.count; i++)
        best = logits[among.tokens[i]] > logits[best] ? among.tokens[i] : best;
    return best;
}

void transcript_force(const transcript_rules *rules, size_t place, const float *logits,
                      float *scores, uint32_t size)
{
    size_t languages = rules->languages.count > 0;
    baton_token token =
        place < languages ? likeliest(rules->languages, logits) : rules->forced[place - languages];
    ban_range(scores, 0, size);
    scores[token] = 0;
}

/* A segment is a timestamp, text and a later timestamp. The next one starts no earlier. */
static void ban_disorder(const transcript_rules *rules, baton_run text, float *scores,
                         uint32_t size)
{
    baton_token first = rules->first_timestamp;
    size_t last = text.count;
    while (last > 0 && text.tokens[last - 1] < first)
        last--;
    if (last == 0) {
        ban_range(scores, 0, (uint32_t)first);
        ban_range(scores, MIN((uint32_t)first + rules->latest_start + 1, size), size);
    } else if (last < text.count) { /* In a segment. */
        ban_range(scores, (uint32_t)first, (uint32_t)text.tokens[last - 1] + 1);
    } else if (last == 1 || text.tokens[last - 2] >= first) { /* At its start. */
        ban_range(scores, (uint32_t)first, size);
    } else { /* At its end. */
        ban_range(scores, 0, (uint32_t)rules->end);
        ban_range(scores, (uint32_t)first, (uint32_t)text.tokens[last - 1]);
    }
}

void transcript_keep_time(const transcript_rules *rules, baton_run text, float *scores,
                          uint32_t size)
{
    uint32_t first = (uint32_t)rules->first_timestamp;
    scores[first - 1] = -INFINITY; /* It asks for no timestamps. */
    ban_disorder(rules, text, scores, size);
    /* A moment's chance is spread over its neighbours, so all timestamps count together. */
    float best_other = row_peak(scores, first), together = 0;
    if (!isfinite(best_other))
        return;
    for (uint32_t token = first; token < size && together <= 1; token++)
        together += exp_f32(scores[token] - best_other);
    if (together > 1)
        ban_range(scores, 0, first);
}
