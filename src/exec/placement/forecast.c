#include "exec/placement/forecast.h"

#include <math.h>
#include <stdlib.h>

#include "backend/devices.h"
#include "exec/placement/rank_placement.h"

#define STREAMS_A_HOST 8
#define CHUNK_ROWS 256
#define STREAM_POSITION 128 /* The mean positions that the figures are for. */
#define PROMPT_POSITION 1024
#define ATTENTION_COST 3 /* Of one multiplication, against one in a matrix. */
#define CALL_GATHERS 3   /* Small ones, which start and end a stage's run. */
#define STEP_MS 0.3      /* Planning a step, and handing it over and back. */
#define LOGIT_MS 2e-6    /* Sampling. */

typedef struct {
    uint32_t rows;
    uint32_t outputs;
    uint32_t position;
    bool is_alone; /* No other step runs meanwhile. */
} step_shape;

typedef struct {
    const backend_options *whole;
    const rehearsal *times;
    placement layout;
    const host_times *hosts; /* By entry of the layout. */
    tower_shard shards[BATON_MAX_STAGES];
} trial;

/* ---- Times ---- */

/* Along straight lines through the points, and on beyond the last. */
static double curve_at(const double *xs, const double *ys, uint32_t count, double x)
{
    uint32_t at = 1;
    while (at + 1 < count && xs[at] < x)
        at++;
    double slope = fmax((ys[at] - ys[at - 1]) / (xs[at] - xs[at - 1]), 0);
    return ys[at - 1] + slope * fmax(x - xs[at - 1], 0);
}

/* For a GB of weights. */
static double product_ms(const host_times *own, double rows)
{
    double xs[REHEARSED_PRODUCTS];
    for (uint32_t i = 0; i < REHEARSED_PRODUCTS; i++)
        xs[i] = rehearsed_rows(i);
    return curve_at(xs, own->together_ms, REHEARSED_PRODUCTS, rows);
}

/* Until a host has been sent that many bytes. */
static double link_ms(const rehearsal *times, double bytes)
{
    double xs[REHEARSED_GATHERS];
    for (uint32_t i = 0; i < REHEARSED_GATHERS; i++)
        xs[i] = (double)rehearsed_bytes(i) * (times->count - 1);
    return curve_at(xs, times->gather_ms, REHEARSED_GATHERS, bytes);
}

/* How many matrices of a stack so many rows need, if they choose at random. */
static double matrices_needed(weight_use use, uint32_t rows)
{
    double unchosen = 1;
    for (uint32_t row = 0; row < rows; row++)
        unchosen *= 1 - (double)use.count_used / use.count;
    return use.count * (1 - unchosen);
}

static double ops_ms(const host_times *own, op_list list, uint32_t rows, uint32_t position)
{
    double ms = 0;
    double bytes = 0;
    double products = 0;
    double other_products = 0;
    for (uint32_t i = 0; rows > 0 && i < list.count; i++) {
        op_cost cost = op_cost_of(&list.ops[i]);
        other_products += cost.row_products + cost.position_products * position;
        weight_use uses[OP_MAX_WEIGHTS];
        for (uint32_t k = 0, count = op_list_weights(&list.ops[i], uses); k < count; k++) {
            if (uses[k].role != ROLE_MATRIX)
                continue;
            double size = (double)backend_matrix_bytes(uses[k].items);
            double needed = matrices_needed(uses[k], rows);
            ms += needed * size / 1e9 * product_ms(own, (double)rows * uses[k].count_used / needed);
            bytes += size;
            products += (double)uses[k].items->rows * uses[k].items->columns;
        }
    }
    double row_ms = product_ms(own, CHUNK_ROWS) / CHUNK_ROWS;
    return ms + ATTENTION_COST * other_products * rows * bytes / fmax(products, 1) / 1e9 * row_ms;
}

/* That one rank gets of a row, or sends to all the others if that is more. */
static double floats_moved(const division *columns)
{
    uint32_t most = 0;
    for (uint32_t rank = 0; rank < columns->count; rank++)
        most = MAX(most, range_size(columns->parts[rank]));
    return (double)most * (columns->count - 1);
}

static double gathers_ms(const rehearsal *times, const tower_shard *shard, op_list list,
                         uint32_t rows)
{
    double ms = 0;
    double row_bytes = (double)rows * sizeof(float);
    for (uint32_t i = 0; rows > 0 && i < list.count; i++) {
        const op_gathers *due = shard_gathers(shard, &list.ops[i]);
        double floats = 0;
        for (uint32_t k = 0; k < due->count; k++)
            floats += floats_moved(due->values[k].columns);
        if (due->count > 0)
            ms += link_ms(times, floats * row_bytes);
        if (due->hidden)
            ms +=
                link_ms(times, floats_moved(due->hidden) * list.ops[i].experts.chosen * row_bytes);
    }
    return ms;
}

static double rank_ms(const trial *self, uint32_t entry, step_shape work)
{
    const tower_shard *shard = &self->shards[entry];
    const tower *shape = &shard->shape;
    host_times own = self->hosts[entry];
    if (work.is_alone && shard->ranks.count == 1)
        own.together_ms[0] = own.alone_ms;
    double ms = shard->ranks.count > 1 ? CALL_GATHERS * link_ms(self->times, 0) : 0;
    for (uint32_t i = 0; i < shape->layer_count + 2; i++) {
        bool is_head = i == shape->layer_count + 1;
        op_list list = i == 0 ? shape->input : is_head ? shape->head : shape->layers[i - 1].ops;
        uint32_t rows = is_head ? work.outputs : work.rows;
        ms += ops_ms(&own, list, rows, work.position) + gathers_ms(self->times, shard, list, rows);
    }
    return ms;
}

typedef struct {
    double round_ms;   /* From one step of some sequences to their next. */
    double slowest_ms; /* Of any stage or link, which sets the pace of a full pipeline. */
} step_time;

static step_time step_forecast(const trial *self, step_shape work)
{
    const placement *layout = &self->layout;
    const tower *shape = self->whole->tower;
    step_time time = {.round_ms =
                          STEP_MS + LOGIT_MS * work.outputs * (double)tower_result_width(shape)};
    for (uint32_t first = 0, ranks; first < layout->count; first += ranks) {
        ranks = placement_ranks(layout, first);
        double stage_ms = 0;
        for (uint32_t rank = 0; rank < ranks; rank++)
            stage_ms = fmax(stage_ms, rank_ms(self, first + rank, work));
        size_t floats = (first + ranks < layout->count ? work.rows : work.outputs) *
                        tower_cut_width(shape, layout->stages[first].end_layer);
        double hop_ms =
            ranks < layout->count ? link_ms(self->times, (double)(floats * sizeof(float))) : 0;
        time.round_ms += stage_ms + ranks * hop_ms;
        time.slowest_ms = fmax(time.slowest_ms, fmax(stage_ms, hop_ms));
    }
    return time;
}

/* ---- Layouts ---- */

/* Adds one server's speeds to those of any other replicas. */
static void speeds_add(const trial *self, baton_layout *result)
{
    step_time one = step_forecast(self, (step_shape){1, 1, STREAM_POSITION, true});
    uint32_t rows = STREAMS_A_HOST * result->ranks;
    step_time many = step_forecast(self, (step_shape){rows, rows, STREAM_POSITION, false});
    step_time chunk = step_forecast(self, (step_shape){CHUNK_ROWS, 0, PROMPT_POSITION, false});
    result->one_stream = fmax(result->one_stream, 1000 / one.round_ms);
    result->many_streams +=
        1000.0 * rows * result->stages / fmax(many.round_ms, result->stages * many.slowest_ms);
    result->prefill = fmax(result->prefill, 1000 * CHUNK_ROWS / chunk.slowest_ms);
}

/* One server, on the hosts from `first` on. False only without memory. */
static bool server_try(trial *self, const placement *hosts, uint32_t first, baton_layout *result,
                       baton_error *error)
{
    placement *layout = &self->layout;
    layout->pools = hosts->pools;
    layout->count = result->stages * result->ranks;
    for (uint32_t i = 0; i < layout->count; i++) {
        layout->stages[i] = hosts->stages[first + i];
        layout->stages[i].rank = i % result->ranks;
        layout->stages[i].share = 1;
        layout->stages[i].speed = 1000 / self->times->hosts[first + i].together_ms[1];
    }
    self->hosts = self->times->hosts + first;
    result->fits &= placement_make_ranked(layout, self->whole, NULL, &(baton_error){0});
    for (uint32_t i = 0; i < layout->count; i++)
        result->fits &= layout->stages[i].streamed_bytes == 0;
    bool ok = true;
    uint32_t made = 0;
    for (; ok && result->fits && made < layout->count; made++)
        ok = placement_shard(layout, self->whole, made, &self->shards[made], error);
    if (ok && result->fits)
        speeds_add(self, result);
    while (made > 0)
        shard_free(&self->shards[--made]);
    return ok;
}

static bool layout_add(trial *self, const placement *hosts, baton_layout wanted,
                       baton_topology *result, baton_error *error)
{
    baton_layout tried = wanted;
    tried.fits = true;
    for (uint32_t replica = 0; replica < wanted.replicas; replica++) {
        if (!server_try(self, hosts, replica, &tried, error))
            return false;
    }
    result->layouts[result->layout_count++] = tried.fits ? tried : wanted;
    return true;
}

bool forecast_make(const placement *hosts, const backend_options *whole, const rehearsal *times,
                   baton_topology *result, baton_error *error)
{
    trial *self = calloc(1, sizeof *self);
    if (!self)
        return error_no_memory(error);
    backend_options resident = *whole;
    resident.weights_in_place = false;
    resident.memory_limit = 0;
    self->whole = &resident;
    self->times = times;
    uint32_t count = hosts->count;
    bool ok = layout_add(self, hosts, (baton_layout){.replicas = count, .stages = 1, .ranks = 1},
                         result, error);
    for (uint32_t ranks = 1; ok && count > 1 && ranks <= count; ranks++) {
        baton_layout wanted = {.replicas = 1, .stages = count / ranks, .ranks = ranks};
        ok = count % ranks != 0 || layout_add(self, hosts, wanted, result, error);
    }
    free(self);
    const double *last = times->gather_ms + REHEARSED_GATHERS - 1;
    size_t more_bytes =
        rehearsed_bytes(REHEARSED_GATHERS - 1) - rehearsed_bytes(REHEARSED_GATHERS - 2);
    result->link_latency_ms = times->gather_ms[0];
    result->link_gbit =
        last[0] > last[-1] ? 8e-6 * (double)more_bytes * (count - 1) / (last[0] - last[-1]) : 0;
    return ok;
}

static bool bytes_count(void *context, const op *item)
{
    double *by_type = context;
    weight_use uses[OP_MAX_WEIGHTS];
    for (uint32_t i = 0, count = op_list_weights(item, uses); i < count; i++) {
        if (uses[i].role == ROLE_MATRIX)
            by_type[uses[i].items->run_type] +=
                uses[i].count_used * (double)backend_matrix_bytes(uses[i].items);
    }
    return true;
}

tensor_type forecast_weight_type(const tower *shape)
{
    double by_type[TYPE_LIMIT] = {0};
    backend_visit_ops(&(backend_options){.tower = shape, .end_layer = shape->layer_count},
                      bytes_count, by_type);
    tensor_type most = TYPE_F32;
    for (size_t type = 0; type < COUNT_OF(by_type); type++)
        most = by_type[type] > by_type[most] ? (tensor_type)type : most;
    return most;
}
