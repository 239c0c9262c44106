/* A pipeline on this machine's GPUs: finding them, fitting the model, and retreating from them. */
#include <math.h>
#include <stdio.h>

#include "base/log.h"
#include "base/numeric.h"
#include "base/os/search.h"
#include "exec/pipeline/internal.h"
#include "exec/placement/offload.h"

#define MOST_SHORTFALLS \
    3 /* A request survives that many losses, and the one that ends on the CPU. */
#define SHARED_SPARE (2.0 / 3) /* Memory that is the host's too is needed for more than a pool. */

/* `entries` gets each target's place in the host list. */
static void request_fill(const cluster *self, offload_request *request, uint32_t *entries)
{
    const host_list *hosts = &self->hosts;
    int64_t most = self->options.gpu_layers;
    *request = (offload_request){.whole = &self->whole,
                                 .asked_pages = hosts->question.limits.pages,
                                 .host_bytes = (double)hosts->hosts[0].facts.memory_bytes,
                                 .most_layers = most < 0 ? OFFLOAD_ANY : MIN(most, OFFLOAD_ANY)};
    for (uint32_t i = 1; i < hosts->count; i++) {
        const host *entry = &hosts->hosts[i];
        if (!cluster_trusts(self, entry))
            continue;
        entries[request->target_count] = i;
        request->targets[request->target_count++] = (offload_target){
            .name = entry->device,
            .parts = gpu_query_parts(&hosts->gpus, entry->stock_index),
            .memory_bytes = (double)entry->facts.memory_bytes,
            .process_bytes = (double)device_margin_bytes(&hosts->gpus.devices[entry->stock_index]),
            .most_bytes = (double)entry->most_bytes,
            .is_shared = hosts->gpus.devices[entry->stock_index].kind != DEVICE_DISCRETE};
    }
}

static double spare_beside(const cluster *self, step_limits pools)
{
    offload_request request;
    uint32_t entries[MAX_DEVICES];
    request_fill(self, &request, entries);
    return offload_spare_bytes(&request, pools);
}

double gpus_spare_bytes(const cluster *self)
{
    const host_list *hosts = &self->hosts;
    bool is_apart = hosts->gpus.devices[hosts->hosts[1].stock_index].kind == DEVICE_DISCRETE;
    return spare_beside(self, (step_limits){0}) * (is_apart ? 1 : SHARED_SPARE);
}

uint64_t gpus_work_bytes(const cluster *self, const host *entry)
{
    offload_request request;
    uint32_t entries[MAX_DEVICES];
    request_fill(self, &request, entries);
    offload_target target = {.parts = gpu_query_parts(&self->hosts.gpus, entry->stock_index)};
    return (uint64_t)ceil(offload_work_bytes(&request, &target));
}

/* ---- Finding them ---- */

static bool question_fill(cluster *self, const baton_options *options, const model *source,
                          uint32_t most_pages, baton_error *error)
{
    host_list *hosts = &self->hosts;
    device_question *question = &hosts->question;
    *question = (device_question){.limits = self->whole.limits,
                                  .most_pages = most_pages,
                                  .reading = wire_model_make(options, source)};
    hosts->part_count = self->whole.tower->layer_count + 1;
    size_t length = snprintf(question->model_path, sizeof question->model_path, "%s",
                             hosts->hosts[0].model_path);
    return (length < sizeof question->model_path ||
            error_invalid(error, "model", "the model's path is too long")) &&
           device_choice_read(&question->choice, options, error);
}

bool gpus_enlist(cluster *self, const baton_options *options, const model *source,
                 uint32_t most_pages, baton_error *error)
{
    host_list *hosts = &self->hosts;
    const device_choice *choice = &hosts->question.choice;
    if (!question_fill(self, options, source, most_pages, error))
        return false;
    if (!gpu_query_run(&hosts->gpus, &hosts->question, hosts->part_count, error)) {
        if (!choice->automatic)
            return error_invalid(error, "device", "%s: %s", options->device, error->message);
        log_line(LOG_WARNING, "no GPU is used: %s", error->message);
        return true;
    }
    uint32_t taken[MAX_DEVICES];
    uint32_t count;
    if (!device_choice_apply(choice, hosts->gpus.devices, hosts->gpus.count, taken, &count, error))
        return false;
    if (count == 0)
        log_line(LOG_INFO, "no GPU is used: ggml lists none that --device auto takes");
    /* Each stage adds a hop to every token, so "auto" stops at those that hold a whole context. */
    step_limits enough = self->whole.limits;
    uint32_t context = options->max_context ? MIN(options->max_context, source->trained_context)
                                            : source->trained_context;
    if (options->kv_tokens == 0)
        enough.pages = MAX(enough.pages, divide_up(context, PAGE_TOKENS));
    for (uint32_t i = 0;
         i < count && !(choice->automatic && i > 0 && spare_beside(self, enough) >= 0); i++) {
        if (!host_list_add_device(hosts, taken[i], error))
            return false;
        host_list_note_gpus(hosts, &(baton_error){0});
    }
    return true;
}

/* ---- Fitting ---- */

void gpus_place(cluster *self)
{
    placement *layout = &self->layout;
    offload_request request;
    uint32_t entries[MAX_DEVICES];
    uint32_t owners[BATON_MAX_STAGES];
    request_fill(self, &request, entries);
    offload_make(&request, layout, owners);
    for (uint32_t i = 0; i < layout->count; i++) {
        host *entry = &self->hosts.hosts[owners[i] == OFFLOAD_CPU ? 0 : entries[owners[i]]];
        const baton_stage *given = &layout->stages[i];
        baton_stage place = host_entry(&self->hosts, entry);
        place.state = BATON_STAGE_PLACED;
        place.first_layer = given->first_layer;
        place.end_layer = given->end_layer;
        place.weight_bytes = given->weight_bytes;
        place.kv_bytes = given->kv_bytes;
        place.cpu_experts_end = given->cpu_experts_end;
        place.cpu_expert_bytes = given->cpu_expert_bytes;
        place.streamed_bytes = given->streamed_bytes;
        memcpy(place.reason, given->reason, sizeof place.reason);
        layout->stages[i] = place;
        self->members[i] = entry;
    }
}

gpu_fit cluster_fit(cluster *self, const backend_options *whole)
{
    const placement *layout = &self->layout;
    self->whole = *whole;
    gpus_place(self);
    gpu_fit fit = {.layers = placement_offloaded_layers(layout),
                   .strain = layout->weights_in_place    ? STRAIN_IN_PLACE
                             : layout->crowded           ? STRAIN_CROWDED
                             : placement_streams(layout) ? STRAIN_STREAMS
                                                         : STRAIN_NONE};
    for (const baton_stage *place = layout->stages; place < layout->stages + layout->count; place++)
        fit.cpu_expert_layers +=
            MAX(place->cpu_experts_end, place->first_layer) - place->first_layer;
    return fit;
}

/* ---- Retreating ---- */

/* ggml often aborts where it could have returned an error, and then only its words tell. */
static bool lacks_memory(const baton_error *cause)
{
    static const char *const phrases[] = {
        "out of memory",     "OutOfDeviceMemory",   "OutOfMemory",      "failed to allocate",
        "allocation failed", "Insufficient Memory", "not enough memory"};
    bool found = cause->status == BATON_ERROR_MEMORY;
    for (size_t i = 0; i < COUNT_OF(phrases); i++)
        found |= string_find_any_case(cause->message, phrases[i]) != NULL;
    return found;
}

void gpus_blame(cluster *self, host *entry, const baton_error *cause)
{
    uint32_t layers = 0;
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < self->layout.count; i++) {
        const baton_stage *place = &self->layout.stages[i];
        if (self->members[i] != entry)
            continue;
        layers += place->end_layer - place->first_layer;
        bytes += place->weight_bytes + place->kv_bytes;
    }
    bool is_short = lacks_memory(cause);
    if (is_short && layers > 1 && entry->shortfalls < MOST_SHORTFALLS) {
        /* An eighth of what it holds goes, then a quarter, then a half. */
        entry->most_bytes = bytes - (bytes >> (MOST_SHORTFALLS - entry->shortfalls++));
        return;
    }
    /* A new process gets a new context from the driver, which mends most other failures. */
    cluster_blame(self, entry, cause, is_short);
    entry->dismissals += !cluster_trusts(self, entry);
}
