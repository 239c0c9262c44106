#include <assert.h>
#include <errno.h>

#include "backend/cpu/common/expert_store.h"
#include "backend/cpu/common/repack.h"
#include "base/os/pages.h"
#include "compute/parts/weight_file.h"

/* With this many choices for each expert, even routing leaves out one in twenty. */
#define CHOICES_TO_NEED_ALL 3

static uint8_t *slot_address(const expert_cache *cache, const mixture *mix, size_t slot)
{
    return cache->memory + mix->slots_offset + slot * mix->slot_bytes;
}

static worker_notes *worker_buffer(const expert_cache *cache, uint32_t worker)
{
    return (worker_notes *)(cache->memory + worker * cache->worker_bytes);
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

static bool ahead_take(expert_cache *cache, const streamed_stack *stack)
{
    cache->ahead_bytes += stack->file_bytes;
    return cache->ahead_bytes <= cache->most_ahead_bytes;
}

/* `wanted` is by expert, or NULL for all. */
static void mixture_request(expert_cache *cache, const mixture *mix, const bool *wanted)
{
    for (const streamed_stack *stack = mix->stacks; stack < mix->stacks + mix->stack_count;
         stack++) {
        for (uint32_t expert = 0; expert < mix->table.count; expert++) {
            if (mix->table.slots[expert] == NO_SLOT && (!wanted || wanted[expert]) &&
                ahead_take(cache, stack))
                read_ahead_post(cache->reader, HINT_REQUEST, &stack->matrices[expert]);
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
    assert(mix);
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
    cache->ahead_bytes = 0;
    for (uint32_t i = 0; i < cache->miss_count; i++) {
        for (streamed_stack *stack = mix->stacks; stack < mix->stacks + mix->stack_count; stack++) {
            const weight *matrix = &stack->matrices[cache->misses[i]];
            if (stack->phase == phase && ahead_take(cache, stack) && weight_request(matrix))
                awaited[count++] = matrix;
        }
    }
    if (phase == PHASE_UP) {
        const streamed_stack *down = &mix->stacks[mix->stack_count - 1];
        for (uint32_t i = 0; i < cache->miss_count && ahead_take(cache, down); i++) {
            if (count > 0)
                read_ahead_post(cache->reader, HINT_REQUEST, &down->matrices[cache->misses[i]]);
        }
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
        for (uint32_t stack = 0; stack < mix->stack_count; stack++)
            read_ahead_post(cache->reader, HINT_EVICT, &mix->stacks[stack].matrices[expert]);
    }
    read_ahead_flush(cache->reader);
}

/* ---- A step ---- */

/* The first mixtures get what even shares leave over. None gains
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
    cache->ahead_bytes = 0;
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
