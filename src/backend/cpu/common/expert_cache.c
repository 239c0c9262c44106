#include "backend/cpu/common/expert_cache.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

#include "backend/cpu/common/expert_table.h"
#include "backend/cpu/common/read_ahead.h"
#include "backend/cpu/common/repack.h"
#include "base/os/pages.h"
#include "compute/parts/weight_file.h"

enum {
    MOST_STACKS = 3,
    /* With this many choices for each expert, even routing leaves out one in twenty. */
    CHOICES_TO_NEED_ALL = 3,
};

typedef struct mixture mixture;

struct streamed_stack {
    expert_cache *cache;
    const weight *matrices;
    uint32_t panels;
    size_t panel_bytes;
    size_t offset; /* In a slot. */
    expert_phase phase;
    bool is_gate;
};

/* The experts of one op, or of the passes of a loop. A slot has all the matrices of one. */
struct mixture {
    const experts_op *op;
    uint32_t layer;
    const embed_op *routes; /* Looks the choices up by token, or is NULL. */
    streamed_stack stacks[MOST_STACKS];
    uint32_t stack_count;
    bool is_scattered; /* Its matrices can only be read whole. */
    size_t slot_bytes;
    size_t slots_offset;
    uint32_t most_slots;
    expert_table table;
};

/* The group that a worker packed last. */
typedef struct {
    uint64_t turn;
    const weight *source;
    uint32_t first;
} packed_group;

/* The start of a worker's buffer. Two groups' panels follow, and then a file's bytes. */
typedef struct {
    _Alignas(CACHE_LINE) packed_group packed[2]; /* By `is_gate`. */
    uint64_t read_bytes;
} worker_notes;

struct expert_cache {
    const workspace *space;
    read_ahead *reader;
    mixture *mixtures; /* In the order of their first use. */
    size_t mixture_count;
    uint64_t expert_bytes; /* Of them all. */
    uint64_t room;         /* What their slots were last fitted to. */
    expert_counts counts;

    uint8_t *memory; /* The workers' buffers, the staging slots, and the mixtures' slots. */
    size_t memory_bytes;
    size_t group_bytes;
    size_t worker_bytes;
    size_t staging_offset; /* Slots for one op, for scattered experts that have none. */
    size_t working_bytes;  /* All that comes before the mixtures' slots. */

    uint32_t end_layer; /* Of the step. */
    sequence_set unserved;
    baton_error failure;

    const experts_op *op; /* From here on, of the op that is running. */
    mixture *current;
    uint64_t turn;
    uint8_t *places[MAX_EXPERTS]; /* By expert: its slot, or NULL if it is unused or streamed. */
    uint16_t misses[MAX_EXPERTS];
    uint32_t miss_count;
    uint16_t loads[MAX_EXPERTS]; /* Those of the misses that have a place. */
    uint32_t load_count;
    atomic_int errors[MAX_EXPERTS]; /* By expert: the errno of a read that failed. */
};

static uint8_t *slot_address(const expert_cache *cache, const mixture *mix, size_t slot)
{
    return cache->memory + mix->slots_offset + slot * mix->slot_bytes;
}

static worker_notes *worker_buffer(const expert_cache *cache, uint32_t worker)
{
    return (worker_notes *)(cache->memory + worker * cache->worker_bytes);
}

static mixture *mixture_find(const expert_cache *cache, const experts_op *experts)
{
    for (size_t i = 0; i < cache->mixture_count; i++) {
        if (cache->mixtures[i].op->up.matrices == experts->up.matrices)
            return &cache->mixtures[i];
    }
    return NULL;
}

static void expert_hint(expert_cache *cache, const mixture *mix, uint32_t expert, read_hint hint,
                        expert_phase phase)
{
    for (const streamed_stack *stack = mix->stacks; stack < mix->stacks + mix->stack_count;
         stack++) {
        if (stack->phase == phase)
            read_ahead_post(cache->reader, hint, &stack->matrices[expert]);
    }
}

/* ---- Reading ---- */

/* A read that fails leaves zeros, so that the op can run to its end. */
static void panels_read(const streamed_stack *stack, uint32_t expert, uint32_t first,
                        uint32_t count, uint32_t worker, uint8_t *to)
{
    expert_cache *cache = stack->cache;
    const cpu_kernels *kernels = cache->space->kernels;
    const weight *matrix = &stack->matrices[expert];
    uint32_t first_row = first * kernels->panel_rows;
    uint32_t rows = MIN(count * kernels->panel_rows, matrix->rows - first_row);
    weight part = rows == matrix->rows ? *matrix : weight_rows(matrix, first_row, rows, 1);
    worker_notes *notes = worker_buffer(cache, worker);
    size_t bytes = weight_copy_bytes(&part);
    assert(sizeof *notes + 2 * cache->group_bytes + bytes <= cache->worker_bytes);
    weight_copy copy;
    if (!weight_copy_read(&copy, &part, (uint8_t *)(notes + 1) + 2 * cache->group_bytes)) {
        cache->errors[expert] = errno;
        memset(to, 0, count * stack->panel_bytes);
        return;
    }
    notes->read_bytes += bytes;
    for (uint32_t i = 0; i < count; i++)
        panel_pack(kernels, &copy.view, i * kernels->panel_rows, to + i * stack->panel_bytes);
}

bool expert_cache_streams(const workspace *space, uint32_t expert)
{
    return space->experts && !space->experts->places[expert];
}

panel_group expert_cache_panels(const streamed_stack *stack, uint32_t expert, panel_numbers group,
                                uint32_t worker)
{
    const expert_cache *cache = stack->cache;
    size_t bytes = stack->panel_bytes;
    if (cache->places[expert]) {
        const uint8_t *first = cache->places[expert] + stack->offset + group.first * bytes;
        size_t later = expert + group.next / stack->panels;
        const uint8_t *next = later < cache->current->table.count ? cache->places[later] : NULL;
        return (panel_group){first, group.step * bytes, group.count,
                             next ? next + stack->offset + group.next % stack->panels * bytes
                                  : first};
    }
    assert(group.step == 1);
    worker_notes *notes = worker_buffer(cache, worker);
    uint8_t *panels = (uint8_t *)(notes + 1) + stack->is_gate * cache->group_bytes;
    packed_group *held = &notes->packed[stack->is_gate];
    const weight *source = &stack->matrices[expert];
    if (held->turn != cache->turn || held->source != source || held->first != group.first)
        panels_read(stack, expert, group.first, group.count, worker, panels);
    *held = (packed_group){cache->turn, source, group.first};
    return (panel_group){panels, bytes, group.count, panels};
}

static uint32_t panels_a_read(const mixture *mix, const streamed_stack *stack)
{
    return mix->is_scattered ? stack->panels : GROUP_MAX_PANELS;
}

static void place_fill(void *context, uint32_t task, uint32_t worker)
{
    const streamed_stack *stack = context;
    const expert_cache *cache = stack->cache;
    uint32_t size = panels_a_read(cache->current, stack);
    uint32_t reads = (uint32_t)divide_up(stack->panels, size);
    uint32_t expert = cache->loads[task / reads];
    uint32_t first = task % reads * size;
    panels_read(stack, expert, first, MIN(size, stack->panels - first), worker,
                cache->places[expert] + stack->offset + first * stack->panel_bytes);
}

/* ---- Reading ahead ---- */

static bool needs_all(const expert_cache *cache, const mixture *mix)
{
    return mix->layer < cache->end_layer &&
           cache->space->rows * mix->op->chosen >= CHOICES_TO_NEED_ALL * mix->op->count;
}

/* `wanted` is by expert, or NULL for all. */
static void mixture_request(expert_cache *cache, const mixture *mix, const bool *wanted)
{
    for (expert_phase phase = PHASE_UP; phase <= PHASE_DOWN; phase++) {
        for (uint32_t expert = 0; expert < mix->table.count; expert++) {
            if (mix->table.slots[expert] == NO_SLOT && (!wanted || wanted[expert]))
                expert_hint(cache, mix, expert, HINT_REQUEST, phase);
        }
    }
}

static void routes_request(expert_cache *cache, const mixture *mix)
{
    const workspace *space = cache->space;
    bool wanted[MAX_EXPERTS] = {0};
    for (uint32_t row = 0; row < space->rows; row++) {
        float ids[MAX_EXPERTS];
        embed_find(mix->routes, &space->places[row], mix->op->chosen, ids);
        for (uint32_t rank = 0; rank < mix->op->chosen; rank++)
            wanted[(uint32_t)ids[rank]] = true;
    }
    mixture_request(cache, mix, wanted);
}

/* ---- An op ---- */

static uint32_t chosen_expert(const expert_cache *cache, uint32_t row, uint32_t rank)
{
    return (uint32_t)workspace_row(cache->space, cache->op->ids, row)[rank];
}

void expert_cache_begin(const workspace *space, const experts_op *experts)
{
    expert_cache *cache = space->experts;
    if (!cache)
        return;
    mixture *mix = cache->current = mixture_find(cache, experts);
    expert_table *table = &mix->table;
    cache->op = experts;
    cache->turn++;
    uint32_t rows[MAX_EXPERTS];
    memset(rows, 0, table->count * sizeof *rows);
    for (uint32_t row = 0; row < space->rows; row++) {
        for (uint32_t rank = 0; rank < experts->chosen; rank++)
            rows[chosen_expert(cache, row, rank)]++;
    }
    cache->miss_count = cache->load_count = 0;
    for (uint32_t expert = 0; expert < table->count; expert++) {
        cache->counts.uses += rows[expert] > 0;
        cache->counts.hits += rows[expert] > 0 && table->slots[expert] != NO_SLOT;
        if (rows[expert] > 0 && table->slots[expert] == NO_SLOT)
            cache->misses[cache->miss_count++] = (uint16_t)expert;
    }
    expert_table_use(table, rows);
    for (uint32_t expert = 0; expert < table->count; expert++) {
        bool has_slot = rows[expert] > 0 && table->slots[expert] != NO_SLOT;
        cache->places[expert] = has_slot ? slot_address(cache, mix, table->slots[expert]) : NULL;
    }
    for (size_t i = 0, staged = 0; i < cache->miss_count; i++) {
        uint16_t expert = cache->misses[i];
        if (!cache->places[expert] && mix->is_scattered)
            cache->places[expert] =
                cache->memory + cache->staging_offset + staged++ * mix->slot_bytes;
        if (cache->places[expert])
            cache->loads[cache->load_count++] = expert;
    }
}

/* The disk gets what this phase needs first, then the next phase's, and then the next layer's. */
void expert_cache_prepare(const workspace *space, expert_phase phase)
{
    expert_cache *cache = space->experts;
    if (!cache)
        return;
    mixture *mix = cache->current;
    const weight *awaited[2 * MAX_EXPERTS];
    size_t count = 0;
    for (uint32_t i = 0; i < cache->miss_count; i++) {
        for (uint32_t s = 0; s < mix->stack_count; s++) {
            const weight *matrix = &mix->stacks[s].matrices[cache->misses[i]];
            if (mix->stacks[s].phase == phase && weight_request(matrix))
                awaited[count++] = matrix;
        }
    }
    if (phase == PHASE_UP) {
        for (uint32_t i = 0; count > 0 && i < cache->miss_count; i++)
            expert_hint(cache, mix, cache->misses[i], HINT_REQUEST, PHASE_DOWN);
        if (mix + 1 < cache->mixtures + cache->mixture_count && needs_all(cache, mix + 1))
            mixture_request(cache, mix + 1, NULL);
        read_ahead_flush(cache->reader);
    }
    for (size_t i = 0; i < count; i++)
        weight_await(awaited[i]);
    for (streamed_stack *stack = mix->stacks; stack < mix->stacks + mix->stack_count; stack++) {
        uint32_t reads = (uint32_t)divide_up(stack->panels, panels_a_read(mix, stack));
        if (stack->phase == phase && cache->load_count > 0)
            thread_pool_run(space->threads, cache->load_count * reads, place_fill, stack);
    }
}

static void slot_free(expert_cache *cache, mixture *mix, uint32_t expert)
{
    uint32_t slot = expert_table_drop(&mix->table, expert);
    uint8_t *last = slot_address(cache, mix, mix->table.held);
    if (slot < mix->table.held)
        memcpy(slot_address(cache, mix, slot), last, mix->slot_bytes);
    /* The system page that it shares with the next slot is free too. */
    pages_discard(last, (mix->most_slots - mix->table.held) * mix->slot_bytes);
}

static void failure_note(expert_cache *cache, uint32_t expert, int cause)
{
    const workspace *space = cache->space;
    error_set(&cache->failure, BATON_ERROR_IO,
              "cannot read expert %u of layer %u from its file: %s", expert, cache->current->layer,
              cause == ENODATA ? "it has been cut short" : strerror(cause));
    for (uint32_t row = 0; row < space->rows; row++) {
        for (uint32_t rank = 0; rank < cache->op->chosen; rank++) {
            if (chosen_expert(cache, row, rank) == expert)
                sequence_set_add(&cache->unserved, space->places[row].span->sequence);
        }
    }
}

/* An expert that has a slot now would only crowd those that have none out of the page cache. */
void expert_cache_end(const workspace *space)
{
    expert_cache *cache = space->experts;
    if (!cache)
        return;
    mixture *mix = cache->current;
    bool is_abandoned = space->options->abandon && *space->options->abandon;
    for (uint32_t i = 0; i < cache->miss_count; i++) {
        uint32_t expert = cache->misses[i];
        int cause = atomic_exchange(&cache->errors[expert], 0);
        if (cause)
            failure_note(cache, expert, cause);
        if (mix->table.slots[expert] == NO_SLOT)
            continue;
        if (cause || is_abandoned) {
            slot_free(cache, mix, expert);
            continue;
        }
        expert_hint(cache, mix, expert, HINT_EVICT, PHASE_UP);
        expert_hint(cache, mix, expert, HINT_EVICT, PHASE_DOWN);
    }
    read_ahead_flush(cache->reader);
}

/* ---- A step ---- */

static uint32_t even_slots(const expert_cache *cache, const mixture *mix, uint64_t room)
{
    double share = (double)MIN(room, cache->expert_bytes) / (double)cache->expert_bytes;
    return (uint32_t)(share * mix->table.count);
}

/* Each mixture has the same share of its experts, and the first ones what is left over. None gains
 * a slot as the room shrinks. */
static void slots_fit(expert_cache *cache, uint64_t room)
{
    mixture *end = cache->mixtures + cache->mixture_count;
    uint64_t left = cache->room = room;
    for (mixture *mix = cache->mixtures; mix < end; mix++) {
        mix->table.capacity = even_slots(cache, mix, room);
        left -= MIN(left, mix->table.capacity * mix->slot_bytes);
    }
    for (mixture *mix = cache->mixtures; mix < end && left >= mix->slot_bytes; mix++) {
        mix->table.capacity = MIN(mix->table.capacity + 1, mix->most_slots);
        left -= mix->slot_bytes;
    }
    for (mixture *mix = cache->mixtures; mix < end; mix++) {
        while (mix->table.held > mix->table.capacity)
            slot_free(cache, mix, expert_table_weakest(&mix->table));
    }
}

void expert_cache_begin_step(const workspace *space, uint32_t end_layer)
{
    expert_cache *cache = space->experts;
    if (!cache)
        return;
    cache->end_layer = end_layer;
    uint64_t limit = space->options->memory_limit;
    uint64_t taken =
        space->weights.bytes + space->terms.bytes + space->store->used_bytes + cache->working_bytes;
    uint64_t room = limit - MIN(taken, limit);
    if (room != cache->room)
        slots_fit(cache, room);
    if (!space->work)
        return;
    for (const mixture *mix = cache->mixtures; mix < cache->mixtures + cache->mixture_count;
         mix++) {
        if (mix == cache->mixtures && needs_all(cache, mix))
            mixture_request(cache, mix, NULL);
        else if (mix->routes && !needs_all(cache, mix) && !step_is_guess(space->work))
            routes_request(cache, mix);
    }
    read_ahead_flush(cache->reader);
}

bool expert_cache_has_failed(const workspace *space)
{
    return space->experts && space->experts->failure.status != BATON_OK;
}

/* Rows that were looked up would otherwise stay mapped, and in time pass the limit. */
static void tables_forget(const backend_options *options)
{
    op_list input = options->tower->input;
    for (uint32_t i = 0; options->first_layer == 0 && i < input.count; i++) {
        const weight *table = input.ops[i].kind == OP_EMBED ? input.ops[i].embed.table : NULL;
        if (table)
            weight_forget_rows(table, 0, table->rows);
    }
}

bool expert_cache_end_step(const workspace *space, backend *owner, baton_error *error)
{
    expert_cache *cache = space->experts;
    if (!cache)
        return true;
    if (space->work)
        tables_forget(space->options);
    owner->experts = cache->counts;
    for (uint32_t worker = 0; worker < thread_pool_size(space->threads); worker++)
        owner->experts.read_bytes += worker_buffer(cache, worker)->read_bytes;
    for (size_t i = 0; i < cache->mixture_count; i++)
        owner->experts.resident_bytes +=
            cache->mixtures[i].table.held * cache->mixtures[i].slot_bytes;
    if (!expert_cache_has_failed(space))
        return true;
    owner->unserved = cache->unserved;
    cache->unserved = (sequence_set){0};
    cache->failure.status = BATON_OK;
    return error_set(error, BATON_ERROR_IO, "%s", cache->failure.message);
}

/* ---- Opening ---- */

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
    for (const op *item = user; item-- > list.ops;) {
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
