/* Which of the server's models a request goes to. */
#pragma once

#include "server/http/exchange.h"

/* What a route needs. The first four take a model with that purpose. */
typedef enum {
    NEEDS_GENERATOR = BATON_PURPOSE_GENERATE,
    NEEDS_EMBEDDER = BATON_PURPOSE_EMBED,
    NEEDS_RERANKER = BATON_PURPOSE_RERANK,
    NEEDS_TRANSCRIBER = BATON_PURPOSE_TRANSCRIBE,
    NEEDS_ANY_MODEL,
    NEEDS_FACTS,   /* Of any model. It loads one, but wakes none and keeps none awake. */
    NEEDS_A_LOOK,  /* At any model that is loaded. It loads none, and keeps none loaded. */
    NEEDS_A_NAME,  /* Of any model. It leaves the exchange with no `loaded`. */
    NEEDS_CATALOG, /* Only that the server is ready. */
    NEEDS_NOTHING,
} route_need;

/* Sets the exchange's `entry` and `loaded`, from the name in its body or its URL. Any name reaches
 * a server's only model, and no name reaches the first that suits the route. */
bool model_choose(exchange *call, route_need need);
/* Refuses a prompt or input of token ids that comes under the name of one of OpenAI's models. */
bool model_allows_ids(const exchange *call, field ids);
/* Also refuses them under any name that is not the chosen model's. */
bool model_owns_ids(const exchange *call, field ids);
/* The model of exactly this name, which may set the exchange's `adapter`; or else NULL and a 404
 * that lists the names. */
catalog_entry *model_by_name(exchange *call, const char *name);

/* Goes through all that a request can name: each model, and then its adapters that have names.
 * Start with only `models` set. */
typedef struct {
    catalog *models;
    catalog_entry *entry;
    const char *name; /* The entry's own pointer, unless it is an adapter's. */
    size_t next_entry;
    size_t next_adapter;
} model_walk;

bool model_walk_next(model_walk *walk);

const char *model_purpose_name(baton_purpose purpose);
