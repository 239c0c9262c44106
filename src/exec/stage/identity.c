#include "exec/stage/identity.h"

#include <xxhash.h>

#include "base/numeric.h"
#include "base/os/file_map.h"

#define STRIP_VALUES ((size_t)16 * BLOCK_MAX_VALUES)
#define RESIDENT_BYTES (4 << 20)

digest identity_of_shape(const tower *shape)
{
    buffer text = {0};
    tower_describe(shape, &text);
    buffer_append(&text, shape->adapters, shape->adapter_count * sizeof *shape->adapters);
    digest result = digest_extend(digest_start("stage shape"), buffer_string(&text), text.length);
    buffer_free(&text);
    return result;
}

digest identity_of_files(const mapped_file *files)
{
    digest result = digest_start("stage files");
    for (const mapped_file *file = files; file; file = file->next)
        result = digest_extend(result, &file->map.stamp, sizeof file->map.stamp);
    return result;
}

static uint64_t weight_hash(const weight *source)
{
    uint8_t spare[STRIP_VALUES * sizeof(float)];
    uint64_t hash = float_to_bits(source->scale);
    if (source->basis && source->basis->signs)
        hash ^= weight_hash(source->basis->signs);
    uint32_t first_resident = 0;
    for (uint32_t row = 0; row < source->rows; row++) {
        for (size_t at = 0; at < source->columns; at += STRIP_VALUES) {
            size_t count = MIN(source->columns - at, STRIP_VALUES);
            hash = XXH3_64bits_withSeed(weight_read(source, row, at, count, spare),
                                        type_bytes(source->type, count), hash);
        }
        size_t bytes = (row - first_resident) * type_bytes(source->type, source->columns);
        if (bytes >= RESIDENT_BYTES || row + 1 == source->rows) {
            weight_forget_rows(source, first_resident, row + 1);
            first_resident = row + 1;
        }
    }
    return hash;
}

static uint64_t hash_find(weight_hashes *known, const weight *source)
{
    for (size_t i = 0; i < known->count; i++) {
        if (known->items[i].source == source)
            return known->items[i].hash;
    }
    uint64_t hash = weight_hash(source);
    if (array_reserve(&known->items, &known->capacity, known->count + 1, sizeof *known->items))
        known->items[known->count++] = (struct weight_hash){source, hash};
    return hash;
}

static digest ops_add(digest result, weight_hashes *known, op_list list)
{
    for (const op *item = list.ops; item < list.ops + list.count; item++) {
        weight_use uses[OP_MAX_WEIGHTS];
        uint32_t count = op_list_weights(item, uses);
        for (const weight_use *use = uses; use < uses + count; use++) {
            for (uint32_t i = 0; i < use->count; i++) {
                uint64_t hash = hash_find(known, &use->items[i]);
                result = digest_extend(result, &hash, sizeof hash);
            }
        }
    }
    return result;
}

digest identity_of_weights(weight_hashes *known, const tower *shape, uint32_t first_layer,
                           uint32_t end_layer, bool with_head)
{
    digest result = digest_start("stage weights");
    if (first_layer == 0)
        result = ops_add(result, known, shape->input);
    for (uint32_t i = first_layer; i < end_layer; i++) {
        result = ops_add(result, known, shape->layers[i].ops);
        result = ops_add(result, known, shape->layers[i].guess_ops);
    }
    return with_head ? ops_add(result, known, shape->head) : result;
}
