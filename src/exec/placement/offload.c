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
    bool spares_host;    /* Targets that share the host's memory get no experts. */
    double expert_share; /* Of each layer's experts that it must find room for. */
    double share;        /* Of each target's room that may be filled. */
    double work_bytes[MAX_DEVICES];
    double taken_bytes[MAX_DEVICES];    /* Without experts... */
    double reserved_bytes[MAX_DEVICES]; /* ...and for their share. */
    uint32_t stage_counts[MAX_DEVICES];
    uint32_t offloaded; /* Layers, on them all. */
    uint32_t current;   /* The target that is being filled. */
} filling;

/* ---- Sizes ---- */

static double cap_of(const offload_request *request)
{
    return request->whole->memory_limit ? (double)request->whole->memory_limit : INFINITY;
}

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

double offload_work_bytes(const offload_request *request, const offload_target *target)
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

/* The layers from `first` to `end`, in a stage from `start` on, without `part.expert_bytes`. A
 * device has its own sizes, so what it holds already is taken off as a share. */
static part_needs part_to_add(part_needs part, const tower *shape, uint32_t start, uint32_t first,
                              uint32_t end)
{
    bool has_experts = part.expert_bytes == 0 && !part.lacks_experts;
    part.needs.weight_bytes -= part.expert_bytes;
    tower_cost all = {0};
    double repeated = 0;
    for (uint32_t i = first; i < end; i++) {
        double apart = has_experts ? 0 : cost_of_experts(shape, i).weight_bytes;
        cost_add_ops(&all, shape->layers[i].ops);
        all.weight_bytes -= apart;
        repeated += fmax(cost_of_repeats(shape, start, i).weight_bytes - apart, 0);
    }
    if (repeated > 0)
        part.needs.weight_bytes =
            (uint64_t)ceil((double)part.needs.weight_bytes * (1 - repeated / all.weight_bytes));
    return part;
}

/* What one layer's experts add to a stage from `start` on: their share of its part's. INFINITY if
 * they must stay on the CPU. */
static double expert_bytes(const offload_request *request, const offload_target *target,
                           uint32_t start, uint32_t number)
{
    const tower *shape = request->whole->tower;
    double own = cost_of_experts(shape, number).weight_bytes;
    if (own == 0 || tower_repeats_within(shape, start, number))
        return 0;
    uint32_t first = number;
    uint32_t end = number + 1;
    while (!tower_may_be_cut(shape, first))
        first--;
    while (!tower_may_be_cut(shape, end))
        end++;
    const part_needs *part = &target->parts[end - 1];
    if (part->lacks_experts || number < request->whole->cpu_experts_end)
        return INFINITY;
    backend_options range = {shape, first, end, .cpu_experts_end = end};
    return ceil((double)part->expert_bytes * (own / cost_of_cpu_experts(&range).weight_bytes));
}

/* Of those that may go to the target. */
static double range_expert_bytes(const offload_request *request, const offload_target *target,
                                 uint32_t start, uint32_t first, uint32_t end)
{
    double bytes = 0;
    for (uint32_t i = first; i < end; i++) {
        double own = expert_bytes(request, target, start, i);
        bytes += own < INFINITY ? own : 0;
    }
    return bytes;
}

double offload_spare_bytes(const offload_request *request, step_limits pools)
{
    double spare = 0;
    for (uint32_t i = 0; i < request->target_count; i++)
        spare +=
            request->targets[i].memory_bytes - offload_work_bytes(request, &request->targets[i]);
    spare = fmin(spare, cap_of(request));
    const tower *shape = request->whole->tower;
    uint32_t head = shape->layer_count;
    for (uint32_t i = 0; request->target_count > 0 && i <= head; i++) {
        uint32_t end = MIN(i + 1, head);
        part_needs part = part_to_add(request->targets->parts[i], shape, 0, i, end);
        if (!part.lack[0] && (i < request->most_layers || i == head))
            spare -=
                part_bytes(&part, pools) + range_expert_bytes(request, request->targets, 0, i, end);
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

/* Of the stage that the owner would have the layer in. */
static uint32_t stage_start(const filling *task, uint32_t owner, uint32_t number)
{
    return continues(task, owner) ? task->layout->stages[task->layout->count - 1].first_layer
                                  : number;
}

/* The layers from `first` to `end`, or the head, less the weights that their stage has already. On
 * a target they are without their experts. */
static part_needs part_for(const filling *task, uint32_t owner, uint32_t first, uint32_t end)
{
    const backend_options *whole = task->request->whole;
    uint32_t number = first == end ? whole->tower->layer_count : end - 1;
    part_needs part = owner == OFFLOAD_CPU ? cpu_part(whole, first, end)
                                           : task->request->targets[owner].parts[number];
    return part_to_add(part, whole->tower, stage_start(task, owner, first), first, end);
}

static bool takes_experts(const filling *task, uint32_t owner)
{
    return !(task->spares_host && task->request->targets[owner].is_shared);
}

static double reserve_for(const filling *task, uint32_t owner, uint32_t first, uint32_t end)
{
    const offload_request *request = task->request;
    if (task->expert_share == 0 || !takes_experts(task, owner))
        return 0;
    return task->expert_share * range_expert_bytes(request, &request->targets[owner],
                                                   stage_start(task, owner, first), first, end);
}

/* For weights and KV, with so many stages. */
static double room_of(const filling *task, uint32_t owner, uint32_t stages)
{
    const offload_target *target = &task->request->targets[owner];
    return fmin(target->memory_bytes - stages * task->work_bytes[owner] -
                    (stages - 1) * target->process_bytes,
                cap_of(task->request) / task->request->target_count);
}

static double bytes_with(const filling *task, uint32_t owner, double more)
{
    return task->taken_bytes[owner] + task->reserved_bytes[owner] + more;
}

static bool has_room(const filling *task, uint32_t owner, double bytes)
{
    uint32_t stages = task->stage_counts[owner] + !continues(task, owner);
    return bytes_with(task, owner, bytes) <= task->share * room_of(task, owner, stages);
}

static bool may_hold(const filling *task, uint32_t owner, double bytes)
{
    return bytes_with(task, owner, bytes) <= task->request->targets[owner].most_bytes;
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
    task->reserved_bytes[owner] += reserve_for(task, owner, first, end);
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
        double bytes =
            part_bytes(part, request->whole->limits) + reserve_for(task, owner, first, end);
        if (part->lack[0]) {
            snprintf(reason, size, "%s", part->lack);
        } else if (request->whole->limits.pages > part->most_pages) {
            snprintf(reason, size, "%s cannot hold so large a pool", target->name);
        } else if (!may_hold(task, owner, bytes)) {
            snprintf(reason, size, "%s ran out of memory with more layers", target->name);
        } else if (!has_room(task, owner, bytes)) {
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
    *task = (filling){request,           task->layout,       task->owners,
                      task->spares_host, task->expert_share, .share = share};
    task->layout->count = 0;
    for (uint32_t i = 0; i < request->target_count; i++)
        task->work_bytes[i] = offload_work_bytes(request, &request->targets[i]);
    double head = head_reason ? 0 : (double)part_for(task, 0, 0, 0).needs.weight_bytes;
    if (!head_reason && !(has_room(task, 0, head) && may_hold(task, 0, head)))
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

/* ---- Experts ---- */

/* Finds the greatest share of the experts with which as many layers are offloaded. The layers then
 * lie so that every target has room for about that share of its own. */
static void expert_share_choose(filling *task, const char *head_reason)
{
    uint32_t most = task->offloaded;
    double low = 0;
    double high = 1;
    for (int i = 0; i <= BISECTIONS && low < high; i++) {
        double share = task->expert_share = i == 0 ? 1 : (low + high) / 2;
        *(fill(task, 1, head_reason) && task->offloaded == most ? &low : &high) = share;
    }
    task->expert_share = low;
    fill(task, 1, head_reason);
}

/* Gives the stage those of as many of its last layers as its target has room for. */
static void experts_give(filling *task, uint32_t stage)
{
    const offload_request *request = task->request;
    uint32_t owner = task->owners[stage];
    const offload_target *target = &request->targets[owner];
    baton_stage *place = &task->layout->stages[stage];
    double room = fmin(room_of(task, owner, task->stage_counts[owner]), target->most_bytes);
    uint32_t end = place->end_layer;
    for (; end > place->first_layer; end--) {
        double bytes = expert_bytes(request, target, place->first_layer, end - 1);
        if (bytes > 0 && (!takes_experts(task, owner) || task->taken_bytes[owner] + bytes > room))
            break;
        task->taken_bytes[owner] += bytes;
        place->weight_bytes += (uint64_t)bytes;
    }
    placement_leave_experts(place, request->whole->tower, end);
}

/* ---- The whole ---- */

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

/* What the stage has in the host's memory, apart from KV. */
static uint64_t *host_weights(const filling *task, uint32_t stage)
{
    baton_stage *place = &task->layout->stages[stage];
    return task->owners[stage] == OFFLOAD_CPU ? &place->weight_bytes : &place->cpu_expert_bytes;
}

/* The most of that which it can leave in the files. */
static double streamable_bytes(const filling *task, uint32_t stage)
{
    const backend_options *whole = task->request->whole;
    const baton_stage *place = &task->layout->stages[stage];
    uint32_t end = task->owners[stage] == OFFLOAD_CPU ? place->end_layer : place->cpu_experts_end;
    backend_options range = {whole->tower, place->first_layer, end, .cpu_experts_end = end};
    tower_cost cost = cost_of_cpu_experts(&range);
    return whole->weights_in_place ? 0 : cost.expert_bytes - cost.staging_bytes;
}

typedef struct {
    double room; /* For the next two, in the host's memory... */
    double cap;  /* ...and under the limit on all the stages. */
    double weights;
    double pools;
    double streamable;
} host_load;

static host_load host_load_of(const filling *task)
{
    host_load load = {.room = task->request->host_bytes, .cap = cap_of(task->request)};
    for (uint32_t i = 0; i < task->layout->count; i++) {
        const baton_stage *place = &task->layout->stages[i];
        uint32_t owner = task->owners[i];
        load.weights += (double)*host_weights(task, i);
        load.streamable += streamable_bytes(task, i);
        if (owner == OFFLOAD_CPU || place->cpu_expert_bytes > 0)
            load.room -= STAGE_WORKING_BYTES;
        if (owner == OFFLOAD_CPU) {
            load.pools += (double)place->kv_bytes;
            continue;
        }
        double on_target = (double)(place->weight_bytes + place->kv_bytes);
        load.cap -= on_target;
        if (task->request->targets[owner].is_shared)
            load.room -= on_target + task->work_bytes[owner];
    }
    return load;
}

/* Where the weights do not fit, every stage reads the same share of its experts from disk. If even
 * that is not enough, they all run from their files. */
static void host_check(const filling *task)
{
    placement *layout = task->layout;
    host_load load = host_load_of(task);
    double streamed = fmax(load.weights + load.pools - load.cap, 0);
    if (load.weights > load.room)
        streamed = fmax(streamed, load.weights + load.pools - STREAMING_SHARE * load.room);
    streamed = fmin(streamed, load.streamable);
    double room = fmin(load.room, load.cap);
    bool uses_cpu = load.weights > 0;
    for (uint32_t i = 0; i < layout->count; i++)
        uses_cpu |= task->owners[i] == OFFLOAD_CPU;
    layout->weights_in_place = uses_cpu && load.weights - streamed > room;
    double resident = layout->weights_in_place ? 0 : load.weights - streamed;
    layout->crowded = resident + load.pools > fmax(load.room, 0);
    for (uint32_t i = 0; !layout->weights_in_place && streamed > 0 && i < layout->count; i++) {
        layout->stages[i].streamed_bytes =
            (uint64_t)(streamable_bytes(task, i) * (streamed / load.streamable));
        *host_weights(task, i) -= layout->stages[i].streamed_bytes;
    }
}

static void layout_make(filling *task)
{
    char text[sizeof task->layout->stages->reason];
    task->expert_share = 0;
    const char *head_reason = head_choose(task, text, sizeof text);
    fill(task, 1, head_reason);
    expert_share_choose(task, head_reason);
    if (task->request->target_count > 1)
        targets_even_out(task, head_reason);
    for (uint32_t stage = task->layout->count; stage-- > 0;) {
        if (task->owners[stage] != OFFLOAD_CPU)
            experts_give(task, stage);
    }
    host_check(task);
}

void offload_make(const offload_request *request, placement *layout, uint32_t *owners)
{
    filling task = {.request = request, .layout = layout};
    task.owners = owners;
    layout_make(&task);
    /* Where the host is short, the CPU makes better use of its memory: it keeps the experts that
     * are most used, and not all those of some layers. */
    task.spares_host = layout->weights_in_place || placement_streams(layout);
    if (task.spares_host)
        layout_make(&task);
}
