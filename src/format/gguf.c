#include "format/gguf.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/numeric.h"
#include "base/os/file_map.h"
#include "base/os/pages.h"

enum {
    MAX_ENTRIES = 1 << 20, /* Of keys, and of tensors. */
    MAX_NAME_BYTES = 65535,
    MAX_NESTING = 8,
    DEFAULT_ALIGNMENT = 32,
};

#define PART_SUFFIX "-%05" PRId64 "-of-%05" PRId64 ".gguf"

/* The least that an element takes: all of a number, and the header of a string or array. */
static const uint8_t element_bytes[] = {
    [GGUF_U8] = 1,  [GGUF_I8] = 1,  [GGUF_U16] = 2,  [GGUF_I16] = 2,    [GGUF_U32] = 4,
    [GGUF_I32] = 4, [GGUF_F32] = 4, [GGUF_BOOL] = 1, [GGUF_STRING] = 8, [GGUF_ARRAY] = 12,
    [GGUF_U64] = 8, [GGUF_I64] = 8, [GGUF_F64] = 8,
};

/* ---- Values ---- */

static int compare_keys(const void *left, const void *right)
{
    return strcmp(((const gguf_value *)left)->key, ((const gguf_value *)right)->key);
}

const gguf_value *gguf_find(const gguf_file *file, const char *key)
{
    gguf_value wanted = {.key = key};
    return bsearch(&wanted, file->values, file->value_count, sizeof wanted, compare_keys);
}

static bool has_element(const gguf_value *value, size_t index, unsigned type_mask)
{
    return value && index < value->count && (1U << value->type & type_mask);
}

static uint64_t element_bits(const gguf_value *value, size_t index)
{
    uint64_t bits = 0;
    size_t size = element_bytes[value->type];
    memcpy(&bits, value->data + index * size, size);
    return bits;
}

bool gguf_integer(const gguf_value *value, size_t index, int64_t *result)
{
    const unsigned signed_types = 1 << GGUF_I8 | 1 << GGUF_I16 | 1 << GGUF_I32 | 1 << GGUF_I64;
    const unsigned unsigned_types = 1 << GGUF_U8 | 1 << GGUF_U16 | 1 << GGUF_U32 | 1 << GGUF_U64;
    if (!has_element(value, index, signed_types | unsigned_types))
        return false;
    uint64_t bits = element_bits(value, index);
    if (1U << value->type & signed_types) {
        uint64_t sign = (uint64_t)1 << (8 * element_bytes[value->type] - 1);
        bits = (bits ^ sign) - sign;
    } else if (bits > INT64_MAX) {
        return false;
    }
    *result = (int64_t)bits;
    return true;
}

bool gguf_number(const gguf_value *value, size_t index, double *result)
{
    int64_t integer;
    if (gguf_integer(value, index, &integer))
        *result = (double)integer;
    else if (has_element(value, index, 1 << GGUF_F32))
        *result = float_from_bits((uint32_t)element_bits(value, index));
    else if (has_element(value, index, 1 << GGUF_F64))
        memcpy(result, value->data + index * sizeof *result, sizeof *result);
    else
        return false;
    return true;
}

bool gguf_bool(const gguf_value *value, size_t index, bool *result)
{
    if (!has_element(value, index, 1 << GGUF_BOOL))
        return false;
    *result = element_bits(value, index) != 0;
    return true;
}

bool gguf_text(const gguf_value *value, size_t index, slice *result)
{
    if (!has_element(value, index, 1 << GGUF_STRING))
        return false;
    *result = value->strings[index];
    return true;
}

/* ---- Reading one file ---- */

typedef struct {
    const file_map *map;
    size_t at;
    tensor_set *tensors;
    gguf_file *header_only; /* Or NULL. */
    uint64_t whole_bytes;   /* With that. */
    baton_error *error;
    bool has_early_q2_0;
} reader;

#define damaged(in, ...) error_set((in)->error, BATON_ERROR_MODEL, __VA_ARGS__)

static bool check_room(reader *in, uint64_t count, size_t item_bytes)
{
    return count <= (in->map->size - in->at) / item_bytes ||
           damaged(in, "ends inside its header, so it is cut off or damaged; download it again");
}

static bool read_bytes(reader *in, void *out, size_t size)
{
    if (!check_room(in, size, 1))
        return false;
    memcpy(out, in->map->bytes + in->at, size);
    in->at += size;
    return true;
}

static bool read_string(reader *in, slice *string)
{
    uint64_t length;
    if (!read_bytes(in, &length, sizeof length) || !check_room(in, length, 1))
        return false;
    *string = (slice){(const char *)in->map->bytes + in->at, length};
    in->at += length;
    return true;
}

static bool read_name(reader *in, const char **name)
{
    slice string;
    if (!read_string(in, &string))
        return false;
    if (string.length > MAX_NAME_BYTES || memchr(string.bytes, 0, string.length))
        return damaged(in, "is damaged: the name before byte %zu is not text", in->at);
    *name = arena_copy(&in->tensors->memory, string.bytes, string.length);
    return *name || error_no_memory(in->error);
}

static bool read_type(reader *in, gguf_value *value)
{
    uint32_t type;
    if (!read_bytes(in, &type, sizeof type))
        return false;
    if (type >= COUNT_OF(element_bytes))
        return damaged(in, "is damaged: key %s has the unknown type %u", value->key, type);
    value->type = type;
    return true;
}

static bool read_strings(reader *in, gguf_value *value)
{
    slice *strings = arena_alloc(&in->tensors->memory, value->count, sizeof *strings);
    if (!strings)
        return error_no_memory(in->error);
    value->strings = strings;
    for (size_t i = 0; i < value->count; i++)
        if (!read_string(in, &strings[i]))
            return false;
    return true;
}

/* Reads what follows a value's type. */
static bool read_elements(reader *in, gguf_value *value, int depth)
{
    uint64_t count = 1;
    value->is_array = value->type == GGUF_ARRAY;
    if (value->is_array && !(read_type(in, value) && read_bytes(in, &count, sizeof count)))
        return false;
    if (!check_room(in, count, element_bytes[value->type]))
        return false;
    value->count = count;
    value->data = in->map->bytes + in->at;
    if (value->type == GGUF_STRING)
        return read_strings(in, value);
    if (value->type != GGUF_ARRAY) {
        in->at += count * element_bytes[value->type];
        return true;
    }
    if (depth == MAX_NESTING)
        return damaged(in, "is damaged: key %s nests arrays too deeply", value->key);
    for (size_t i = 0; i < count; i++)
        if (!read_elements(in, &(gguf_value){.key = value->key, .type = GGUF_ARRAY}, depth + 1))
            return false;
    return true;
}

static bool read_values(reader *in, size_t count, gguf_file *file)
{
    gguf_value *values = arena_alloc(&in->tensors->memory, count, sizeof *values);
    if (!values)
        return error_no_memory(in->error);
    for (gguf_value *value = values; value < values + count; value++)
        if (!read_name(in, &value->key) || !read_type(in, value) || !read_elements(in, value, 0))
            return false;
    qsort(values, count, sizeof *values, compare_keys);
    for (size_t i = 1; i < count; i++)
        if (compare_keys(&values[i - 1], &values[i]) == 0)
            return damaged(in, "has two keys named %s", values[i].key);
    file->values = values;
    file->value_count = count;
    return true;
}

/* Gives the tensor's place as a range of the data section. */
static bool read_tensor(reader *in, tensor *item, uint64_t *start, uint64_t *end)
{
    *item = (tensor){.shape = {1, 1, 1, 1}};
    if (!read_name(in, &item->name) || !read_bytes(in, &item->dimension_count, sizeof(uint32_t)))
        return false;
    if (item->dimension_count > TENSOR_MAX_DIMENSIONS)
        return damaged(in, "tensor %s has %u dimensions", item->name, item->dimension_count);
    uint32_t type;
    if (!read_bytes(in, item->shape, item->dimension_count * sizeof(uint64_t)) ||
        !read_bytes(in, &type, sizeof type) || !read_bytes(in, start, sizeof *start))
        return false;
    if (!type_from_gguf(type, &item->type))
        return error_set(in->error, BATON_ERROR_UNSUPPORTED, "tensor %s has the unknown type %u",
                         item->name, type);
    if (!type_traits_of(item->type) && item->type != TYPE_I32) /* Tables of experts are I32. */
        return error_set(in->error, BATON_ERROR_UNSUPPORTED,
                         "tensor %s has type %s, which baton does not run; choose another "
                         "quantisation, such as Q4_K_M or Q8_0",
                         item->name, type_name(item->type));
    if (item->type == TYPE_Q2_0 && in->has_early_q2_0)
        item->type = TYPE_PQ2_0;
    uint64_t bytes;
    if (!tensor_measure(item, &bytes, in->error))
        return false;
    if (*start > UINT64_MAX / 4)
        return damaged(in, "tensor %s has an impossible offset", item->name);
    *end = *start + bytes;
    return true;
}

/* The first Bonsai files give Q2_0's number to blocks that are now PQ2_0's, and only the room that
 * their tensors have tells them apart. Files list tensors in the order of their data, so a tensor's
 * room ends where the next starts. A small one may fit both ways, and then goes with the others. */
static bool find_q2_0_layout(reader *in, size_t count, size_t alignment)
{
    size_t records_at = in->at;
    uint64_t early_end = 0, end = 0;
    bool is_early = false, is_usual = false;
    for (size_t i = 0; i <= count; i++) {
        tensor item = {0};
        uint64_t start = in->map->size - MIN(round_up(in->at, alignment), in->map->size);
        uint64_t next_end = 0;
        if (i < count && !read_tensor(in, &item, &start, &next_end))
            return false;
        bool fits_early = early_end <= start && start <= round_up(early_end, alignment);
        is_early |= fits_early && start < end;
        is_usual |= !fits_early && start >= end && end > 0 && i < count;
        end = item.type == TYPE_Q2_0 ? next_end : 0;
        early_end =
            end ? start + (end - start) / type_bytes(TYPE_Q2_0, 128) * type_bytes(TYPE_PQ2_0, 128)
                : 0;
    }
    in->at = records_at;
    in->has_early_q2_0 = is_early;
    return !is_early || !is_usual ||
           damaged(
               in,
               "is damaged: some of its Q2_0 tensors have blocks of 64 values, and some of 128");
}

/* The data starts after the last record, so the records are read twice: to find and check the
 * data's extent, then to keep them. */
static bool read_tensors(reader *in, size_t count, size_t alignment)
{
    tensor item;
    uint64_t start, end, data_bytes = 0;
    size_t records_at = in->at;
    for (size_t i = 0; i < count; i++) {
        if (!read_tensor(in, &item, &start, &end))
            return false;
        if (start % alignment != 0)
            return damaged(in, "is damaged: tensor %s is not aligned", item.name);
        data_bytes = MAX(data_bytes, end);
    }
    size_t data_at = round_up(in->at, alignment);
    uint64_t size = in->header_only ? in->whole_bytes : in->map->size;
    if (count && data_at + data_bytes > size)
        return tensor_file_cut_off(size, data_at + data_bytes, in->error);
    const uint8_t *data = in->map->bytes + MIN(data_at, in->map->size);
    if (in->header_only) {
        in->header_only->zero_bytes = data_bytes;
        if (!(data = in->header_only->zeros = pages_reserve(data_bytes)))
            return error_no_memory(in->error);
    }
    in->at = records_at;
    for (size_t i = 0; i < count; i++) {
        if (!read_tensor(in, &item, &start, &end))
            return false;
        item.data = data + start;
        if (!tensor_set_add(in->tensors, &item, in->error))
            return false;
    }
    return true;
}

static bool read_version(reader *in)
{
    if (memcmp(in->map->bytes, "GGUF", MIN(in->map->size, 4)) != 0)
        return damaged(in, "is not a GGUF file; give a .gguf file or a model's folder");
    uint32_t opening[2];
    if (!read_bytes(in, opening, sizeof opening))
        return false;
    uint32_t version = opening[1];
    if (version && version % (1U << 24) == 0)
        return error_set(in->error, BATON_ERROR_UNSUPPORTED,
                         "is a big-endian GGUF file; get the little-endian one");
    if (version != 2 && version != 3)
        return error_set(in->error,
                         version > UINT8_MAX ? BATON_ERROR_MODEL : BATON_ERROR_UNSUPPORTED,
                         "is GGUF version %u, and baton reads versions 2 and 3", version);
    return true;
}

static bool read_file(reader *in, gguf_file *metadata)
{
    uint64_t tensor_count, value_count;
    if (!read_version(in) || !read_bytes(in, &tensor_count, sizeof tensor_count) ||
        !read_bytes(in, &value_count, sizeof value_count))
        return false;
    if (tensor_count > MAX_ENTRIES || value_count > MAX_ENTRIES)
        return damaged(in, "is damaged: it claims %" PRIu64 " tensors and %" PRIu64 " keys",
                       tensor_count, value_count);
    if (!read_values(in, value_count, metadata))
        return false;
    int64_t alignment = DEFAULT_ALIGNMENT;
    gguf_integer(gguf_find(metadata, "general.alignment"), 0, &alignment);
    if (alignment < 1 || alignment > UINT32_MAX)
        return damaged(in, "is damaged: general.alignment is %" PRId64, alignment);
    return find_q2_0_layout(in, tensor_count, (size_t)alignment) &&
           read_tensors(in, tensor_count, (size_t)alignment);
}

/* Adds the file's tensors to `tensors`, and leaves its keys in `metadata`. */
static bool open_part(const char *path, tensor_set *tensors, gguf_file *metadata,
                      baton_error *error)
{
    reader in = {.map = tensor_set_map(tensors, path, error), .tensors = tensors, .error = error};
    return in.map && (read_file(&in, metadata) || error_context(error, "%s", path));
}

/* ---- Split files ---- */

static int64_t split_value(const gguf_file *part, const char *key, int64_t fallback)
{
    gguf_integer(gguf_find(part, key), 0, &fallback);
    return fallback;
}

/* `number` counts from 1, as file names do. */
static bool open_later_part(gguf_file *file, const char *path, int64_t number, int64_t count,
                            baton_error *error)
{
    if (!file_exists(path))
        return error_set(error, BATON_ERROR_IO,
                         "%s: is missing, and is part %" PRId64 " of %" PRId64 " of the model",
                         path, number, count);
    gguf_file part = {0};
    if (!open_part(path, &file->tensors, &part, error))
        return false;
    if (split_value(&part, "split.no", -1) != number - 1 ||
        split_value(&part, "split.count", -1) != count)
        return error_set(error, BATON_ERROR_MODEL,
                         "%s: does not hold part %" PRId64 " of %" PRId64 ", as its name says",
                         path, number, count);
    return true;
}

static bool open_later_parts(gguf_file *file, const char *path, baton_error *error)
{
    int64_t count = split_value(file, "split.count", 0);
    if (count <= 1)
        return true;
    char suffix[64];
    int stem = (int)strlen(path) - snprintf(suffix, sizeof suffix, PART_SUFFIX, (int64_t)1, count);
    if (split_value(file, "split.no", 0) != 0 || stem < 0 || strcmp(path + stem, suffix) != 0)
        return error_set(error, BATON_ERROR_MODEL,
                         "%s: is one of %" PRId64 " parts; give the first, named NAME%s", path,
                         count, suffix);
    for (int64_t number = 2; number <= count; number++) {
        const char *part =
            arena_printf(&file->tensors.memory, "%.*s" PART_SUFFIX, stem, path, number, count);
        if (!part)
            return error_no_memory(error);
        if (!open_later_part(file, part, number, count, error))
            return false;
    }
    int64_t found = (int64_t)file->tensors.count;
    int64_t expected = split_value(file, "split.tensors.count", found);
    return found == expected || error_set(error, BATON_ERROR_MODEL,
                                          "%s: its parts hold %" PRId64 " tensors, not %" PRId64
                                          "; download them all again",
                                          path, found, expected);
}

bool gguf_open(gguf_file *file, const char *path, baton_error *error)
{
    *file = (gguf_file){0};
    bool ok = open_part(path, &file->tensors, file, error) && open_later_parts(file, path, error) &&
              (tensor_set_seal(&file->tensors, error) || error_context(error, "%s", path));
    if (!ok)
        gguf_close(file);
    return ok;
}

bool gguf_open_header(gguf_file *file, const char *path, uint64_t whole_bytes, baton_error *error)
{
    *file = (gguf_file){0};
    reader in = {.map = tensor_set_map(&file->tensors, path, error),
                 .tensors = &file->tensors,
                 .header_only = file,
                 .whole_bytes = whole_bytes,
                 .error = error};
    bool ok = in.map && ((read_file(&in, file) && tensor_set_seal(&file->tensors, error)) ||
                         error_context(error, "%s", path));
    if (!ok)
        gguf_close(file);
    return ok;
}

void gguf_close(gguf_file *file)
{
    pages_free(file->zeros, file->zero_bytes);
    tensor_set_close(&file->tensors);
    *file = (gguf_file){0};
}

bool gguf_text_is(const gguf_value *value, size_t index, const char *text)
{
    slice found;
    return gguf_text(value, index, &found) && found.length == strlen(text) &&
           memcmp(found.bytes, text, found.length) == 0;
}
