/* Finding a model by its name on the Hugging Face Hub, in the cache that huggingface_hub uses.
 * Progress and warnings go to standard error. */
#pragma once

#include <limits.h>

#include "base/error.h"
#include "hub/name.h"

typedef struct {
    char path[PATH_MAX]; /* A GGUF file, the first of its parts, or a folder of safetensors. */
    char name[200];      /* "owner/repo" */
    baton_quant quant;   /* How to load safetensors. */
    char projector_path[PATH_MAX]; /* The mmproj file that came with it, or empty. */
} hub_model;

/* By baton_quant, and then NULL. */
extern const char *const hub_quant_names[];

typedef enum {
    HUB_CACHED,  /* It never uses the network. */
    HUB_MISSING, /* It does only when the cache lacks some of the model. */
    HUB_NEWEST,
} hub_fetch_mode;

typedef enum {
    HUB_MODEL, /* With its projector, if it has one. */
    HUB_WEIGHTS,
    HUB_PROJECTOR,
    HUB_ADAPTER,
} hub_part;

typedef struct {
    hub_part part;
    baton_quant quant; /* It applies when the name gives none. */
    hub_fetch_mode mode;
    bool offline;    /* As HF_HUB_OFFLINE. */
    bool is_altered; /* Flags will change its settings, so its header cannot tell if it runs. */
} hub_fetch_options;

/* `name` is in a form of name.h's. */
bool hub_fetch(const char *name, const hub_fetch_options *fetching, hub_model *found,
               baton_error *error);
