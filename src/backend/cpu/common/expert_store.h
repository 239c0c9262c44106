/* What an expert cache holds: expert_store.c lays it out, and expert_cache.c runs steps on it. */
#pragma once

#include "backend/cpu/common/expert_cache.h"
#include "backend/cpu/common/expert_table.h"
#include "backend/cpu/common/read_ahead.h"

#define MOST_STACKS 3

struct streamed_stack {
    expert_cache *cache;
    const weight *matrices;
    uint32_t panels;
    size_t panel_bytes;
    size_t offset;     /* In a slot. */
    size_t file_bytes; /* Of one matrix. */
    expert_phase phase;
    bool is_gate;
};

/* The experts of one op, or of the passes of a loop. A slot has all the matrices of one. */
typedef struct {
    const experts_op *op;
    uint32_t layer;
    const embed_op *routes;             /* Looks the choices up by token, or is NULL. */
    streamed_stack stacks[MOST_STACKS]; /* `down` is the last. */
    uint32_t stack_count;
    bool is_scattered; /* Its matrices can only be read whole. */
    size_t slot_bytes;
    size_t slots_offset;
    uint32_t most_slots;
    expert_table table;
} mixture;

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
    /* What is requested beyond the page cache's room would be gone again before its use. */
    uint64_t most_ahead_bytes;
    uint64_t ahead_bytes; /* Of that, what the step's start or the op's phase has asked for. */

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

static inline mixture *mixture_find(const expert_cache *cache, const experts_op *experts)
{
    for (size_t i = 0; i < cache->mixture_count; i++) {
        if (cache->mixtures[i].op->up.matrices == experts->up.matrices)
            return &cache->mixtures[i];
    }
    return NULL;
}

static inline uint32_t panels_a_read(const mixture *mix, const streamed_stack *stack)
{
    return mix->is_scattered ? stack->panels : GROUP_MAX_PANELS;
}

/* What each mixture has of `room` if all have the same share of their experts. */
static inline uint32_t even_slots(const expert_cache *cache, const mixture *mix, uint64_t room)
{
    double share = (double)MIN(room, cache->expert_bytes) / (double)cache->expert_bytes;
    return (uint32_t)(share * mix->table.count);
}
