/* The weights and values that a shard's ops name. A part that is asked for twice is made once, so
 * that a backend loads it once. */
#pragma once

#include "compute/shard/shard.h"

/* Set the first, zero the rest, and free `made`. After a failure, what it gives is not to be used.
 */
typedef struct {
    tower_shard *shard;
    struct made_part {
        const weight *whole;
        index_range range;
        const weight *part;
    } * made;
    size_t count;
    size_t capacity;
    bool failed;
} part_maker;

/* Each of these takes NULL. */
/* Those rows of each matrix of an array. */
const weight *part_of_rows(part_maker *self, const weight *matrices, uint32_t count,
                           index_range rows);
/* Those of every `width` elements of a bias or the like. */
const weight *part_of_floats(part_maker *self, const weight *floats, uint32_t width,
                             index_range elements);

value_id part_of_value(part_maker *self, value_id value, uint32_t first);
/* A copy that lives as long as the shard. */
const division *part_division(part_maker *self, const division *source);
