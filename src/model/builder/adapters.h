/* Attaches the model's adapters to its weights. The builder does that for every matrix and table
 * that it is asked for, by its name in the adapter's format, and views inherit the terms. So a
 * family need only say where its two formats differ by more than names.
 *
 * Each function takes a NULL weight, and does nothing for a model without adapters. */
#pragma once

#include "model/builder/builder.h"

/* Attaches what they have under that name, and returns the weight. A family calls it for each part
 * of a fused matrix that adapters know as a matrix of its own. */
const weight *builder_adapt(builder *b, names name, const weight *target);
/* The other way round: adapters know the matrix as one of `parts` equal parts of a fused one. */
void builder_adapt_part(builder *b, names fused, uint32_t index, uint32_t parts,
                        const weight *target);
/* For a table that also serves as the matrix of that name. */
void builder_adapt_tied(builder *b, names name, const weight *table);

/* How the converter to GGUF has moved a matrix's rows or columns. From `first` on, each block that
 * a folder has as [outer][inner][run] has become [inner][outer][run]. */
typedef struct {
    bool of_columns;
    uint32_t first;
    uint32_t outer;
    uint32_t inner;
    uint32_t run;
} gguf_reorder;

/* Makes the same move in the terms of adapters whose format is not the model's. */
void builder_reorder_terms(builder *b, const weight *target, gguf_reorder move);
/* Makes the terms of a matrix that has a basis take their input in it too. */
void builder_rebase_terms(builder *b, const weight *target);

/* Once the tower is whole: refuses an adapter with anything that no op applies. */
bool builder_check_adapters(builder *b);
