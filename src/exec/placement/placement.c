#include "exec/placement/placement.h"

#include <math.h>
#include <stdlib.h>

#include "backend/cost.h"
#include "base/numeric.h"
#include "base/units.h"
#include "compute/page_bytes.h"
#include "exec/stage/head_share.h"

/* Work is counted in multiplications, for one row of a step of a few. There a byte of weights takes
 * about as long to read as one multiplication for each row. */
#define TYPICAL_POSITION 512
#define ATTENTION_COST 3
#define SAMPLING_COST 300 /* For each logit: passing it to the front end, and choosing there. */
#define DECODED_SHARE 0.5 /* Of the time. The rest is prefill, whose rows skip the head. */
#define SAME_SPEED 0.1    /* A smaller difference between hosts is the noise of measuring. */
#define LEAST_KV_TOKENS 2048

typedef struct {
    double work;
    double weight_bytes;
    double kv_bytes;
    double expert_bytes; /* Of the weights; but on a GPU, those that it leaves to the CPU. */
} load;

typedef struct {
    placement *result;
    const backend_options *whole;
    uint32_t layer_count;
    load *before;         /* By layer, and one more: the sum of those before it. */
    tower_cost *repeated; /* By layer: of the weights that it shares with an earlier pass. */
    load head;
    double sampling;
    double shared;   /* The part of the head that the last stage has. */
    double kv_share; /* The part of the pool that must fit. */
    bool streams;    /* Experts need not fit. */
    double staging_bytes;
    double *best;    /* By stage and end layer: the score of the best cuts up to there... */
    uint32_t *first; /* ...and that stage's first layer in them. */
} problem;

/* ---- Costs ---- */

static load load_of(op_list list, op_list also_loaded)
{
    tower_cost cost = {0};
    cost_add_ops(&cost, list);
    double attention = ATTENTION_COST * TYPICAL_POSITION * cost.position_products;
    double work = cost.row_products + cost.row_bytes + attention;
    cost_add_ops(&cost, also_loaded);
    return (load){
        .work = work, .weight_bytes = cost.weight_bytes, .expert_bytes = cost.expert_bytes};
}

static double layer_kv_bytes(const backend_options *whole, const placement *layout, uint32_t number)
{
    double bytes = 0;
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        bytes += (double)limits_pages(layout->pools, pool) *
                 (double)ranks_page_bytes(whole->tower, number, number + 1, pool, whole->key_type,
                                          whole->value_type, MAX(layout->joined_ranks, 1));
    return bytes;
}

static void costs_find(problem *task)
{
    const tower *shape = task->whole->tower;
    for (uint32_t i = 0; i < shape->layer_count; i++) {
        load own = load_of(shape->layers[i].ops, shape->layers[i].guess_ops);
        load sum = task->before[i];
        task->repeated[i] = cost_of_repeats(shape, 0, i);
        task->before[i + 1] = (load){sum.work + own.work, sum.weight_bytes + own.weight_bytes,
                                     sum.kv_bytes + layer_kv_bytes(task->whole, task->result, i),
                                     sum.expert_bytes + own.expert_bytes};
    }
    task->staging_bytes = tower_measure(shape).staging_bytes;
    task->head = load_of(shape->head, (op_list){0});
    task->sampling = (double)SAMPLING_COST * (double)tower_result_width(shape);
}

static load stage_load(const problem *task, uint32_t stage, uint32_t first, uint32_t end)
{
    const load *from = &task->before[first];
    const load *to = &task->before[end];
    double head = stage == 0                         ? 1 - task->shared
                  : stage + 1 == task->result->count ? task->shared
                                                     : 0;
    double weight_bytes = to->weight_bytes - from->weight_bytes;
    double expert_bytes = to->expert_bytes - from->expert_bytes;
    for (uint32_t i = first; i < end; i++) {
        if (i < first + task->whole->tower->layers[i].repeats)
            continue;
        weight_bytes -= task->repeated[i].weight_bytes;
        expert_bytes -= task->repeated[i].expert_bytes;
    }
    backend_options range = {task->whole->tower, first, end,
                             .cpu_experts_end = task->whole->cpu_experts_end};
    if (task->result->stages[stage].offloaded) {
        expert_bytes = cost_of_cpu_experts(&range).weight_bytes;
        weight_bytes -= expert_bytes;
    }
    double decoding = head * task->head.work + (stage == 0 ? task->sampling : 0);
    return (load){to->work - from->work + DECODED_SHARE * decoding,
                  weight_bytes + head * task->head.weight_bytes, to->kv_bytes - from->kv_bytes,
                  expert_bytes};
}

static double bytes_needed(const problem *task, load part, double kv_share)
{
    return (task->whole->weights_in_place ? 0 : part.weight_bytes) + kv_share * part.kv_bytes +
           STAGE_WORKING_BYTES;
}

double placement_least_kv_share(const placement *self)
{
    return fmin((double)LEAST_KV_TOKENS / PAGE_TOKENS / self->pools.pages, 1);
}

double placement_speed(const placement *self, uint32_t entry)
{
    double speed = self->stages[entry].speed;
    double usual = self->stages[0].speed;
    return speed > 0 && usual > 0 && fabs(speed / usual - 1) > SAME_SPEED ? speed / usual : 1;
}

/* The most of its experts that a stage can leave in their files. */
static double streamable_bytes(const problem *task, load part)
{
    return task->whole->weights_in_place ? 0 : fmax(part.expert_bytes - task->staging_bytes, 0);
}

/* INFINITY if it does not fit. */
static double stage_time(const problem *task, uint32_t stage, uint32_t first, uint32_t end)
{
    load part = stage_load(task, stage, first, end);
    if (task->streams && !task->result->stages[stage].offloaded)
        part.weight_bytes -= streamable_bytes(task, part);
    if (bytes_needed(task, part, task->kv_share) > (double)task->result->stages[stage].memory_bytes)
        return INFINITY;
    return part.work / placement_speed(task->result, stage);
}

/* ---- Choosing the cuts ---- */

static bool cut_is_legal(const problem *task, uint32_t end)
{
    return end == task->layer_count || task->whole->tower->layers[end - 1].may_end_stage;
}

/* With no limit, finds the least time of the slowest stage. With one, finds the evenest cuts that
 * keep to it. INFINITY if there are none. */
static double cuts_search(problem *task, double limit)
{
    size_t ends = task->layer_count + 1;
    for (uint32_t stage = 0; stage < task->result->count; stage++) {
        for (uint32_t end = 0; end < ends; end++) {
            size_t at = stage * ends + end;
            task->best[at] = INFINITY;
            uint32_t firsts = stage == 0 ? MIN(end, 1) : end;
            for (uint32_t first = 0; first < firsts && cut_is_legal(task, end); first++) {
                double earlier = stage == 0 ? 0 : task->best[(stage - 1) * ends + first];
                double time = stage_time(task, stage, first, end);
                double score = limit == INFINITY ? fmax(earlier, time) : earlier + time * time;
                if (time <= limit && score < task->best[at]) {
                    task->best[at] = score;
                    task->first[at] = first;
                }
            }
        }
    }
    return task->best[task->result->count * ends - 1];
}

static bool cuts_choose(problem *task, double kv_share)
{
    task->kv_share = kv_share;
    double slowest = cuts_search(task, INFINITY);
    if (slowest == INFINITY)
        return false;
    cuts_search(task, slowest);
    for (uint32_t stage = task->result->count, end = task->layer_count; stage-- > 0;) {
        baton_stage *place = &task->result->stages[stage];
        place->end_layer = end;
        end = place->first_layer = task->first[stage * (task->layer_count + 1) + end];
    }
    return true;
}

static bool cuts_find(problem *task, baton_error *error)
{
    const placement *result = task->result;
    uint32_t most = 0;
    for (uint32_t end = 1; end <= task->layer_count; end++)
        most += cut_is_legal(task, end);
    if (most < result->count)
        return error_invalid(error, "stages",
                             "the model can be cut into at most %u stage%s, not %u", most,
                             most == 1 ? "" : "s", result->count);
    double least = placement_least_kv_share(result);
    if (cuts_choose(task, 1) || cuts_choose(task, least))
        return true;
    task->shared = 0;
    if (cuts_choose(task, least))
        return true;
    task->streams = true;
    if (cuts_choose(task, 1) || cuts_choose(task, least))
        return true;
    double needed = bytes_needed(task, stage_load(task, 0, 0, task->layer_count), least) +
                    (double)(result->count - 1) * STAGE_WORKING_BYTES;
    double available = 0;
    for (uint32_t i = 0; i < result->count; i++)
        available += (double)result->stages[i].memory_bytes;
    return error_set(error, BATON_ERROR_MEMORY,
                     "the model does not fit: in whole layers it needs at least %s on %u stage%s "
                     "with %s free",
                     format_bytes((uint64_t)needed).text, result->count,
                     result->count == 1 ? "" : "s", format_bytes((uint64_t)available).text);
}

/* ---- Cuts that are given ---- */

/* Reads a number and the character that must follow it. */
static bool bound_read(const char **at, char follower, uint32_t *value)
{
    char *end;
    *at += strspn(*at, " ");
    size_t digits = strspn(*at, "0123456789");
    *value = (uint32_t)strtoul(*at, &end, 10);
    end += strspn(end, " ");
    *at = end + (*end != '\0');
    return digits >= 1 && digits <= 9 && *end == follower;
}

static bool cuts_read(problem *task, const char *ranges, baton_error *error)
{
    placement *result = task->result;
    const char *at = ranges;
    uint32_t next = 0;
    for (uint32_t i = 0; i < result->count; i++) {
        baton_stage *place = &result->stages[i];
        bool is_last = i + 1 == result->count;
        if (!bound_read(&at, '-', &place->first_layer) ||
            !bound_read(&at, is_last ? '\0' : ',', &place->end_layer) ||
            place->first_layer != next || place->end_layer <= next ||
            place->end_layer > task->layer_count ||
            (is_last && place->end_layer != task->layer_count))
            return error_invalid(error, "layers",
                                 "--layers is '%.200s'; give %u range%s from 0 to %u, one for each "
                                 "stage and each starting where the last ends, as in 0-12,12-32",
                                 ranges, result->count, result->count == 1 ? "" : "s",
                                 task->layer_count);
        next = place->end_layer;
        uint32_t earlier = next;
        while (earlier > 0 && !cut_is_legal(task, earlier))
            earlier--;
        if (earlier < next)
            return error_invalid(error, "layers",
                                 "--layers cuts at %u, where layers depend on each other; the last "
                                 "cut that is possible before that is at %u",
                                 next, earlier);
    }
    return true;
}

/* ---- The whole ---- */

static double end_time(const problem *task, uint32_t stage)
{
    const baton_stage *place = &task->result->stages[stage];
    return stage_time(task, stage, place->first_layer, place->end_layer);
}

/* Now that the cuts are fixed, evens out a decoded row's time on the two stages. */
static void head_divide(problem *task)
{
    placement *result = task->result;
    uint32_t last = result->count - 1;
    double first_work = task->before[result->stages[0].end_layer].work + task->sampling;
    double last_work =
        task->before[task->layer_count].work - task->before[result->stages[last].first_layer].work;
    double speed = placement_speed(task->result, last);
    double even = (speed * (first_work + task->head.work) - last_work) / (1 + speed);
    double planned = task->shared;
    task->shared = fmin(fmax(even / task->head.work, 0), 1);
    if (end_time(task, 0) == INFINITY || end_time(task, last) == INFINITY)
        task->shared = planned;
    size_t width = tower_result_width(task->whole->tower);
    size_t kept = round_up(MAX((size_t)((1 - task->shared) * (double)width), 1), HEAD_SHARE_UNIT);
    result->shared_logits = (uint32_t)(width - MIN(kept, width));
    task->shared = (double)result->shared_logits / (double)width;
}

/* Each stage has the same share of its experts under a limit on them all, and fewer if its own
 * memory is short. */
static double streamed_bytes(const problem *task, uint32_t stage, load part)
{
    double most = streamable_bytes(task, part);
    double streamed = 0;
    if (task->whole->memory_limit > 0 && most > 0) {
        double needed = 0, streamable = 0;
        for (uint32_t i = 0; i < task->result->count; i++) {
            const baton_stage *place = &task->result->stages[i];
            load other = stage_load(task, i, place->first_layer, place->end_layer);
            needed +=
                other.weight_bytes + other.kv_bytes + (place->offloaded ? other.expert_bytes : 0);
            streamable += streamable_bytes(task, other);
        }
        streamed = (needed - (double)task->whole->memory_limit) * most / streamable;
    }
    bool offloaded = task->result->stages[stage].offloaded;
    double memory = (double)(offloaded ? task->result->host_bytes[stage]
                                       : task->result->stages[stage].memory_bytes);
    part = offloaded ? (load){.weight_bytes = part.expert_bytes} : part;
    if (bytes_needed(task, part, placement_least_kv_share(task->result)) > memory)
        streamed = fmax(streamed, bytes_needed(task, part, 1) - STREAMING_SHARE * memory);
    return fmin(fmax(streamed, 0), most);
}

static bool problem_solve(problem *task, const char *ranges, baton_error *error)
{
    placement *result = task->result;
    bool may_share =
        result->ends_together && result->count > 1 && head_can_be_shared(task->whole->tower);
    task->shared = may_share ? 0.5 : 0;
    costs_find(task);
    if (!(ranges ? cuts_read(task, ranges, error) : cuts_find(task, error)))
        return false;
    result->shared_logits = 0;
    if (may_share)
        head_divide(task);
    result->crowded = false;
    for (uint32_t i = 0; i < result->count; i++) {
        baton_stage *place = &result->stages[i];
        load part = stage_load(task, i, place->first_layer, place->end_layer);
        place->streamed_bytes = (uint64_t)ceil(streamed_bytes(task, i, part));
        if (place->offloaded) {
            placement_leave_experts(place, task->whole->tower, task->whole->cpu_experts_end);
            place->cpu_expert_bytes -= place->streamed_bytes;
        } else {
            part.weight_bytes -= (double)place->streamed_bytes;
        }
        place->state = BATON_STAGE_PLACED;
        place->weight_bytes = (uint64_t)part.weight_bytes;
        place->kv_bytes = (uint64_t)part.kv_bytes;
        result->crowded |= bytes_needed(task, part, 1) > (double)place->memory_bytes;
    }
    return true;
}

bool placement_make(placement *self, const backend_options *whole, const char *ranges,
                    baton_error *error)
{
    size_t ends = whole->tower->layer_count + 1;
    problem task = {.result = self,
                    .whole = whole,
                    .layer_count = whole->tower->layer_count,
                    .before = calloc(ends, sizeof *task.before),
                    .repeated = calloc(ends, sizeof *task.repeated),
                    .best = calloc(self->count * ends, sizeof *task.best),
                    .first = calloc(self->count * ends, sizeof *task.first)};
    bool ok = task.before && task.repeated && task.best && task.first
                  ? problem_solve(&task, ranges, error)
                  : error_no_memory(error);
    free(task.before);
    free(task.repeated);
    free(task.best);
    free(task.first);
    return ok;
}

uint32_t placement_offloaded_layers(const placement *self)
{
    uint32_t count = 0;
    for (const baton_stage *place = self->stages; place < self->stages + self->count; place++)
        count += place->offloaded ? place->end_layer - place->first_layer : 0;
    return count;
}

void placement_leave_experts(baton_stage *place, const tower *shape, uint32_t end)
{
    backend_options range = {shape, place->first_layer, place->end_layer, .cpu_experts_end = end};
    place->cpu_expert_bytes = (uint64_t)cost_of_cpu_experts(&range).weight_bytes;
    place->cpu_experts_end = place->cpu_expert_bytes > 0 ? MIN(end, place->end_layer) : 0;
}

bool placement_streams(const placement *self)
{
    bool streams = false;
    for (uint32_t i = 0; i < self->count; i++)
        streams |= self->stages[i].streamed_bytes > 0;
    return streams;
}
