#include "backend/cpu/common/shortlist.h"

/* The one that has `rank` better ones, by quickselect. No two are equal. */
static candidate candidate_at_rank(candidate *items, size_t count, size_t rank)
{
    while (count > 1) {
        size_t place = mix64(count) % count;
        candidate pivot = items[place];
        items[place] = items[--count];
        size_t better = 0;
        for (size_t i = 0; i < count; i++) {
            candidate item = items[i];
            items[i] = items[better];
            items[better] = item;
            better += item > pivot;
        }
        if (better == rank)
            return pivot;
        if (better > rank) {
            count = better;
        } else {
            items += better;
            count -= better;
            rank -= better + 1;
        }
    }
    return items[0];
}

void shortlist_cut(shortlist *list)
{
    if (list->count <= list->wanted)
        return;
    memcpy(list->spare, list->items, list->count * sizeof *list->items);
    list->bar = candidate_at_rank(list->spare, list->count, list->wanted - 1);
    uint32_t kept = 0;
    for (uint32_t i = 0; i < list->count; i++) {
        list->items[kept] = list->items[i];
        kept += list->items[i] >= list->bar;
    }
    list->count = kept;
}
