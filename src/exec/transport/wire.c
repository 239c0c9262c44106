#include "exec/transport/wire.h"

#include <math.h>
#include <stdio.h>

#include "base/numeric.h"

#define PART_ALIGNMENT 16
#define MAX_THREADS 1024
#define MAX_ROWS (1U << 20)

#define IS_TEXT(array) (memchr(array, '\0', sizeof(array)) != NULL)

bool wire_refuse(baton_error *error, const char *reason)
{
    return error_set(error, BATON_ERROR_IO, "malformed message: %s", reason);
}

static const void *refused(baton_error *error, const char *reason)
{
    wire_refuse(error, reason);
    return NULL;
}

wire_model wire_model_make(const baton_options *options, const model *source)
{
    wire_model reading = {.quant = options->quant,
                          .mtp = tower_guesses(&source->tower),
                          .pooling = options->pooling,
                          .key_type = options->key_type,
                          .value_type = options->value_type,
                          .adapter_count = source->tower.adapter_count};
    char *next = reading.adapter_paths;
    for (uint32_t i = 0; i < reading.adapter_count; i++)
        next = stpcpy(next, source->adapters[i].path) + 1;
    if (options->metadata_overrides)
        snprintf(reading.overrides, sizeof reading.overrides, "%s", options->metadata_overrides);
    return reading;
}

model *wire_model_open(const wire_model *reading, const char *path, baton_error *error)
{
    const char *adapters[BATON_MAX_ADAPTERS];
    const char *next = reading->adapter_paths;
    for (uint32_t i = 0; i < reading->adapter_count; i++) {
        size_t left = sizeof reading->adapter_paths - (size_t)(next - reading->adapter_paths);
        if (i == BATON_MAX_ADAPTERS || !memchr(next, '\0', left)) {
            wire_refuse(error, "its adapters are out of range");
            return NULL;
        }
        adapters[i] = next;
        next += strlen(next) + 1;
    }
    model_options files = {.path = path,
                           .quant = (baton_quant)reading->quant,
                           .mtp = reading->mtp,
                           .pooling = (baton_pooling)reading->pooling,
                           .overrides = reading->overrides,
                           .adapter_paths = adapters,
                           .adapter_count = reading->adapter_count};
    return model_open(&files, error);
}

static bool setup_is_sound(const wire_setup *setup)
{
    uint32_t next_layer = 0;
    for (const stage_order *order = setup->orders; order < setup->orders + setup->stage_count;
         order++) {
        bool may_be_empty = order == setup->orders && setup->stage_count > 1;
        bool follows =
            order->rank == 0
                ? order->first_layer == next_layer && order->end_layer >= next_layer + !may_be_empty
                : order > setup->orders && order->rank == order[-1].rank + 1 &&
                      order->first_layer == order[-1].first_layer &&
                      order->end_layer == next_layer && next_layer > 0 && order->share > 0 &&
                      order[-1].share > 0;
        if (!follows || order->threads < 1 || order->threads > MAX_THREADS ||
            !IS_TEXT(order->device) || !IS_TEXT(order->model_path))
            return false;
        next_layer = order->end_layer;
    }
    return setup->timeout_ms > 0 && isfinite(setup->timeout_ms) && setup->limits.rows <= MAX_ROWS &&
           setup->limits.outputs <= setup->limits.rows &&
           setup->reading.quant <= BATON_QUANT_Q4_0 &&
           setup->reading.pooling <= BATON_POOLING_NONE && setup->reading.key_type <= KV_Q4_0 &&
           setup->reading.value_type <= KV_Q4_0 && IS_TEXT(setup->reading.overrides);
}

const wire_setup *wire_setup_read(const message *item, baton_error *error)
{
    const wire_setup *setup = message_body(item);
    uint64_t size = message_frame(item)->size;
    if (size < sizeof setup->build || !IS_TEXT(setup->build))
        return refused(error, "a set-up names no build");
    if (strcmp(setup->build, build_name) != 0) {
        error_set(error, BATON_ERROR_UNSUPPORTED,
                  "it is build %s, but baton is %s; install the same build on every host",
                  build_name, setup->build);
        return NULL;
    }
    if (size < sizeof *setup || setup->stage_count < 1 || setup->stage_count > BATON_MAX_STAGES ||
        size != wire_setup_bytes(setup->stage_count) || !setup_is_sound(setup))
        return refused(error, "a set-up is out of range");
    return setup;
}

const wire_ready *wire_ready_read(const message *item, uint32_t stage_count, baton_error *error)
{
    const wire_ready *ready = message_body(item);
    if (message_frame(item)->size != sizeof *ready || ready->stage >= stage_count ||
        !IS_TEXT(ready->device) || !IS_TEXT(ready->arithmetic))
        return refused(error, "a stage's report is out of range");
    for (uint32_t group = 0; group < TOWER_MAX_GROUPS; group++) {
        if (ready->page_bytes[group] > WIRE_MAX_BYTES)
            return refused(error, "a stage's pages are too large");
    }
    return ready;
}

const wire_fault *wire_fault_read(const message *item, uint32_t stage_count, baton_error *error)
{
    const wire_fault *fault = message_body(item);
    if (message_frame(item)->size != sizeof *fault || fault->stage >= stage_count ||
        fault->error.status == BATON_OK || fault->error.status > BATON_ERROR_UNAVAILABLE ||
        !IS_TEXT(fault->error.field) || !IS_TEXT(fault->error.message))
        return refused(error, "a fault is out of range");
    return fault;
}

message *wire_fault_make(message_pool *pool, uint32_t stage, const baton_error *cause)
{
    wire_fault fault = {.stage = stage};
    error_fill(&fault.error, cause->status, cause->field, "%s", cause->message);
    return message_make(pool, MESSAGE_FAULT, &fault, sizeof fault);
}

const wire_page *wire_pages_read(const message *item, size_t *count, baton_error *error)
{
    *count = message_frame(item)->size / sizeof(wire_page);
    if (message_frame(item)->size % sizeof(wire_page) != 0)
        return refused(error, "a list of pages is cut off");
    return message_body(item);
}

/* ---- Steps ---- */

static void *part_take(uint8_t *body, uint64_t *offset, uint64_t bytes)
{
    uint64_t start = round_up(*offset, PART_ALIGNMENT);
    if (body)
        memset(body + *offset, 0, start - *offset);
    *offset = start + bytes;
    return body ? body + start : NULL;
}

/* Returns the body's size, which is beyond any message's if a part is. `body` may be NULL. */
static uint64_t step_lay_out(step_sizes size, uint8_t *body, wire_step *view)
{
    if ((size.stages | size.moves | size.step_bytes | size.import_bytes | size.export_bytes |
         size.floats) >= WIRE_MAX_BYTES)
        return UINT64_MAX;
    uint64_t offset = sizeof size;
    view->size = size;
    view->times = part_take(body, &offset, size.stages * sizeof *view->times);
    view->moves = part_take(body, &offset, size.moves * sizeof *view->moves);
    view->work = part_take(body, &offset, size.step_bytes);
    view->imports = part_take(body, &offset, size.import_bytes);
    view->exports = part_take(body, &offset, size.export_bytes);
    view->floats = part_take(body, &offset, size.floats * sizeof *view->floats);
    return offset;
}

bool wire_step_read(const message *item, uint32_t stage_count, wire_step *view, baton_error *error)
{
    const step_sizes *size = message_body(item);
    uint64_t bytes = message_frame(item)->size;
    if (bytes < sizeof *size || size->stages != stage_count ||
        step_lay_out(*size, NULL, view) != bytes)
        return wire_refuse(error, "a step's parts do not add up to its size");
    step_lay_out(*size, message_body(item), view);
    return (size->step_bytes >= sizeof(step) &&
            step_bytes(view->work->count) == size->step_bytes) ||
           wire_refuse(error, "a step's counts do not add up to its size");
}

message *wire_step_make(message_pool *pool, message_kind kind, step_sizes size, wire_step *view)
{
    message *item = message_make(pool, kind, NULL, step_lay_out(size, NULL, view));
    if (!item)
        return NULL;
    memcpy(message_body(item), &size, sizeof size);
    step_lay_out(size, message_body(item), view);
    return item;
}
