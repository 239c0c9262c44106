/* How often a source's guesses are accepted, given that the ones before them were.
 *
 * A source grades each token by its evidence: the length of a match, a draft model's confidence.
 * Grades mean nothing here; each just has its own record. A sequence's record leans on the
 * source's, which leans on the priors, until it has enough trials of its own. Old trials fade. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define GUESS_GRADES 20
#define GUESS_UNGRADED GUESS_GRADES /* For a token that has yet to be graded. */

typedef struct acceptance acceptance;

/* Start from one of the first two fields. */
struct acceptance {
    acceptance *parent;
    const float *priors; /* By grade. */
    struct {
        float hits;
        float trials;
    } tallies[GUESS_GRADES + 1];
};

double acceptance_chance(const acceptance *record, uint32_t grade);
/* Adds a trial to the record and to its parent. */
void acceptance_learn(acceptance *record, uint32_t grade, bool accepted);
