/* What every fuzz target includes. A target states its properties with `require`. */
#pragma once

#include <stdlib.h>

#include "base/buffer.h"
#include "base/numeric.h"
#include "support/testing.h"

/* Each target defines these two. */
void target_open(void);
void target_run(const char *bytes, size_t length);

/* libFuzzer's own mutator, and the hook with which a target may replace it. */
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t length, size_t capacity);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t capacity, unsigned seed);

typedef struct {
    char text[4096];
} path_text;

/* Of a file that seeds/ wrote. */
path_text data_path(const char *name);
/* Of a file in this process's own folder, which is emptied before each input. */
path_text scratch_path(const char *name);
void scratch_empty(void);
/* Writes a file there, with its folders, and pads it with weights. False if the name cannot be one.
 */
bool scratch_write(const char *name, const void *bytes, size_t length, size_t padding);

/* The same input always draws the same numbers. */
random_source random_for(const char *bytes, size_t length);
bool is_utf8(const char *bytes, size_t length);
/* By the standard, so also if it is past the reader's own limits on keys and depth. */
bool is_json(const char *bytes, size_t length);
/* A refusal says why, and blames the input. */
void require_refusal(const baton_error *error);
