/* Products of one normed input with a few matrices. The input is prepared once for each type among
 * them, and all their panels are shared out among the threads in one loop. */
#pragma once

#include "backend/cpu/common/term_product.h"

/* A product, and where in the scratch the activations lie that were prepared for its type. */
typedef struct {
    matrix_product by;
    size_t prepared;
    bool prepares; /* No earlier product has the same type. */
    term_product adapted;
} placed_product;

/* output = activation(main), or with a gate, activation(gate) . main */
typedef struct {
    const placed_product *main;
    const placed_product *gate;
    value_id output;
    bool accumulate;
    activation activation;
} product_target;

typedef struct {
    const workspace *space;
    value_id input;
    loaded_norm norm;
    uint32_t tokens;
    uint32_t band_tokens;
    placed_product products[PROJECT_MAX_PARTS];
    uint32_t product_count;
    product_target targets[PROJECT_MAX_PARTS];
    uint32_t target_count;
    uint32_t panels;
    panel_grouping grouping;
    uint32_t groups;
    size_t private_bytes; /* Of the products. */
    size_t prepared_bytes;
    size_t reduced_floats; /* For each token, of the adapters' terms. */
    uint32_t slices;       /* Of one token's reduction for one product. 0 if none is needed. */
} product_plan;

/* The plan points into itself, so it must stay where it is. */
void product_plan_start(product_plan *plan, const workspace *space, value_id input, row_norm norm,
                        uint32_t tokens);
const placed_product *product_plan_add(product_plan *plan, const weight *matrix,
                                       const weight *bias);
void product_plan_add_target(product_plan *plan, product_target added);

scratch_size product_plan_scratch(const product_plan *plan);
void product_plan_run(product_plan *plan);
