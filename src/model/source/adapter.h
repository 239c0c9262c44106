/* A LoRA adapter's files, read alike whether they are a PEFT folder or a GGUF file. It knows
 * nothing of the model that it is for. Owned by that model. */
#pragma once

#include "base/digest.h"
#include "compute/parts/low_rank.h"
#include "format/gguf.h"

/* What the file has for one weight of the model. */
typedef struct {
    const char *module; /* "model.layers.0.mlp.up_proj", or "blk.0.ffn_up". */
    term_role role;
    low_rank term;      /* Or else... */
    const tensor *copy; /* ...the weight itself, which PEFT saves beside an embedding's term. */
    bool is_zero;       /* The term was never trained. */
    bool is_used;       /* For the builder. */
} adapter_entry;

typedef struct {
    const char *path; /* Absolute. */
    bool is_gguf;
    const char *base; /* A GGUF file's architecture, or the model that a folder names; or NULL. */
    adapter_entry *entries; /* In order of adapter_key. */
    uint32_t entry_count;
    digest content; /* Of all its files. */
    const tensor_set *tensors;

    gguf_file gguf;
    tensor_set safetensors;
    arena memory;
} adapter_file;

/* Refuses by name whatever is more than low-rank terms, and numbers that are not finite. Errors
 * name the path. It must not move afterwards. Close it whether or not this succeeds. */
bool adapter_open(adapter_file *adapter, const char *path, baton_error *error);
void adapter_close(adapter_file *adapter);

/* A module's name without the wrappers in front, which depend on the class that it was trained in.
 */
const char *adapter_key(const char *module);
/* The entries for a module lie together. Gives the first, and their number. */
adapter_entry *adapter_find(const adapter_file *adapter, const char *module, uint32_t *count);
