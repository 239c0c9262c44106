/* The pre-norm transformer decoder that most families are, and the few ways in which they vary.
 * A family that differs by more than a style calls the blocks itself. */
#pragma once

#include "model/builder/builder.h"

#define DECODER_SECOND_NORM NAMES("post_attention_layernorm", "ffn_norm")

typedef struct decoder decoder;

typedef struct {
    rope_pairing pairing;
    /* In place of that: a folder pairs the halves of a head, and the converter to GGUF reorders the
     * rows of Q and K so that each pair is adjacent. */
    bool gguf_pairs_rows;
    bool partial_rope; /* The settings may have RoPE turn only the start of each head. */
    bool qkv_bias;     /* What the config says; see builder_bias. */
    bool output_bias;
    bool mlp_bias;
    bool fused_mlp;       /* One matrix holds the gate's rows, and then the up rows. */
    bool head_norms;      /* Each query and key head is normed. */
    bool gains_from_zero; /* A folder stores each norm's gain less one. */
    bool sinks;
    const char *table;    /* A folder's name for the embeddings, if it is not the usual one. */
    const char *head;     /* Likewise for the head. */
    bool gated_attention; /* Sigmoids of one more product multiply what was attended. */
    bool is_two_way;      /* An encoder: a row sees both ways, and half of a window each way. */
    uint32_t window; /* The positions that a sliding layer attends. 0 means that none slides. */
    /* Unless the settings list each layer's type, those from this one on slide... */
    uint32_t first_sliding_layer;
    uint32_t full_every; /* ...but for the last of every so many, if this is not 0. */
    bool last_is_full;   /* Whatever the settings say. */
    bool may_rerank;     /* Its logits are the plain product of its last norm and its head. */
    const char *rerank_template; /* As in reranker.h, for files that have none. May be NULL. */
    /* For decoder_build, in place of the dense feed-forward block. May be NULL. */
    void (*emit_mixture)(decoder *d);
} decoder_style;

struct decoder {
    builder *builder;
    decoder_style style;
    uint32_t layers;
    uint32_t width;
    float epsilon;
    activation activation;
    const char *head_prefix; /* What a folder has in front of lm_head. */
    const weight *table;
    names final_norm;
    /* What the blocks and the head read, and what a block's result goes to. Both are the stream,
     * unless that is several; see streams.h. */
    value_id input;
    value_id output;
    bool stream_is_normed; /* The last layer applies the final norm, so the head does not. */
};

/* The size of a sliding window; 0 for none. */
uint32_t decoder_read_window(builder *b);
/* Emits the whole tower, and sets the model's trained context. */
void decoder_build(builder *b, const decoder_style *style);

/* ---- Blocks. What they write to VALUE_STREAM is added to it. ---- */

/* Reads the settings and the embedding table, and makes the stream. From here on a folder's names
 * go without "model." or the like in front, and the parts of a checkpoint that lie outside its
 * language model are ignored. False if there is no table: build no further. */
bool decoder_open(decoder *d, builder *b, const decoder_style *style);
/* Leaves out the layers for multi-token prediction, which are numbered on from the others. */
void decoder_skip_mtp(decoder *d);
/* All the rest of decoder_build, with this attention in every layer. */
void decoder_emit_layers(decoder *d, attend_op attend);
/* The settings alone, for a family whose tensors have other names. */
void decoder_read_settings(decoder *d);
/* Refuses a config whose class does something other than generate text. */
void decoder_check_class(source *files);
/* `scale` is as in embed_op. */
void decoder_emit_input(decoder *d, float scale);
/* `logit_cap` is 0 for none. */
void decoder_emit_head(decoder *d, float logit_cap);
/* The matrix of the head, which may be tied to the table. */
const weight *decoder_head_matrix(const decoder *d);

bool decoder_layer_slides(const decoder *d, uint32_t index);
state_group decoder_layer_state(const decoder *d, uint32_t index);

row_norm decoder_norm(const decoder *d, names name, uint32_t size);
/* The two values' widths give the matrix its shape. */
projection decoder_projection(const decoder *d, names name, value_id input, value_id output,
                              bool has_bias);
void decoder_emit_projection(const decoder *d, names name, value_id input, value_id output,
                             bool has_bias);

/* An attention with its sizes, values and usual scale, and no RoPE. */
attend_op decoder_shape_attention(const decoder *d, uint32_t heads, uint32_t kv_heads,
                                  uint32_t head_size);
/* The same from the settings, and with their RoPE. */
attend_op decoder_read_attention(const decoder *d);
/* The queries, keys and values, from this norm of the stream. */
void decoder_emit_qkv(const decoder *d, const attend_op *attend, row_norm norm);
/* From the stream's norm to the output matrix. Where `attend.value` is `attend.key`, the keys serve
 * as the values too. */
void decoder_emit_attention(const decoder *d, attend_op attend, value_id output);

typedef struct {
    names gate;
    names up;
    names down;
} feed_forward_names;

/* Emits the first half of a gated block on the stream, and returns the value that it fills. */
value_id decoder_emit_gated(const decoder *d, const feed_forward_names *parts, row_norm norm,
                            uint32_t hidden_width);
/* The whole dense block, under its usual names. */
void decoder_emit_feed_forward(const decoder *d, row_norm norm, uint32_t hidden_width,
                               value_id output);
/* The same with its usual norm and width, added to the stream. */
void decoder_emit_dense(decoder *d);
