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

#define FAMILY(name) extern const family name##_family;
#include "model/families/list.h"
#undef FAMILY
