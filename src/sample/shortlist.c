#include "sample/shortlist.h"

#include "sample/row.h"

typedef struct {
    uint32_t *ids;
    float *weights;
    uint32_t first_id;
} addition;

static void part_add(void *context, row_part part)
{
    addition to = *(const addition *)context;
    for (size_t i = part.first; i < (size_t)part.first + part.count; i++) {
        to.ids[i] = to.first_id + (uint32_t)i;
        to.weights[i] = 1.0f;
    }
}

void shortlist_add(shortlist *list, uint32_t first_id, uint32_t count)
{
    addition to = {list->ids + list->count, list->weights + list->count, first_id};
    row_parts_run(list->threads, count, part_add, &to);
    list->count += count;
}

typedef struct {
    const shortlist *list;
    const float *scores;
    float peak;
    float temperature;
} weighing;

static void part_weigh(void *context, row_part part)
{
    const weighing *pass = context;
    const uint32_t *ids = pass->list->ids + part.first;
    float *weights = pass->list->weights + part.first;
    for (uint32_t i = 0; i < part.count; i++)
        weights[i] = pass->scores[ids[i]];
    row_weigh(weights, part.count, pass->peak, pass->temperature);
}

void shortlist_weigh(shortlist *list, const float *scores, float peak, float temperature)
{
    row_parts_run(list->threads, list->count, part_weigh,
                  &(weighing){list, scores, peak, temperature});
}

typedef struct {
    const float *weights;
    double sums[ROW_MOST_PARTS];
} summing;

static void part_sum(void *context, row_part part)
{
    summing *pass = context;
    pass->sums[part.number] = row_sum(pass->weights + part.first, part.count);
}

static double parts_sum(const shortlist *list, summing *pass)
{
    pass->weights = list->weights;
    row_parts_run(list->threads, list->count, part_sum, pass);
    double total = 0;
    for (uint32_t part = 0, count = row_part_count(list->count); part < count; part++)
        total += pass->sums[part];
    return total;
}

double shortlist_total(const shortlist *list)
{
    summing pass;
    return parts_sum(list, &pass);
}

typedef struct {
    const shortlist *list;
    float least_weight;
    uint32_t kept[ROW_MOST_PARTS]; /* At the start of each part. */
} sifting;

static void part_sift(void *context, row_part part)
{
    sifting *pass = context;
    uint32_t *ids = pass->list->ids + part.first, kept = 0;
    float *weights = pass->list->weights + part.first, least_weight = pass->least_weight;
    for (uint32_t i = 0; i < part.count; i++) {
        float weight = weights[i];
        ids[kept] = ids[i];
        weights[kept] = weight;
        kept += weight >= least_weight;
    }
    pass->kept[part.number] = kept;
}

void shortlist_drop_lighter(shortlist *list, float least_weight)
{
    sifting pass = {list, .least_weight = least_weight};
    row_parts_run(list->threads, list->count, part_sift, &pass);
    uint32_t kept = 0;
    for (uint32_t part = 0; part < row_part_count(list->count); kept += pass.kept[part++]) {
        uint32_t first = row_part_at(list->count, part).first;
        memmove(list->ids + kept, list->ids + first, pass.kept[part] * sizeof *list->ids);
        memmove(list->weights + kept, list->weights + first,
                pass.kept[part] * sizeof *list->weights);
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
    summing pass;
    double left = fraction * parts_sum(list, &pass);
    /* Rounding could carry either walk to its end, where it must not land on a weight of 0. */
    uint32_t number = 0, last = row_part_count(list->count) - 1;
    while (pass.sums[last] == 0)
        last--;
    for (; number < last && left >= pass.sums[number]; number++)
        left -= pass.sums[number];
    row_part part = row_part_at(list->count, number);
    uint32_t at = part.first;
    last = part.first + part.count - 1;
    while (list->weights[last] == 0)
        last--;
    for (; at < last && left >= list->weights[at]; at++)
        left -= list->weights[at];
    return list->ids[at];
}
