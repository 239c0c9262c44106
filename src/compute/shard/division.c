#include "compute/shard/division.h"

#include "base/numeric.h"

#define PANEL_ROWS 32

/* Among the `count` ranks from `first` on, the items from `start` on. */
static void items_deal(const rank_shares *ranks, uint32_t first, uint32_t count, uint32_t start,
                       uint32_t items, division *result)
{
    uint64_t total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += ranks->shares[first + i];
    uint64_t before = 0;
    for (uint32_t i = 0, next = 0; i < count; i++) {
        before += ranks->shares[first + i];
        uint32_t from = items < count ? i * items / count : next;
        uint32_t even = (uint32_t)((double)before / (double)total * items + 0.5);
        next = items < count ? from + 1 : MIN(MAX(even, from + 1), items - (count - 1 - i));
        result->parts[first + i] = (index_range){start + from, start + next};
    }
}

division divide_items(const rank_shares *ranks, uint32_t items)
{
    division result = {.count = ranks->count};
    items_deal(ranks, 0, ranks->count, 0, items, &result);
    return result;
}

division divide_rows(const rank_shares *ranks, uint32_t rows)
{
    uint32_t unit = rows >= ranks->count * PANEL_ROWS ? PANEL_ROWS : 1;
    division result = division_scale(divide_items(ranks, rows / unit), unit);
    for (uint32_t rank = 0; rank < ranks->count; rank++) {
        if (result.parts[rank].end == rows / unit * unit)
            result.parts[rank].end = rows;
    }
    return result;
}

division divide_queries(const rank_shares *ranks, uint32_t heads, uint32_t kv_heads)
{
    uint32_t group = heads / kv_heads;
    division stored = divide_items(ranks, kv_heads);
    division result = {.count = ranks->count};
    for (uint32_t first = 0, end = 0; first < ranks->count; first = end) {
        index_range own = stored.parts[first];
        while (end < ranks->count && stored.parts[end].first == own.first)
            end++;
        items_deal(ranks, first, end - first, own.first * group, range_size(own) * group, &result);
    }
    return result;
}

division division_scale(division items, uint32_t item_size)
{
    for (uint32_t rank = 0; rank < items.count; rank++) {
        items.parts[rank].first *= item_size;
        items.parts[rank].end *= item_size;
    }
    return items;
}

bool division_equals(const division *one, const division *other)
{
    return memcmp(one->parts, other->parts, one->count * sizeof *one->parts) == 0;
}

bool division_is_whole(const division *items)
{
    return items->parts[items->count - 1].first == 0;
}
