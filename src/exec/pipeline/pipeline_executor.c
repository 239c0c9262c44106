#include "exec/pipeline/pipeline_executor.h"

#include <assert.h>
#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/numeric.h"

/* ---- The engine's side ---- */

static bool slot_is_taken(const pipeline_executor *self, uint32_t slot)
{
    bool taken = slot == self->held_slot;
    for (uint64_t serial = self->polled; serial < self->submitted; serial++)
        taken |= self->items[serial % MAX_IN_FLIGHT].slot == slot;
    return taken;
}

/* The lowest, so that the others take no memory until they are needed. */
static uint32_t slot_choose(const pipeline_executor *self)
{
    uint32_t slot = 1;
    while (slot_is_taken(self, slot))
        slot++;
    return slot;
}

static void pipeline_executor_submit(executor *base, const step *work, const page_moves *moves)
{
    pipeline_executor *self = (pipeline_executor *)base;
    pthread_mutex_lock(&self->lock);
    assert(self->submitted - self->polled < base->depth);
    uint32_t slot = self->logits.floats ? slot_choose(self) : SHARED_LOGITS_NO_SLOT;
    self->items[self->submitted++ % MAX_IN_FLIGHT] =
        (step_in_flight){.work = work, .moves = moves, .submitted_ms = clock_ms(), .slot = slot};
    pthread_mutex_unlock(&self->lock);
    wakeup_raise(&self->supervisor);
}

static void results_drop(pipeline_executor *self)
{
    for (; self->polled < self->answered; self->polled++)
        message_release(&self->pool, self->items[self->polled % MAX_IN_FLIGHT].result);
    self->polled = self->answered = self->sent = self->submitted;
    self->discard_count = 0;
}

static step_outcome pipeline_executor_poll(executor *base, step_result *result)
{
    pipeline_executor *self = (pipeline_executor *)base;
    step_outcome outcome = STEP_PENDING;
    pthread_mutex_lock(&self->lock);
    message_release(&self->pool, self->held);
    self->held = NULL;
    self->held_slot = SHARED_LOGITS_NO_SLOT;
    if (self->status.state_lost) {
        results_drop(self);
        self->status.state_lost = false;
        result->error = self->status.cause;
        result->unserved = self->unserved;
        self->unserved = (sequence_set){0};
        outcome = STEP_STATE_LOST;
    } else if (self->polled < self->answered) {
        const step_in_flight *oldest = &self->items[self->polled++ % MAX_IN_FLIGHT];
        *result = oldest->outcome;
        self->held = oldest->result;
        self->held_slot = oldest->slot;
        outcome = STEP_DONE;
    }
    pthread_mutex_unlock(&self->lock);
    return outcome;
}

/* Without the memory to note it, the page just stays resident. */
static void pipeline_executor_discard(executor *base, pool_kind pool, page_id page)
{
    pipeline_executor *self = (pipeline_executor *)base;
    pthread_mutex_lock(&self->lock);
    for (uint32_t group = 0; group < self->shape->group_count; group++) {
        if (group_pool(&self->shape->groups[group]) == pool &&
            array_reserve(&self->discards, &self->discard_capacity, self->discard_count + 1,
                          sizeof *self->discards))
            self->discards[self->discard_count++] = (wire_page){.group = group, .page = page};
    }
    pthread_mutex_unlock(&self->lock);
    wakeup_raise(&self->supervisor);
}

static void pipeline_executor_status(executor *base, executor_status *status)
{
    pipeline_executor *self = (pipeline_executor *)base;
    pthread_mutex_lock(&self->lock);
    *status = self->status;
    pthread_mutex_unlock(&self->lock);
}

/* ---- Pages ----
 *
 * A staging buffer has a page as one backend would: group by group, and in each the stages' parts
 * in order. On the wire the parts go stage by stage. */

static uint64_t group_bytes(const pipeline_executor *self, uint32_t group, uint32_t end_stage)
{
    uint64_t bytes = 0;
    for (uint32_t stage = 0; stage < end_stage; stage++)
        bytes += self->page_bytes[stage][group];
    return bytes;
}

static uint8_t *page_exchange(const pipeline_executor *self, uint32_t stage,
                              const page_moves *moves, const struct page_move *move, uint8_t *wire)
{
    uint8_t *page = moves->staging + move->transfer * self->base.page_bytes;
    for (uint32_t group = 0; group < self->shape->group_count; group++) {
        if (group_pool(&self->shape->groups[group]) != move->pool)
            continue;
        uint8_t *part = page + group_bytes(self, group, stage);
        size_t bytes = self->page_bytes[stage][group];
        memcpy(move->import ? wire : part, move->import ? part : wire, bytes);
        wire += bytes;
        page += group_bytes(self, group, self->stage_count);
    }
    return wire;
}

static void pages_exchange(const pipeline_executor *self, const page_moves *moves, bool import,
                           uint8_t *wire)
{
    for (uint32_t stage = 0; stage < self->stage_count; stage++) {
        for (uint32_t i = 0; i < moves->count; i++) {
            if (moves->items[i].import == import)
                wire = page_exchange(self, stage, moves, &moves->items[i], wire);
        }
    }
}

static uint64_t pages_bytes(const pipeline_executor *self, const page_moves *moves, bool import)
{
    uint64_t bytes = 0;
    for (const struct page_move *move = moves->items; move < moves->items + moves->count; move++)
        bytes += move->import == import ? self->base.pool_bytes[move->pool] : 0;
    return bytes;
}

static uint32_t moves_list(const pipeline_executor *self, const page_moves *moves, wire_page *list)
{
    uint32_t count = 0;
    for (const struct page_move *move = moves->items; move < moves->items + moves->count; move++) {
        for (uint32_t group = 0; group < self->shape->group_count; group++) {
            if (group_pool(&self->shape->groups[group]) == move->pool)
                list[count++] = (wire_page){group, move->page, move->import};
        }
    }
    return count;
}

/* ---- The supervisor's side ---- */

static message *step_encode(pipeline_executor *self, const step_in_flight *item, uint64_t serial)
{
    wire_page list[COUNT_OF(item->moves->items) * TOWER_MAX_GROUPS];
    assert(item->moves->count == 0 || !self->pages_foreign);
    step_sizes size = {.serial = serial,
                       .stages = self->stage_count,
                       .moves = moves_list(self, item->moves, list),
                       .step_bytes = step_bytes(item->work->count),
                       .import_bytes = pages_bytes(self, item->moves, true),
                       .slot = item->slot};
    wire_step view;
    message *made = wire_step_make(&self->pool, MESSAGE_STEP, size, &view);
    if (!made)
        return NULL;
    memset(view.times, 0, size.stages * sizeof *view.times);
    memcpy(view.moves, list, size.moves * sizeof *list);
    memcpy(view.work, item->work, size.step_bytes);
    pages_exchange(self, item->moves, true, view.imports);
    return made;
}

bool pipeline_executor_send(pipeline_executor *self, message_queue *out, baton_error *error)
{
    pthread_mutex_lock(&self->lock);
    bool stale = self->status.state_lost;
    /* Pages are discarded only with nothing in flight, so these come before any step here. */
    message *discards = stale || self->discard_count == 0
                            ? NULL
                            : message_make(&self->pool, MESSAGE_DISCARD, self->discards,
                                           self->discard_count * sizeof *self->discards);
    self->discard_count = 0;
    uint64_t first = self->sent;
    uint64_t end = self->sent = stale ? first : self->submitted;
    pthread_mutex_unlock(&self->lock);

    if (discards)
        message_push(out, discards);
    for (uint64_t serial = first; serial < end; serial++) {
        message *made = step_encode(self, &self->items[serial % MAX_IN_FLIGHT], serial);
        if (!made)
            return error_no_memory(error);
        message_push(out, made);
    }
    return true;
}

static bool result_check(const pipeline_executor *self, const step_in_flight *item,
                         const wire_step *view, baton_error *error)
{
    size_t rows = item->slot == SHARED_LOGITS_NO_SLOT ? step_outputs(item->work) : 0;
    if (view->size.export_bytes != pages_bytes(self, item->moves, false) ||
        view->size.floats != rows * tower_result_width(self->shape))
        return wire_refuse(error, "a result has the wrong size");
    for (const stage_times *own = view->times; own < view->times + self->stage_count; own++) {
        if (!isfinite(own->compute_ms + own->gather_ms + own->write_ms + own->wait_ms))
            return wire_refuse(error, "a result's times are out of range");
    }
    return true;
}

static step_in_flight *flight_awaited(pipeline_executor *self, uint64_t serial)
{
    pthread_mutex_lock(&self->lock);
    bool due = !self->status.state_lost && serial == self->answered && serial < self->sent;
    pthread_mutex_unlock(&self->lock);
    return due ? &self->items[serial % MAX_IN_FLIGHT] : NULL;
}

bool pipeline_executor_answer(pipeline_executor *self, message *item, stage_times *times,
                              baton_error *error)
{
    wire_step view;
    bool sound = wire_step_read(item, self->stage_count, &view, error);
    step_in_flight *oldest = sound ? flight_awaited(self, view.size.serial) : NULL;
    if (sound && !oldest)
        wire_refuse(error, "a result has come out of turn");
    if (!oldest || !result_check(self, oldest, &view, error)) {
        message_release(&self->pool, item);
        return false;
    }
    pages_exchange(self, oldest->moves, false, view.exports);
    step_timing timing = {.total_ms = clock_ms() - oldest->submitted_ms};
    expert_counts experts = {0};
    for (uint32_t stage = 0; stage < self->stage_count; stage++) {
        times[stage] = view.times[stage];
        experts.uses += times[stage].experts.uses;
        experts.hits += times[stage].experts.hits;
        experts.read_bytes += times[stage].experts.read_bytes;
        experts.resident_bytes += times[stage].experts.resident_bytes;
        timing.compute_ms = fmax(timing.compute_ms, times[stage].compute_ms);
        timing.write_ms = fmax(timing.write_ms, times[stage].write_ms);
        timing.wait_ms = fmax(timing.wait_ms, times[stage].wait_ms);
    }
    const float *slot = shared_logits_slot(&self->logits, self->half_floats, oldest->slot);
    oldest->outcome =
        (step_result){.logits = slot ? slot : view.floats, .timing = timing, .experts = experts};
    oldest->result = item;
    return true;
}

void pipeline_executor_deliver(pipeline_executor *self)
{
    pthread_mutex_lock(&self->lock);
    self->answered++;
    pthread_mutex_unlock(&self->lock);
    wakeup_raise(self->engine);
}

bool pipeline_executor_has_in_flight(pipeline_executor *self)
{
    pthread_mutex_lock(&self->lock);
    bool out = !self->status.state_lost && self->answered < self->sent;
    pthread_mutex_unlock(&self->lock);
    return out;
}

void pipeline_executor_note_unserved(pipeline_executor *self, const sequence_set *unserved)
{
    pthread_mutex_lock(&self->lock);
    self->unserved = *unserved;
    pthread_mutex_unlock(&self->lock);
}

void pipeline_executor_set_state(pipeline_executor *self, executor_state state,
                                 const baton_error *cause)
{
    pthread_mutex_lock(&self->lock);
    self->status.state_lost |= self->status.state == EXECUTOR_READY && state != EXECUTOR_READY;
    self->status.state = state;
    self->status.lanes = self->lanes;
    self->status.pages_foreign = self->pages_foreign;
    if (cause)
        self->status.cause = *cause;
    pthread_mutex_unlock(&self->lock);
    wakeup_raise(self->engine);
}

bool pipeline_executor_init(pipeline_executor *self, const tower *shape, uint32_t most_stages,
                            const wakeup *engine, baton_error *error)
{
    /* One more step than stages, so that a chunk is at hand while another crosses a link. */
    *self = (pipeline_executor){.base = {.depth = most_stages + 1,
                                         .submit = pipeline_executor_submit,
                                         .poll = pipeline_executor_poll,
                                         .discard = pipeline_executor_discard,
                                         .status = pipeline_executor_status},
                                .shape = shape,
                                .engine = engine,
                                .pool = MESSAGE_POOL_EMPTY,
                                .lock = PTHREAD_MUTEX_INITIALIZER,
                                .status = {.state = EXECUTOR_RECOVERING}};
    return wakeup_open(&self->supervisor, error);
}

void pipeline_executor_share_logits(pipeline_executor *self, step_limits limits)
{
    self->half_floats = shared_logits_half_floats(self->shape, limits);
    shared_logits_create(&self->logits, self->half_floats, self->base.depth + 1);
}

void pipeline_executor_free(pipeline_executor *self)
{
    if (!self->shape)
        return;
    results_drop(self);
    message_release(&self->pool, self->held);
    message_queue_free(&self->pool.spares);
    free(self->discards);
    shared_logits_close(&self->logits);
    wakeup_close(&self->supervisor);
}
