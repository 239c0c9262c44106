/* What the operator decides for a server and all its models. */
#pragma once

#include "base/sampling_settings.h"
#include "chat/options.h"

/* What a request gets unless it says otherwise. NAN leaves a number to the model. */
typedef struct {
    double numbers[SAMPLING_NUMBER_COUNT];
    double seed; /* Negative: each request draws its own. */
    bool ignore_eos;
    bool has_order;
    sampler_order order;
    const char *const *dry_breakers; /* NULL is the usual ones. */
    size_t dry_breaker_count;
    const baton_bias *biases;
    size_t bias_count;
} sampling_defaults;

#define EMBEDDING_MAX_NORM 64

/* For the routes of OpenAI and llama-server. The other protocols have defaults of their own. */
typedef struct {
    bool cuts;   /* An input that is too long is cut, rather than refused. */
    double norm; /* llama-server's `embd_normalize`. NAN leaves it to the route. */
} embedding_defaults;

typedef struct {
    const char *host;        /* Names, or IPv4 or IPv6 addresses, with commas between. */
    uint32_t port;           /* 0 takes any free port. */
    const char *extra_ports; /* More of them, with commas between, or NULL. */
    const char *path_prefix; /* What every path starts with, such as "/llm", or "". */
    bool no_page;
    bool no_slots;
    const char *slot_folder; /* For /slots/{id}, which is off when it is NULL. */
    bool llama_metrics;      /* /metrics has llama-server's names too. */
    bool verbose;            /* A chat's reply shows its prompt, unless it asks not to. */

    /* Each may be NULL. Lists have commas, and hosts and origins may hold '*'. */
    const char *api_keys;
    const char *api_key_file; /* A key a line. */
    const char *admin_keys;
    const char *admin_key_file;
    const char *allowed_hosts;
    const char *allowed_origins;
    const char *tls_certificate_file;
    const char *tls_key_file;

    uint32_t max_connections;
    uint32_t max_body_mib;
    uint32_t request_memory_mib; /* See memory_budget.h. */
    double client_timeout_s;     /* How long a client may stay silent, or not read. Above 0. */
    double header_timeout_s;     /* How long a request's headers may take to arrive. Above 0. */
    double body_timeout_s;       /* The same for its body. */
    double header_wait_s;        /* How long a reply's status may be held back; then heartbeats. */
    double heartbeat_s;          /* The silence after which a heartbeat is sent. 0 sends none. */
    double grace_s;              /* How long running requests get to finish in server_stop. */
    double idle_unload_s;        /* 0 keeps a model until its room is needed. */
    double idle_sleep_s;         /* Likewise, but only its engine sleeps. */
    bool log_prompts;
    int64_t max_tokens;      /* For a request that sets no limit. -1 leaves it to the model. */
    const baton_stop *stops; /* For one that gives none. */
    size_t stop_count;
    sampling_defaults sampling;
    embedding_defaults embedding;
    chat_options chat;
} server_options;

/* Loopback, port 8080, and the limits that docs/api.md states. */
void server_options_init(server_options *options);
