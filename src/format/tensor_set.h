/* The tensors of one model by name, and the mapped files that hold them. Each file format's
 * reader fills one. Start from {0}; it never changes once sealed. */
#pragma once

#include "base/arena.h"
#include "base/os/file_map.h"
#include "format/tensor.h"

typedef struct mapped_file {
    struct mapped_file *next;
    file_map map;
    const char *path;
} mapped_file;

/* False, naming it, once one of the files is no longer intact. What was computed from them since
 * the last success is then worthless. */
bool mapped_files_check(const mapped_file *files, baton_error *error);

typedef struct {
    tensor *items; /* In order of name, once sealed. */
    size_t count;
    size_t capacity;
    mapped_file *files;
    arena memory; /* Names, and whatever else a reader keeps. */
} tensor_set;

/* Maps a file until the set is closed. Refuses, by what it is, one that is empty or that people
 * commonly mistake for a model. */
const file_map *tensor_set_map(tensor_set *set, const char *path, baton_error *error);
/* Copies the record, but not its name. */
bool tensor_set_add(tensor_set *set, const tensor *item, baton_error *error);
/* Refuses a name that was added twice. */
bool tensor_set_seal(tensor_set *set, baton_error *error);
/* NULL when there is none. */
const tensor *tensor_set_find(const tensor_set *set, const char *name);
void tensor_set_close(tensor_set *set);

/* The size that a record's type and shape claim. False if no file could be so large, or if a row
 * is not a whole number of blocks. */
bool tensor_measure(const tensor *item, uint64_t *bytes, baton_error *error);
/* Reports a file of `size` bytes whose tensors need `needed`. Always false. */
bool tensor_file_cut_off(uint64_t size, uint64_t needed, baton_error *error);
