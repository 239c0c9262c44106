#include "engine/setup/pool_size.h"

#include <math.h>

#include "base/log.h"
#include "base/numeric.h"
#include "compute/page_bytes.h"

#define MAX_CHOSEN_KV_TOKENS (1U << 20)
#define MIN_CHOSEN_KV_TOKENS 2048
#define MIN_COMMITTED_KV_TOKENS 4096 /* On a GPU, layers make way for this many. */
#define IDLE_SHARE 4       /* Idle cache keeps one part in this many of a pool that we sized. */
#define CHECKPOINT_SHARE 8 /* Of the spare memory. */
#define LEAST_CHECKPOINTS 3
#define MOST_CHECKPOINTS 48
#define LEAST_STEP_OUTPUTS 64 /* Guesses and a prompt's scores use those that slots do not. */
#define OUTPUT_SHARE 32       /* Of the available memory. A row of logits can be a MiB. */

uint32_t step_outputs_choose(uint32_t slots, size_t row_floats, uint64_t available_bytes)
{
    uint64_t affordable = available_bytes / OUTPUT_SHARE / (row_floats * sizeof(float));
    return MAX(LEAST_STEP_OUTPUTS, MIN(slots, affordable));
}

static uint64_t page_bytes(const tower *shape, const baton_options *options, pool_kind pool)
{
    return ranks_page_bytes(shape, 0, shape->layer_count, pool, (kv_type)options->key_type,
                            (kv_type)options->value_type, MAX(options->tensor_parallel, 1));
}

uint64_t pools_bytes(const scheduler_options *rules, const tower *shape,
                     const baton_options *options, uint32_t tokens)
{
    scheduler_options trial = *rules;
    trial.budget = tokens;
    step_limits pools = scheduler_pools(&trial, rules->slots);
    return pools.pages * page_bytes(shape, options, POOL_PAGED) +
           pools.window_pages * rules->checkpoints.window_bytes +
           pools.recurrent_pages * rules->checkpoints.recurrent_bytes;
}

uint64_t pools_least_bytes(const scheduler_options *rules, const tower *shape,
                           const baton_options *options)
{
    scheduler_options alone = *rules;
    alone.slots = 1;
    alone.checkpoints.limit_bytes = 0;
    return pools_bytes(&alone, shape, options, MIN(rules->budget, MIN_CHOSEN_KV_TOKENS));
}

/* Windows of several sizes share one pool, and are kept as the largest needs. */
static void groups_describe(scheduler_options *rules, const tower *shape,
                            const baton_options *options)
{
    checkpoint_options *kept = &rules->checkpoints;
    rules->state_groups = shape->group_count;
    for (uint32_t group = 0; group < shape->group_count; group++) {
        const state_group *state = &shape->groups[group];
        rules->group_pools[group] = group_pool(state);
        kept->recurrent |= state->kind == STATE_RECURRENT;
        if (state->kind == STATE_WINDOW)
            kept->window_reach = MAX(kept->window_reach, window_reach(state->window));
    }
    kept->window_bytes = page_bytes(shape, options, POOL_WINDOW);
    kept->recurrent_bytes = page_bytes(shape, options, POOL_RECURRENT);
}

static uint64_t checkpoint_limit(const checkpoint_options *kept, const baton_options *options,
                                 double spare_bytes)
{
    if (!checkpoints_are_needed(kept))
        return 0;
    double size = (double)checkpoint_size(kept);
    uint64_t given = (uint64_t)options->checkpoint_mib << 20;
    if (given > 0)
        return given;
    return (uint64_t)fmin(fmax(spare_bytes / CHECKPOINT_SHARE, LEAST_CHECKPOINTS * size),
                          MOST_CHECKPOINTS * size);
}

/* Half of the spare memory, but no more than the slots could fill. There is room for IDLE_SHARE
 * contexts at least, so that a whole one can stay cached. A pool that takes its memory at once has
 * no more contexts than that, and three quarters of a GPU's spare memory, which has no other use.
 */
static uint32_t budget_choose(const scheduler_options *rules, const model *source,
                              const baton_options *options, double spare_bytes)
{
    bool committed = rules->pools_committed;
    uint64_t usable = (uint64_t)source->trained_context *
                      (committed ? IDLE_SHARE : MAX(rules->slots, IDLE_SHARE));
    uint32_t most = divide_up(MIN(usable, MAX_CHOSEN_KV_TOKENS), PAGE_TOKENS);
    uint32_t least =
        MIN((committed ? MIN_COMMITTED_KV_TOKENS : MIN_CHOSEN_KV_TOKENS) / PAGE_TOKENS, most);
    while (least < most) {
        uint32_t pages = most - (most - least) / 2;
        if ((double)pools_bytes(rules, &source->tower, options, pages * PAGE_TOKENS) <=
            fmax(spare_bytes, 0) * (committed ? 0.75 : 0.5))
            least = pages;
        else
            most = pages - 1;
    }
    return least * PAGE_TOKENS;
}

void pools_choose(scheduler_options *rules, const model *source, const baton_options *options,
                  double spare_bytes)
{
    groups_describe(rules, &source->tower, options);
    rules->checkpoints.limit_bytes = checkpoint_limit(&rules->checkpoints, options, spare_bytes);
    rules->budget = options->kv_tokens ? options->kv_tokens
                                       : budget_choose(rules, source, options, spare_bytes);
    rules->idle_pages = divide_up(rules->budget, PAGE_TOKENS) /
                        (options->kv_tokens || rules->pools_committed ? 1 : IDLE_SHARE);
}

void pools_warn(const scheduler_options *rules, const baton_options *options)
{
    const checkpoint_options *kept = &rules->checkpoints;
    if (checkpoints_are_needed(kept) && kept->limit_bytes < checkpoint_size(kept))
        log_line(LOG_WARNING,
                 "a checkpoint of this model takes %.0f MiB, so with --checkpoint-mib %u long "
                 "prompts are never reused",
                 ceil((double)checkpoint_size(kept) / (1 << 20)), options->checkpoint_mib);
}
