#include "propose/guess_budget.h"

#include "base/numeric.h"

/* The estimates are noisy and the best of them is picked, so a gain must show by a margin. */
#define CAUTION 1.1
#define LEAST_ROW_SHARE 0.01
#define LEAST_MEAN_SHARE 0.25

/* A row that adds little to a long step is lost in the noise of its timing, so the estimate has a
 * floor: a share of the step, and of what its earlier rows cost. */
static double least_row_ms(const double *ms, uint32_t rows)
{
    double mean_ms = rows > 1 ? (ms[rows] - ms[1]) / (rows - 1) : 0;
    return MAX(LEAST_ROW_SHARE * ms[rows], LEAST_MEAN_SHARE * mean_ms);
}

/* The window whose next guess is likeliest, or NULL when all are taken. */
static guess_run *likeliest(guess_run *runs, uint32_t count)
{
    guess_run *best = NULL;
    for (guess_run *item = runs; item < runs + count; item++) {
        if (item->taken < item->count &&
            (!best || item->chances[item->taken] > best->chances[best->taken]))
            best = item;
    }
    return best;
}

double guess_budget_choose(guess_run *runs, uint32_t count, const guess_budget *terms)
{
    for (uint32_t i = 0; i < count; i++)
        runs[i].taken = 0;
    const double *ms = terms->cost->ms;
    double plain_ms = ms[terms->rows];
    double floor_ms = least_row_ms(ms, terms->rows);
    double tokens = terms->rows;
    double best_rate = tokens / plain_ms;
    guess_run *order[COST_MAX_ROWS];
    uint32_t added = 0;
    uint32_t best_added = 0;
    uint32_t longest = 0;
    guess_run *next;
    while (terms->rows + added < terms->max_rows && (next = likeliest(runs, count))) {
        order[added++] = next;
        tokens += next->chances[next->taken++];
        longest = MAX(longest, next->taken);
        double rows_ms = MAX(ms[terms->rows + added] - plain_ms, added * floor_ms);
        double extra_ms = rows_ms + terms->call_ms + longest * terms->token_ms;
        double rate = tokens / (plain_ms + CAUTION * extra_ms);
        if (rate > best_rate) {
            best_rate = rate;
            best_added = added;
        }
    }
    while (added > best_added)
        order[--added]->taken--;
    return best_rate;
}
