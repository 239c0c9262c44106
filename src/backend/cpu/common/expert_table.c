#include "backend/cpu/common/expert_table.h"

enum {
    /* Tallies are halved when their mean passes this. With 8 of 128 chosen, every 512 tokens. */
    MEAN_TALLY = 64,
    /* In standard deviations. By chance alone, the best outsider leads the weakest owner by three.
     */
    LEAST_LEAD = 4,
    NOBODY = MAX_EXPERTS,
};

void expert_table_init(expert_table *table, uint32_t count)
{
    *table = (expert_table){.count = count};
    memset(table->slots, 0xFF, sizeof table->slots);
}

static void tallies_add(expert_table *table, const uint32_t *rows)
{
    while (table->total > MEAN_TALLY * table->count) {
        table->total = 0;
        for (uint32_t expert = 0; expert < table->count; expert++)
            table->total += table->tallies[expert] /= 2;
    }
    for (uint32_t expert = 0; expert < table->count; expert++) {
        table->tallies[expert] += rows[expert];
        table->total += rows[expert];
    }
}

/* Of those that are being read anyway. */
static uint32_t best_outsider(const expert_table *table, const uint32_t *rows)
{
    uint32_t best = NOBODY;
    for (uint32_t expert = 0; expert < table->count; expert++) {
        if (rows[expert] > 0 && table->slots[expert] == NO_SLOT &&
            (best == NOBODY || table->tallies[expert] > table->tallies[best]))
            best = expert;
    }
    return best;
}

/* `rows` may be NULL, or spares the experts that are about to be used. */
static uint32_t weakest_owner(const expert_table *table, const uint32_t *rows)
{
    uint32_t weakest = NOBODY;
    for (uint32_t slot = 0; slot < table->held; slot++) {
        uint32_t expert = table->owners[slot];
        if ((!rows || rows[expert] == 0) &&
            (weakest == NOBODY || table->tallies[expert] < table->tallies[weakest]))
            weakest = expert;
    }
    return weakest;
}

/* Were the two as popular, the variance of their difference would be their sum. */
static bool leads_clearly(uint64_t tally, uint64_t other)
{
    return tally > other &&
           (tally - other) * (tally - other) > LEAST_LEAD * LEAST_LEAD * (tally + other);
}

void expert_table_use(expert_table *table, const uint32_t *rows)
{
    tallies_add(table, rows);
    for (uint32_t best; (best = best_outsider(table, rows)) != NOBODY;) {
        uint32_t slot = table->held;
        if (table->held < table->capacity) {
            table->held++;
        } else {
            uint32_t weakest = weakest_owner(table, rows);
            if (weakest == NOBODY || !leads_clearly(table->tallies[best], table->tallies[weakest]))
                return;
            slot = table->slots[weakest];
            table->slots[weakest] = NO_SLOT;
        }
        table->slots[best] = (uint16_t)slot;
        table->owners[slot] = (uint16_t)best;
    }
}

uint32_t expert_table_weakest(const expert_table *table)
{
    return weakest_owner(table, NULL);
}

uint32_t expert_table_drop(expert_table *table, uint32_t expert)
{
    uint16_t slot = table->slots[expert];
    uint16_t moved = table->owners[--table->held];
    table->owners[slot] = moved;
    table->slots[moved] = slot;
    table->slots[expert] = NO_SLOT;
    return slot;
}
