/* A backend runs steps on a range of a tower's layers. It owns all weight and KV bytes, and
 * knows ops, never model families. One thread at a time may call it.
 *
 * On the CPU, a row's result depends only on its sequence's tokens: never on the other rows,
 * the page ids, the chunking, the thread count, where the layers are cut or the instruction set. */
#pragma once

#include <stdatomic.h>

#include "base/numeric.h"
#include "compute/step.h"

/* KV that was saved under another version is never restored. Raise it with any change that can
 * alter one bit of a page or a logit: an order of summation, a rounding, the quantisation on load,
 * a page's layout. arithmetic_test fails until then. backend/ggml/runner.c has ggml's own. */
#define ARITHMETIC_VERSION 2

/* How keys or values are stored. Attention always reads them back from there. */
typedef enum {
    KV_F16 = BATON_KV_F16,
    KV_Q8_0 = BATON_KV_Q8_0,
    KV_Q4_0 = BATON_KV_Q4_0,
    KV_F32 = 32, /* Never in the pool: only for attention that stores nothing. */
} kv_type;

#define KV_SCALE_VALUES 32 /* This many of a head's elements make a block, with one scale. */

/* The type of its elements, or of its blocks. */
static inline tensor_type kv_tensor_type(kv_type type)
{
    return type == KV_F16    ? TYPE_F16
           : type == KV_Q8_0 ? TYPE_Q8_0
           : type == KV_Q4_0 ? TYPE_Q4_0
                             : TYPE_F32;
}

static inline bool kv_has_blocks(kv_type type)
{
    return type == KV_Q8_0 || type == KV_Q4_0;
}

/* A few large elements would leave the others no bits, so such heads are stored after
 * hadamard_rotate. Queries are rotated to match the keys, and outputs are rotated back. */
static inline bool kv_is_rotated(kv_type type)
{
    return type == KV_Q4_0;
}

/* Of a head's elements, without their scales. */
static inline size_t kv_element_bytes(kv_type type, size_t size)
{
    return type == KV_Q4_0   ? round_up(size, KV_SCALE_VALUES) / 2
           : type == KV_Q8_0 ? size
                             : type_bytes(kv_tensor_type(type), size);
}

static inline size_t kv_scale_bytes(kv_type type, size_t size)
{
    return kv_has_blocks(type) ? divide_up(size, KV_SCALE_VALUES) * sizeof(uint16_t) : 0;
}

/* In a pipeline the head runs where the logits are wanted, which is not where the layers end. */
typedef enum {
    HEAD_FOLLOWS,   /* `run` goes on from the tower's last layer into the head. */
    HEAD_ELSEWHERE, /* `run` stops before the head, which is not loaded. */
    HEAD_APART,     /* `run` stops before the head, which is loaded for `run_head`. */
} head_place;

typedef struct {
    const tower *tower;
    uint32_t first_layer; /* From layer 0, the backend also runs the input ops. */
    uint32_t end_layer;
    head_place head;
    step_limits limits;
    uint32_t threads;
    /* That many threads for the CPU backend, which do not obey `abandon`. With NULL it starts its
     * own, which have the caller's priority and take no turns with the rest of the process. */
    struct thread_pool *pool;
    kv_type key_type;
    kv_type value_type;
    /* A GPU leaves the experts of its layers before this one to a CPU backend... */
    uint32_t cpu_experts_end;
    bool experts_only;     /* ...which has the same options but for this, and only `run_experts`. */
    bool weights_in_place; /* Read matrices from their files at each use: slower, the same bits. */
    /* For a rank of a tensor split, which only the CPU backend can be: its shard, whose shape is
     * `tower`, and its way to the others. All ranks get the same calls, and only the first one's
     * results are whole. */
    const struct tower_shard *shard;
    struct collective *ranks;
    /* NULL, or a flag that any thread may set to make a host backend's opening or step return at
     * once. What that call made then means nothing. The flag must stay set until it returns. */
    const atomic_bool *abandon;
    /* If not 0, the CPU backend keeps only as many experts as fit in these bytes beside its other
     * weights and the pages in use, and reads the rest from their files: the same bits. */
    uint64_t memory_limit;
} backend_options;

static inline bool backend_holds_head(const backend_options *options)
{
    return options->head == HEAD_APART ||
           (options->head == HEAD_FOLLOWS && options->end_layer == options->tower->layer_count);
}

typedef bool op_visitor(void *context, const op *item);
/* Calls `visit` on each op that the backend runs, in order, while it returns true. */
bool backend_visit_ops(const backend_options *options, op_visitor *visit, void *context);

/* Whether a GPU leaves this layer's experts to the CPU. All the passes of a loop go with the first,
 * so that no weights are held twice. */
bool backend_has_cpu_experts(const backend_options *options, uint32_t layer_number);
/* Likewise calls `visit` on each OP_EXPERTS that it leaves. */
bool backend_visit_cpu_experts(const backend_options *options, op_visitor *visit, void *context);

/* The values of an OP_EXPERTS in the caller's memory, with no gaps between their rows. */
typedef struct {
    uint32_t count;
    const step_row *places; /* They say whose rows a failed read touches. */
    float *input;
    float *ids;
    float *shares;
    float *sum; /* It is written, even if the op accumulates. */
} expert_rows;

/* One page of one group, over a backend's layers: `page_bytes[group]` bytes, which only a backend
 * with the same arithmetic and options can read back. */
typedef struct {
    uint32_t group;
    page_id page;
    bool import; /* From `bytes` into the pool; or else the other way. */
    void *bytes;
} page_transfer;

/* Of a backend with a memory limit. The first three are totals since it opened. */
typedef struct {
    uint64_t uses; /* An op uses an expert once, however many rows chose it. */
    uint64_t hits; /* Those that read nothing. */
    uint64_t read_bytes;
    uint64_t resident_bytes;
} expert_counts;

typedef struct backend backend;

struct backend {
    const char *description; /* "cpu (avx2)" */
    /* "cpu". Backends with the same one compute alike, and read each other's pages. */
    const char *arithmetic;
    uint64_t weight_bytes; /* Those in its own memory. */
    bool weights_in_place; /* It reads the matrices from their files, whether or not asked to. */
    expert_counts experts; /* As of the last step. They are not among its `weight_bytes`. */
    /* When `run` has failed, the sequences that needed what it could not read. Empty for any other
     * cause. */
    sequence_set unserved;

    /* `input` holds the stream for every row, or is NULL when the range starts at layer 0.
     * Between layers, a row has the side streams behind the stream.
     * `output` gets the logits of each output row in order; or the stream for every row, when
     * the range stops short of the last layer; or the stream for each output row, when it stops
     * before the head. */
    bool (*run)(backend *self, const step *work, const float *input, float *output,
                baton_error *error);
    /* With HEAD_APART: from the stream of that many output rows to their logits. `origin` is the
     * checked step whose outputs they are, or NULL to run them without adapters. */
    bool (*run_head)(backend *self, const step *origin, uint32_t rows, const float *input,
                     float *output, baton_error *error);
    /* With `experts_only`. */
    bool (*run_experts)(backend *self, const experts_op *experts, expert_rows rows,
                        baton_error *error);
    /* On a GPU: what runs the experts that it leaves, or NULL. Whoever opens the GPU's backend sets
     * it before the first step, and the backend closes it. */
    backend *cpu_experts;

    size_t page_bytes[TOWER_MAX_GROUPS];
    /* In order. Give it all that are due at once: a GPU moves neighbouring pages together. */
    void (*transfer_pages)(backend *self, const page_transfer *list, size_t count);
    /* The page's contents are no longer needed, so its memory may be given back. */
    void (*discard_page)(backend *self, uint32_t group, page_id page);

    void (*close)(backend *self);
};

/* Each recurrent state, and each journal, starts on a cache line. */
static inline size_t recurrent_bytes(size_t floats)
{
    return round_up(floats * sizeof(float), 64);
}

/* What a page of this pool takes over a range of layers, for sizing the pools. */
size_t tower_page_bytes(const tower *model, uint32_t first_layer, uint32_t end_layer,
                        pool_kind pool, kv_type key_type, kv_type value_type);
