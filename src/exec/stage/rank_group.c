#include "exec/stage/rank_group.h"

#include <stdlib.h>

#include "backend/devices.h"
#include "base/clock.h"
#include "base/os/pages.h"

typedef enum {
    CALL_RUN,
    CALL_RUN_HEAD,
    CALL_IMPORT,
    CALL_EXPORT,
    CALL_DISCARD,
} call_kind;

/* The step follows it, and then the input, which is a page for an import. */
typedef struct {
    uint32_t kind;
    uint32_t rows; /* For the head. */
    uint32_t group;
    page_id page;
    uint64_t step_bytes;
    uint64_t input_bytes;
} call;

struct rank_group {
    backend interface;
    backend_options whole;
    const model *source;
    collective *ranks;
    tower_shard shard;
    backend *own;
    rank_report reports[MAX_RANKS];

    /* On all but the first rank, for the parts of a call. */
    buffer work;
    buffer input;
    void *output;
    size_t output_bytes;
};

/* ---- What every rank does ---- */

static bool ranks_remain(const rank_group *self, baton_error *error)
{
    return !self->ranks->abandoned ||
           error_set(error, BATON_ERROR_UNAVAILABLE, "the stage is closing");
}

/* A rank that has read from a damaged file has handed wrong numbers to all, so no result leaves the
 * first before it has heard from each. */
static void run_make(rank_group *self, const call *order, const step *work, const float *input,
                     float *output)
{
    backend *own = self->own;
    rank_report report = {0};
    double start_ms = clock_ms();
    double waited_ms = self->ranks->waited_ms;
    if (order->kind == CALL_RUN
            ? own->run(own, work, input, output, &report.error)
            : own->run_head(own, work, order->rows, input, output, &report.error))
        model_check_files(self->source, &report.error);
    report.compute_ms = clock_ms() - start_ms;
    report.gather_ms = self->ranks->waited_ms - waited_ms;
    report.experts = own->experts;
    report.unserved = own->unserved;
    collective_collect(self->ranks, &report, sizeof report, self->reports);
}

static void call_make(rank_group *self, const call *order, const step *work, void *input,
                      void *output)
{
    backend *own = self->own;
    bool import = order->kind == CALL_IMPORT;
    if (order->kind == CALL_RUN || order->kind == CALL_RUN_HEAD)
        run_make(self, order, work, input, output);
    else if (order->kind == CALL_DISCARD)
        own->discard_page(own, order->group, order->page);
    else
        own->transfer_pages(
            own, &(page_transfer){order->group, order->page, import, import ? input : output}, 1);
}

/* ---- The first rank ---- */

static void call_lead(rank_group *self, call order, const step *work, const void *input,
                      void *output)
{
    order.step_bytes = work ? step_bytes(work->count) : 0;
    collective_broadcast(self->ranks, &order, sizeof order);
    collective_broadcast(self->ranks, (void *)work, order.step_bytes);
    collective_broadcast(self->ranks, (void *)input, order.input_bytes);
    call_make(self, &order, work, (void *)input, output);
}

static bool reports_check(rank_group *self, baton_error *error)
{
    if (!ranks_remain(self, error))
        return false;
    sequence_set *unserved = &self->interface.unserved;
    *unserved = (sequence_set){0};
    for (uint32_t rank = 0; rank < self->ranks->count; rank++) {
        for (size_t i = 0; i < COUNT_OF(unserved->words); i++)
            unserved->words[i] |= self->reports[rank].unserved.words[i];
    }
    for (uint32_t rank = 0; rank < self->ranks->count; rank++) {
        const baton_error *cause = &self->reports[rank].error;
        if (cause->status != BATON_OK)
            return error_set(error, cause->status, "%.*s", (int)sizeof cause->message - 1,
                             cause->message);
    }
    return true;
}

static bool run(backend *interface, const step *work, const float *input, float *output,
                baton_error *error)
{
    rank_group *self = (rank_group *)interface;
    size_t width = input ? tower_cut_width(self->whole.tower, self->whole.first_layer) : 0;
    if (!step_check(work, self->whole.tower, self->whole.limits, error))
        return false;
    call_lead(self,
              (call){.kind = CALL_RUN, .input_bytes = work->count.rows * width * sizeof *input},
              work, input, output);
    return reports_check(self, error);
}

static bool run_head(backend *interface, const step *origin, uint32_t rows, const float *input,
                     float *output, baton_error *error)
{
    rank_group *self = (rank_group *)interface;
    size_t bytes = rows * tower_stream_width(self->whole.tower) * sizeof *input;
    call_lead(self, (call){.kind = CALL_RUN_HEAD, .rows = rows, .input_bytes = bytes}, origin,
              input, output);
    return reports_check(self, error);
}

static void transfer_pages(backend *interface, const page_transfer *list, size_t count)
{
    for (const page_transfer *item = list; item < list + count; item++)
        call_lead((rank_group *)interface,
                  (call){.kind = item->import ? CALL_IMPORT : CALL_EXPORT,
                         .group = item->group,
                         .page = item->page,
                         .input_bytes = item->import ? interface->page_bytes[item->group] : 0},
                  NULL, item->bytes, item->bytes);
}

static void discard_page(backend *interface, uint32_t group, page_id page)
{
    call_lead((rank_group *)interface, (call){.kind = CALL_DISCARD, .group = group, .page = page},
              NULL, NULL, NULL);
}

const rank_report *rank_group_reports(const rank_group *self)
{
    return self->reports;
}

/* ---- The others ---- */

static bool part_receive(rank_group *self, buffer *part, size_t bytes, baton_error *error)
{
    if (!buffer_reserve(part, bytes))
        return error_no_memory(error);
    collective_broadcast(self->ranks, part->bytes, bytes);
    return ranks_remain(self, error);
}

bool rank_group_follow(rank_group *self, baton_error *error)
{
    call order = {0};
    collective_broadcast(self->ranks, &order, sizeof order);
    if (!ranks_remain(self, error) || !part_receive(self, &self->work, order.step_bytes, error) ||
        !part_receive(self, &self->input, order.input_bytes, error))
        return false;
    call_make(self, &order, order.step_bytes ? (const step *)self->work.bytes : NULL,
              order.input_bytes ? self->input.bytes : NULL, self->output);
    return true;
}

/* ---- Opening ---- */

static bool output_reserve(rank_group *self, baton_error *error)
{
    const backend_options *whole = &self->whole;
    self->output_bytes =
        sizeof(float) * MAX(whole->limits.rows * tower_cut_width(whole->tower, whole->end_layer),
                            whole->limits.outputs * tower_result_width(whole->tower));
    for (uint32_t group = 0; group < TOWER_MAX_GROUPS; group++)
        self->output_bytes = MAX(self->output_bytes, self->own->page_bytes[group]);
    self->output = pages_reserve(self->output_bytes);
    return self->output || error_no_memory(error);
}

static void close_group(backend *interface)
{
    rank_group *self = (rank_group *)interface;
    if (self->own)
        self->own->close(self->own);
    shard_free(&self->shard);
    buffer_free(&self->work);
    buffer_free(&self->input);
    pages_free(self->output, self->output_bytes);
    free(self);
}

rank_group *rank_group_open(const char *device, const backend_options *whole, const model *source,
                            const rank_shares *shares, collective *ranks, baton_error *error)
{
    rank_group *self = calloc(1, sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    self->whole = *whole;
    self->source = source;
    self->ranks = ranks;
    backend_options own = *whole;
    own.tower = &self->shard.shape;
    own.shard = &self->shard;
    own.ranks = ranks;
    own.abandon = &ranks->abandoned;
    if (!shard_make(&self->shard, whole, shares, ranks->rank, error) ||
        !(self->own = backend_open(device, &own, error)) ||
        (ranks->rank > 0 && !output_reserve(self, error))) {
        close_group(&self->interface);
        return NULL;
    }
    self->interface = *self->own;
    self->interface.run = run;
    self->interface.run_head = run_head;
    self->interface.transfer_pages = transfer_pages;
    self->interface.discard_page = discard_page;
    self->interface.close = close_group;
    return self;
}

backend *rank_group_backend(rank_group *self)
{
    return &self->interface;
}
