/* The Mamba-2 block, for the families that mix it with attention. */
#pragma once

#include "model/builder/decoder.h"

/* What a family's config.json calls each setting. */
typedef struct {
    const char *heads;
    const char *head_size;
    const char *groups;
    const char *state_size;
    const char *taps;
    const char *convolution_bias;
    const char *projection_bias;
    const char *activation;
} mamba_keys;

/* All that a model's blocks have in common. */
typedef struct {
    scan_op scan;
    uint32_t taps;
    bool convolution_bias;
    bool projection_bias;
} mamba_block;

/* Its norm gets the epsilon that the decoder has now. */
mamba_block mamba_read(const decoder *d, const mamba_keys *keys);
/* For a model with no such block, to which the converter may still have given the settings. */
void mamba_skip_settings(source *files);
/* From this norm of the stream back to the stream. A folder's tensors lie under `module`. */
void mamba_emit(const decoder *d, const mamba_block *block, const char *module, row_norm norm);
