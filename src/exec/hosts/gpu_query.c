/* The answer is the facts of every device, and then every device's parts. */
#include "exec/hosts/gpu_query.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "backend/cost.h"
#include "base/numeric.h"
#include "exec/hosts/workers.h"

#define PATIENCE_MS 120000 /* A driver may take long to wake its cards. */

void gpu_query_free(gpu_query *self)
{
    free(self->parts);
    *self = (gpu_query){0};
}

static size_t device_bytes(uint32_t part_count)
{
    return sizeof(device_facts) + part_count * sizeof(part_needs);
}

/* ---- Asking ---- */

bool gpu_query_start(pending_gpu_query *self, const device_question *question, uint32_t part_count,
                     baton_error *error)
{
    device_question named = *question;
    snprintf(named.build, sizeof named.build, "%s", build_name);
    self->part_count = part_count;
    return worker_link_start(&self->worker, "devices", error) &&
           worker_link_ask(&self->worker, MESSAGE_INQUIRY, &named, sizeof named, PATIENCE_MS,
                           error);
}

static bool answer_read(const message *item, uint32_t part_count, gpu_query *found,
                        baton_error *error)
{
    uint64_t size = message_frame(item)->size;
    uint64_t count = size / device_bytes(part_count);
    if (message_frame(item)->kind != MESSAGE_GPUS || size % device_bytes(part_count) ||
        count > MAX_DEVICES)
        return wire_refuse(error, "a list of devices was expected");
    found->parts = calloc(count * part_count + 1, sizeof *found->parts);
    if (!found->parts)
        return error_no_memory(error);
    found->count = (uint32_t)count;
    found->part_count = part_count;
    const device_facts *devices = message_body(item);
    memcpy(found->devices, devices, count * sizeof *devices);
    memcpy(found->parts, devices + count, count * part_count * sizeof *found->parts);
    for (device_facts *facts = found->devices; facts < found->devices + count; facts++) {
        facts->name[sizeof facts->name - 1] = '\0';
        facts->description[sizeof facts->description - 1] = '\0';
        facts->kind = MIN(facts->kind, DEVICE_CPU);
    }
    for (part_needs *part = found->parts; part < found->parts + count * part_count; part++)
        part->lack[sizeof part->lack - 1] = '\0';
    return true;
}

bool gpu_query_advance(pending_gpu_query *self, gpu_query *found, baton_error *error)
{
    message *item;
    *error = (baton_error){0};
    if (worker_link_poll(&self->worker, &item, error) && !item)
        return false;
    gpu_query_free(found);
    if (item && self->repeats_warnings)
        worker_repeat_ggml(&self->worker.process);
    if (item)
        answer_read(item, self->part_count, found, error);
    else if (error->status == BATON_ERROR_UNAVAILABLE)
        error_prepend(error, "ggml could not list its devices");
    message_release(&self->worker.pool, item);
    gpu_query_stop(self);
    return true;
}

void gpu_query_stop(pending_gpu_query *self)
{
    worker_link_stop(&self->worker);
}

bool gpu_query_run(gpu_query *found, const device_question *question, uint32_t part_count,
                   baton_error *error)
{
    pending_gpu_query asking = {0};
    baton_error cause = {0};
    bool started = gpu_query_start(&asking, question, part_count, &cause);
    asking.repeats_warnings = true;
    while (started && !gpu_query_advance(&asking, found, &cause))
        worker_link_wait(&asking.worker);
    gpu_query_stop(&asking);
    if (cause.status != BATON_OK)
        *error = cause;
    return cause.status == BATON_OK;
}

/* ---- Answering ---- */

static void part_assess(const backend_module *module, const char *device, backend_options options,
                        uint32_t most_pages, part_needs *part)
{
    baton_error lack = {0};
    if (!module->assess(device, &options, &part->needs, &lack)) {
        snprintf(part->lack, sizeof part->lack, "%.*s", (int)sizeof part->lack - 1, lack.message);
        return;
    }
    uint32_t least_pages = part->most_pages = options.limits.pages;
    for (uint32_t pages = most_pages; pages > part->most_pages; pages /= 2) {
        device_needs larger;
        options.limits.pages = pages;
        if (!module->assess(device, &options, &larger, &lack))
            continue;
        part->most_pages = pages;
        part->work_per_page = fmax((double)larger.work_bytes - (double)part->needs.work_bytes, 0) /
                              (pages - least_pages);
    }
}

/* Some of the part's layers may keep their experts, so it is given the room to work of both ways.
 */
static void part_assess_both_ways(const backend_module *module, const char *device,
                                  backend_options options, uint32_t most_pages, part_needs *part)
{
    part_assess(module, device, options, most_pages, part);
    options.cpu_experts_end = options.end_layer;
    if (cost_of_cpu_experts(&options).weight_bytes == 0)
        return;
    part_needs split = {0};
    part_assess(module, device, options, most_pages, &split);
    if (part->lack[0] || split.lack[0]) {
        *part = split;
        part->lacks_experts = true;
        return;
    }
    part->expert_bytes = part->needs.weight_bytes - split.needs.weight_bytes;
    part->needs.work_bytes = MAX(part->needs.work_bytes, split.needs.work_bytes);
    part->work_per_page = fmax(part->work_per_page, split.work_per_page);
}

static void parts_assess(const backend_module *module, const char *device,
                         const device_question *question, const tower *shape, part_needs *parts)
{
    backend_options options = {.tower = shape,
                               .head = HEAD_ELSEWHERE,
                               .limits = question->limits,
                               .threads = 1,
                               .key_type = (kv_type)question->reading.key_type,
                               .value_type = (kv_type)question->reading.value_type};
    for (uint32_t i = 0; i < shape->layer_count; i++) {
        options.end_layer = i + 1;
        if (!tower_may_be_cut(shape, i + 1))
            continue;
        part_assess_both_ways(module, device, options, question->most_pages, &parts[i]);
        options.first_layer = i + 1;
    }
    options.head = HEAD_APART;
    part_assess(module, device, options, question->most_pages, &parts[shape->layer_count]);
}

static message *gpu_query_answer(const device_question *question, const model *source,
                                 message_pool *pool, baton_error *error)
{
    const backend_module *module = module_load(error);
    if (!module)
        return NULL;
    device_facts all[MAX_DEVICES];
    uint32_t count = 0;
    while (count < MAX_DEVICES && module->describe(count, &all[count]))
        count++;
    uint32_t part_count = source ? source->tower.layer_count + 1 : 0;
    message *item = message_make(pool, MESSAGE_GPUS, NULL, count * device_bytes(part_count));
    if (!item) {
        error_no_memory(error);
        return NULL;
    }
    device_facts *devices = memcpy(message_body(item), all, count * sizeof *all);
    part_needs *parts = memset(devices + count, 0, (size_t)count * part_count * sizeof *parts);
    for (uint32_t i = 0; source && i < count; i++, parts += part_count) {
        if (device_choice_admits(&question->choice, &all[i]))
            parts_assess(module, all[i].name, question, &source->tower, parts);
    }
    return item;
}

static message *question_answer(void *context, const message *item, message_pool *pool,
                                baton_error *error)
{
    (void)context;
    const device_question *question = message_body(item);
    if (!worker_link_check_build(item, sizeof *question, error))
        return NULL;
    const char *path = question->model_path;
    model *source = path[0] ? wire_model_open(&question->reading, path, error) : NULL;
    message *answer = source || !path[0] ? gpu_query_answer(question, source, pool, error) : NULL;
    model_close(source);
    return answer;
}

bool gpu_query_serve(int descriptor, baton_error *error)
{
    return worker_link_serve(descriptor, question_answer, NULL, error);
}
