/* Reading a weight's rows from its file into a buffer, without touching the mapping. */
#pragma once

#include "compute/parts/weight.h"

/* Where a weight's bytes are. Some of the ranges are empty. */
typedef struct {
    file_range ranges[STORED_PARTS];
} weight_extent;

weight_extent weight_locate(const weight *source);
/* Whether a few of its rows lie in about as many bytes of the file as all of them do. */
bool weight_is_scattered(const weight *source);

/* As the file_range functions of the same names. */
bool weight_request(const weight *source);
void weight_await(const weight *source);
void weight_evict(const weight *source);

/* `view` has the source's values. It points into the rest, so a copy must stay where it is. */
typedef struct {
    weight view;
    weight transposed;
    stored_matrix stored;
    tensor parts[STORED_PARTS];
} weight_copy;

size_t weight_copy_bytes(const weight *source);
/* `buffer` has room for weight_copy_bytes. False with errno set. */
bool weight_copy_read(weight_copy *copy, const weight *source, uint8_t *buffer);
