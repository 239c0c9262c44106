/* Attention through the KV cache. */
#pragma once

#include "compute/parts/attention.h"
#include "compute/parts/selection.h"

/* In a tower with FEED_ENCODER_FIRST, a layer's state has the encoder's keys and values below the
 * span's boundary, and the decoder's from there on. */
typedef enum {
    ATTEND_CAUSAL,
    ATTEND_DECODER, /* Causal, from the boundary. */
    ATTEND_CROSS,   /* Stores nothing, and sees all below the boundary. */
    ATTEND_STORE,   /* Only stores. */
    /* Causal, but a given row also sees the rest of its run, as the rows of an image do. Its span
     * reaches that far, though it may start anywhere. */
    ATTEND_GIVEN_TOGETHER,
} attend_mode;

/* Added to a causal score: the head's shares times the table's column for the key's distance, or
 * nothing beyond its last column. */
typedef struct {
    const weight *table; /* In a float type; NULL for none. */
    value_id shares;     /* For each head, one for each row of the table. */
} query_bias;

/* Norms each head, turns queries and keys, stores keys and values in the layer's state, and
 * attends causally through what is stored. `query`, `key` and `value` are overwritten, and none is
 * the output. */
typedef struct {
    value_id query;
    value_id key;
    value_id value;
    value_id output;
    uint32_t heads;
    uint32_t kv_heads;   /* Divides `heads`. */
    uint32_t key_size;   /* Of a head of queries too... */
    uint32_t value_size; /* ...and of a head of the output. */
    row_norm query_norm;
    row_norm key_norm;
    const rope *rope;    /* May be NULL. */
    float scale;         /* Multiplies the scores. */
    query_growth growth; /* Not with a `query_norm`, nor if it is `gated`. */
    row_norm value_norm;
    float score_cap;     /* Scores go through ACTIVATION_SOFT_CAP with this limit; 0 for none. */
    const weight *sinks; /* For each head, the score of one more position whose value is zero. */
    bool has_row_sinks;  /* Each row has its own instead, in this value. */
    value_id row_sinks;
    query_bias query_bias; /* Not with `bias`. */
    /* It has no keys or values of its own, and attends through those of `kv_layer`: an earlier
     * layer of the same stage, group and shape. */
    bool shares_kv;
    uint32_t kv_layer;
    /* Each head in `query` is followed by `value_size` gates, whose sigmoids multiply its output.
     */
    bool gated;
    attend_mode mode;
    position_bias bias; /* Not with ATTEND_CROSS. */
    /* The first `value_size` elements of a key are a latent, which is its value too. Only keys are
     * stored, and `value` is not read. `key_norm` is of the latent, and `query_norm` as much of a
     * query. RoPE turns what follows the latent, in queries as in keys, or else the latent itself.
     */
    bool is_latent;
    /* With either of the next two it is causal, and has no `bias`; see selection.h.
     *
     * If this is not 0, there is one KV head, all latent, and a row also attends to the entries of
     * groups this large. They are in its layer's state `entry_state`. That is the own state of an
     * earlier op with ATTEND_STORE and the same ratio, which stores no positions: where a row ends
     * a group, its key is the entry, turned as at the group's first position. */
    uint32_t entry_ratio;
    uint32_t entry_state;
    /* Narrows the entries to those that an OP_SELECT has chosen. Without entries the layer is in
     * the paged group, and a row attends to the chosen groups' positions and to its own group's. */
    selection selection;
    /* Each head of the output is turned by the opposite of the row's angles. It is then not
     * `gated`, and its RoPE has neither axes nor `when_long`. */
    bool turns_back;
} attend_op;

/* From one head to the next in `query`. */
static inline size_t attend_query_stride(const attend_op *attend)
{
    return attend->key_size + (attend->gated ? attend->value_size : 0);
}

/* Where the latent ends in a head of queries or keys; 0 without one. */
static inline uint32_t attend_latent_size(const attend_op *attend)
{
    return attend->is_latent ? attend->value_size : 0;
}

/* How much of a head of queries or keys its norm covers. */
static inline uint32_t attend_normed_size(const attend_op *attend)
{
    return attend->is_latent ? attend->value_size : attend->key_size;
}

/* Where RoPE's part of a head starts. */
static inline uint32_t attend_rope_start(const attend_op *attend)
{
    return attend_normed_size(attend) % attend->key_size;
}

static inline bool attend_stores_entries(const attend_op *attend)
{
    return attend->mode == ATTEND_STORE && attend->entry_ratio > 0;
}

/* How many entries a row attends to. */
static inline uint32_t attend_entry_count(const attend_op *attend, uint32_t position)
{
    if (!attend->entry_ratio)
        return 0;
    return selection_is_partial(attend->selection, position)
               ? attend->selection.chosen
               : entries_seen(attend->entry_ratio, position);
}

/* Applies the growth to so many neighbouring heads of a row. */
static inline void attend_grow_queries(const attend_op *attend, uint32_t position, float *queries,
                                       size_t heads)
{
    if (attend->growth.rate == 0)
        return;
    float factor = query_growth_at(&attend->growth, position);
    for (size_t i = 0; i < heads * attend->key_size; i++)
        queries[i] *= factor;
}

static inline bool attend_stores(const attend_op *attend)
{
    return !attend->shares_kv && attend->mode != ATTEND_CROSS;
}

/* The positions that a row attends to. */
static inline position_range attend_range(attend_mode mode, const state_group *group,
                                          const step_row *place)
{
    if (mode == ATTEND_CROSS)
        return (position_range){0, place->span->boundary};
    uint32_t end = MAX(place->position + 1, mode == ATTEND_GIVEN_TOGETHER ? place->given_end : 0);
    return (position_range){mode == ATTEND_DECODER ? place->span->boundary
                                                   : group_first_visible(group, place->position),
                            end};
}

static inline kv_shape attend_kv_shape(const attend_op *attend)
{
    return (kv_shape){attend->kv_heads, attend->key_size,
                      attend->is_latent ? 0 : attend->value_size};
}
