/* Finding a model by its name on the Hugging Face Hub, in the cache that huggingface_hub uses.
 * Progress and warnings go to standard error. */
#pragma once

#include <limits.h>

#include "base/error.h"

typedef struct {
    char path[PATH_MAX]; /* A GGUF file, the first of its parts, or a folder of safetensors. */
    char name[200];      /* "owner/repo" */
    baton_quant quant;   /* How to load safetensors. */
    char projector_path[PATH_MAX]; /* The mmproj file that came with it, or empty. */
} hub_model;

/* By baton_quant, and then NULL. */
extern const char *const hub_quant_names[];

/* True for "owner/repo[:quant]". */
bool hub_is_well_formed(const char *text);
/* The same, unless that is, or looks like, a file or folder here. */
bool hub_is_name(const char *text);

typedef enum {
    HUB_CACHED,  /* It never uses the network. */
    HUB_MISSING, /* It does only when the cache lacks some of the model. */
    HUB_NEWEST,
} hub_reach;

/* `quant` applies when the name gives none. */
bool hub_fetch(const char *name, baton_quant quant, hub_reach reach, hub_model *found,
               baton_error *error);
