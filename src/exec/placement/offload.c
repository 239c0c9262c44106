#include "exec/placement/offload.h"

#include <math.h>
#include <stdio.h>

#include "backend/cost.h"
#include "base/numeric.h"

#define BISECTIONS 16

typedef struct {
    const offload_request *request;
    placement *layout;
    uint32_t *owners;
    double share; /* Of each target's room that may be filled. */
    double work_bytes[MAX_DEVICES];
    double taken_bytes[MAX_DEVICES];
    uint32_t taken_layers[MAX_DEVICES];
    uint32_t stage_counts[MAX_DEVICES];
    uint32_t offloaded; /* Layers, on them all. */
    uint32_t current;   /* The target that is being filled. */
} filling;

/* ---- Sizes ---- */

static double kv_bytes(const part_needs *part, step_limits pools)
{
    double bytes = 0;
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        bytes += (double)part->needs.page_bytes[pool] * limits_pages(pools, pool);
    return bytes;
}

static double part_bytes(const part_needs *part, step_limits pools)
{
    return (double)part->needs.weight_bytes + kv_bytes(part, pools);
}

static double work_bytes(const offload_request *request, const offload_target *target)
{
    double more_pages = fmax((double)request->whole->limits.pages - request->asked_pages, 0);
    double most = 0;
    for (const part_needs *part = target->parts;
         part <= target->parts + request->whole->tower->layer_count; part++) {
        if (!part->lack[0])
            most = fmax(most, (double)part->needs.work_bytes + more_pages * part->work_per_page);
    }
    return most;
}

/* Of the layers from `first` to `end`, in a stage from `start` on. A device has its own sizes, so
 * what it holds already is taken off as a share. */
static part_needs part_less_repeats(part_needs part, const tower *shape, uint32_t start,
                                    uint32_t first, uint32_t end)
{
    tower_cost all = {0};
    double repeated = 0;
    for (uint32_t i = first; i < end; i++) {
        cost_add_ops(&all, shape->layers[i].ops);
        repeated += cost_of_repeats(shape, start, i).weight_bytes;
    }
    if (repeated > 0)
        part.needs.weight_bytes =
            (uint64_t)ceil((double)part.needs.weight_bytes * (1 - repeated / all.weight_bytes));
    return part;
}

double offload_spare_bytes(const offload_request *request, step_limits pools)
{
    double spare = 0;
    for (uint32_t i = 0; i < request->target_count; i++)
        spare += request->targets[i].memory_bytes - work_bytes(request, &request->targets[i]);
    uint32_t head = request->whole->tower->layer_count;
    for (uint32_t i = 0; request->target_count > 0 && i <= head; i++) {
        part_needs part = part_less_repeats(request->targets[0].parts[i], request->whole->tower, 0,
                                            i, MIN(i + 1, head));
        if (!part.lack[0] && (i < request->most_layers || i == head))
            spare -= part_bytes(&part, pools);
    }
    return spare;
}

/* The same as a target gives, for our own backend. */
static part_needs cpu_part(const backend_options *whole, uint32_t first, uint32_t end)
{
    const tower *shape = whole->tower;
    tower_cost cost = {0};
    if (first == end)
        cost_add_ops(&cost, shape->head);
    for (uint32_t i = first; i < end; i++) {
        cost_add_ops(&cost, shape->layers[i].ops);
        cost_add_ops(&cost, shape->layers[i].guess_ops);
    }
    part_needs part = {.needs.weight_bytes = (uint64_t)cost.weight_bytes};
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        part.needs.page_bytes[pool] =
            tower_page_bytes(shape, first, end, pool, whole->key_type, whole->value_type);
    return part;
}

/* ---- Filling ---- */

static bool continues(const filling *task, uint32_t owner)
{
    return task->layout->count > 0 && task->owners[task->layout->count - 1] == owner;
}

/* The layers from `first` to `end`, or the head, less the weights that their stage has already. */
static part_needs part_for(const filling *task, uint32_t owner, uint32_t first, uint32_t end)
{
    const backend_options *whole = task->request->whole;
    uint32_t number = first == end ? whole->tower->layer_count : end - 1;
    part_needs part = owner == OFFLOAD_CPU ? cpu_part(whole, first, end)
                                           : task->request->targets[owner].parts[number];
    if (continues(task, owner)) {
        uint32_t start = task->layout->stages[task->layout->count - 1].first_layer;
        part = part_less_repeats(part, whole->tower, start, first, end);
    }
    return part;
}

static bool has_room(const filling *task, uint32_t owner, double bytes)
{
    const offload_target *target = &task->request->targets[owner];
    uint32_t stages = task->stage_counts[owner] + !continues(task, owner);
    double room = target->memory_bytes - stages * task->work_bytes[owner] -
                  (stages - 1) * target->process_bytes;
    return task->taken_bytes[owner] + bytes <= task->share * room;
}

/* `first` equals `end` for the head, which starts the first stage. */
static void part_give(filling *task, uint32_t owner, uint32_t first, uint32_t end,
                      const char *reason)
{
    const backend_options *whole = task->request->whole;
    placement *layout = task->layout;
    if (!continues(task, owner)) {
        task->owners[layout->count] = owner;
        layout->stages[layout->count++] = (baton_stage){.first_layer = first};
        if (owner != OFFLOAD_CPU)
            task->stage_counts[owner]++;
    }
    part_needs part = part_for(task, owner, first, end);
    baton_stage *place = &layout->stages[layout->count - 1];
    place->end_layer = end;
    place->weight_bytes += part.needs.weight_bytes;
    place->kv_bytes += (uint64_t)kv_bytes(&part, whole->limits);
    size_t length = strlen(place->reason);
    if (!strstr(place->reason, reason) && length + strlen(reason) + 2 < sizeof place->reason)
        snprintf(place->reason + length, sizeof place->reason - length, "%s%s", length ? "; " : "",
                 reason);
    if (owner == OFFLOAD_CPU)
        return;
    task->taken_bytes[owner] += part_bytes(&part, whole->limits);
    task->taken_layers[owner] += end - first;
    task->offloaded += end - first;
}

static uint32_t layers_choose(filling *task, uint32_t first, uint32_t end, char *reason,
                              size_t size)
{
    const offload_request *request = task->request;
    if (task->offloaded + end - first > request->most_layers) {
        snprintf(reason, size, "-ngl is %u", request->most_layers);
        return OFFLOAD_CPU;
    }
    for (uint32_t owner = task->current; owner < request->target_count; owner++) {
        const offload_target *target = &request->targets[owner];
        part_needs needs = part_for(task, owner, first, end);
        const part_needs *part = &needs;
        if (part->lack[0]) {
            snprintf(reason, size, "%s", part->lack);
        } else if (request->whole->limits.pages > part->most_pages) {
            snprintf(reason, size, "%s cannot hold so large a pool", target->name);
        } else if (task->taken_layers[owner] + end - first > target->most_layers) {
            snprintf(reason, size, "%s ran out of memory with more layers", target->name);
        } else if (!has_room(task, owner, part_bytes(part, request->whole->limits))) {
            snprintf(reason, size, "%s has no room for more", target->name);
        } else if (!continues(task, owner) && task->layout->count + 2 > BATON_MAX_STAGES) {
            snprintf(reason, size, "there can be at most %d stages", BATON_MAX_STAGES);
        } else {
            reason[0] = '\0';
            return task->current = owner;
        }
    }
    return OFFLOAD_CPU;
}

/* `head_reason` is NULL to have the head on the first target. False if there is no room for it. */
static bool fill(filling *task, double share, const char *head_reason)
{
    const offload_request *request = task->request;
    const tower *shape = request->whole->tower;
    *task = (filling){request, task->layout, task->owners, .share = share};
    task->layout->count = 0;
    for (uint32_t i = 0; i < request->target_count; i++)
        task->work_bytes[i] = work_bytes(request, &request->targets[i]);
    if (!head_reason &&
        !has_room(task, 0,
                  (double)request->targets[0].parts[shape->layer_count].needs.weight_bytes))
        return false;
    part_give(task, head_reason ? OFFLOAD_CPU : 0, 0, 0, head_reason ? head_reason : "");
    for (uint32_t first = 0, end = 1; end <= shape->layer_count; end++) {
        char reason[sizeof task->layout->stages->reason] = "";
        if (!tower_may_be_cut(shape, end))
            continue;
        uint32_t owner = layers_choose(task, first, end, reason, sizeof reason);
        part_give(task, owner, first, end, reason);
        first = end;
    }
    return true;
}

/* Finds the least share of each target's memory with which as many layers are offloaded. */
static void targets_even_out(filling *task, const char *head_reason)
{
    uint32_t most = task->offloaded;
    double low = 0;
    double high = 1;
    for (int i = 0; i < BISECTIONS; i++) {
        double share = (low + high) / 2;
        *(fill(task, share, head_reason) && task->offloaded == most ? &high : &low) = share;
    }
    fill(task, high, head_reason);
}

/* Why the head stays on the CPU, or NULL if it does not. */
static const char *head_choose(filling *task, char *reason, size_t size)
{
    const offload_request *request = task->request;
    const offload_target *first = request->targets;
    if (request->target_count == 0)
        return "no GPU is left";
    const char *lack = first->parts[request->whole->tower->layer_count].lack;
    if (!lack[0] && fill(task, 1, NULL) && task->offloaded > 0)
        return NULL;
    if (lack[0])
        snprintf(reason, size, "the head: %s", lack);
    else
        snprintf(reason, size, "%s cannot hold both the head and a layer", first->name);
    /* Where all the layers stay too, theirs is the reason. */
    return fill(task, 1, reason) && task->offloaded > 0 ? reason : "";
}

static void host_check(const filling *task)
{
    placement *layout = task->layout;
    double room = task->request->host_bytes;
    double weights = 0;
    double pools = 0;
    for (uint32_t i = 0; i < layout->count; i++) {
        const baton_stage *place = &layout->stages[i];
        uint32_t owner = task->owners[i];
        if (owner == OFFLOAD_CPU) {
            weights += (double)place->weight_bytes + STAGE_WORKING_BYTES;
            pools += (double)place->kv_bytes;
        } else if (task->request->targets[owner].is_shared) {
            room -= (double)(place->weight_bytes + place->kv_bytes) + task->work_bytes[owner];
        }
    }
    room = fmax(room, 0);
    layout->weights_in_place = weights > room;
    layout->crowded = (layout->weights_in_place ? 0 : weights) + pools > room;
}

void offload_make(const offload_request *request, placement *layout, uint32_t *owners)
{
    filling task = {.request = request, .layout = layout};
    task.owners = owners;
    char text[sizeof layout->stages->reason];
    const char *head_reason = head_choose(&task, text, sizeof text);
    fill(&task, 1, head_reason);
    if (request->target_count > 1)
        targets_even_out(&task, head_reason);
    host_check(&task);
}
