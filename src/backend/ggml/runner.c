#include "backend/ggml/runner.h"

#include <stdlib.h>

#include "backend/ggml/common/allocator.h"
#include "backend/ggml/common/handover.h"
#include "backend/ggml/common/low_rank.h"
#include "backend/ggml/common/paging.h"
#include "backend/ggml/common/registry.h"
#include "backend/ggml/probes.h"
#include "backend/ggml/translate.h"
#include "base/units.h"

/* Enough for each number of streams that come and go, and for the chunks of their prompts. */
#define KEPT_GRAPHS 64

/* As ARITHMETIC_VERSION, for a change to these devices' pages or bits alone. */
#define DEVICE_ARITHMETIC_VERSION 2

typedef struct {
    backend interface;
    char description[48];
    char arithmetic[64];
    backend_options options;
    ggml_backend_dev_t device;
    ggml_backend_t stream;
    struct ggml_threadpool *threads; /* Only the CPU device has them. */
    device_weights weights;
    device_state state;
    batch work;
    buffer staging;
    handover_rows handed;

    page_mover pages;
    device_tally tally;

    graph_allocator allocator;
    size_t work_bytes;
    size_t largest_probe;
    graph graphs[KEPT_GRAPHS]; /* The last that ran is first. */
} runner;

static bool refuse_memory(const runner *self, uint64_t bytes, const char *purpose,
                          const char *advice, baton_error *error)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    ggml_backend_dev_memory(self->device, &free_bytes, &total_bytes);
    return error_set(error, BATON_ERROR_MEMORY,
                     "%s has no room for %s of %s, with %s free of %s; %s",
                     device_name(self->device), format_bytes(bytes).text, purpose,
                     format_bytes(free_bytes).text, format_bytes(total_bytes).text, advice);
}

/* ---- Graphs ---- */

static size_t graph_bytes(const runner *self, const graph *built)
{
    size_t bytes = 0;
    ggml_gallocr_t measure = ggml_gallocr_new(self->state.memory.type);
    ggml_gallocr_reserve_n_size(measure, built->nodes, NULL, NULL, &bytes);
    ggml_gallocr_free(measure);
    return bytes;
}

static bool graph_is_empty(const graph *built)
{
    return !built->result && ggml_graph_n_nodes(built->nodes) == 0;
}

/* Translates the batch into the first graph, which is free, and gives it memory. */
static bool graph_prepare(runner *self, baton_error *error)
{
    graph *built = &self->graphs[0];
    if (!graph_translate(built, &self->work, &self->weights, &self->state, error))
        return false;
    if (graph_is_empty(built))
        return true;
    bool moved = false;
    bool ok = allocator_place(&self->allocator, built, &moved);
    for (size_t i = 1; moved && i < KEPT_GRAPHS; i++)
        graph_free(&self->graphs[i]);
    return ok || refuse_memory(self, graph_bytes(self, built), "working memory",
                               "choose smaller chunks or a smaller KV pool", error);
}

static bool graph_fits(const graph *built, const batch *work)
{
    return built->shape.length == work->shape.length &&
           memcmp(built->shape.bytes, work->shape.bytes, work->shape.length) == 0;
}

/* Makes the batch's graph the first. */
static bool graph_choose(runner *self, baton_error *error)
{
    size_t index = 0;
    while (index + 1 < KEPT_GRAPHS && !graph_fits(&self->graphs[index], &self->work))
        index++;
    graph chosen = self->graphs[index];
    memmove(self->graphs + 1, self->graphs, index * sizeof chosen);
    self->graphs[0] = chosen;
    if (graph_fits(&chosen, &self->work))
        return true;
    graph_free(&self->graphs[0]);
    self->tally.graphs++;
    if (graph_prepare(self, error))
        return true;
    graph_free(&self->graphs[0]);
    return false;
}

/* ---- Running ---- */

/* Metal tells of a failure only when it is given the next graph, so it is given an empty one. */
static enum ggml_status last_piece_compute(const runner *self, const graph *chosen)
{
    struct ggml_cgraph *piece = graph_piece(chosen, graph_piece_count(chosen) - 1);
    if (ggml_graph_n_nodes(piece) == 0)
        return GGML_STATUS_SUCCESS;
    enum ggml_status status = ggml_backend_graph_compute(self->stream, piece);
    return status == GGML_STATUS_SUCCESS && device_is_metal(self->device)
               ? ggml_backend_graph_compute(self->stream, chosen->no_nodes)
               : status;
}

static bool batch_run(runner *self, float *output, baton_error *error)
{
    if (!graph_choose(self, error))
        return false;
    const graph *chosen = &self->graphs[0];
    self->tally.steps++;
    self->tally.nodes += chosen->computing_nodes;
    self->tally.transfers += (chosen->result != NULL) + HANDOVER_TRANSFERS * chosen->handover_count;
    if (!graph_write_inputs(chosen, &self->work, &self->staging, &self->tally.transfers))
        return error_no_memory(error);
    enum ggml_status status;
    if (!handovers_run(chosen, &self->work, &self->handed, &self->interface, &status, error))
        return false;
    status = status == GGML_STATUS_SUCCESS ? last_piece_compute(self, chosen) : status;
    if (status != GGML_STATUS_SUCCESS)
        return error_set(
            error, status == GGML_STATUS_ALLOC_FAILED ? BATON_ERROR_MEMORY : BATON_ERROR_INTERNAL,
            "%s failed on a step of %u rows, with %s of working memory: %s",
            device_name(self->device), self->work.row_count,
            format_bytes(allocator_bytes(&self->allocator)).text, ggml_status_to_string(status));
    if (chosen->result)
        ggml_backend_tensor_get(chosen->result, output, 0, ggml_nbytes(chosen->result));
    return true;
}

static bool run(backend *interface, const step *work, const float *input, float *output,
                baton_error *error)
{
    runner *self = (runner *)interface;
    if (!step_check(work, self->options.tower, self->options.limits, error))
        return false;
    for (uint32_t i = 0; i < work->count.copies; i++)
        state_copy(&self->state, self->stream, step_copies(work)[i]);
    if (work->count.rows == 0)
        return true;
    return (batch_plan(&self->work, work, input) || error_no_memory(error)) &&
           batch_run(self, output, error);
}

static bool run_head(backend *interface, const step *origin, uint32_t rows, const float *input,
                     float *output, baton_error *error)
{
    runner *self = (runner *)interface;
    return rows == 0 ||
           ((batch_plan_head(&self->work, origin, rows, input) || error_no_memory(error)) &&
            batch_run(self, output, error));
}

static void transfer_pages(backend *interface, const page_transfer *list, size_t count)
{
    runner *self = (runner *)interface;
    self->tally.transfers += pages_move(&self->pages, list, count);
}

device_tally runner_tally(const backend *opened)
{
    return ((const runner *)opened)->tally;
}

/* A device's memory cannot be given back in parts. */
static void discard_page(backend *interface, uint32_t group, page_id page)
{
    (void)interface;
    (void)group;
    (void)page;
}

/* ---- Opening ---- */

static void close_runner(backend *interface)
{
    runner *self = (runner *)interface;
    for (size_t i = 0; i < KEPT_GRAPHS; i++)
        graph_free(&self->graphs[i]);
    allocator_close(&self->allocator);
    page_mover_close(&self->pages);
    batch_close(&self->work);
    device_state_close(&self->state);
    weights_close(&self->weights);
    buffer_free(&self->staging);
    handover_rows_close(&self->handed);
    if (interface->cpu_experts)
        interface->cpu_experts->close(interface->cpu_experts);
    ggml_backend_free(self->stream);
    if (self->threads) {
        void (*threads_free)(struct ggml_threadpool *) =
            device_function(self->device, "ggml_threadpool_free");
        threads_free(self->threads);
    }
    free(self);
}

static size_t most_weights(const backend_options *options)
{
    const tower *model = options->tower;
    size_t ops = (size_t)model->input.count + model->head.count;
    for (uint32_t i = options->first_layer; i < options->end_layer; i++)
        ops += (size_t)model->layers[i].ops.count + model->layers[i].guess_ops.count;
    return ops * (OP_MAX_WEIGHTS + (size_t)TERM_CONSTANTS * model->adapter_count);
}

static bool probe_measure(runner *self, size_t index, baton_error *error)
{
    if (!probe_plan(&self->work, index, &self->staging))
        return error_no_memory(error);
    if (self->work.row_count == 0)
        return true;
    graph built = {0};
    bool ok = graph_translate(&built, &self->work, &self->weights, &self->state, error);
    size_t bytes = ok && !graph_is_empty(&built) ? graph_bytes(self, &built) : 0;
    if (bytes > self->work_bytes) {
        self->work_bytes = bytes;
        self->largest_probe = index;
    }
    graph_free(&built);
    return ok;
}

/* A runner that knows all that it needs, and has none of it. */
static runner *runner_declare(const char *name, const backend_options *options, baton_error *error)
{
    ggml_backend_dev_t device = registry_find(name, error);
    runner *self = device ? calloc(1, sizeof *self) : NULL;
    if (device && !self)
        error_no_memory(error);
    if (!self)
        return NULL;
    self->device = device;
    self->options = *options;
    bool ok = (weights_open(&self->weights, device, most_weights(options)) &&
               device_state_open(&self->state, device, &self->options) &&
               batch_open(&self->work, &self->options)) ||
              error_no_memory(error);
    if (ok)
        state_declare_all(&self->state);
    for (size_t i = 0; ok && i < probe_count(); i++)
        ok = probe_measure(self, i, error);
    if (ok)
        return self;
    close_runner(&self->interface);
    return NULL;
}

bool runner_assess(const char *name, const backend_options *options, device_needs *needs,
                   baton_error *error)
{
    runner *self = runner_declare(name, options, error);
    if (!self)
        return false;
    *needs = (device_needs){.weight_bytes = weights_bytes(&self->weights),
                            .work_bytes = self->work_bytes};
    for (uint32_t group = 0; group < options->tower->group_count; group++) {
        pool_kind pool = group_pool(&options->tower->groups[group]);
        size_t stride = state_page_stride(&self->state, group);
        needs->page_bytes[pool] += stride;
        needs->work_bytes += stride * state_spare_pages(options->limits, pool);
    }
    close_runner(&self->interface);
    return true;
}

static bool stream_open(runner *self, baton_error *error)
{
    self->stream = ggml_backend_dev_init(self->device, NULL);
    if (!self->stream)
        return error_set(error, BATON_ERROR_UNAVAILABLE, "%s does not start",
                         device_name(self->device));
    if (!allocator_open(&self->allocator, self->stream))
        return error_set(error, BATON_ERROR_UNAVAILABLE,
                         "%s needs ggml's CPU backend too, and this ggml has none that loads",
                         device_name(self->device));
    int count = (int)MIN(MAX(self->options.threads, 1), GGML_MAX_N_THREADS);
    ggml_backend_set_n_threads_t set_count =
        device_function(self->device, "ggml_backend_set_n_threads");
    if (set_count)
        set_count(self->stream, count);
    /* Without a pool of its own, the CPU device starts threads for each graph. */
    struct ggml_threadpool *(*threads_new)(struct ggml_threadpool_params *) =
        device_function(self->device, "ggml_threadpool_new");
    void (*threads_use)(ggml_backend_t, struct ggml_threadpool *) =
        device_function(self->device, "ggml_backend_cpu_set_threadpool");
    struct ggml_threadpool_params settings = ggml_threadpool_params_default(count);
    if (threads_new && threads_use && (self->threads = threads_new(&settings)))
        threads_use(self->stream, self->threads);
    return true;
}

/* All of it before any weight is read, so that a lack is soon known. */
static bool memory_take(runner *self, baton_error *error)
{
    if (!weights_allocate(&self->weights))
        return refuse_memory(self, weights_bytes(&self->weights), "weights", "give it fewer layers",
                             error);
    if (!state_allocate(&self->state))
        return refuse_memory(self, self->state.memory.bytes, "KV pool",
                             "choose a smaller one, or give it fewer layers", error);
    if (!handover_rows_open(&self->handed, self->stream, &self->options) ||
        !page_mover_open(&self->pages, self->device, &self->state))
        return error_no_memory(error);
    if (self->work_bytes == 0)
        return true;
    bool ok =
        (probe_plan(&self->work, self->largest_probe, &self->staging) || error_no_memory(error)) &&
        graph_prepare(self, error);
    graph_free(&self->graphs[0]); /* It was translated before the weights' sizes were known. */
    return ok;
}

backend *runner_open(const char *name, const backend_options *options, baton_error *error)
{
    runner *self = runner_declare(name, options, error);
    if (!self)
        return NULL;
    if (!stream_open(self, error) || !memory_take(self, error) ||
        !weights_load(&self->weights, MAX(options->threads, 1), error)) {
        close_runner(&self->interface);
        return NULL;
    }
    snprintf(self->description, sizeof self->description, "%s (ggml %s)", device_name(self->device),
             ggml_version());
    snprintf(self->arithmetic, sizeof self->arithmetic, "%s %d", self->description,
             DEVICE_ARITHMETIC_VERSION);
    self->interface = (backend){.description = self->description,
                                .arithmetic = self->arithmetic,
                                .weight_bytes = weights_bytes(&self->weights),
                                .run = run,
                                .run_head = run_head,
                                .transfer_pages = transfer_pages,
                                .discard_page = discard_page,
                                .close = close_runner};
    for (uint32_t group = 0; group < options->tower->group_count; group++)
        self->interface.page_bytes[group] = state_page_bytes(&self->state, group);
    return &self->interface;
}
