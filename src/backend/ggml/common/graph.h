/* A ggml graph for one shape of batch, and what every op's translation uses to build it.
 *
 * A value is a tensor with a row for each of the batch's. An op never writes to one: it names a new
 * tensor in its place. Only what the result or the state depends on joins the graph. */
#pragma once

#include "backend/ggml/common/batch.h"
#include "backend/ggml/common/weights.h"

typedef struct graph_input graph_input;

/* Writes all of the input's tensor for this batch. */
typedef void input_writer(const batch *work, const graph_input *input, void *bytes);

struct graph_input {
    input_writer *write;
    const void *subject; /* These three are the writer's. */
    uint32_t number;
    uint32_t detail;
    node *tensor;
};

/* An op that another backend runs; see handover.h. */
typedef struct {
    const experts_op *experts;
    node *input;
    node *ids;
    node *shares;
    node *sum;    /* A view of where it is written to... */
    node *result; /* ...and the node that takes it from there. */
    int sent;     /* So many of the graph's nodes run before its inputs are read... */
    int awaited;  /* ...and so many before its sum is written. */
} handover;

/* Start from {0}. */
typedef struct {
    buffer shape;
    struct ggml_context *context;
    struct ggml_cgraph *nodes;
    struct ggml_cgraph *no_nodes;
    /* With handovers, a copy that takes any of the nodes. It knows how often the whole graph uses
     * each, without which nothing is fused. */
    struct ggml_cgraph *scratch;
    graph_input *inputs;
    size_t input_count;
    size_t input_capacity;
    node *all_inputs; /* The bytes that they lie in, or NULL if they lie apart. */
    handover *handovers;
    size_t handover_count;
    size_t handover_capacity;
    node *result;             /* NULL when no row has one. */
    uint32_t computing_nodes; /* Those that are not views. */
} graph;

void graph_free(graph *self);

/* Handovers cut the nodes into pieces, which may be empty. No node may leave its piece. */
static inline size_t graph_piece_count(const graph *self)
{
    return 2 * self->handover_count + 1;
}

/* How many nodes lie before the piece's end. */
int graph_piece_end(const graph *self, size_t index);
/* It lasts until the next call. */
struct ggml_cgraph *graph_piece(const graph *self, size_t index);

/* Once it is allocated. */
void graph_join_inputs(graph *self);
/* Fills the inputs, through `staging` if they are not in our memory, and counts the transfers. */
bool graph_write_inputs(const graph *self, const batch *work, buffer *staging, uint64_t *transfers);

typedef struct {
    graph *made;
    struct ggml_context *context;
    const batch *work;
    device_weights *weights;
    const device_state *state;
    uint32_t layer_number;
    node *values[TOWER_MAX_VALUES];
    node *kept_rows; /* Once the values have only the output rows, their numbers. */
    struct {
        row_norm norm;
        node *input;
        node *output;
    } last_norm; /* Neighbouring ops often have the same. */
    bool lacks_memory;
    const char *refusal; /* What cannot be translated, if anything. */
} translation;

/* ggml aborts when a context is full, so these are generous counts of tensors. */
enum {
    OP_TENSORS = 32,
    PIECE_TENSORS = 48, /* Of a block, a slice of one, or a segment of a run. */
};

/* Each file in ops/ defines one, as NAME_translator. All but the first may be NULL. */
typedef struct {
    void (*translate)(translation *self, const op *current);
    /* Adds to the batch what the graph will depend on. */
    void (*plan)(batch *work, uint32_t layer_number, const op *current);
    /* Declares the parts of its state, unless an op that shares it has. */
    void (*declare_state)(device_state *state, uint32_t layer_number, const op *current);
    /* How many more than OP_TENSORS it may make. */
    size_t (*more_tensors)(const batch *work, const op *current);
} op_translator;

/* Equal requests share one tensor. */
node *input_of(translation *self, graph_input wanted, enum ggml_type type, size_t columns,
               size_t rows);
/* Joins the graph now, before anything that is translated later. */
void run_now(translation *self, node *effect);

static inline page_part *parts_of(const translation *self, const op *current)
{
    return state_parts(self->state, self->layer_number, current);
}

void value_write(translation *self, value_id output, node *result, bool accumulate);

/* A copy, if the view has gaps or starts where some kernels cannot. */
node *view_settle(translation *self, node *view);
/* The view that this is such a copy of, if only its gaps were the reason; or else itself. It is for
 * norms, RoPE and storing, which all devices do through gaps. */
node *view_with_gaps(translation *self, node *settled);
node *rows_slice(translation *self, node *matrix, size_t first, size_t count);
node *columns_slice(translation *self, node *matrix, size_t first, size_t count);
/* The same bytes as another type. */
node *bytes_as(translation *self, node *source, enum ggml_type type, size_t columns, size_t rows);
/* The rows of the matrices that `part` gives for each index of the range, in order. */
node *rows_join(translation *self, node *(*part)(translation *self, void *context, uint32_t index),
                void *context, index_range range);

/* From a matrix, whose rows may have gaps between them, to [size, heads, rows]; and back, without
 * gaps, and with each head padded or cut to `size`. */
node *heads_split(translation *self, node *matrix, size_t heads);
node *heads_merge(translation *self, node *heads, size_t size);
/* From [size, heads, rows] to [size, rows]. */
node *heads_sum(translation *self, node *heads);
