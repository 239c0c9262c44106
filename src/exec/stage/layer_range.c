#include "exec/stage/layer_range.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "backend/devices.h"
#include "base/clock.h"
#include "base/os/pages.h"
#include "base/threads/thread_pool.h"
#include "exec/stage/identity.h"

static uint32_t rank_count(const layer_range *self)
{
    return self->ranks ? self->ranks->count : 1;
}

static uint32_t first_rank(const layer_range *self)
{
    return self->stage - (self->ranks ? self->ranks->rank : 0);
}

static bool is_last(const layer_range *self)
{
    return first_rank(self) + rank_count(self) == self->stage_count;
}

/* ---- Setting up ---- */

static bool setup_suits(const layer_range *self, const wire_setup *setup, baton_error *error)
{
    const tower *shape = &self->source->tower;
    const stage_order *order = &setup->orders[self->stage];
    if (!digest_equals(identity_of_shape(shape), setup->shape))
        return error_set(error, BATON_ERROR_MODEL,
                         "%s is not the front end's model: its shape or its types differ%s",
                         order->model_path, shape->adapter_count ? ", or an adapter does" : "");
    bool share_is_legal = head_can_be_shared(shape) && setup->stage_count > 1 &&
                          setup->shared_logits < tower_result_width(shape);
    bool cuts_are_legal = setup->orders[setup->stage_count - 1].end_layer == shape->layer_count;
    for (uint32_t i = 0; cuts_are_legal && i < setup->stage_count; i++) {
        cuts_are_legal = tower_may_be_cut(shape, setup->orders[i].end_layer);
        share_is_legal &= setup->orders[i].rank == 0;
    }
    uint32_t end = first_rank(self) + rank_count(self);
    cuts_are_legal &= setup->orders[end - 1].rank == rank_count(self) - 1 &&
                      (end == setup->stage_count || setup->orders[end].rank == 0);
    return (cuts_are_legal && (setup->shared_logits == 0 || share_is_legal)) ||
           wire_refuse(error, "the model cannot be cut so");
}

static void options_fill(layer_range *self, const wire_setup *setup)
{
    const tower *shape = &self->source->tower;
    const stage_order *order = &setup->orders[self->stage];
    uint32_t shared = self->shared_logits = setup->shared_logits;
    uint32_t kept = (uint32_t)tower_result_width(shape) - shared;
    bool shares = shared > 0 && (self->stage == 0 || is_last(self));
    if (shares)
        head_share_init(&self->part, shape, is_last(self) ? kept : 0,
                        is_last(self) ? shared : kept);
    /* An empty range at the start would load the input ops, which the next stage runs. */
    uint32_t skipped = order->end_layer == 0 ? shape->layer_count : 0;
    self->options = (backend_options){
        .tower = shares ? &self->part.shape : shape,
        .first_layer = order->first_layer + skipped,
        .end_layer = order->end_layer + skipped,
        .head = layer_range_is_alone(self)        ? HEAD_FOLLOWS
                : shares || first_rank(self) == 0 ? HEAD_APART
                                                  : HEAD_ELSEWHERE,
        .limits = setup->limits,
        .threads = order->threads,
        .key_type = (kv_type)setup->reading.key_type,
        .value_type = (kv_type)setup->reading.value_type,
        .weights_in_place = setup->weights_in_place,
        .cpu_experts_end = order->cpu_experts_end,
        .memory_limit = order->memory_limit,
    };
}

static backend *device_open(layer_range *self, const wire_setup *setup, baton_error *error)
{
    const char *device = setup->orders[self->stage].device;
    if (!self->ranks)
        return backend_open(device, &self->options, error);
    rank_shares shares = {.count = self->ranks->count};
    for (uint32_t rank = 0; rank < shares.count; rank++)
        shares.shares[rank] = setup->orders[first_rank(self) + rank].share;
    self->group =
        rank_group_open(device, &self->options, self->source, &shares, self->ranks, error);
    return self->group ? rank_group_backend(self->group) : NULL;
}

static bool setup_run(layer_range *self, const message *item, message **reply, baton_error *error)
{
    const wire_setup *setup = wire_setup_read(item, error);
    if (!setup)
        return false;
    if (self->source || setup->stage_count != self->stage_count)
        return wire_refuse(error, "a set-up for another pipeline");
    const stage_order *order = &setup->orders[self->stage];
    self->source = wire_model_open(&setup->reading, order->model_path, error);
    if (!self->source || !setup_suits(self, setup, error))
        return false;
    options_fill(self, setup);
    self->previous = (first_rank(self) ? first_rank(self) : self->stage_count) - 1;
    self->previous -= setup->orders[self->previous].rank;

    wire_ready ready = {.stage = self->stage, .process_id = getpid()};
    ready.same_files = digest_equals(identity_of_files(self->source->files), setup->stamps);
    if (!ready.same_files) {
        weight_hashes known = {0};
        ready.weights = identity_of_weights(&known, &self->source->tower, order->first_layer,
                                            order->end_layer, backend_holds_head(&self->options));
        free(known.items);
    }
    pages_trim_heap();
    self->options.pool = thread_pool_share(core_plan_open(order->threads), error);
    self->device = self->options.pool ? device_open(self, setup, error) : NULL;
    if (!self->device)
        return false;
    ready.weight_bytes = self->device->weight_bytes;
    ready.weights_in_place = self->device->weights_in_place;
    for (uint32_t group = 0; group < TOWER_MAX_GROUPS && !layer_range_follows(self); group++)
        ready.page_bytes[group] = self->device->page_bytes[group];
    snprintf(ready.device, sizeof ready.device, "%s", self->device->description);
    snprintf(ready.arithmetic, sizeof ready.arithmetic, "%s", self->device->arithmetic);
    *reply = message_make(self->pool, MESSAGE_READY, &ready, sizeof ready);
    return *reply || error_no_memory(error);
}

/* ---- Pages ---- */

static bool pages_check(const layer_range *self, const wire_page *pages, size_t count,
                        baton_error *error)
{
    const tower *shape = self->options.tower;
    for (const wire_page *item = pages; item < pages + count; item++) {
        if (item->group >= shape->group_count ||
            item->page >=
                limits_pages(self->options.limits, group_pool(&shape->groups[item->group])))
            return wire_refuse(error, "a page is outside the pool");
    }
    return true;
}

static bool discard_run(layer_range *self, const message *item, message **reply, baton_error *error)
{
    size_t count;
    const wire_page *pages = wire_pages_read(item, &count, error);
    if (!pages || !pages_check(self, pages, count, error))
        return false;
    for (size_t i = 0; i < count; i++)
        self->device->discard_page(self->device, pages[i].group, pages[i].page);
    if (is_last(self))
        return true;
    *reply = message_make(self->pool, MESSAGE_DISCARD, pages, count * sizeof *pages);
    return *reply || error_no_memory(error);
}

static uint64_t moves_bytes(const layer_range *self, const wire_step *view, bool imports)
{
    uint64_t bytes = 0;
    for (const wire_page *move = view->moves; move < view->moves + view->size.moves; move++)
        bytes += (move->import != 0) == imports ? self->device->page_bytes[move->group] : 0;
    return bytes;
}

#define TRANSFERS_AT_ONCE 256

static void moves_make(const layer_range *self, const wire_step *in, const wire_step *out)
{
    backend *device = self->device;
    uint8_t *from = in->imports;
    uint8_t *to = out->exports + in->size.export_bytes;
    page_transfer list[TRANSFERS_AT_ONCE];
    size_t count = 0;
    for (uint32_t i = 0; i < in->size.moves; i++) {
        const wire_page *move = &in->moves[i];
        uint8_t **bytes = move->import ? &from : &to;
        list[count++] = (page_transfer){move->group, move->page, move->import != 0, *bytes};
        *bytes += device->page_bytes[move->group];
        if (count == COUNT_OF(list) || i + 1 == in->size.moves) {
            device->transfer_pages(device, list, count);
            count = 0;
        }
    }
    memcpy(out->imports, from, out->size.import_bytes);
}

/* ---- Steps ---- */

static size_t half_floats(const layer_range *self)
{
    return shared_logits_half_floats(&self->source->tower, self->options.limits);
}

/* Where a result's logits are. */
static float *logits_of(const layer_range *self, const wire_step *result)
{
    float *slot = shared_logits_slot(&self->logits, half_floats(self), result->size.slot);
    return slot ? slot : result->floats;
}

static uint64_t result_floats(const layer_range *self, const wire_step *in)
{
    size_t width = tower_result_width(&self->source->tower);
    return in->size.slot == SHARED_LOGITS_NO_SLOT ? step_outputs(in->work) * width : 0;
}

static bool step_read(const layer_range *self, const message *item, wire_step *view,
                      baton_error *error)
{
    if (!wire_step_read(item, self->stage_count, view, error) ||
        !step_check(view->work, self->options.tower, self->options.limits, error) ||
        !pages_check(self, view->moves, view->size.moves, error))
        return false;
    if (view->size.slot != SHARED_LOGITS_NO_SLOT &&
        !shared_logits_slot(&self->logits, half_floats(self), view->size.slot))
        return wire_refuse(error, "a slot is outside the shared logits");
    if (self->stage > 0 || message_frame(item)->kind == MESSAGE_RETURN) {
        stage_times *sender = &view->times[self->previous];
        sender->write_ms = item->arrived_ms - item->begun_ms;
        sender->wait_ms = clock_ms() - item->arrived_ms;
    }
    return true;
}

/* The next message, with all that is only passed on. */
static message *step_follow(const layer_range *self, message_kind kind, const wire_step *in,
                            step_sizes size, wire_step *out)
{
    message *next = wire_step_make(self->pool, kind, size, out);
    if (!next)
        return NULL;
    memcpy(out->times, in->times, size.stages * sizeof *in->times);
    memcpy(out->moves, in->moves, size.moves * sizeof *in->moves);
    memcpy(out->work, in->work, size.step_bytes);
    memcpy(out->exports, in->exports, in->size.export_bytes);
    return next;
}

/* After a run that began then. */
static void times_note(const layer_range *self, double start_ms, stage_times *times)
{
    stage_times *own = times + self->stage;
    own->compute_ms += clock_ms() - start_ms;
    for (uint32_t rank = 0; self->group && rank < rank_count(self); rank++) {
        const rank_report *report = &rank_group_reports(self->group)[rank];
        own[rank].compute_ms += rank ? report->compute_ms : 0;
        own[rank].gather_ms += report->gather_ms;
    }
}

static void experts_note(const layer_range *self, stage_times *times)
{
    times[self->stage].experts = self->device->experts;
    for (uint32_t rank = 0; self->group && rank < rank_count(self); rank++)
        times[self->stage + rank].experts = rank_group_reports(self->group)[rank].experts;
}

static bool layers_run(layer_range *self, const message *item, message **reply, baton_error *error)
{
    wire_step in;
    wire_step out;
    if (!step_read(self, item, &in, error))
        return false;
    size_t width = tower_cut_width(self->options.tower, self->options.first_layer);
    uint32_t outputs = step_outputs(in.work);
    uint64_t imported = moves_bytes(self, &in, true);
    bool has_layers = self->options.end_layer > self->options.first_layer;
    bool has_input = has_layers && self->options.first_layer > 0;
    if (in.size.floats != (has_input ? in.work->count.rows * width : 0) ||
        in.size.import_bytes < imported)
        return wire_refuse(error, "a step lacks some of its input");
    step_sizes size = in.size;
    size.import_bytes -= imported;
    size.export_bytes += moves_bytes(self, &in, false);
    uint32_t rows_out = is_last(self) ? outputs : has_layers ? in.work->count.rows : 0;
    size.floats = layer_range_is_alone(self)
                      ? result_floats(self, &in)
                      : rows_out * tower_cut_width(self->options.tower, self->options.end_layer);
    message_kind kind = layer_range_is_alone(self) ? MESSAGE_RESULT
                        : is_last(self)            ? MESSAGE_RETURN
                                                   : MESSAGE_STEP;
    *reply = step_follow(self, kind, &in, size, &out);
    if (!*reply)
        return error_no_memory(error);
    moves_make(self, &in, &out);

    backend *device = self->device;
    double start_ms = clock_ms();
    bool runs = has_layers && in.work->count.spans > 0;
    if (runs &&
        !device->run(device, in.work, has_input ? in.floats : NULL,
                     layer_range_is_alone(self) ? logits_of(self, &out) : out.floats, error))
        return false;
    if (!model_check_files(self->source, error))
        return false;
    if (runs)
        times_note(self, start_ms, out.times);
    experts_note(self, out.times);
    if (!is_last(self) || self->shared_logits == 0 || outputs == 0)
        return true;
    self->kept_slot = size.slot;
    self->kept_rows =
        message_make(self->pool, MESSAGE_SHARE, out.floats, size.floats * sizeof(float));
    return self->kept_rows || error_no_memory(error);
}

static size_t share_bytes(const layer_range *self, size_t outputs, uint64_t slot)
{
    return sizeof(wire_share) +
           (slot == SHARED_LOGITS_NO_SLOT ? outputs * self->shared_logits * sizeof(float) : 0);
}

static float *share_logits(const layer_range *self, wire_share *share, uint64_t slot)
{
    float *start = shared_logits_slot(&self->logits, half_floats(self), slot);
    return start ? start + half_floats(self) : share->logits;
}

static bool share_make(layer_range *self, const message *rows, message **reply, baton_error *error)
{
    size_t outputs =
        message_frame(rows)->size / sizeof(float) / tower_stream_width(self->options.tower);
    *reply =
        message_make(self->pool, MESSAGE_SHARE, NULL, share_bytes(self, outputs, self->kept_slot));
    if (!*reply)
        return error_no_memory(error);
    wire_share *share = message_body(*reply);
    double start_ms = clock_ms();
    bool ran = self->device->run_head(self->device, NULL, (uint32_t)outputs, message_body(rows),
                                      share_logits(self, share, self->kept_slot), error);
    share->compute_ms = clock_ms() - start_ms;
    return ran && model_check_files(self->source, error);
}

/* Our parts of the rows lie packed at the start. Spreads them out, and adds the other parts. */
static void logits_join(float *logits, size_t kept, const float *others, size_t shared, size_t rows)
{
    for (size_t row = rows; row-- > 0;) {
        float *whole = logits + row * (kept + shared);
        memmove(whole, logits + row * kept, kept * sizeof *logits);
        memcpy(whole + kept, others + row * shared, shared * sizeof *logits);
    }
}

static bool head_run(layer_range *self, const message *item, message **reply, baton_error *error)
{
    wire_step in;
    wire_step out;
    if (!step_read(self, item, &in, error))
        return false;
    size_t width = tower_stream_width(self->options.tower);
    uint32_t outputs = step_outputs(in.work);
    if (in.size.floats != outputs * width || in.size.import_bytes > 0)
        return wire_refuse(error, "a step has come back with the wrong size");
    step_sizes size = in.size;
    size.floats = result_floats(self, &in);
    *reply = step_follow(self, MESSAGE_RESULT, &in, size, &out);
    if (!*reply)
        return error_no_memory(error);
    double start_ms = clock_ms();
    if (outputs > 0 && !self->device->run_head(self->device, in.work, outputs, in.floats,
                                               logits_of(self, &out), error))
        return false;
    if (outputs > 0)
        times_note(self, start_ms, out.times);
    if (self->shared_logits > 0 && outputs > 0) {
        self->unjoined = *reply;
        *reply = NULL;
    }
    return true;
}

static bool share_join(layer_range *self, const message *item, message **reply, baton_error *error)
{
    wire_step result;
    *reply = self->unjoined;
    self->unjoined = NULL;
    if (!wire_step_read(*reply, self->stage_count, &result, error))
        return false;
    size_t outputs = step_outputs(result.work);
    wire_share *share = message_body(item);
    if (message_frame(item)->size != share_bytes(self, outputs, result.size.slot))
        return wire_refuse(error, "a part of the logits has the wrong size");
    logits_join(logits_of(self, &result), tower_result_width(self->options.tower),
                share_logits(self, share, result.size.slot), self->shared_logits, outputs);
    result.times[self->stage_count - 1].compute_ms += share->compute_ms;
    return true;
}

static bool dispatch(layer_range *self, const message *item, message **reply, baton_error *error)
{
    message_kind kind = message_frame(item)->kind;
    if (kind == MESSAGE_SETUP)
        return setup_run(self, item, reply, error);
    if (layer_range_follows(self))
        return wire_refuse(error, "it is for the stage's first rank");
    if (self->device && kind == MESSAGE_DISCARD)
        return discard_run(self, item, reply, error);
    if (self->device && kind == MESSAGE_STEP)
        return layers_run(self, item, reply, error);
    if (self->device && kind == MESSAGE_RETURN && self->stage == 0 && !layer_range_is_alone(self) &&
        !self->unjoined)
        return head_run(self, item, reply, error);
    if (kind == MESSAGE_SHARE && self->unjoined)
        return share_join(self, item, reply, error);
    return wire_refuse(error, "it has come out of turn");
}

typedef bool handler(layer_range *self, const message *item, message **reply, baton_error *error);

/* A run fails for the first rank that has failed. */
static uint32_t culprit_find(const layer_range *self)
{
    for (uint32_t rank = 0; self->group && rank < rank_count(self); rank++) {
        if (rank_group_reports(self->group)[rank].error.status != BATON_OK)
            return self->stage + rank;
    }
    return self->stage;
}

static message *handle(layer_range *self, handler *run, message *item)
{
    message *reply = NULL;
    baton_error error = {0};
    if (!self->failed && !run(self, item, &reply, &error)) {
        self->failed = true;
        message_release(self->pool, reply);
        reply = wire_fault_make(self->pool, culprit_find(self), &error);
        if (reply && self->device)
            ((wire_fault *)message_body(reply))->unserved = self->device->unserved;
    }
    message_release(self->pool, item);
    return reply;
}

message *layer_range_process(layer_range *self, message *item)
{
    return handle(self, dispatch, item);
}

message *layer_range_follow_up(layer_range *self)
{
    message *rows = self->kept_rows;
    self->kept_rows = NULL;
    return rows ? handle(self, share_make, rows) : NULL;
}

static bool call_follow(layer_range *self, const message *item, message **reply, baton_error *error)
{
    (void)item, (void)reply;
    return rank_group_follow(self->group, error);
}

message *layer_range_follow(layer_range *self)
{
    return handle(self, call_follow, NULL);
}

void layer_range_close(layer_range *self)
{
    if (self->device)
        self->device->close(self->device);
    thread_pool_close(self->options.pool);
    model_close(self->source);
    message_release(self->pool, self->kept_rows);
    message_release(self->pool, self->unjoined);
}
