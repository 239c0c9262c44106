/* GGUF files, versions 2 and 3, whole or split. Opening checks every length and offset, so all
 * that an open file points to can be read. It owns those bytes, and never changes. */
#pragma once

#include "base/slice.h"
#include "format/tensor_set.h"

/* The values are the format's. */
typedef enum {
    GGUF_U8,
    GGUF_I8,
    GGUF_U16,
    GGUF_I16,
    GGUF_U32,
    GGUF_I32,
    GGUF_F32,
    GGUF_BOOL,
    GGUF_STRING,
    GGUF_ARRAY,
    GGUF_U64,
    GGUF_I64,
    GGUF_F64,
} gguf_type;

/* One metadata entry. A single value reads like an array of one. */
typedef struct {
    const char *key;
    gguf_type type; /* Of each element. Those of a nested array, GGUF_ARRAY, cannot be read. */
    bool is_array;
    size_t count;
    const uint8_t *data;  /* Numbers and booleans; read them with the functions below. */
    const slice *strings; /* NULL unless the type is GGUF_STRING. Need not be UTF-8. */
} gguf_value;

typedef struct {
    const gguf_value *values; /* The first part's, in order of key. */
    size_t value_count;
    tensor_set tensors; /* Every part's. */
    void *zeros;        /* The tensors' data, if only the header was opened. */
    size_t zero_bytes;
} gguf_file;

/* `path` is a whole file, or the first part of a split one. Errors name the file. After a failure
 * there is nothing to close. */
bool gguf_open(gguf_file *file, const char *path, baton_error *error);
/* The same of one part of `whole_bytes`, of which only the start may be there. Its tensors hold
 * zeros. */
bool gguf_open_header(gguf_file *file, const char *path, uint64_t whole_bytes, baton_error *error);
void gguf_close(gguf_file *file);
/* Before anything reads it: sets each value of a list of KEY=TYPE:VALUE, which may be NULL. */
bool gguf_override(gguf_file *file, const char *overrides, baton_error *error);

/* NULL when the key is absent. */
const gguf_value *gguf_find(const gguf_file *file, const char *key);

/* Each is false, leaving `*result` alone, if `value` is NULL, has no such element, or is of
 * another kind. So a default is the result's initial value. */
bool gguf_integer(const gguf_value *value, size_t index, int64_t *result);
bool gguf_number(const gguf_value *value, size_t index, double *result); /* Integers too. */
bool gguf_bool(const gguf_value *value, size_t index, bool *result);
bool gguf_text(const gguf_value *value, size_t index, slice *result);
/* Whether that element is this string. */
bool gguf_text_is(const gguf_value *value, size_t index, const char *text);
