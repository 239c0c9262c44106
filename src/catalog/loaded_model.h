/* A loaded model, with all that the routes need of it. It never changes while it is open. */
#pragma once

#include "base/digest.h"
#include "catalog/model_list.h"
#include "catalog/server_options.h"
#include "chat/infill.h"

typedef struct {
    chat_model model; /* Its engine belongs to this. */
    infill_markers infill;
    int64_t seed;             /* Of requests that name none, or negative. */
    baton_sampling sampling;  /* The defaults, with the operator's own. */
    sampling_defaults chosen; /* The operator's, for what is no number. */
    int64_t max_tokens;       /* Likewise; -1 is no limit. */
    const baton_stop *stops;
    size_t stop_count;
    baton_adapter_use adapters[BATON_MAX_MIXED_ADAPTERS]; /* Those that apply from the start. */
    size_t adapter_count;
    const char *model_name;
    int64_t loaded_at; /* Unix time. */
    digest defaults;   /* These two are for system_fingerprint.c. */
    bool is_dated;     /* Its template shows today's date. */
} loaded_model;

/* Logs what was loaded. A chat template that does not parse is only a warning, and a 400 for chat
 * requests. */
bool loaded_model_open(loaded_model *loaded, const listed_model *source,
                       const server_options *options, baton_error *error);
void loaded_model_close(loaded_model *loaded);
/* A request with the defaults. */
void loaded_model_init_request(const loaded_model *loaded, chat_request *request);
