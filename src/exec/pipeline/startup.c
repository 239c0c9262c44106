/* Forming a pipeline: launch the stages, tell each what to load, and check what they report. */
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numeric.h"
#include "exec/pipeline/internal.h"

#define LAUNCH_PATIENCES 3
#define RELOAD_FACTOR 10 /* Fewer hosts load more each, and perhaps from a cold disk. */

static bool order_fill(stage_order *order, const cluster *self, uint32_t number, baton_error *error)
{
    const baton_stage *place = &self->layout.stages[number];
    const host *entry = self->members[number];
    rank_shares shares = placement_shares(&self->layout, number - place->rank);
    *order = (stage_order){.first_layer = place->first_layer,
                           .end_layer = place->end_layer,
                           .cpu_experts_end = place->cpu_experts_end,
                           .threads = place->threads,
                           .rank = place->rank,
                           .share = shares.shares[place->rank]};
    uint64_t on_host =
        place->offloaded ? place->cpu_expert_bytes : place->weight_bytes + place->kv_bytes;
    order->memory_limit = place->streamed_bytes > 0 ? MAX(on_host, 1) : 0;
    snprintf(order->device, sizeof order->device, "%s", entry->device);
    size_t length = snprintf(order->model_path, sizeof order->model_path, "%s", entry->model_path);
    return length < sizeof order->model_path ||
           error_invalid(error, "model", "the model's path is too long");
}

static bool setup_send(cluster *self, baton_error *error)
{
    const placement *layout = &self->layout;
    message *item =
        message_make(&self->steps.pool, MESSAGE_SETUP, NULL, wire_setup_bytes(layout->count));
    if (!item)
        return error_no_memory(error);
    message_push(&self->job.first.outgoing, item);
    wire_setup *setup = message_body(item);
    *setup =
        (wire_setup){.timeout_ms = self->options.stage_timeout_ms,
                     .shape = identity_of_shape(self->whole.tower),
                     .stamps = identity_of_files(self->source->files),
                     .limits = self->whole.limits,
                     .reading = wire_model_make(&self->options, self->source),
                     .weights_in_place = self->whole.weights_in_place || layout->weights_in_place,
                     .shared_logits = layout->shared_logits,
                     .stage_count = layout->count};
    snprintf(setup->build, sizeof setup->build, "%s", build_name);
    bool ok = true;
    for (uint32_t i = 0; ok && i < layout->count; i++)
        ok = order_fill(&setup->orders[i], self, i, error);
    return ok;
}

/* ---- Reports ---- */

static digest weights_expected(cluster *self, uint32_t stage)
{
    const placement *layout = &self->layout;
    bool with_head = stage == layout->stages[stage].rank ||
                     (stage + 1 == layout->count && layout->shared_logits > 0);
    return identity_of_weights(&self->hashes, self->whole.tower, layout->stages[stage].first_layer,
                               layout->stages[stage].end_layer, with_head);
}

static bool report_take(cluster *self, const message *item, baton_error *error)
{
    const wire_ready *ready = message_frame(item)->kind == MESSAGE_READY
                                  ? wire_ready_read(item, self->layout.count, NULL)
                                  : NULL;
    baton_stage *place = ready ? &self->layout.stages[ready->stage] : NULL;
    if (!place || place->state == BATON_STAGE_READY)
        return wire_refuse(error, "a stage's report was expected");
    if (!ready->same_files && !digest_equals(ready->weights, weights_expected(self, ready->stage)))
        error_set(error, BATON_ERROR_MODEL,
                  "%s is not the front end's model: the weights of layers %u-%u differ",
                  self->members[ready->stage]->model_path, place->first_layer, place->end_layer);
    else if (self->is_exact && strcmp(ready->arithmetic, buffer_string(&self->page_format)) != 0)
        error_set(error, BATON_ERROR_UNSUPPORTED, "it runs on %s now, and the pipeline on %s",
                  ready->device, buffer_string(&self->devices));
    else
        place->state = BATON_STAGE_READY;
    if (place->state != BATON_STAGE_READY) {
        self->job.culprit = ready->stage;
        return false;
    }
    memcpy(self->steps.page_bytes[ready->stage], ready->page_bytes, sizeof ready->page_bytes);
    memcpy(place->device, ready->device, sizeof place->device);
    memcpy(self->arithmetics[ready->stage], ready->arithmetic, sizeof ready->arithmetic);
    place->process_id = ready->process_id;
    if (!ready->weights_in_place && place->streamed_bytes == 0)
        place->weight_bytes = ready->weight_bytes;
    if (!self->has_formed)
        self->weights_in_place |= ready->weights_in_place != 0;
    return true;
}

/* Says what is awaited. False if nothing is. */
static bool progress_show(cluster *self)
{
    buffer awaited = {0};
    bool waiting = false;
    for (uint32_t i = 0; i < self->layout.count; i++) {
        const baton_stage *place = &self->layout.stages[i];
        if (place->state == BATON_STAGE_READY)
            continue;
        buffer_printf(&awaited, "%slayers %u-%u on %s", waiting ? ", " : "", place->first_layer,
                      place->end_layer, place->host);
        waiting = true;
    }
    if (waiting)
        cluster_publish(self, self->topology.state, buffer_string(&awaited));
    buffer_free(&awaited);
    return waiting;
}

/* The other hosts' files are most likely copies, so ours are hashed while they load. */
static void hashes_prepare(cluster *self)
{
    for (uint32_t i = 0; i < self->layout.count && !self->closing; i++) {
        if (!self->members[i]->is_local)
            weights_expected(self, i);
    }
}

static bool reports_await(cluster *self, baton_error *error)
{
    /* A first load takes as long as it takes, and shows what to expect of the later ones. */
    double allowed_ms = fmax(RELOAD_FACTOR * self->forming_ms,
                             self->options.stall_timeout_ms + cluster_patience_ms(self));
    double until_ms = self->has_formed || self->auxiliary ? clock_ms() + allowed_ms : INFINITY;
    for (bool waiting = progress_show(self); waiting;) {
        message *item;
        if (!stage_job_next(&self->job, &item, error))
            return false;
        bool sound = !item || report_take(self, item, error);
        message_release(&self->steps.pool, item);
        if (!sound)
            return false;
        if (item) {
            waiting = progress_show(self);
            continue;
        }
        if (self->closing || clock_ms() >= until_ms) {
            /* The first may have come from the page cache, so the next gets twice as long. */
            self->forming_ms = 2 * allowed_ms / RELOAD_FACTOR;
            return error_set(error, BATON_ERROR_UNAVAILABLE, "the stages did not load in time");
        }
        if (self->job.first.link && !self->job.first.outgoing.first)
            hashes_prepare(self);
        stage_job_wait(&self->job, &self->steps.supervisor);
    }
    return true;
}

/* ---- What holds for good ---- */

static bool stages_are_alike(const cluster *self)
{
    bool alike = true;
    for (uint32_t i = 0; i < self->layout.count; i++)
        alike &= !self->layout.stages[i].offloaded &&
                 strcmp(self->arithmetics[i], self->arithmetics[0]) == 0;
    return alike;
}

/* With one of our arithmetics, pages are as in one process, whatever the cuts and the CPUs. */
static void format_describe(const cluster *self, buffer *out)
{
    if (stages_are_alike(self)) {
        buffer_append_string(out, self->arithmetics[0]);
        return;
    }
    for (uint32_t i = 0; i < self->layout.count; i++) {
        const baton_stage *place = &self->layout.stages[i];
        buffer_printf(out, "%u-%u on %s;", place->first_layer, place->end_layer,
                      self->arithmetics[i]);
    }
}

static void pages_measure(const cluster *self, size_t *pool_bytes)
{
    const tower *shape = self->whole.tower;
    for (uint32_t stage = 0; stage < self->layout.count; stage++) {
        for (uint32_t group = 0; group < shape->group_count; group++)
            pool_bytes[group_pool(&shape->groups[group])] += self->steps.page_bytes[stage][group];
    }
}

static bool first_note(cluster *self, baton_error *error)
{
    const placement *layout = &self->layout;
    for (uint32_t i = 0; i < layout->count; i++) {
        if (!strstr(buffer_string(&self->devices), layout->stages[i].device))
            buffer_printf(&self->devices, "%s%s", i ? " + " : "", layout->stages[i].device);
    }
    self->is_exact = stages_are_alike(self) && !cluster_offloads(self);
    if (!self->is_exact && !cluster_offloads(self))
        log_line(LOG_WARNING,
                 "the stages run on %s, so a reply's last bits depend on the cuts; choose one "
                 "--device for all",
                 buffer_string(&self->devices));
    executor *base = &self->steps.base;
    format_describe(self, &self->page_format);
    base->page_format = buffer_string(&self->page_format);
    pages_measure(self, base->pool_bytes);
    for (uint32_t pool = 0; pool < POOL_COUNT; pool++)
        base->page_bytes = MAX(base->page_bytes, base->pool_bytes[pool]);
    self->has_formed = true;
    return !(self->devices.failed || self->page_format.failed) || error_no_memory(error);
}

static bool pages_are_foreign(const cluster *self)
{
    buffer format = {0};
    size_t pool_bytes[POOL_COUNT] = {0};
    format_describe(self, &format);
    pages_measure(self, pool_bytes);
    bool same = !format.failed &&
                strcmp(buffer_string(&format), self->steps.base.page_format) == 0 &&
                memcmp(pool_bytes, self->steps.base.pool_bytes, sizeof pool_bytes) == 0;
    buffer_free(&format);
    return !same;
}

/* Each part of a batch reads all of a stage's weights. That pays only among stages of like speed.
 */
static uint32_t lanes_count(const cluster *self)
{
    const placement *layout = &self->layout;
    uint32_t lanes = 0;
    for (uint32_t i = 0; i < layout->count; i++) {
        if (layout->stages[i].end_layer == 0 || layout->stages[i].rank > 0)
            continue;
        if (self->hosts.fitted &&
            (!layout->stages[i].offloaded || layout->stages[i].cpu_experts_end > 0))
            return 1;
        lanes++;
    }
    return lanes;
}

static bool job_start(cluster *self, baton_error *error)
{
    ring_shape shape = {0};
    for (uint32_t first = 0; first < self->layout.count; first += shape.ranks[shape.stage_count++])
        shape.ranks[shape.stage_count] = placement_ranks(&self->layout, first);
    stage_job_init(&self->job, &shape, &self->steps.pool, self->options.stage_timeout_ms);
    if (!self->hosts.over_mpi)
        return stage_job_start_here(&self->job, &self->steps.logits, error);
    double launch_ms = LAUNCH_PATIENCES * cluster_patience_ms(self);
    return stage_job_launch(
        &self->job, &self->means, (const host *const *)self->members,
        self->has_formed ? launch_ms : fmax(launch_ms, self->options.join_timeout_ms), error);
}

bool cluster_form(cluster *self, baton_error *error)
{
    double start_ms = clock_ms();
    pthread_mutex_lock(&self->lock);
    self->topology.launches++;
    pthread_mutex_unlock(&self->lock);
    if (!job_start(self, error) || !setup_send(self, error) || !reports_await(self, error))
        return false;
    stage_job_pass_on_output(&self->job);
    if (!self->has_formed) {
        self->forming_ms = clock_ms() - start_ms;
        if (!first_note(self, error))
            return false;
    }
    self->steps.stage_count = self->layout.count;
    self->steps.lanes = lanes_count(self);
    self->steps.pages_foreign = pages_are_foreign(self);
    return true;
}
