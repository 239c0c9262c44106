#include "backend/ggml/common/handover.h"

#include <assert.h>
#include <stdlib.h>

#include "backend/ggml/common/registry.h"

#define ROWS_ALIGNMENT 256

/* ---- Translating ---- */

/* All the sums of one width land in one tensor. No other may share its memory, since a device may
 * take it in while it is still computing. */
static node *landing_for(translation *self, size_t width)
{
    const graph *made = self->made;
    for (size_t i = 0; i < made->handover_count; i++) {
        if ((size_t)made->handovers[i].sum->ne[0] == width)
            return made->handovers[i].sum->view_src;
    }
    node *landing =
        ggml_new_tensor_2d(self->context, GGML_TYPE_F32, (int64_t)width, self->work->row_count);
    ggml_set_input(landing);
    ggml_set_output(landing);
    return landing;
}

void handover_translate(translation *self, const experts_op *experts)
{
    graph *made = self->made;
    if (made->handover_count > 0) /* Its sum must leave the landing before this one's comes. */
        run_now(self, made->handovers[made->handover_count - 1].result);
    handover next = {.experts = experts,
                     .input = view_settle(self, self->values[experts->input]),
                     .ids = self->values[experts->ids],
                     .shares = view_settle(self, self->values[experts->shares])};
    run_now(self, next.shares);
    run_now(self, next.ids);
    run_now(self, next.input);
    next.sent = ggml_graph_n_nodes(made->nodes);

    node *landing = landing_for(self, experts->down.matrices->rows);
    next.sum =
        ggml_view_2d(self->context, landing, landing->ne[0], next.input->ne[1], landing->nb[1], 0);
    /* A view computes nothing, but its sources are neither fused away nor freed before it. */
    next.sum->src[1] = next.input;
    next.sum->src[2] = next.ids;
    next.sum->src[3] = next.shares;
    value_write(self, experts->output,
                experts->accumulate ? next.sum : ggml_cont(self->context, next.sum),
                experts->accumulate);
    next.result = self->values[experts->output];
    if (array_reserve(&made->handovers, &made->handover_capacity, made->handover_count + 1,
                      sizeof next))
        made->handovers[made->handover_count++] = next;
    else
        self->lacks_memory = true;
}

/* Nodes join a graph only when something needs them. So those before a sum, such as a shared
 * expert's, are the ones that the device can compute meanwhile. Nothing may need the last sum. */
void handovers_settle(graph *made)
{
    int count = ggml_graph_n_nodes(made->nodes);
    for (size_t i = 0; i < made->handover_count; i++) {
        handover *item = &made->handovers[i];
        item->awaited = item->sent;
        while (item->awaited < count && ggml_graph_node(made->nodes, item->awaited) != item->sum)
            item->awaited++;
        if (item->awaited == count)
            made->handover_count = i;
    }
    if (made->handover_count > 0)
        made->scratch = ggml_graph_dup(made->context, made->nodes, false);
}

/* ---- Memory ---- */

typedef struct {
    size_t width;
    size_t count;
} row_sizes;

static bool sizes_raise(void *context, const op *item)
{
    row_sizes *most = context;
    const experts_op *experts = &item->experts;
    most->width =
        MAX(most->width, MAX(experts->up.matrices->columns, experts->down.matrices->rows));
    most->count = MAX(most->count, experts->count);
    return true;
}

bool handover_rows_open(handover_rows *self, ggml_backend_t stream, const backend_options *options)
{
    row_sizes most = {0};
    backend_visit_cpu_experts(options, sizes_raise, &most);
    if (most.count == 0)
        return true;
    size_t rows = MAX(options->limits.rows, 1);
    size_t wide = round_up(rows * most.width * sizeof(float), ROWS_ALIGNMENT);
    size_t narrow = round_up(rows * most.count * sizeof(float), ROWS_ALIGNMENT);
    ggml_backend_buffer_type_t pinned =
        ggml_backend_dev_host_buffer_type(ggml_backend_get_device(stream));
    self->stream = stream;
    self->memory = ggml_backend_buft_alloc_buffer(pinned ? pinned : ggml_backend_cpu_buffer_type(),
                                                  2 * wide + 3 * narrow);
    self->outputs = calloc(rows, sizeof *self->outputs);
    if (!self->memory || !self->outputs)
        return false;
    self->is_pinned = ggml_backend_buffer_get_type(self->memory) == pinned;
    char *start = ggml_backend_buffer_get_base(self->memory);
    self->input = (float *)start;
    self->sum = (float *)(start + wide);
    self->shares = (float *)(start + 2 * wide);
    self->ids = (float *)(start + 2 * wide + narrow);
    self->device_ids = start + 2 * wide + 2 * narrow;
    return true;
}

void handover_rows_close(handover_rows *self)
{
    ggml_backend_buffer_free(self->memory);
    free(self->outputs);
}

/* ---- Running ---- */

static enum ggml_status piece_start(const graph *chosen, size_t index, ggml_backend_t stream)
{
    struct ggml_cgraph *piece = graph_piece(chosen, index);
    return ggml_graph_n_nodes(piece) > 0 ? ggml_backend_graph_compute_async(stream, piece)
                                         : GGML_STATUS_SUCCESS;
}

/* Queued copies follow the piece with no wait between. The others need it to have ended. */
static void inputs_read(const handover *item, const handover_rows *rows)
{
    const node *const sources[] = {item->input, item->shares, item->ids};
    void *const targets[] = {rows->input, rows->shares, rows->device_ids};
    assert(item->ids->nb[1] <= item->experts->count * sizeof(int32_t));
    if (!rows->is_pinned)
        ggml_backend_synchronize(rows->stream);
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        size_t bytes = ggml_nbytes(sources[i]);
        if (rows->is_pinned)
            ggml_backend_tensor_get_async(rows->stream, sources[i], targets[i], 0, bytes);
        else
            ggml_backend_tensor_get(sources[i], targets[i], 0, bytes);
    }
    if (rows->is_pinned)
        ggml_backend_synchronize(rows->stream);
}

/* A device that has failed may not have said so yet, and its ids would be used as indexes. */
static bool ids_convert(const handover *item, const handover_rows *rows, baton_error *error)
{
    float *next = rows->ids;
    for (size_t row = 0; row < (size_t)item->ids->ne[1]; row++) {
        const uint32_t *ids = (const uint32_t *)(rows->device_ids + row * item->ids->nb[1]);
        for (uint32_t rank = 0; rank < item->experts->chosen; rank++) {
            if (ids[rank] >= item->experts->count)
                return error_set(error, BATON_ERROR_INTERNAL, "%s chose expert %u of %u",
                                 device_name(ggml_backend_get_device(rows->stream)), ids[rank],
                                 item->experts->count);
            *next++ = (float)ids[rank];
        }
    }
    return true;
}

static bool sum_compute(const handover *item, const batch *work, const handover_rows *rows,
                        backend *owner, baton_error *error)
{
    backend *experts = owner->cpu_experts;
    expert_rows given = {
        (uint32_t)item->sum->ne[1], work->rows, rows->input, rows->ids, rows->shares, rows->sum};
    if (given.count < work->row_count) {
        step_list_outputs(work->work, given.count, rows->outputs);
        given.places = rows->outputs;
    }
    bool ok = experts->run_experts(experts, item->experts, given, error);
    owner->experts = experts->experts;
    owner->unserved = experts->unserved;
    return ok;
}

static void sum_write(const handover *item, const handover_rows *rows)
{
    node *landing = item->sum->view_src;
    if (rows->is_pinned)
        ggml_backend_tensor_set_async(rows->stream, landing, rows->sum, 0, ggml_nbytes(item->sum));
    else
        ggml_backend_tensor_set(landing, rows->sum, 0, ggml_nbytes(item->sum));
}

bool handovers_run(const graph *chosen, const batch *work, const handover_rows *rows,
                   backend *owner, enum ggml_status *status, baton_error *error)
{
    *status = GGML_STATUS_SUCCESS;
    for (size_t i = 0; i < chosen->handover_count; i++) {
        const handover *item = &chosen->handovers[i];
        if ((*status = piece_start(chosen, 2 * i, rows->stream)) != GGML_STATUS_SUCCESS)
            return true;
        inputs_read(item, rows);
        if ((*status = piece_start(chosen, 2 * i + 1, rows->stream)) != GGML_STATUS_SUCCESS)
            return true;
        if (!ids_convert(item, rows, error) || !sum_compute(item, work, rows, owner, error)) {
            ggml_backend_synchronize(rows->stream);
            return false;
        }
        sum_write(item, rows);
    }
    return true;
}
