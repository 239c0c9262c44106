#include "format/tensor_set.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/buffer.h"
#include "base/numeric.h"
#include "base/os/file_map.h"

/* So that sums of sizes and offsets cannot overflow. */
#define MAX_TENSOR_VALUES ((uint64_t)1 << 48)

#define WEB_PAGE "is a web page, not a model; download the file itself"
#define PYTORCH "is a zip or pickle, such as PyTorch saves; baton reads GGUF and safetensors"
#define OLD_GGML "is in the GGML format that came before GGUF; get a GGUF of the model"

static const struct {
    const char *opening;
    const char *problem;
} impostors[] = {
    {"version https:", "is a Git LFS pointer, not the file itself; run `git lfs pull`"},
    {"<!DOCTYPE", WEB_PAGE},
    {"<!doctype", WEB_PAGE},
    {"<html", WEB_PAGE},
    {"PK\x03\x04", PYTORCH},
    {"\x80\x02\x8a\x0a", PYTORCH},
    {"lmgg", OLD_GGML},
    {"fmgg", OLD_GGML},
    {"tjgg", OLD_GGML},
};

/* NULL for a file that may be a model. */
static const char *find_problem(const file_map *map)
{
    if (map->size == 0)
        return "is empty; download it again";
    /* A safetensors file opens with a length, which may look like anything, and then JSON. */
    if (map->size > 8 && map->bytes[8] == '{')
        return NULL;
    for (size_t i = 0; i < COUNT_OF(impostors); i++) {
        size_t length = strlen(impostors[i].opening);
        if (map->size >= length && memcmp(map->bytes, impostors[i].opening, length) == 0)
            return impostors[i].problem;
    }
    return NULL;
}

const file_map *tensor_set_map(tensor_set *set, const char *path, baton_error *error)
{
    mapped_file *file = arena_alloc(&set->memory, 1, sizeof *file);
    if (!file || !(file->path = arena_copy(&set->memory, path, strlen(path)))) {
        error_no_memory(error);
        return NULL;
    }
    if (!file_map_open(&file->map, path, error))
        return NULL;
    file->next = set->files;
    set->files = file;
    const char *problem = find_problem(&file->map);
    if (problem)
        error_set(error, BATON_ERROR_MODEL, "%s: %s", path, problem);
    return problem ? NULL : &file->map;
}

bool mapped_files_check(const mapped_file *files, baton_error *error)
{
    while (files && file_map_is_intact(&files->map))
        files = files->next;
    return !files || error_set(error, BATON_ERROR_IO,
                               "%s: was written to, or became unreadable, while in use; load it "
                               "again, and replace such a file with mv, not cp",
                               files->path);
}

bool tensor_set_add(tensor_set *set, const tensor *item, baton_error *error)
{
    if (!array_reserve(&set->items, &set->capacity, set->count + 1, sizeof *set->items))
        return error_no_memory(error);
    set->items[set->count++] = *item;
    return true;
}

static int compare_names(const void *left, const void *right)
{
    return strcmp(((const tensor *)left)->name, ((const tensor *)right)->name);
}

bool tensor_set_seal(tensor_set *set, baton_error *error)
{
    if (set->count)
        qsort(set->items, set->count, sizeof *set->items, compare_names);
    for (size_t i = 1; i < set->count; i++)
        if (compare_names(&set->items[i - 1], &set->items[i]) == 0)
            return error_set(error, BATON_ERROR_MODEL, "has two tensors named %s",
                             set->items[i].name);
    return true;
}

const tensor *tensor_set_find(const tensor_set *set, const char *name)
{
    tensor wanted = {.name = name};
    if (set->count == 0)
        return NULL;
    return bsearch(&wanted, set->items, set->count, sizeof wanted, compare_names);
}

void tensor_set_close(tensor_set *set)
{
    for (mapped_file *file = set->files; file; file = file->next)
        file_map_close(&file->map);
    free(set->items);
    arena_free(&set->memory);
    *set = (tensor_set){0};
}

bool tensor_measure(const tensor *item, uint64_t *bytes, baton_error *error)
{
    uint64_t values = 1;
    for (size_t i = 0; i < TENSOR_MAX_DIMENSIONS; i++) {
        if (item->shape[i] > MAX_TENSOR_VALUES / MAX(values, 1))
            return error_set(error, BATON_ERROR_MODEL, "tensor %s has an impossible size",
                             item->name);
        values *= item->shape[i];
    }
    const type_traits *traits = type_traits_of(item->type);
    if (traits && item->shape[0] % traits->block_values != 0)
        return error_set(error, BATON_ERROR_MODEL,
                         "tensor %s has rows of %" PRIu64 " values, which %s cannot hold",
                         item->name, item->shape[0], traits->name);
    *bytes = type_bytes(item->type, values);
    return true;
}

bool tensor_file_cut_off(uint64_t size, uint64_t needed, baton_error *error)
{
    bool in_mebibytes = size >> 20 && size >> 20 != needed >> 20;
    int shift = in_mebibytes ? 20 : 0;
    const char *unit = in_mebibytes ? "MiB" : "bytes";
    return error_set(error, BATON_ERROR_MODEL,
                     "ends at %" PRIu64 " %s but its tensors need %" PRIu64
                     " %s; download it again",
                     size >> shift, unit, needed >> shift, unit);
}
