/* The tokens that a sampler's steps have left so far, and the filters that narrow them. Each filter
 * leaves at least one that can be drawn. The caller owns the arrays, which are by token unless they
 * are a shortlist. */
#pragma once

#include "sample/shortlist.h"
#include "text/tokenizer/tokenizer.h"

typedef struct {
    shortlist *tokens;
    const float *scores; /* Not yet divided by the temperature. */
    float peak;          /* Of the tokens that are left. Finite. */
    float temperature;
    bool weighed;      /* Their weights are their chances, with the best at exactly 1. */
    uint32_t min_keep; /* Top-p, min-p, typical-p and XTC leave this many, if there were so many. */
    float *changed;    /* Room for the scores, once a step changes them... */
    float *ranks;      /* ...for another order... */
    uint32_t *spare;   /* ...and for the ids as they were before a filter. */
    uint32_t size;     /* Of each of those. */
} candidates;

void candidates_weigh(candidates *left);
/* The scores, for a step to change. Call candidates_find_peak after it. */
float *candidates_change(candidates *left);
void candidates_find_peak(candidates *left);

void candidates_top_k(candidates *left, uint32_t count);
void candidates_top_p(candidates *left, float share);
void candidates_min_p(candidates *left, float share);
/* Keeps those whose surprise is nearest the entropy, until they have more than this share. */
void candidates_typical_p(candidates *left, float share);
/* Bans those more than so many standard deviations below the best. As in llama.cpp they still count
 * among the candidates. */
void candidates_top_n_sigma(candidates *left, float deviations);
/* Of those with at least this chance, keeps only the least likely. */
void candidates_xtc(candidates *left, float threshold);
/* 0 keeps only the best. */
void candidates_temperature(candidates *left, float temperature);
/* Within `dynatemp_range` of the temperature: the more even the chances, the higher. */
float candidates_dynamic_temperature(candidates *left, const baton_sampling *sampling);
/* Where the reply should end and may not, the likeliest token goes on. */
void candidates_infill(candidates *left, const tokenizer *words, baton_run end_tokens);
