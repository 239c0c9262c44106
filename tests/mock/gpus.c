/* A module that pretends to be ggml's, for the tests. Its devices compute with our own CPU backend,
 * so their logits are known to the bit, but their pages are scrambled and good for nothing else.
 *
 * $MOCK_GPUS names a JSON file, which is read anew by each process: {"devices": [{...}, ...]}.
 *
 *     name, kind ("discrete", "integrated", "software"), free    what it says of itself
 *     real        the bytes that it can really allocate, if fewer
 *     pages       the largest pool that it can address, if there is a limit
 *     lacks       the layers that it cannot run; -1 is the head
 *     experts     "none" if it cannot run any
 *     fault       "abort", "starve" (an abort for want of memory), "lose" (an error), "hang"
 *                 or "overflow" (a result that is not a number)...
 *     when        ...at "list", at "open", or in the step of this number...
 *     above       ...while it has more layers than this */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "backend/cost.h"
#include "backend/devices.h"
#include "backend/module.h"
#include "base/build_name.h"
#include "base/json_reader.h"
#include "base/numeric.h"

#define WORK_BYTES 100000
#define SCRAMBLE 0x55
#define TIMES_8(text) text text text text text text text text
#define SOURCE TIMES_8("/a/build/folder") "/mock.c"

typedef struct {
    backend base;
    backend *inner;
    json_object *settings;
    uint32_t layers;
    int steps;
    char description[64];
} mock_backend;

static json_object *devices;
static void (*log_sink)(log_level level, const char *line);

static int64_t number_of(const json_object *settings, const char *key)
{
    return json_object_get_int64(json_member(settings, key));
}

static bool says(const json_object *settings, const char *key, const char *value)
{
    const char *text = json_object_get_string(json_member(settings, key));
    return text && strcmp(text, value) == 0;
}

static json_object *device_find(const char *name)
{
    size_t i = 0;
    while (!says(json_object_array_get_idx(devices, i), "name", name))
        i++;
    return json_object_array_get_idx(devices, i);
}

static bool survives(const json_object *settings, const char *moment, uint32_t layers,
                     baton_error *error)
{
    if (!says(settings, "when", moment) || layers <= number_of(settings, "above"))
        return true;
    if (says(settings, "fault", "lose")) {
        log_sink(LOG_WARNING, "ggml: ErrorDeviceLost");
        return error_set(error, BATON_ERROR_INTERNAL, "mock: a step failed");
    }
    while (says(settings, "fault", "hang"))
        pause();
    for (int line = 0; line < 1000; line++)
        fputs("mock: a line of no interest, before the one that matters\n", stderr);
    if (says(settings, "fault", "starve")) { /* In the form that CUDA's errors have. */
        log_sink(LOG_WARNING, "ggml: mock error: out of memory");
        log_sink(LOG_WARNING, "ggml:   in multiply at " SOURCE ":1");
        log_sink(LOG_WARNING, "ggml:   multiply(" TIMES_8(TIMES_8("size, ")) "0)");
    }
    fputs(says(settings, "fault", "starve") ? SOURCE ":1: mock error\n"
                                            : "mock.c:2: MOCK_ASSERT(works) failed\n",
          stderr);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    abort();
}

/* ---- A backend ---- */

static bool run(backend *base, const step *work, const float *input, float *output,
                baton_error *error)
{
    mock_backend *self = (mock_backend *)base;
    char moment[16];
    snprintf(moment, sizeof moment, "%d", ++self->steps);
    bool overflows = says(self->settings, "fault", "overflow");
    if (!(overflows || survives(self->settings, moment, self->layers, error)) ||
        !self->inner->run(self->inner, work, input, output, error))
        return false;
    if (overflows && says(self->settings, "when", moment))
        output[0] = NAN;
    return true;
}

static bool run_head(backend *base, const step *origin, uint32_t rows, const float *input,
                     float *output, baton_error *error)
{
    backend *inner = ((mock_backend *)base)->inner;
    return inner->run_head(inner, origin, rows, input, output, error);
}

static void scramble(const backend *base, const page_transfer *item)
{
    for (size_t i = 0; i < base->page_bytes[item->group]; i++)
        ((uint8_t *)item->bytes)[i] ^= SCRAMBLE;
}

static void transfer_pages(backend *base, const page_transfer *list, size_t count)
{
    backend *inner = ((mock_backend *)base)->inner;
    for (const page_transfer *item = list; item < list + count; item++) {
        page_transfer plain = *item;
        plain.bytes = malloc(base->page_bytes[item->group] + 1);
        if (!plain.bytes)
            abort();
        if (item->import) {
            memcpy(plain.bytes, item->bytes, base->page_bytes[item->group]);
            scramble(base, &plain);
        }
        inner->transfer_pages(inner, &plain, 1);
        if (!item->import) {
            scramble(base, &plain);
            memcpy(item->bytes, plain.bytes, base->page_bytes[item->group]);
        }
        free(plain.bytes);
    }
}

static void discard_page(backend *base, uint32_t group, page_id page)
{
    backend *inner = ((mock_backend *)base)->inner;
    inner->discard_page(inner, group, page);
}

static void close_mock(backend *base)
{
    backend *inner = ((mock_backend *)base)->inner;
    inner->close(inner);
    if (base->cpu_experts)
        base->cpu_experts->close(base->cpu_experts);
    free(base);
}

/* ---- The module ---- */

static const char *version(void)
{
    return "mock";
}

static void start(void (*log)(log_level level, const char *line))
{
    log_sink = log;
    devices = json_member(json_read_object(getenv("MOCK_GPUS"), &(baton_error){0}), "devices");
}

static bool describe(size_t index, device_facts *facts)
{
    json_object *settings = json_object_array_get_idx(devices, index);
    if (!settings || !survives(settings, "list", 1, NULL))
        return false;
    *facts = (device_facts){.description = "a mock",
                            .kind = says(settings, "kind", "software")     ? DEVICE_SOFTWARE
                                    : says(settings, "kind", "integrated") ? DEVICE_INTEGRATED
                                                                           : DEVICE_DISCRETE,
                            .free_bytes = number_of(settings, "free"),
                            .total_bytes = number_of(settings, "free")};
    snprintf(facts->name, sizeof facts->name, "%s", json_member_string(settings, "name"));
    return true;
}

static bool assess(const char *name, const backend_options *options, device_needs *needs,
                   baton_error *error)
{
    json_object *lacks = json_member(device_find(name), "lacks");
    for (size_t i = 0; lacks && i < json_object_array_length(lacks); i++) {
        int64_t lack = json_object_get_int64(json_object_array_get_idx(lacks, i));
        if (lack < 0 ? backend_holds_head(options)
                     : lack >= options->first_layer && lack < options->end_layer)
            return error_set(error, BATON_ERROR_UNSUPPORTED, "%s lacks MOCK_OP", name);
    }
    int64_t most_pages = number_of(device_find(name), "pages");
    if (most_pages > 0 && options->limits.pages > most_pages)
        return error_set(error, BATON_ERROR_UNSUPPORTED, "%s has no buffer so large", name);
    backend_options all_left = *options;
    all_left.cpu_experts_end = options->end_layer;
    double left = cost_of_cpu_experts(options).file_bytes;
    if (says(device_find(name), "experts", "none") &&
        left < cost_of_cpu_experts(&all_left).file_bytes)
        return error_set(error, BATON_ERROR_UNSUPPORTED, "%s lacks MOCK_EXPERTS", name);
    tower_cost cost = {.file_bytes = -left};
    for (uint32_t i = options->first_layer; i < options->end_layer; i++) {
        cost_add_ops(&cost, options->tower->layers[i].ops);
        cost_add_ops(&cost, options->tower->layers[i].guess_ops);
        cost.file_bytes -= cost_of_repeats(options->tower, options->first_layer, i).file_bytes;
    }
    if (backend_holds_head(options))
        cost_add_ops(&cost, options->tower->head);
    *needs = (device_needs){.weight_bytes = (uint64_t)cost.file_bytes, .work_bytes = WORK_BYTES};
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        needs->page_bytes[pool] =
            tower_page_bytes(options->tower, options->first_layer, options->end_layer, pool,
                             options->key_type, options->value_type);
    return true;
}

static backend *open_mock(const char *name, const backend_options *options, baton_error *error)
{
    json_object *settings = device_find(name);
    uint32_t layers = options->end_layer - options->first_layer;
    device_needs needs;
    if (!assess(name, options, &needs, error) || !survives(settings, "open", layers, error))
        return NULL;
    uint64_t bytes = needs.weight_bytes + needs.work_bytes;
    for (pool_kind pool = 0; pool < POOL_COUNT; pool++)
        bytes += needs.page_bytes[pool] * limits_pages(options->limits, pool);
    if (bytes > (uint64_t)number_of(settings, json_member(settings, "real") ? "real" : "free")) {
        error_fill(error, BATON_ERROR_MEMORY, NULL, "mock: cannot allocate a buffer");
        return NULL;
    }
    backend *inner = backend_open("cpu", options, error);
    mock_backend *self = inner ? malloc(sizeof *self) : NULL;
    if (!self)
        return NULL;
    *self = (mock_backend){.base = {.description = self->description,
                                    .arithmetic = self->description,
                                    .weight_bytes = needs.weight_bytes,
                                    .run = run,
                                    .run_head = run_head,
                                    .transfer_pages = transfer_pages,
                                    .discard_page = discard_page,
                                    .close = close_mock},
                           .inner = inner,
                           .settings = settings,
                           .layers = layers};
    memcpy(self->base.page_bytes, inner->page_bytes, sizeof inner->page_bytes);
    snprintf(self->description, sizeof self->description, "%s (mock)", name);
    return &self->base;
}

BATON_API const backend_module baton_ggml_module = {.build = build_name,
                                                    .version = version,
                                                    .start = start,
                                                    .describe = describe,
                                                    .assess = assess,
                                                    .open = open_mock};
