#include "format/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/json_reader.h"
#include "base/numeric.h"
#include "base/os/file_map.h"

enum {
    LENGTH_BYTES = 8,
    MAX_DIMENSIONS = 16,
    MAX_HEADER_BYTES = 100 * 1000 * 1000,
};

#define damaged(error, ...) error_set(error, BATON_ERROR_MODEL, __VA_ARGS__)

/* What a folder may hold in place of safetensors. */
static const struct {
    const char *file;
    const char *problem;
} substitutes[] = {
    {"pytorch_model.bin", "holds PyTorch weights"},
    {"pytorch_model.bin.index.json", "holds PyTorch weights"},
    {"consolidated.safetensors", "holds weights in Mistral's own layout"},
};

/* A tensor, and its half-open range of the bytes after the header. */
typedef struct {
    tensor item;
    uint64_t range[2];
} entry;

/* False unless `array` holds at most `capacity` integers, none negative. */
static bool read_sizes(json_object *array, uint64_t *sizes, size_t capacity, size_t *count)
{
    if (!json_object_is_type(array, json_type_array))
        return false;
    *count = json_object_array_length(array);
    for (size_t i = 0; i < *count; i++) {
        json_object *size = json_object_array_get_idx(array, i);
        if (i == capacity || !json_object_is_type(size, json_type_int) ||
            json_object_get_int64(size) < 0)
            return false;
        sizes[i] = (uint64_t)json_object_get_int64(size);
    }
    return true;
}

/* Dimensions past the last that a tensor has room for are folded into that one. */
static void set_shape(tensor *item, const uint64_t *shape, size_t dimensions)
{
    item->dimension_count = (uint32_t)MIN(dimensions, TENSOR_MAX_DIMENSIONS);
    for (size_t i = 0; i < TENSOR_MAX_DIMENSIONS; i++)
        item->shape[i] = 1;
    for (size_t i = 0; i < dimensions; i++) {
        uint64_t *size = &item->shape[MIN(i, TENSOR_MAX_DIMENSIONS - 1)];
        if (__builtin_mul_overflow(*size, shape[dimensions - 1 - i], size))
            *size = UINT64_MAX;
    }
}

static bool read_entry(json_object *record, entry *out, baton_error *error)
{
    tensor *item = &out->item;
    const char *dtype = json_member_string(record, "dtype");
    uint64_t shape[MAX_DIMENSIONS], bytes = 0;
    size_t dimensions, bounds;
    if (!dtype || !read_sizes(json_member(record, "shape"), shape, COUNT_OF(shape), &dimensions) ||
        !read_sizes(json_member(record, "data_offsets"), out->range, 2, &bounds) || bounds != 2)
        return damaged(error, "tensor %s has no valid dtype, shape or data_offsets", item->name);
    set_shape(item, shape, dimensions);
    if (!type_from_safetensors(dtype, &item->type))
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "tensor %s has dtype %s, which baton does not read", item->name, dtype);
    if (!tensor_measure(item, &bytes, error))
        return false;
    return out->range[0] + bytes == out->range[1] ||
           damaged(error, "tensor %s has data_offsets that do not fit its shape", item->name);
}

static bool read_entries(json_object *header, arena *memory, entry *entries, size_t *count,
                         baton_error *error)
{
    json_object_iter member;
    json_object_object_foreachC(header, member)
    {
        if (strcmp(member.key, "__metadata__") == 0)
            continue;
        entry *next = &entries[(*count)++];
        next->item.name = arena_copy(memory, member.key, strlen(member.key));
        if (!next->item.name)
            return error_no_memory(error);
        if (!read_entry(member.val, next, error))
            return false;
    }
    return true;
}

static int compare_ranges(const void *left, const void *right)
{
    const uint64_t *a = ((const entry *)left)->range, *b = ((const entry *)right)->range;
    size_t i = a[0] == b[0];
    return (a[i] > b[i]) - (a[i] < b[i]);
}

/* The format has tensors lie end to end. That also exposes a name given twice, of which a JSON
 * parser keeps one. */
static bool add_entries(tensor_set *set, entry *entries, size_t count, const file_map *map,
                        size_t data_at, baton_error *error)
{
    qsort(entries, count, sizeof *entries, compare_ranges);
    uint64_t end = 0;
    for (size_t i = 0; i < count; end = entries[i++].range[1])
        if (entries[i].range[0] != end)
            return damaged(error, "tensor %s overlaps another or follows a gap",
                           entries[i].item.name);
    if (data_at + end > map->size)
        return tensor_file_cut_off(map->size, data_at + end, error);
    for (size_t i = 0; i < count; i++) {
        entries[i].item.data = map->bytes + data_at + entries[i].range[0];
        if (!tensor_set_add(set, &entries[i].item, error))
            return false;
    }
    return true;
}

static bool read_file(tensor_set *set, const file_map *map, baton_error *error)
{
    uint64_t length = 0;
    memcpy(&length, map->bytes, MIN(map->size, LENGTH_BYTES));
    if (length > MAX_HEADER_BYTES || (map->size > LENGTH_BYTES && map->bytes[LENGTH_BYTES] != '{'))
        return damaged(error, "is not a safetensors file");
    if (LENGTH_BYTES + length > map->size)
        return damaged(error, "ends inside its header; download it again");
    json_object *header;
    if (!json_parse((const char *)map->bytes + LENGTH_BYTES, length, &header, error))
        return error_context(error, "its header is damaged");
    size_t count = 0;
    entry *entries = calloc((size_t)json_object_object_length(header) + 1, sizeof *entries);
    bool ok = (entries || error_no_memory(error)) &&
              read_entries(header, &set->memory, entries, &count, error) &&
              add_entries(set, entries, count, map, LENGTH_BYTES + length, error);
    free(entries);
    json_object_put(header);
    return ok;
}

static bool open_file(tensor_set *set, const char *path, baton_error *error)
{
    const file_map *map = tensor_set_map(set, path, error);
    return map && (read_file(set, map, error) || error_context(error, "%s", path));
}

/* `opened` has a member for each shard that is in the set. */
static bool open_shard(tensor_set *set, const char *folder, const char *name, json_object *opened,
                       baton_error *error)
{
    if (json_object_object_get_ex(opened, name, NULL))
        return true;
    const char *path = arena_printf(&set->memory, "%s/%s", folder, name);
    if (!path || json_object_object_add(opened, name, NULL) != 0)
        return error_no_memory(error);
    if (!file_exists(path))
        return error_set(error, BATON_ERROR_IO, "%s: is missing, and is a shard of the model",
                         path);
    return open_file(set, path, error);
}

static bool open_shards(tensor_set *set, const char *folder, const char *index_path,
                        json_object *shards, json_object *opened, baton_error *error)
{
    if (!json_object_is_type(shards, json_type_object))
        return damaged(error, "%s: has no weight_map", index_path);
    json_object_iter member;
    json_object_object_foreachC(shards, member)
    {
        const char *name = json_member_string(shards, member.key);
        if (!name || strchr(name, '/'))
            return damaged(error, "%s: the shard of %s is not a file in the same folder",
                           index_path, member.key);
        if (!open_shard(set, folder, name, opened, error))
            return false;
    }
    return true;
}

static bool open_index(tensor_set *set, const char *folder, const char *path, baton_error *error)
{
    json_object *index = json_read_object(path, error);
    json_object *opened = json_object_new_object();
    bool ok = index && (opened || error_no_memory(error)) &&
              open_shards(set, folder, path, json_member(index, "weight_map"), opened, error);
    json_object_put(opened);
    json_object_put(index);
    return ok;
}

static bool open_folder(tensor_set *set, const char *folder, baton_error *error)
{
    const char *whole = arena_printf(&set->memory, "%s/model.safetensors", folder);
    const char *index = arena_printf(&set->memory, "%s/model.safetensors.index.json", folder);
    if (!whole || !index)
        return error_no_memory(error);
    if (file_exists(whole))
        return open_file(set, whole, error);
    if (file_exists(index))
        return open_index(set, folder, index, error);
    for (size_t i = 0; i < COUNT_OF(substitutes); i++) {
        const char *path = arena_printf(&set->memory, "%s/%s", folder, substitutes[i].file);
        if (path && file_exists(path))
            return error_set(error, BATON_ERROR_UNSUPPORTED,
                             "%s: %s; get the model as model.safetensors or as GGUF", path,
                             substitutes[i].problem);
    }
    return damaged(error, "%s: has neither model.safetensors nor model.safetensors.index.json",
                   folder);
}

bool safetensors_open(tensor_set *set, const char *folder, baton_error *error)
{
    *set = (tensor_set){0};
    bool ok = open_folder(set, folder, error) &&
              (tensor_set_seal(set, error) || error_context(error, "%s", folder));
    if (!ok)
        tensor_set_close(set);
    return ok;
}

bool safetensors_add(tensor_set *set, const char *path, const char *prefix, baton_error *error)
{
    size_t first = set->count;
    if (!open_file(set, path, error))
        return false;
    for (tensor *item = set->items + first; item < set->items + set->count; item++) {
        item->name = arena_printf(&set->memory, "%s%s", prefix, item->name);
        if (!item->name)
            return error_no_memory(error);
    }
    return tensor_set_seal(set, error) || error_context(error, "%s", path);
}
