/* Which of one mixture's experts have a slot in memory. Numbers only: the bytes are the cache's.
 *
 * Slots go by how often an expert has been chosen of late. One changes hands only when the gap in
 * counts is beyond chance, so even routing moves nothing, and skewed routing is followed. */
#pragma once

#include "compute/op.h"

#define NO_SLOT UINT16_MAX

typedef struct {
    uint32_t count;
    uint32_t capacity; /* Its owner may change this, and must then drop those that are too many. */
    uint32_t held;     /* The slots below this are taken. */
    uint32_t total;    /* Of the tallies. */
    uint32_t tallies[MAX_EXPERTS];
    uint16_t slots[MAX_EXPERTS];  /* By expert, or NO_SLOT. */
    uint16_t owners[MAX_EXPERTS]; /* By slot. */
} expert_table;

void expert_table_init(expert_table *table, uint32_t count);
/* `rows` has, by expert, how many rows of an op chose it. Gives slots to some of those experts, and
 * takes them from none. */
void expert_table_use(expert_table *table, const uint32_t *rows);
/* The least used of those with a slot. There must be one. */
uint32_t expert_table_weakest(const expert_table *table);
/* Frees an expert's slot and returns it. The owner of the last slot moves there. */
uint32_t expert_table_drop(expert_table *table, uint32_t expert);
