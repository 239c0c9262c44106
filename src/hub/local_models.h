/* The models that are on this machine, whoever downloaded them. Start from {0}. */
#pragma once

#include <limits.h>

#include "base/error.h"

typedef struct {
    char name[320]; /* As `baton serve` takes it. */
    const char *store;
    uint64_t bytes;
    int64_t modified_at; /* Unix time. */
    bool unsupported;    /* Its configuration shows that baton cannot run it. */
    bool incomplete;     /* Some of its weights have yet to be downloaded. */
    char file[NAME_MAX]; /* In the Hugging Face cache: its first GGUF file, or empty. */
} local_model;

typedef struct {
    local_model *items;
    size_t count;
    size_t capacity;
} local_models;

bool local_models_add(local_models *models, const local_model *item, baton_error *error);
void local_models_sort(local_models *models);
void local_models_free(local_models *models);
