/* The calls that differ between releases of ggml. ggml.cmake reads its header to tell which. */
#pragma once

#include "backend/ggml/common/resident.h"

/* For a product, or fused attention, whose sums might overflow 16 bits. */
static inline node *with_float_sums(node *product)
{
#ifdef GGML_HAS_PREC_SET_ACC
    ggml_prec_set_acc(product, GGML_PREC_F32);
#else
    if (product->op == GGML_OP_FLASH_ATTN_EXT)
        ggml_flash_attn_ext_set_prec(product, GGML_PREC_F32);
    else
        ggml_mul_mat_set_prec(product, GGML_PREC_F32);
#endif
    return product;
}

/* `matrices` has a row for each sequence. The result has all the outputs, then the new matrices. */
static inline node *delta_net(struct ggml_context *context, node *query, node *key, node *value,
                              node *decays, node *strengths, node *matrices)
{
#ifdef GGML_DELTA_COUNTS_SNAPSHOTS
    matrices =
        ggml_reshape_4d(context, matrices, value->ne[0], value->ne[0], value->ne[1], value->ne[3]);
    return ggml_gated_delta_net(context, query, key, value, decays, strengths, matrices, 1);
#else
    matrices = ggml_reshape_3d(context, matrices, matrices->ne[0], 1, value->ne[3]);
    return ggml_gated_delta_net(context, query, key, value, decays, strengths, matrices);
#endif
}

/* `matrices` is [state, head, heads, any], and `ids` says which of them each sequence starts from.
 * The result has all the outputs, then the new matrices. */
static inline node *selective_scan(struct ggml_context *context, node *matrices, node *x,
                                   node *steps, node *rates, node *b, node *c, node *ids)
{
#ifdef GGML_SCAN_COUNTS_SNAPSHOTS
    return ggml_ssm_scan(context, matrices, x, steps, rates, b, c, ids, 1);
#else
    return ggml_ssm_scan(context, matrices, x, steps, rates, b, c, ids);
#endif
}
