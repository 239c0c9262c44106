/* Finding a model by its name on the Hugging Face Hub, in the cache that huggingface_hub uses.
 * Progress and warnings go to standard error. */
#pragma once

#include <limits.h>

#include "base/error.h"

typedef struct {
    char path[PATH_MAX]; /* A GGUF file, the first of its parts, or a folder of safetensors. */
    char name[200];      /* "owner/repo" */
    baton_quant quant;   /* How to load safetensors. */
} hub_model;

/* By baton_quant, and then NULL. */
extern const char *const hub_quant_names[];

/* True for "owner/repo[:quant]", unless that is, or looks like, a file or folder here. */
bool hub_is_name(const char *text);

/* Downloads whatever the cache lacks of a model. With all of it there the network is not used,
 * unless `update` asks for the newest revision. `quant` applies when the name gives none. */
bool hub_fetch(const char *name, baton_quant quant, bool update, hub_model *found,
               baton_error *error);
