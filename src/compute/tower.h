/* A model as data: tokens -> input ops -> layers -> head ops -> logits.
 * The model owns it, and it outlives every backend that was opened on it. */
#pragma once

#include "base/buffer.h"
#include "base/digest.h"
#include "compute/op.h"

#define TOWER_MAX_VALUES 64

/* Page ids come from these. The groups of one pool have their pages under the same ids. */
typedef enum {
    POOL_PAGED,
    POOL_WINDOW,
    POOL_RECURRENT,
    POOL_COUNT,
} pool_kind;

static inline pool_kind group_pool(const state_group *group)
{
    return group->kind == STATE_WINDOW      ? POOL_WINDOW
           : group->kind == STATE_RECURRENT ? POOL_RECURRENT
                                            : POOL_PAGED;
}

typedef struct {
    const op *ops;
    uint32_t count;
} op_list;

typedef struct {
    op_list ops;
    uint32_t group; /* That of its keys and values. */
    bool may_end_stage;
    op_list guess_ops; /* What runs in a step of guesses, in place of `ops`. */
    uint32_t repeats;  /* In a loop: how many layers before it is the one whose weights it runs. */
} layer;

/* How a sequence's tokens may be dealt into spans. */
typedef enum {
    FEED_CHUNKS,
    FEED_WHOLE, /* One span has them all. */
    /* One span has the encoder's, in a step with no others but the like. The decoder's follow in
     * chunks, and count their positions on from there. */
    FEED_ENCODER_FIRST,
} tower_feed;

typedef struct {
    op_list input; /* With none, the stream comes from the backend's caller. */
    const layer *layers;
    uint32_t layer_count;
    op_list head;    /* Runs on each output row by itself, and reads only the stream. */
    value_id result; /* The value that the head leaves the logits in. No layer uses it. */
    uint32_t value_widths[TOWER_MAX_VALUES];
    uint32_t value_count;
    state_group groups[TOWER_MAX_GROUPS];
    uint32_t group_count;
    tower_feed feed;
    /* With long RoPE, a sequence of more tokens than this is long: all its positions are turned
     * otherwise, so it has no state in common with a short one. 0 when none is. */
    uint32_t short_context;
    /* So many values after the stream pass from layer to layer too, and so from stage to stage. The
     * input ops write them all, and the head reads none. */
    uint32_t side_streams;
    uint32_t embedding_width;  /* Where the stream is several embeddings wide; else 0. */
    uint32_t more_given_parts; /* A given row has these after its first; see embed_op. */
    /* By id: a hash of all that the adapter adds. tower_describe leaves these out, since they
     * change nothing for a span without them. */
    const digest *adapters;
    uint32_t adapter_count;
} tower;

static inline bool length_is_long(uint32_t short_context, uint32_t length)
{
    return short_context > 0 && length > short_context;
}

/* The scope that a sequence's KV is cached in: long sequences share only with each other. The NUL
 * keeps it apart from the scope of a session of that name. */
static inline digest scope_at_length(digest scope, uint32_t short_context, uint32_t length)
{
    return length_is_long(short_context, length) ? digest_extend(scope, "long", sizeof "long")
                                                 : scope;
}

/* The floats in one row of what the head takes, and of what it gives. */
static inline size_t tower_stream_width(const tower *model)
{
    return model->value_widths[VALUE_STREAM];
}

static inline size_t tower_embedding_width(const tower *model)
{
    return model->embedding_width ? model->embedding_width : tower_stream_width(model);
}

static inline size_t tower_given_width(const tower *model)
{
    return tower_embedding_width(model) * (1 + model->more_given_parts);
}

static inline size_t tower_result_width(const tower *model)
{
    return model->value_widths[model->result];
}

/* The floats in one row of what passes to this layer, or with `layer_count` to the head. */
size_t tower_cut_width(const tower *model, uint32_t next_layer);

/* They are the first values, side by side. */
static inline uint32_t tower_cut_values(const tower *model, uint32_t next_layer)
{
    return 1 + (next_layer < model->layer_count ? model->side_streams : 0);
}

/* Whether a stage may end just before this layer. */
static inline bool tower_may_be_cut(const tower *model, uint32_t end_layer)
{
    return end_layer == 0 || end_layer == model->layer_count ||
           model->layers[end_layer - 1].may_end_stage;
}

/* Whether the layer runs the weights of an earlier one, in a range of layers from `first` on. */
static inline bool tower_repeats_within(const tower *model, uint32_t first, uint32_t number)
{
    return model->layers[number].repeats > 0 && number >= first + model->layers[number].repeats;
}

/* Whether it can run steps of guesses. */
static inline bool tower_guesses(const tower *model)
{
    return model->layers[model->layer_count - 1].guess_ops.count > 0;
}

/* Whether a layer has ATTEND_GIVEN_TOGETHER, so that no span may end inside a run of given rows. */
bool tower_joins_given_rows(const tower *model);

/* Appends all that decides its results, apart from the bytes of its weights. */
void tower_describe(const tower *model, buffer *out);

/* ---- State, as the ops declare it ---- */

/* The tower's one recurrent group, or `group_count`. */
uint32_t tower_recurrent_group(const tower *model);

/* Likewise of the group that keeps every position. */
uint32_t tower_paged_group(const tower *model);

/* The layer's own state of this index: all zero if it holds none there. */
op_state layer_state(const tower *model, const layer *source, uint32_t index);

static inline uint32_t layer_state_group(const tower *model, const layer *source, op_state state)
{
    return state.floats > 0         ? tower_recurrent_group(model)
           : state.entries.size > 0 ? tower_paged_group(model)
                                    : source->group;
}

/* The states of a tower are numbered from 0 to tower_state_count - 1, with gaps. */
static inline size_t state_number(uint32_t layer_number, uint32_t index)
{
    return (size_t)layer_number * LAYER_MAX_STATES + index;
}

static inline size_t tower_state_count(const tower *model)
{
    return state_number(model->layer_count, 0);
}

/* The one that an op of that layer uses, which may be another layer's. */
size_t tower_state_number(const tower *model, uint32_t layer_number, const op *item);
