/* How many prompt rows go into a step. docs/scheduling.md gives the rules.
 * Owned by the scheduler; not thread-safe. */
#pragma once

#include "base/error.h"

#define CHUNK_MAX_ROWS 8192
#define CHUNK_MAX_SCHEDULE 64

typedef struct {
    bool adaptive;
    bool reads_experts;                    /* As the last step with prompt rows did. */
    uint32_t schedule[CHUNK_MAX_SCHEDULE]; /* The fixed policy is a schedule of one size. */
    uint32_t schedule_count;
    uint32_t one_piece;
    uint32_t start;
    uint32_t step;
    uint32_t max;
    double target_ms;
    /* Work is counted in rows at position 0. Attention adds this much for each position. */
    double position_work;
    double ms_per_work; /* Learnt from recent steps; 0 until one has been timed. */
} chunk_policy;

/* Where a step's time went, in the slowest stage. With one stage, nothing is waited or written. */
typedef struct {
    double compute_ms;
    double wait_ms;     /* For the next stage to take its output. */
    double write_ms;    /* Sending that output. */
    double total_ms;    /* From its submission to its result, through all the stages. */
    bool reads_experts; /* From disk, so a small chunk takes nearly as long as a large one. */
} step_timing;

/* One prompt's progress. Start from {0}. */
typedef struct {
    uint32_t chunks; /* Planned so far. */
    uint32_t growth; /* The adaptive size, less the start. */
    uint32_t sample_rows;
    double ms_per_row; /* From the sample with the most rows; among equals, the slowest. */
} chunk_state;

/* What a step holds so far. */
typedef struct {
    bool streams_running;
    uint32_t rows;
    uint32_t prompt_rows;
    double work;
} step_load;

/* Reads and checks the prefill options. An error's field is the flag. */
bool chunk_policy_init(chunk_policy *policy, const baton_options *options, baton_error *error);
/* The most prompt rows that it ever puts in a step. */
uint32_t chunk_policy_largest(const chunk_policy *policy);
/* The largest adaptive size that takes no longer than the target at this rate. */
uint32_t chunk_policy_ceiling(const chunk_policy *policy, double ms_per_row);
double chunk_policy_work(const chunk_policy *policy, uint32_t position, uint32_t rows);

/* The rows that a prompt may add to the step, out of those `remaining` from `position` on. The
 * step's first prompt always gets some. */
uint32_t chunk_policy_rows(const chunk_policy *policy, const chunk_state *state,
                           const step_load *load, uint32_t position, uint32_t remaining);

/* After a step with prompt rows: once for the step, and once for each prompt in it. */
void chunk_policy_learn(chunk_policy *policy, const step_load *load, step_timing timing);
void chunk_state_learn(chunk_state *state, const chunk_policy *policy, uint32_t step_rows,
                       step_timing timing);
