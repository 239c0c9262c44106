/* The model families. To add one, write a file in families/ and list its row in family.c. */
#pragma once

#include "model/builder.h"

typedef struct {
    const char *name;
    names architecture; /* config.json's model_type, and GGUF's general.architecture. */
    /* JSON: what transformers' class takes for a key that config.json leaves out. */
    const char *config_defaults;
    void (*build)(builder *b);
} family;

extern const family llama_family, mistral_family, qwen2_family, qwen3_family;

/* Also gives a folder's settings their defaults. NULL, naming what baton runs, if there is none. */
const family *family_choose(source *files);
