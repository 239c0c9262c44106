/* The model families. docs/architecture.md says how to add one. */
#pragma once

#include "model/builder/builder.h"

#define FAMILY_MAX_OTHER_TYPES 3

typedef struct {
    const char *name;
    names architecture; /* config.json's model_type, and GGUF's general.architecture. */
    /* JSON: what transformers' class takes for a key that config.json leaves out. */
    const char *config_defaults;
    void (*build)(builder *b);
    const char *gguf_defaults;                             /* Likewise, or NULL. */
    const char *other_model_types[FAMILY_MAX_OTHER_TYPES]; /* Such as that of its text alone. */
} family;

extern const family llama_family, mistral_family, qwen2_family, qwen3_family;
extern const family mixtral_family, qwen3_moe_family, gpt_oss_family;
extern const family gemma2_family, gemma3_family, gemma4_family, gemma4_unified_family;
extern const family phi3_family, gpt2_family;
extern const family qwen35_family, qwen35_moe_family, smolvlm_family;
extern const family bert_family, roberta_family, t5_family;

/* Also gives the settings their defaults. NULL, naming what baton runs, if there is none. */
const family *family_choose(source *files);
