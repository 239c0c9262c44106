#include "backend/cpu/common/expert_store.h"

#include <stdlib.h>

#include "base/os/pages.h"
#include "base/os/system.h"
#include "compute/parts/weight_file.h"

static void stack_add(workspace *space, mixture *mix, const weight *matrices, expert_phase phase)
{
    if (!matrices)
        return;
    uint32_t width = space->kernels->panel_rows;
    streamed_stack *stack = &mix->stacks[mix->stack_count++];
    *stack =
        (streamed_stack){.cache = space->experts,
                         .matrices = matrices,
                         .panels = (uint32_t)divide_up(matrices->rows, width),
                         .panel_bytes = panel_bytes(matrices->run_type, matrices->columns, width),
                         .offset = mix->slot_bytes,
                         .file_bytes = weight_copy_bytes(matrices),
                         .phase = phase,
                         .is_gate = matrices == mix->op->gate.matrices};
    mix->slot_bytes += round_up(stack->panels * stack->panel_bytes, CACHE_LINE);
    for (uint32_t expert = 0; expert < mix->op->count; expert++)
        mix->is_scattered |= weight_is_scattered(&matrices[expert]);
    for (size_t i = 0; i < space->weights.count; i++) {
        if (space->weights.items[i].source == matrices)
            space->weights.items[i].streamed = stack;
    }
}

/* The op before `user` that looks its choices up, if that is where they come from. */
static const embed_op *routes_find(op_list list, const op *user)
{
    bool are_given = false;
    for (const op *item = user; item > list.ops;) {
        item--;
        are_given |= item->kind == OP_ROUTE && item->route.ids_are_given;
        if (are_given && item->kind == OP_EMBED && item->embed.output == user->experts.ids)
            return &item->embed;
    }
    return NULL;
}

/* Until there is an array for them, this only counts them, and a loop's more than once. */
static size_t mixtures_add(workspace *space, uint32_t layer_number, op_list list)
{
    expert_cache *cache = space->experts;
    size_t count = 0;
    for (uint32_t i = 0; i < list.count; i++) {
        const experts_op *experts = &list.ops[i].experts;
        count += list.ops[i].kind == OP_EXPERTS;
        if (list.ops[i].kind != OP_EXPERTS || !cache || mixture_find(cache, experts))
            continue;
        mixture *mix = &cache->mixtures[cache->mixture_count++];
        *mix = (mixture){experts, layer_number, .routes = routes_find(list, &list.ops[i])};
        expert_table_init(&mix->table, experts->count);
        stack_add(space, mix, experts->up.matrices, PHASE_UP);
        stack_add(space, mix, experts->gate.matrices, PHASE_UP);
        stack_add(space, mix, experts->down.matrices, PHASE_DOWN);
        cache->expert_bytes += experts->count * mix->slot_bytes;
    }
    return count;
}

static size_t layers_visit(workspace *space)
{
    const backend_options *options = space->options;
    size_t count = 0;
    for (uint32_t number = options->first_layer; number < options->end_layer; number++) {
        if (options->experts_only && !backend_has_cpu_experts(options, number))
            continue;
        count += mixtures_add(space, number, options->tower->layers[number].ops);
        count += mixtures_add(space, number, options->tower->layers[number].guess_ops);
    }
    return count;
}

/* Later rows may straddle one more row of a storage's tiles than the first do. */
static size_t longest_read(const expert_cache *cache, const mixture *mix,
                           const streamed_stack *stack)
{
    uint32_t rows = panels_a_read(mix, stack) * cache->space->kernels->panel_rows;
    size_t longest = 0;
    for (const weight *matrix = stack->matrices; matrix < stack->matrices + mix->table.count;
         matrix++) {
        bool is_whole = rows >= matrix->rows;
        weight part = is_whole ? *matrix : weight_rows(matrix, 0, rows, 1);
        longest = MAX(longest, weight_copy_bytes(&part) * (matrix->stored && !is_whole ? 2 : 1));
    }
    return longest;
}

static void memory_lay_out(expert_cache *cache)
{
    mixture *end = cache->mixtures + cache->mixture_count;
    size_t read_bytes = 0, staging_bytes = 0;
    for (const mixture *mix = cache->mixtures; mix < end; mix++) {
        for (uint32_t i = 0; i < mix->stack_count; i++) {
            cache->group_bytes =
                MAX(cache->group_bytes,
                    round_up(GROUP_MAX_PANELS * mix->stacks[i].panel_bytes, CACHE_LINE));
            read_bytes = MAX(read_bytes, longest_read(cache, mix, &mix->stacks[i]));
        }
        if (mix->is_scattered)
            staging_bytes = MAX(staging_bytes, mix->table.count * mix->slot_bytes);
    }
    cache->worker_bytes =
        sizeof(worker_notes) + 2 * cache->group_bytes + round_up(read_bytes, CACHE_LINE);
    cache->staging_offset = thread_pool_size(cache->space->threads) * cache->worker_bytes;
    cache->memory_bytes = cache->working_bytes = cache->staging_offset + staging_bytes;
    for (mixture *mix = cache->mixtures; mix < end; mix++) {
        uint32_t even = even_slots(cache, mix, cache->space->options->memory_limit);
        mix->most_slots = MIN(even + 1, mix->table.count);
        mix->slots_offset = cache->memory_bytes;
        cache->memory_bytes += mix->most_slots * mix->slot_bytes;
    }
}

bool expert_cache_open(workspace *space, baton_error *error)
{
    const backend_options *options = space->options;
    size_t most = options->memory_limit > 0 && !options->weights_in_place ? layers_visit(space) : 0;
    if (most == 0)
        return true;
    expert_cache *cache = space->experts = calloc(1, sizeof *cache);
    if (!cache || !(cache->mixtures = calloc(most, sizeof *cache->mixtures)))
        return error_no_memory(error);
    cache->space = space;
    uint64_t available = system_available_memory();
    cache->most_ahead_bytes =
        MAX(available - MIN(options->memory_limit, available), available / 8) / 2;
    layers_visit(space);
    memory_lay_out(cache);
    cache->memory = pages_reserve(cache->memory_bytes);
    if (!cache->memory)
        return error_set(error, BATON_ERROR_MEMORY, "no memory for %zu MiB of experts",
                         cache->memory_bytes >> 20);
    const core_plan *cores = thread_pool_plan(space->threads);
    if (cores && cores->bind_memory)
        cores->bind_memory(cores, cache->memory, cache->memory_bytes, NODE_ANY);
    cache->reader = read_ahead_open(error);
    return cache->reader != NULL;
}

void expert_cache_close(expert_cache *cache)
{
    if (!cache)
        return;
    read_ahead_close(cache->reader);
    pages_free(cache->memory, cache->memory_bytes);
    free(cache->mixtures);
    free(cache);
}
