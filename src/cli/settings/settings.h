/* What the command line and the environment say. */
#pragma once

#include <string.h>

#include "base/arena.h"
#include "base/log.h"
#include "base/text_list.h"
#include "bench/workloads.h"
#include "server/server.h"

#define DEFAULT_MODEL "ibm-granite/granite-4.0-350m"

/* Which commands take a flag. */
typedef enum {
    FOR_SERVE = 1 << 0,
    FOR_PULL = 1 << 1,
    FOR_BENCH = 1 << 2,
    FOR_CONNECT = 1 << 3,
    FOR_PLAN = 1 << 4,
    FOR_RUN = 1 << 5,
    FOR_INSPECT = 1 << 6,
    FOR_LIST = 1 << 7,
    FOR_REMOVE = 1 << 8,
    FOR_OTHERS = 1 << 9,
    FOR_CHATS = FOR_SERVE | FOR_RUN,
    FOR_RUNNERS = FOR_CHATS | FOR_BENCH,                /* Those that open an engine. */
    FOR_ENGINES = FOR_RUNNERS | FOR_PLAN | FOR_INSPECT, /* Those that size one. */
    FOR_MODELS = FOR_ENGINES | FOR_PULL,
    FOR_ALL = (FOR_OTHERS << 1) - 1,
} flag_audience;

/* Its strings point into the arguments, the environment or `memory`. */
typedef struct {
    arena memory;
    const char **words; /* What came without a flag, after any models that came with one. */
    size_t word_count;
    size_t flagged_words;
    const char *model;    /* The first word, or else the default model. */
    buffer ignored;       /* Other servers' flags that were given, and mean nothing here. */
    uint32_t spaced_keys; /* Those that followed the first of --api-key. */
    bool has_idle_nodes;  /* It is in a Slurm allocation, and says nothing of the other nodes. */

    const char *hub_file;
    const char *revision;
    bool offline;
    bool no_projector;
    bool also_embeds;
    bool adapters_start_off;
    const char *alias;
    const char *tags;
    const char *chat_template_file;
    const char *chat_template; /* What such a file would hold. It counts only without one. */
    const char *models_folder;
    uint32_t max_memory_mib;
    baton_options engine;
    server_options http;
    bench_options bench;
    const char *system_message;
    const char *system_file;
    const char *prompt;
    const char *prompt_file;
    const char *image_path;
    uint32_t max_tokens;
    uint32_t batch_size;
    text_list overrides;
    text_list adapter_words;
    const listed_adapter *adapters; /* What those say, beside the engine's paths. */
    text_list stops;
    text_list dry_breakers;
    text_list biases;
    const char *sampler_names;
    const char *sampler_letters;
    bool no_escape;
    const char *grammar;
    const char *grammar_file;
    const char *schema;
    const char *schema_file;
    const char *reasoning_effort;
    bool no_disk_cache;
    bool list_devices;
    bool all_revisions;
    bool measure;
    bool json;
    bool names_only;
    log_format log_format;
    log_level log_level;
    const char *log_file;
    bool verbose;
    bool help;
    bool version;
} cli_settings;

void settings_init(cli_settings *settings);
/* Once all flags are in: works out what follows from them. */
bool settings_settle(cli_settings *settings, baton_error *error);
void settings_free(cli_settings *settings);
