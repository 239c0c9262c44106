#include "sched/chunk_policy.h"

#include <ctype.h>
#include <math.h>
#include <strings.h>

#include "base/numeric.h"

#define UNTIMED_ROWS 16  /* Beside running streams, until a step has been timed. */
#define LEAST_ROWS 8     /* These cost little more than reading the weights, which any step does. */
#define ROW_MULTIPLE 4   /* The kernels' tile. */
#define WIDE_MULTIPLE 16 /* ggml's, for chunks of at least four of them. */
#define UNWATCHED_TARGETS 8 /* With no stream to protect, a step may take this many targets. */

/* ---- Options ---- */

typedef enum {
    POLICY_FIXED,
    POLICY_SCHEDULE,
    POLICY_ADAPTIVE,
} policy_kind;

static const struct {
    const char *name;
    policy_kind kind;
} policy_names[] = {
    {"fixed", POLICY_FIXED},
    {"schedule", POLICY_SCHEDULE},
    {"adaptive", POLICY_ADAPTIVE},
    {"adaptive-ramp", POLICY_ADAPTIVE},
};

static const char *spaces_skip(const char *text)
{
    while (isspace((unsigned char)*text))
        text++;
    return text;
}

static bool kind_parse(const char *text, policy_kind *kind, baton_error *error)
{
    const char *start = spaces_skip(text);
    for (size_t i = 0; i < COUNT_OF(policy_names); i++) {
        size_t length = strlen(policy_names[i].name);
        if (strncasecmp(start, policy_names[i].name, length) == 0 &&
            !*spaces_skip(start + length)) {
            *kind = policy_names[i].kind;
            return true;
        }
    }
    return error_invalid(error, "prefill-policy",
                         "--prefill-policy is '%s'; choose fixed, schedule or adaptive", text);
}

static bool size_check(uint32_t size, const char *flag, baton_error *error)
{
    if (size < 1 || size > CHUNK_MAX_ROWS)
        return error_invalid(error, flag, "--%s must be from 1 to %d", flag, CHUNK_MAX_ROWS);
    return true;
}

static bool schedule_parse(chunk_policy *policy, const char *text, baton_error *error)
{
    policy->schedule_count = 0;
    for (const char *at = text; policy->schedule_count < CHUNK_MAX_SCHEDULE; at++) {
        uint32_t size = 0;
        for (at = spaces_skip(at); isdigit((unsigned char)*at) && size <= CHUNK_MAX_ROWS; at++)
            size = size * 10 + (*at - '0');
        at = spaces_skip(at);
        if (size < 1 || size > CHUNK_MAX_ROWS || (*at && *at != ','))
            break;
        policy->schedule[policy->schedule_count++] = size;
        if (!*at)
            return true;
    }
    return error_invalid(error, "prefill-schedule",
                         "--prefill-schedule is '%s'; give up to %d sizes from 1 to %d, such as "
                         "128,256,384",
                         text, CHUNK_MAX_SCHEDULE, CHUNK_MAX_ROWS);
}

bool chunk_policy_init(chunk_policy *policy, const baton_options *options, baton_error *error)
{
    const char *schedule = options->prefill_schedule;
    policy_kind kind = schedule ? POLICY_SCHEDULE : POLICY_ADAPTIVE;
    if (options->prefill_policy && !kind_parse(options->prefill_policy, &kind, error))
        return false;
    *policy = (chunk_policy){.adaptive = kind == POLICY_ADAPTIVE,
                             .schedule = {options->prefill_chunk},
                             .schedule_count = 1,
                             .one_piece = options->prefill_chunk,
                             .start = options->prefill_start,
                             .step = options->prefill_step,
                             .max = options->prefill_max,
                             .target_ms = options->prefill_target_ms};
    if (!size_check(policy->one_piece, "prefill-chunk", error) ||
        !size_check(policy->start, "prefill-start", error) ||
        !size_check(policy->step, "prefill-step", error) ||
        !size_check(policy->max, "prefill-max", error))
        return false;
    if (policy->start > policy->max)
        return error_invalid(error, "prefill-start",
                             "--prefill-start (%u) must not exceed --prefill-max (%u)",
                             policy->start, policy->max);
    if (!(policy->target_ms > 0 && isfinite(policy->target_ms)))
        return error_invalid(error, "prefill-target-ms",
                             "--prefill-target-ms must be positive and finite");
    if (kind == POLICY_SCHEDULE && !schedule)
        return error_invalid(error, "prefill-schedule",
                             "--prefill-policy schedule needs --prefill-schedule");
    return !schedule || schedule_parse(policy, schedule, error);
}

uint32_t chunk_policy_largest(const chunk_policy *policy)
{
    if (policy->adaptive)
        return MAX(policy->max, policy->one_piece);
    uint32_t largest = 0;
    for (uint32_t i = 0; i < policy->schedule_count; i++)
        largest = MAX(largest, policy->schedule[i]);
    return largest;
}

/* ---- Sizes ---- */

static bool rate_is_usable(double rate)
{
    return rate > 0 && isfinite(rate);
}

uint32_t chunk_policy_ceiling(const chunk_policy *policy, double ms_per_row)
{
    if (!rate_is_usable(ms_per_row) || policy->target_ms / ms_per_row >= policy->max)
        return policy->max;
    uint32_t rows = (uint32_t)fmax(policy->target_ms / ms_per_row, policy->start);
    return rows - (rows - policy->start) % policy->step;
}

double chunk_policy_work(const chunk_policy *policy, uint32_t position, uint32_t rows)
{
    return rows * (1 + (position + rows / 2.0) * policy->position_work);
}

/* The prompt rows, up to `limit`, that keep the step within `time_ms`. */
static uint32_t rows_in_time(const chunk_policy *policy, const step_load *load, uint32_t position,
                             uint32_t limit, double time_ms)
{
    double work = time_ms / policy->ms_per_work - load->work;
    double rows = work / chunk_policy_work(policy, position, 1);
    rows = fmax(rows, (double)LEAST_ROWS - load->prompt_rows);
    return (uint32_t)fmax(fmin(rows, limit), 0);
}

static uint32_t rows_left(uint32_t size, const step_load *load)
{
    return size > load->prompt_rows ? size - load->prompt_rows : 0;
}

static uint32_t rows_adaptive(const chunk_policy *policy, const chunk_state *state,
                              const step_load *load, uint32_t position, uint32_t remaining)
{
    bool timed = policy->ms_per_work > 0;
    if (load->streams_running && !timed)
        return rows_left(MIN(UNTIMED_ROWS, policy->max), load);
    if (load->streams_running)
        return rows_in_time(policy, load, position, rows_left(policy->max, load),
                            policy->target_ms);
    if (policy->reads_experts)
        return rows_left(chunk_policy_largest(policy), load);
    if (state->chunks == 0 && remaining <= rows_left(policy->one_piece, load))
        return remaining;
    uint32_t ceiling = chunk_policy_ceiling(policy, state->ms_per_row);
    uint32_t rows = rows_left(MIN(policy->start + state->growth, ceiling), load);
    if (!timed)
        return rows;
    return rows_in_time(policy, load, position, rows, UNWATCHED_TARGETS * policy->target_ms);
}

uint32_t chunk_policy_rows(const chunk_policy *policy, const chunk_state *state,
                           const step_load *load, uint32_t position, uint32_t remaining)
{
    if (!policy->adaptive) {
        uint32_t size = policy->schedule[MIN(state->chunks, policy->schedule_count - 1)];
        return MIN(rows_left(size, load), remaining);
    }
    uint32_t rows = rows_adaptive(policy, state, load, position, remaining);
    /* A short tail would pay for a step's reading of the weights alone. */
    uint32_t stretched = MIN(rows + rows / 4, rows_left(policy->max, load));
    if (remaining <= MAX(rows, load->streams_running ? 0 : stretched))
        return remaining;
    uint32_t ragged =
        (load->rows + rows) % (rows >= 4 * WIDE_MULTIPLE ? WIDE_MULTIPLE : ROW_MULTIPLE);
    return rows > ragged ? rows - ragged : rows;
}

/* ---- Learning ---- */

void chunk_policy_learn(chunk_policy *policy, const step_load *load, step_timing timing)
{
    policy->reads_experts = timing.reads_experts;
    /* A step of very few rows mostly times the reading of the weights. Bad news is believed at
     * once and good news by halves, since a stream notices only the long steps. */
    double rate = timing.compute_ms / load->work;
    if (load->rows < LEAST_ROWS || !rate_is_usable(rate))
        return;
    policy->ms_per_work = fmax(rate, (policy->ms_per_work + rate) / 2);
}

void chunk_state_learn(chunk_state *state, const chunk_policy *policy, uint32_t step_rows,
                       step_timing timing)
{
    double compute = timing.compute_ms;
    if (timing.wait_ms <= 0.75 * compute && timing.write_ms <= 0.25 * compute)
        state->growth = MIN(state->growth + policy->step, policy->max - policy->start);
    else if (timing.wait_ms > 1.25 * compute || timing.write_ms > 0.75 * compute)
        state->growth -= MIN(state->growth, policy->step);

    double rate = compute / step_rows;
    bool better_sample = step_rows > state->sample_rows ||
                         (step_rows == state->sample_rows && rate > state->ms_per_row);
    if (rate_is_usable(rate) && better_sample) {
        state->sample_rows = step_rows;
        state->ms_per_row = rate;
    }
}
