#include "backend/ggml/common/allocator.h"

#define CAPACITY_MARGIN 4 /* A step of many spans has more nodes than the first graph. */

bool allocator_open(graph_allocator *self, ggml_backend_t stream)
{
    self->streams[self->stream_count++] = stream;
    if (ggml_backend_dev_type(ggml_backend_get_device(stream)) == GGML_BACKEND_DEVICE_TYPE_CPU)
        return true;
    self->streams[self->stream_count++] =
        ggml_backend_init_by_type(GGML_BACKEND_DEVICE_TYPE_CPU, NULL);
    return self->streams[1];
}

void allocator_close(graph_allocator *self)
{
    ggml_backend_sched_free(self->scheduler);
    ggml_backend_free(self->streams[1]);
}

size_t allocator_bytes(const graph_allocator *self)
{
    return self->scheduler ? ggml_backend_sched_get_buffer_size(self->scheduler, self->streams[0])
                           : 0;
}

/* With the leaves once for each use, and the one fence. */
static size_t most_tensors(const graph *built)
{
    size_t count = graph_piece_count(built);
    for (int i = 0; i < ggml_graph_n_nodes(built->nodes); i++) {
        const node *next = ggml_graph_node(built->nodes, i);
        count++;
        for (size_t at = 0; at < GGML_MAX_SRC; at++)
            count += next->src[at] && next->src[at]->op == GGML_OP_NONE;
    }
    return count;
}

/* A copy, with the fence between each two pieces. The scheduler cuts a graph where the backend
 * changes and optimises each cut alone, so a node of the CPU's keeps the others on their sides. */
static struct ggml_cgraph *fences_add(const graph *built, node *fence)
{
    ggml_graph_cpy(built->nodes, built->scratch);
    for (size_t i = 1; i < graph_piece_count(built); i++)
        ggml_graph_add_node(built->scratch, fence);
    node **next = ggml_graph_nodes(built->scratch);
    int at = 0;
    for (size_t i = 0; i < graph_piece_count(built); i++) {
        if (i > 0)
            *next++ = fence;
        while (at < graph_piece_end(built, i))
            *next++ = ggml_graph_node(built->nodes, at++);
    }
    return built->scratch;
}

static void order_copy(graph *built, struct ggml_cgraph *fenced, const node *fence)
{
    node **next = ggml_graph_nodes(built->nodes);
    for (int i = 0; i < ggml_graph_n_nodes(fenced); i++) {
        if (ggml_graph_node(fenced, i) != fence)
            *next++ = ggml_graph_node(fenced, i);
    }
}

/* Left to itself, the scheduler would put the inputs on the CPU. */
static void nodes_assign(const graph_allocator *self, struct ggml_cgraph *nodes, node *fence)
{
    for (int i = 0; i < ggml_graph_n_nodes(nodes); i++) {
        node *next = ggml_graph_node(nodes, i);
        ggml_backend_sched_set_tensor_backend(
            self->scheduler, next, self->streams[next == fence ? self->stream_count - 1 : 0]);
        for (size_t at = 0; at < GGML_MAX_SRC; at++) {
            if (next->src[at])
                ggml_backend_sched_set_tensor_backend(self->scheduler, next->src[at],
                                                      self->streams[0]);
        }
    }
}

/* ggml lays a graph out as it did the last if their nodes' number and sizes allow, even though they
 * are joined otherwise. */
static bool layout_forget(const graph_allocator *self, struct ggml_context *context, node *fence)
{
    struct ggml_cgraph *lone = ggml_new_graph_custom(context, 1, false);
    ggml_graph_add_node(lone, fence);
    ggml_backend_sched_reset(self->scheduler);
    nodes_assign(self, lone, fence);
    return ggml_backend_sched_reserve(self->scheduler, lone);
}

static bool nodes_place(const graph_allocator *self, graph *built)
{
    struct ggml_context *context = context_open(1, ggml_graph_overhead_custom(1, false));
    if (!context)
        return false;
    node *fence = ggml_new_tensor_1d(context, GGML_TYPE_F32, 1);
    /* A graph that the scheduler sees itself gets a number, by which CUDA knows it again. */
    struct ggml_cgraph *nodes =
        graph_piece_count(built) > 1 ? fences_add(built, fence) : built->nodes;
    bool ok = layout_forget(self, context, fence);
    if (ok) {
        nodes_assign(self, nodes, fence);
        ok = ggml_backend_sched_alloc_graph(self->scheduler, nodes);
        order_copy(built, nodes, fence);
    }
    ggml_free(context);
    return ok;
}

bool allocator_place(graph_allocator *self, graph *built, bool *moved)
{
    size_t bytes = allocator_bytes(self);
    size_t tensors = most_tensors(built);
    bool renews = tensors > self->capacity;
    if (renews) {
        ggml_backend_sched_free(self->scheduler);
        self->capacity = CAPACITY_MARGIN * tensors;
        self->scheduler = ggml_backend_sched_new(self->streams, NULL, self->stream_count,
                                                 self->capacity, false, false);
    }
    bool ok = nodes_place(self, built);
    *moved = renews || allocator_bytes(self) != bytes;
    if (ok)
        graph_join_inputs(built);
    return ok;
}
