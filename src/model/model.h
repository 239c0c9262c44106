/* Opening a model from its files. */
#pragma once

#include "model/builder/description.h"

#define MODEL_OVERRIDE_BYTES 1024      /* With their NUL. */
#define MODEL_ADAPTER_PATH_BYTES 16384 /* Of all of them, made absolute, with their NULs. */

typedef struct {
    const char *path; /* A GGUF file, a Hugging Face folder, or a safetensors file in one. */
    baton_quant quant;
    const char *chat_template; /* Replaces both of the model's own, or is NULL. */
    bool mtp; /* If it has a multi-token prediction head, that becomes the tower's last layer. */
    baton_pooling pooling;
    const char *overrides; /* As gguf_override takes them. */
    const char *const *adapter_paths;
    uint32_t adapter_count; /* At most BATON_MAX_ADAPTERS. */
} model_options;

/* NULL on failure, with an error that names the file and the cause. */
model *model_open(const model_options *options, baton_error *error);
/* Refuses, from its config.json alone, a folder whose weights are not worth downloading. */
bool model_check_folder(const char *path, baton_error *error);

typedef enum {
    HEADER_INCOMPLETE, /* Or damaged. */
    HEADER_ACCEPTED,
    HEADER_REFUSED,
} header_verdict;

/* Judges, from its start alone, a GGUF file that is arriving at `path`. A refusal is what
 * model_open would give for the whole, with `name` for the file. */
header_verdict model_check_header(const char *path, uint64_t whole_bytes, const char *name,
                                  baton_error *error);
/* As mapped_files_check, for its adapters too. */
bool model_check_files(const model *self, baton_error *error);
/* Close its backends first. NULL is allowed. */
void model_close(model *self);
