#include "backend/ggml/common/graph.h"

#include <stdlib.h>

void graph_free(graph *self)
{
    buffer_free(&self->shape);
    ggml_free(self->context);
    free(self->inputs);
    free(self->handovers);
    *self = (graph){0};
}

int graph_piece_end(const graph *self, size_t index)
{
    if (index + 1 == graph_piece_count(self))
        return ggml_graph_n_nodes(self->nodes);
    return index % 2 ? self->handovers[index / 2].awaited : self->handovers[index / 2].sent;
}

struct ggml_cgraph *graph_piece(const graph *self, size_t index)
{
    if (self->handover_count == 0)
        return self->nodes;
    ggml_graph_cpy(self->no_nodes, self->scratch); /* Clearing it would lose the uses too. */
    for (int i = index > 0 ? graph_piece_end(self, index - 1) : 0; i < graph_piece_end(self, index);
         i++)
        ggml_graph_add_node(self->scratch, ggml_graph_node(self->nodes, i));
    return self->scratch;
}

/* ggml allocates them first, and so side by side. One that nothing depends on has no buffer. */
void graph_join_inputs(graph *self)
{
    node *lowest = NULL;
    uintptr_t end = 0;
    for (size_t i = 0; i < self->input_count; i++) {
        node *input = self->inputs[i].tensor;
        if (!input->buffer)
            continue;
        if (lowest && input->buffer != lowest->buffer)
            return;
        if (!lowest || (uintptr_t)input->data < (uintptr_t)lowest->data)
            lowest = input;
        end = MAX(end, (uintptr_t)input->data + ggml_nbytes(input));
    }
    if (lowest)
        self->all_inputs = bytes_from(self->context, lowest, end - (uintptr_t)lowest->data);
}

/* Writes the inputs that lie within `target`, in one transfer. */
static bool inputs_write(const graph_input *inputs, size_t count, node *target, const batch *work,
                         buffer *staging)
{
    bool is_ours = ggml_backend_buffer_is_host(target->buffer);
    if (!is_ours && !buffer_reserve(staging, ggml_nbytes(target))) {
        buffer_free(staging);
        return false;
    }
    char *bytes = is_ours ? target->data : (void *)staging->bytes;
    for (const graph_input *input = inputs; input < inputs + count; input++) {
        if (input->tensor->buffer)
            input->write(work, input,
                         bytes + ((uintptr_t)input->tensor->data - (uintptr_t)target->data));
    }
    if (!is_ours)
        ggml_backend_tensor_set(target, bytes, 0, ggml_nbytes(target));
    return true;
}

bool graph_write_inputs(const graph *self, const batch *work, buffer *staging, uint64_t *transfers)
{
    if (self->all_inputs) {
        ++*transfers;
        return inputs_write(self->inputs, self->input_count, self->all_inputs, work, staging);
    }
    for (const graph_input *input = self->inputs; input < self->inputs + self->input_count;
         input++) {
        *transfers += input->tensor->buffer != NULL;
        if (input->tensor->buffer && !inputs_write(input, 1, input->tensor, work, staging))
            return false;
    }
    return true;
}

node *input_of(translation *self, graph_input wanted, enum ggml_type type, size_t columns,
               size_t rows)
{
    graph *made = self->made;
    for (size_t i = 0; i < made->input_count; i++) {
        const graph_input *input = &made->inputs[i];
        if (input->write == wanted.write && input->subject == wanted.subject &&
            input->number == wanted.number && input->detail == wanted.detail)
            return input->tensor;
    }
    wanted.tensor = ggml_new_tensor_2d(self->context, type, (int64_t)columns, (int64_t)rows);
    ggml_set_input(wanted.tensor);
    if (array_reserve(&made->inputs, &made->input_capacity, made->input_count + 1, sizeof wanted))
        made->inputs[made->input_count++] = wanted;
    else
        self->lacks_memory = true;
    return wanted.tensor;
}

void run_now(translation *self, node *effect)
{
    ggml_build_forward_expand(self->made->nodes, effect);
}

void value_write(translation *self, value_id output, node *result, bool accumulate)
{
    self->values[output] =
        accumulate ? ggml_add(self->context, result, self->values[output]) : result;
}

static bool view_is_aligned(const translation *self, const node *view)
{
    return view->view_offs % ggml_backend_buft_get_alignment(self->state->memory.type) == 0;
}

node *view_settle(translation *self, node *view)
{
    return ggml_is_contiguous(view) && view_is_aligned(self, view) ? view
                                                                   : ggml_cont(self->context, view);
}

/* An input may be written again while the graph runs, so a copy of one must stand. */
node *view_with_gaps(translation *self, node *settled)
{
    node *view = settled->src[0];
    bool is_copy = settled->op == GGML_OP_CONT && view->op == GGML_OP_VIEW &&
                   ggml_are_same_shape(view, settled) &&
                   !(view->view_src->flags & GGML_TENSOR_FLAG_INPUT);
    return is_copy && view_is_aligned(self, view) ? view : settled;
}

node *rows_slice(translation *self, node *matrix, size_t first, size_t count)
{
    if (count == (size_t)matrix->ne[1])
        return matrix;
    return view_settle(self, ggml_view_2d(self->context, matrix, matrix->ne[0], (int64_t)count,
                                          matrix->nb[1], first * matrix->nb[1]));
}

node *columns_slice(translation *self, node *matrix, size_t first, size_t count)
{
    return view_settle(self, ggml_view_3d(self->context, matrix, (int64_t)count, matrix->ne[1],
                                          matrix->ne[2], matrix->nb[1], matrix->nb[2],
                                          first * matrix->nb[0]));
}

node *bytes_as(translation *self, node *source, enum ggml_type type, size_t columns, size_t rows)
{
    node *view = ggml_view_1d(self->context, source, source->ne[0], 0);
    view->type = type;
    view->ne[0] = (int64_t)columns;
    view->ne[1] = (int64_t)rows;
    view->nb[0] = ggml_type_size(type);
    view->nb[1] = ggml_row_size(type, view->ne[0]);
    view->nb[2] = view->nb[3] = view->nb[1] * rows;
    return view;
}

/* By halves, so that a row is copied few times. */
node *rows_join(translation *self, node *(*part)(translation *self, void *context, uint32_t index),
                void *context, index_range range)
{
    if (range.count == 1)
        return part(self, context, range.first);
    uint32_t half = range.count / 2;
    node *early = rows_join(self, part, context, (index_range){range.first, half});
    node *late =
        rows_join(self, part, context, (index_range){range.first + half, range.count - half});
    return ggml_concat(self->context, early, late, 1);
}

node *heads_split(translation *self, node *matrix, size_t heads)
{
    int64_t size = matrix->ne[0] / (int64_t)heads;
    if (ggml_is_contiguous(matrix))
        return ggml_reshape_3d(self->context, matrix, size, (int64_t)heads, matrix->ne[1]);
    return ggml_view_3d(self->context, matrix, size, (int64_t)heads, matrix->ne[1],
                        ggml_row_size(matrix->type, size), matrix->nb[1], 0);
}

node *heads_merge(translation *self, node *heads, size_t size)
{
    if (size >= (size_t)heads->ne[0] && !ggml_is_contiguous(heads))
        heads = ggml_cont(self->context, heads);
    if (size > (size_t)heads->ne[0])
        heads = ggml_pad(self->context, heads, (int)((int64_t)size - heads->ne[0]), 0, 0, 0);
    else if (size < (size_t)heads->ne[0])
        heads = columns_slice(self, heads, 0, size);
    return ggml_reshape_2d(self->context, heads, heads->ne[0] * heads->ne[1], heads->ne[2]);
}

node *heads_sum(translation *self, node *heads)
{
    node *sum = NULL;
    for (size_t i = 0; i < (size_t)heads->ne[1]; i++) {
        node *one = ggml_view_2d(self->context, heads, heads->ne[0], heads->ne[2], heads->nb[2],
                                 i * heads->nb[1]);
        run_now(self, one); /* Before all the additions, which GPUs then fuse. */
        sum = sum ? ggml_add(self->context, sum, one) : one;
    }
    return sum;
}
