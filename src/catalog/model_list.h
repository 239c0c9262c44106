/* The models that a server offers: their names, their options, and their shares of a memory cap.
 * Start from {0}, add the models, and then settle it. */
#pragma once

#include "base/numeric.h"
#include "base/text_list.h"
#include "catalog/adapter_list.h"
#include "hub/modelfile.h"

typedef struct {
    const char *name;   /* NULL takes the model's own. */
    const char *origin; /* How the operator named it, such as on the Hub. May be NULL. */
    text_list aliases;  /* Names that it answers to as well. */
    text_list tags;
    baton_options options;
    adapter_list adapters;
    modelfile modelfile; /* Defaults that come before the model's own. */
    bool optional;       /* If it cannot be served, it is left out with a warning. */
    bool is_twin;        /* See model_list_add_embedder. */
    baton_info *info;    /* Set by model_list_settle... */
    bool on_gpus;        /* ...as is this: the cap is the GPUs', and it runs there. */
} listed_model;

typedef struct {
    listed_model *items;
    size_t count;
    size_t capacity;
    size_t offered;     /* With those that are left out. */
    uint64_t cap_bytes; /* 0, for none, until it is settled. */
    uint64_t gpu_bytes; /* What the models may take of the GPUs; 0 if they run on none. */
    /* Where the cap is the GPUs': one on the experts that are kept off them. Otherwise 0. */
    uint64_t host_cap_bytes;
} model_list;

/* Its strings must outlive the list. */
bool model_list_add(model_list *models, const listed_model *item, baton_error *error);
/* Reads what each model is, and sizes the pools that their options leave open. A `cap_mib` of 0
 * goes by the available memory, or by the GPUs'. One model that stays loaded needs none of this. */
bool model_list_settle(model_list *models, uint32_t cap_mib, baton_error *error);
/* Last of all. If the first model generates, it gets a twin that gives each token's vector. That
 * has no name of its own, and runs on the CPU from the mapped files, so it takes little room. */
bool model_list_add_embedder(model_list *models, baton_error *error);
void model_list_free(model_list *models);
/* In any letter case, and with or without Ollama's ":latest". */
bool model_names_match(const char *first, const char *second);
bool listed_model_has_alias(const listed_model *item, const char *name);
/* How well `name` fits where it came from: 0 not at all, 1 with a quant or revision left out, and
 * 2 wholly. */
unsigned listed_model_match_origin(const listed_model *item, const char *name);

/* With its pool full. */
static inline uint64_t listed_model_bytes(const listed_model *item)
{
    return item->info ? item->info->weight_bytes + item->info->kv_bytes : 0;
}

/* What counts against `host_cap_bytes`. */
static inline uint64_t listed_model_host_bytes(const listed_model *item)
{
    return item->on_gpus ? item->info->cpu_expert_bytes : 0;
}

/* What counts against `cap_bytes`. A GPU may hold experts that the host would have to stream. */
static inline uint64_t listed_model_capped_bytes(const listed_model *item)
{
    const baton_info *info = item->info;
    if (!item->on_gpus)
        return listed_model_bytes(item);
    uint64_t weights = info->experts_streamed ? info->whole_weight_bytes : info->weight_bytes;
    return weights - MIN(info->cpu_expert_bytes, weights) + info->kv_bytes;
}
