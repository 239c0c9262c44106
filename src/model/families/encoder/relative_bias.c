#include "model/families/encoder/relative_bias.h"

#include "base/elementary.h"
#include "base/numeric.h"

/* Half of the buckets are one distance each, and the others grow geometrically. */
static uint32_t bucket_of(uint32_t distance, uint32_t buckets, uint32_t farthest)
{
    uint32_t exact = buckets / 2;
    if (distance < exact)
        return distance;
    double share = log_f64((double)distance / exact) / log_f64((double)farthest / exact);
    return MIN(exact + (uint32_t)(share * (buckets - exact) + 1e-9), buckets - 1);
}

position_bias relative_bias_read(builder *b, names table, bias_shape shape)
{
    source *files = b->files;
    const weight *rows = builder_tensor(b, table, shape.buckets, shape.heads);
    uint32_t reach = shape.reach;
    uint32_t side = shape.is_two_way ? shape.buckets / 2 : shape.buckets;
    size_t count = 2 * (size_t)reach + 1;
    float *values =
        source_need(files, arena_alloc(&files->memory, shape.heads * count, sizeof *values));
    for (uint32_t at = 0; !files->failed && at < count; at++) {
        uint32_t bucket = at <= reach        ? bucket_of(reach - at, side, reach)
                          : shape.is_two_way ? side + bucket_of(at - reach, side, reach)
                                             : 0;
        float row[BUILDER_MAX_HEADS];
        weight_decode(rows, bucket, row);
        for (size_t head = 0; head < shape.heads; head++)
            values[head * count + at] = row[head];
    }
    return (position_bias){values, reach, rows};
}
