#include "compute/shard/parts.h"

#include <stdlib.h>

static void *memory_take(part_maker *self, size_t count, size_t size)
{
    void *taken = arena_alloc(&self->shard->memory, count, size);
    self->failed |= !taken;
    return taken;
}

static const weight *part_find(const part_maker *self, const weight *whole, index_range range)
{
    for (const struct made_part *item = self->made; item && item < self->made + self->count;
         item++) {
        if (item->whole == whole && item->range.first == range.first &&
            item->range.end == range.end)
            return item->part;
    }
    return NULL;
}

static const weight *part_note(part_maker *self, const weight *whole, index_range range,
                               const weight *part)
{
    if (array_reserve(&self->made, &self->capacity, self->count + 1, sizeof *self->made))
        self->made[self->count++] = (struct made_part){whole, range, part};
    else
        self->failed = true;
    return part;
}

const weight *part_of_rows(part_maker *self, const weight *matrices, uint32_t count,
                           index_range rows)
{
    if (!matrices || range_size(rows) == matrices->rows)
        return matrices;
    const weight *known = part_find(self, matrices, rows);
    weight *views = known ? NULL : memory_take(self, count, sizeof *views);
    if (!views)
        return known;
    for (uint32_t i = 0; i < count; i++)
        views[i] = weight_rows(&matrices[i], rows.first, range_size(rows), 1);
    return part_note(self, matrices, rows, views);
}

/* They are decoded, as a backend would, since a view could not cut a block. */
const weight *part_of_floats(part_maker *self, const weight *floats, uint32_t width,
                             index_range elements)
{
    if (!floats || range_size(elements) == width)
        return floats;
    const weight *known = part_find(self, floats, elements);
    if (known)
        return known;
    size_t rows = (size_t)floats->rows * floats->columns / width;
    size_t size = range_size(elements);
    weight *part = memory_take(self, 1, sizeof *part);
    float *kept = memory_take(self, rows * size, sizeof *kept);
    float *all = malloc(rows * width * sizeof *all);
    self->failed |= !all;
    if (part && kept && all) {
        for (size_t row = 0; row < floats->rows; row++)
            weight_decode(floats, row, all + row * floats->columns);
        for (size_t row = 0; row < rows; row++)
            memcpy(kept + row * size, all + row * width + elements.first, size * sizeof *kept);
        *part = (weight){.name = floats->name,
                         .data = kept,
                         .type = TYPE_F32,
                         .run_type = TYPE_F32,
                         .rows = (uint32_t)rows,
                         .columns = (uint32_t)size};
    }
    free(all);
    return part_note(self, floats, elements, part);
}

value_id part_of_value(part_maker *self, value_id value, uint32_t first)
{
    tower_shard *shard = self->shard;
    if (first == 0)
        return value;
    uint32_t at = 0;
    while (at < shard->window_count &&
           (shard->windows[at].value != value || shard->windows[at].first != first))
        at++;
    if (at == SHARD_MAX_WINDOWS) {
        self->failed = true;
        return value;
    }
    shard->windows[at] = (value_window){value, first};
    shard->window_count = MAX(shard->window_count, at + 1);
    return TOWER_MAX_VALUES + at;
}

const division *part_division(part_maker *self, const division *source)
{
    division *copy = memory_take(self, 1, sizeof *copy);
    return copy ? memcpy(copy, source, sizeof *copy) : NULL;
}
