/* Sparse attention. A sequence's positions are cut into groups of `ratio`. Once a group is
 * complete it has an entry: one vector that stands for all of it. A row selects among the entries
 * of the groups that end at or before it. */
#pragma once

#include "base/numeric.h"
#include "compute/parts/declaration.h"

#define MAX_GROUP_RATIO 1024
#define MAX_SELECTED 4096

typedef struct {
    /* `chosen` wide. How it names the groups is up to the backend, so only an op that takes a
     * selection may read it, and only within one stage. */
    value_id value;
    uint32_t ratio;  /* Divides PAGE_TOKENS. */
    uint32_t chosen; /* 0 where there is no selection. */
} selection;

// NOLINTBEGIN(bugprone-macro-parentheses)
#define SELECTION_FIELDS(member) \
    NUMBER_FIELD(member.value), NUMBER_FIELD(member.ratio), NUMBER_FIELD(member.chosen)
// NOLINTEND(bugprone-macro-parentheses)

static inline uint32_t entries_seen(uint32_t ratio, uint32_t position)
{
    return (position + 1) / ratio;
}

static inline bool ends_group(uint32_t ratio, uint32_t position)
{
    return (position + 1) % ratio == 0;
}

/* What RoPE turns a row's group by: the place of its first position. Groups of more than
 * SPAN_HISTORY + 1 cannot be among rows with places of their own. */
static inline step_place group_place(const step_row *row, uint32_t ratio)
{
    uint32_t age = row->position % ratio;
    return age == 0              ? row->place
           : age <= SPAN_HISTORY ? row->earlier_places[age - 1]
                                 : plain_place(row->position - age);
}

/* Whether the row has to leave some out. */
static inline bool selection_is_partial(selection by, uint32_t position)
{
    return by.chosen > 0 && entries_seen(by.ratio, position) > by.chosen;
}

/* An entry lies in the page of its group's last position, so it depends on no later page. */
static inline uint32_t entries_in_page(uint32_t ratio)
{
    return (uint32_t)divide_up(PAGE_TOKENS, ratio);
}

typedef struct {
    uint32_t page; /* In the sequence's table. */
    uint32_t slot;
} entry_place;

static inline entry_place entry_place_of(uint32_t ratio, uint32_t entry)
{
    uint32_t last = entry * ratio + ratio - 1;
    return (entry_place){last / PAGE_TOKENS, last % PAGE_TOKENS / ratio};
}

/* Entries are stored as halves. */
static inline size_t entries_page_bytes(entry_shape shape)
{
    return shape.size ? round_up(sizeof(uint16_t) * entries_in_page(shape.ratio) * shape.size, 64)
                      : 0;
}
