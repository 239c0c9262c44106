/* The optional module that runs towers on ggml's devices, and how it is loaded. Only the module
 * links ggml, which aborts on many errors: a server calls it in a process that may die. */
#pragma once

#include "base/log.h"
#include "compute/backend.h"

#define MODULE_FILE "baton-ggml.so"
#define MODULE_CPU_DEVICE "ggml-cpu"

typedef enum {
    DEVICE_DISCRETE,   /* A GPU with memory of its own. */
    DEVICE_INTEGRATED, /* A GPU that shares the host's. */
    DEVICE_SOFTWARE,   /* A GPU's interface, run on the CPU. */
    DEVICE_CPU,
} device_kind;

typedef struct {
    char name[32]; /* "Vulkan0", "CUDA1" or MODULE_CPU_DEVICE. Any case matches. */
    char description[128];
    device_kind kind;
    uint64_t free_bytes;
    uint64_t total_bytes;
} device_facts;

/* Bytes of the device's memory. Embedding tables stay in their files, and take none. */
typedef struct {
    uint64_t weight_bytes;
    uint64_t page_bytes[POOL_COUNT]; /* For each page of the pool, with its journal. */
    uint64_t work_bytes;             /* All else, for the largest step within the limits. */
} device_needs;

/* What a backend has asked of its device since it opened. */
typedef struct {
    uint64_t steps;
    uint64_t graphs;    /* Those built. */
    uint64_t nodes;     /* Those run that are not views, before the device fuses any. */
    uint64_t transfers; /* Of inputs, results and pages. */
} device_tally;

typedef struct {
    const char *build;            /* Its `build_name`. This stays the first field. */
    const char *(*version)(void); /* ggml's. */

    /* Finds the devices. It is called once, before the rest, and `log` gets ggml's messages. */
    void (*start)(void (*log)(log_level level, const char *line));
    /* False past the last device. */
    bool (*describe)(size_t index, device_facts *facts);
    /* Whether the device can run all that a backend with these options would, and what that
     * needs. Otherwise the error names what it lacks. It reads no weights, and takes none of the
     * device's memory. The range may be any one layer, or empty, to ask about the head alone. */
    bool (*assess)(const char *device, const backend_options *options, device_needs *needs,
                   baton_error *error);
    backend *(*open)(const char *device, const backend_options *options, baton_error *error);
    device_tally (*tally)(const backend *opened);
} backend_module;

/* The one symbol that the module exports. */
#define MODULE_ENTRY "baton_ggml_module"

/* Loads and starts it, once for all threads. It is the file that $BATON_GGML_MODULE names, or else
 * the one beside this program or library, or in the folder where it is installed. NULL, with the
 * reason, if there is none that loads and is of this build. */
const backend_module *module_load(baton_error *error);
/* Whether there is a file for `module_load` to try. It loads nothing. */
bool module_is_present(void);
