/* The LoRA adapters that a model is served with, and which of them a request gets unless it lists
 * its own. They are in the order of the paths in the model's options, so a place is an id. */
#pragma once

#include "base/error.h"

typedef struct {
    const char
        *name; /* A request picks it by this as its model. NULL makes it part of the model. */
    const char *label; /* What clients see of where it came from. */
    float scale;
    bool starts_off; /* It has no name, and still applies only when it is asked for. */
} listed_adapter;

typedef struct {
    const listed_adapter *items;
    size_t count;
} adapter_list;

/* A scale for each id. */
typedef struct {
    float of[BATON_MAX_ADAPTERS];
} adapter_scales;

/* Those of a request that names no adapter, as the server starts. */
adapter_scales adapter_list_scales(adapter_list adapters);
/* As model_names_match compares names. NULL when there is none, or `name` is NULL. */
const listed_adapter *adapter_list_find(adapter_list adapters, const char *name);
/* Refuses scales that no request could run with. */
bool adapter_scales_check(const adapter_scales *scales, baton_error *error);
/* Lists those that are not 0, of checked scales, and returns their number. */
size_t adapter_scales_list(const adapter_scales *scales,
                           baton_adapter_use uses[BATON_MAX_MIXED_ADAPTERS]);
