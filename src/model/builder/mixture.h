/* The feed-forward block as a mixture of experts. */
#pragma once

#include "model/builder/decoder.h"

typedef struct {
    names router;        /* With its ".weight". */
    const char *experts; /* What a folder's experts lie under, such as "mlp.experts". */
    /* What each expert's gate, up and down are called, if a folder has them one by one. */
    const char *parts[3];
    names hidden_width;
    /* These three are as in route_op. */
    bool renormalise;
    affinity_kind affinity;
    float epsilon;
    /* The settings may change the first two, and give groups and a scale. */
    bool reads_routing;
    names choice_bias;    /* With its ending. It is used if it is there. */
    names token_routes;   /* If it is named, this tensor of integers gives each token's experts. */
    const char *shared;   /* What a folder's shared expert lies under. */
    bool shared_is_gated; /* The sigmoid of one more score is its share. */
    bool may_be_transposed; /* A folder's stacks have a row for each input, if their shape says so.
                             */
} mixture_style;

/* Qwen's, in which the shares add up to one. */
extern const mixture_style usual_mixture;
/* DeepSeek-V3's, with sigmoids and a bias. */
extern const mixture_style sigmoid_mixture;

typedef struct {
    route_op route;
    experts_op experts;
} mixture_ops;

/* Emits the router's product with norm(stream), and returns ops that lack only the three stacks.
 * The experts read the same norm of the stream, and add to the stream. */
mixture_ops mixture_emit_router(const decoder *d, const mixture_style *style, row_norm norm,
                                names bias);
void mixture_emit_ops(const decoder *d, mixture_ops ops);
uint32_t mixture_hidden_width(const decoder *d, const mixture_style *style);
void mixture_read_experts(const decoder *d, const mixture_style *style, experts_op *experts);
/* The same for experts with no gate, which are as wide as the op's input. */
void mixture_read_ungated(const decoder *d, const mixture_style *style, experts_op *experts);

/* The whole block. If the layer has a shared expert, every row also goes through that. */
void mixture_emit(const decoder *d, const mixture_style *style, row_norm norm);
