#include "propose/acceptance.h"

#include <math.h>

#define BORROWED_TRIALS 5 /* What the parent's opinion weighs. */
#define UNGRADED_PRIOR 0.75
#define LEAST_UNGRADED_TRIALS 0.25
#define GRADE_MEMORY 128 /* Trials. It takes this many to tell 0.97 from 0.99. */
#define ANY_MEMORY 24
#define SOURCE_MEMORY 256

static double chance_given(const acceptance *record, uint32_t grade, double prior, double weight)
{
    return (record->tallies[grade].hits + weight * prior) /
           (record->tallies[grade].trials + weight);
}

/* Sequences differ too much for one's overall acceptance to say anything of the next. The prior
 * fades like an old trial, or a cheap source that is never right would be asked for ever. */
static double chance_ungraded(const acceptance *record)
{
    double weight = BORROWED_TRIALS * (1 - record->tallies[GUESS_UNGRADED].trials / ANY_MEMORY);
    return chance_given(record, GUESS_UNGRADED, UNGRADED_PRIOR,
                        fmax(weight, LEAST_UNGRADED_TRIALS));
}

double acceptance_chance(const acceptance *record, uint32_t grade)
{
    const acceptance *root = record->parent ? record->parent : record;
    if (grade == GUESS_UNGRADED)
        return chance_ungraded(record);
    double chance = chance_given(root, grade, root->priors[grade], BORROWED_TRIALS);
    return record->parent ? chance_given(record, grade, chance, BORROWED_TRIALS) : chance;
}

static void tally_add(acceptance *record, uint32_t grade, bool accepted, float memory)
{
    float kept = 1 - 1 / memory;
    record->tallies[grade].hits = record->tallies[grade].hits * kept + (float)accepted;
    record->tallies[grade].trials = record->tallies[grade].trials * kept + 1;
}

void acceptance_learn(acceptance *record, uint32_t grade, bool accepted)
{
    tally_add(record, GUESS_UNGRADED, accepted, ANY_MEMORY);
    if (grade == GUESS_UNGRADED)
        return;
    tally_add(record, grade, accepted, GRADE_MEMORY);
    if (record->parent)
        tally_add(record->parent, grade, accepted, SOURCE_MEMORY);
}
