/* Element types: their names and sizes, and turning them into floats and back. They are listed in
 * type_list.h. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "format/type_list.h"

#define TYPE_ITEM(name, id, ...) TYPE_##name = (id),
#define REFUSED_ITEM(name, id) TYPE_##name = (id),
typedef enum {
    TENSOR_TYPES(TYPE_ITEM, TYPE_ITEM, TYPE_ITEM, TYPE_ITEM, REFUSED_ITEM)
} tensor_type;
#undef TYPE_ITEM
#undef REFUSED_ITEM

/* One more than the highest id of a type that baton runs: a union is as large as its largest. */
#define TYPE_ROOM(name, id, ...) char room_for_##name[(id) + 1];
enum {
    TYPE_LIMIT = sizeof(union {TENSOR_TYPES(TYPE_ROOM, TYPE_ROOM, TYPE_ROOM, NO_ROW, NO_ROW)})
};
#undef TYPE_ROOM

/* A whole number of blocks of every type. */
#define BLOCK_MAX_VALUES 256

typedef struct block_parts block_parts;

typedef struct {
    const char *name;
    uint32_t block_values;
    uint32_t block_bytes;
    /* A float type has the first of these, and a block type the second. */
    void (*decode)(const uint8_t *bytes, float *values, size_t count);
    void (*split)(const uint8_t *block, block_parts *parts);
    void (*encode)(const float *values, uint8_t *block); /* NULL if we only read it. */
} type_traits;

/* NULL for a type that baton does not run. */
const type_traits *type_traits_of(tensor_type type);
const char *type_name(tensor_type type);
/* A type as a file gives it. It may be one that baton does not run; one from safetensors has a size
 * even so. False if there is none. */
bool type_from_gguf(uint32_t id, tensor_type *type);
bool type_from_safetensors(const char *dtype, tensor_type *type);

/* The bytes in `count` values, a whole number of blocks. */
size_t type_bytes(tensor_type type, size_t count);
/* `count` is a whole number of blocks, and the bytes need not be aligned. */
void type_decode(tensor_type type, const void *bytes, float *values, size_t count);
void type_encode(tensor_type type, const float *values, void *bytes, size_t count);
