/* The feed-forward block as a mixture of experts. */
#pragma once

#include "model/builder/decoder.h"

typedef struct {
    names router;        /* With its ".weight". */
    const char *experts; /* What a folder's experts lie under, such as "mlp.experts". */
    /* What each expert's gate, up and down are called, if a folder has them one by one. */
    const char *parts[3];
    names hidden_width;
    bool renormalise; /* As in route_op. */
} mixture_style;

/* Qwen's, in which the shares add up to one. */
extern const mixture_style usual_mixture;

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

/* The whole block. If the layer has a shared expert, every row also goes through that, and the
 * sigmoid of one more score is its share. */
void mixture_emit(const decoder *d, const mixture_style *style, row_norm norm);
