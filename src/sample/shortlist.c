#include "sample/shortlist.h"

#include "sample/row.h"

void shortlist_add(shortlist *list, uint32_t first_id, uint32_t count)
{
    uint32_t *ids = list->ids + list->count;
    float *weights = list->weights + list->count;
    for (uint32_t i = 0; i < count; i++) {
        ids[i] = first_id + i;
        weights[i] = 1.0f;
    }
    list->count += count;
}

void shortlist_drop_lighter(shortlist *list, float least_weight)
{
    uint32_t kept = 0;
    for (uint32_t i = 0, count = list->count; i < count; i++) {
        float weight = list->weights[i];
        list->ids[kept] = list->ids[i];
        list->weights[kept] = weight;
        kept += weight >= least_weight;
    }
    list->count = kept;
}

static uint32_t sort_key(float score)
{
    return (uint32_t)row_rank(score) ^ 0x80000000U;
}

/* The key at which the weights, summed from the best down, reach `goal`: a radix selection, a
 * byte at a time. `above` gets the weight of all higher keys. */
static uint32_t find_edge(const shortlist *list, const float *scores, double goal, double *above)
{
    uint32_t edge = 0;
    *above = 0;
    for (int shift = 24; shift >= 0; shift -= 8) {
        double by_digit[256] = {0};
        for (uint32_t i = 0; i < list->count; i++) {
            uint32_t digit = (sort_key(scores[list->ids[i]]) ^ edge) >> shift;
            if (digit < 256)
                by_digit[digit] += list->weights[i];
        }
        uint32_t digit = 255;
        for (; digit > 0 && *above + by_digit[digit] < goal; digit--)
            *above += by_digit[digit];
        edge |= digit << shift;
    }
    return edge;
}

void shortlist_keep_best(shortlist *list, const float *scores, double goal)
{
    double reached;
    uint32_t edge = find_edge(list, scores, goal, &reached);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        uint32_t key = sort_key(scores[list->ids[i]]);
        if (key < edge || (key == edge && reached >= goal))
            continue;
        if (key == edge)
            reached += list->weights[i];
        list->ids[kept] = list->ids[i];
        list->weights[kept++] = list->weights[i];
    }
    list->count = kept;
}

uint32_t shortlist_draw(const shortlist *list, double fraction)
{
    /* Rounding could carry the walk to the end, where it must not land on a weight of 0. */
    uint32_t last = list->count - 1;
    while (list->weights[last] == 0)
        last--;
    double left = fraction * row_sum(list->weights, list->count);
    uint32_t at = 0;
    for (; at < last && left >= list->weights[at]; at++)
        left -= list->weights[at];
    return list->ids[at];
}
