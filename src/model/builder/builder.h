/* Turns a source's tensors into checked weights, and a family's ops into a tower.
 *
 * A failure sticks in the source. After one, functions give NULL and the tower is never used, so
 * a family needs no checks of its own. What is built lives in the source's memory. */
#pragma once

#include "model/builder/description.h"
#include "model/source/source.h"

#define BUILDER_MAX_OPS 64
#define BUILDER_MAX_LAYERS 1024
#define BUILDER_MAX_HEADS 1024
#define BUILDER_MAX_WIDTH (1 << 24)
#define BUILDER_MAX_CONTEXT (1 << 30)

typedef struct {
    source *files;
    model *model;
    baton_quant quant;
    bool mtp;             /* As in model_options. */
    weight *weights;      /* By tensor of the source. One with no `name` has not been used. */
    bool *ignored;        /* By tensor: known not to need a weight. */
    bool has_whole_gains; /* It stores none of them less one. */
    bool has_stored;      /* Some matrix is kept in several tensors. */
    /* A folder's tensor is called PREFIX NAME, or in a layer PREFIX LAYERS.N.NAME. A family may
     * change these at any time; they start as "" and {"model.layers", "blk"}. */
    const char *folder_prefix;
    names layer_prefix;
    const char *scratch_roles[TOWER_MAX_VALUES]; /* By value; NULL for one that is not scratch. */
    layer *layers;
    bool in_layer;            /* Tensor names are then those of the files' next layer. */
    uint32_t repeated_layers; /* Of the tower so far. They have no number in the files. */
    op ops[BUILDER_MAX_OPS];
    uint32_t op_count;
} builder;

bool builder_start(builder *b, source *files, model *target, baton_quant quant);
/* Refuses tensors that nothing used, and sums up the weights in the model. */
bool builder_finish(builder *b);

/* By the name that transformers has for it. */
activation builder_activation(builder *b, names key, const char *fallback);

/* SiLU under the layer's swiglu_limit, which GGUF gives for its experts and for its others. */
activation builder_clamped_silu(builder *b);

/* ---- Weights. A name goes without its layer in front, or ".weight" or ".bias" behind. ---- */

bool builder_has(builder *b, names name);
const weight *builder_vector(builder *b, names name, uint32_t size);
/* A folder may keep it in several tensors, as a weight_storage. */
const weight *builder_matrix(builder *b, names name, uint32_t rows, uint32_t columns);
/* A folder has a bias if its config says so, which is `configured`; a GGUF file just has it or
 * not. NULL when there is none. */
const weight *builder_bias(builder *b, names name, uint32_t size, bool configured);
/* A matrix with a row for each token, however many it has. These lose the most from coarse
 * quantisation, so they never go below Q8_0. */
const weight *builder_token_matrix(builder *b, names name, uint32_t columns);
/* A table of any length, of which a step reads only a few rows. It is never quantised. It may
 * be in FP8 if it `has_scale`, which the caller applies. */
const weight *builder_table(builder *b, names name, uint32_t columns, bool has_scale);
/* A tensor of I32 or I64, named as for builder_tensor. `values` has room for all of it. */
bool builder_integers(builder *b, names name, uint32_t rows, uint32_t columns, int64_t *values);
/* Reads a vector that shapes the tower but is no part of it. */
bool builder_constants(builder *b, names name, float *values, uint32_t count);
/* Whether the tensor is absent, or is a copy of `original` and so need not be loaded. What
 * adapters have for its matrix then goes to `original`. */
bool builder_adds_nothing(builder *b, names name, const weight *original);

/* By its name with the ending that it has, if any. The last dimension is `columns`, and the others
 * multiply to `rows`. It is never quantised on load. */
const weight *builder_tensor(builder *b, names name, uint32_t rows, uint32_t columns);
/* The same for a matrix that may be kept in a weight_storage. */
const weight *builder_router(builder *b, names name, uint32_t rows, uint32_t columns);
/* Whether there is either. */
bool builder_has_tensor(builder *b, names name);
/* A convolution's kernels, as the matrix for what unfold_op gives. They are never quantised. */
const weight *builder_convolution(builder *b, names name, uint32_t rows, uint32_t channels,
                                  uint32_t taps);
/* For its shape, where no setting gives that. It does not count as used. NULL if it is absent. */
const tensor *builder_peek(builder *b, names name);
/* A matrix that is stored with a row for each input. */
const weight *builder_transposed(builder *b, names name, uint32_t rows, uint32_t columns);
/* A convolution's filters, stored with a row for each channel, as a row for each tap. The name is
 * as for builder_tensor. */
const weight *builder_filters(builder *b, names name, uint32_t channels, uint32_t taps);
/* A vector that a folder stores less one, and GGUF and MLX's delta nets as it is. */
const weight *builder_gain_from_zero(builder *b, names name, uint32_t size);
/* Tensors whose whole names match this shell pattern need not be used. */
void builder_ignore(builder *b, const char *pattern);
/* Nor need those whose names start otherwise. */
void builder_ignore_outside(builder *b, const char *prefix);
/* Nor need this weight and its bias. */
void builder_skip(builder *b, names name);

typedef enum {
    STACK_PLAIN,      /* [matrix][row][column], in one tensor or in a weight_storage. */
    STACK_TRANSPOSED, /* [matrix][column][row] */
} stack_layout;

/* An array of `count` matrices, by their tensor's name with its ending. */
const weight *builder_stack(builder *b, names name, stack_layout layout, uint32_t count,
                            uint32_t rows, uint32_t columns);

/* ---- Parts of fused weights. NULL gives NULL, and so does any earlier failure. ---- */

/* `count` rows, `step` apart. */
const weight *builder_rows(builder *b, const weight *whole, uint32_t first, uint32_t count,
                           uint32_t step);
/* The same rows of each of an array of matrices. */
const weight *builder_stack_rows(builder *b, const weight *stack, uint32_t members, uint32_t first,
                                 uint32_t count, uint32_t step);
/* An array of `members` matrices, which have the rows in turn. */
const weight *builder_deal(builder *b, const weight *whole, uint32_t members);
/* Each of an array, transposed. Blocks cannot be turned round, so those of any type become Q8_0. */
const weight *builder_stack_transposes(builder *b, const weight *stack, uint32_t members);
/* Gives each of the op's parts in turn as many rows, and biases, as its output is wide. */
void builder_share_out(builder *b, const weight *matrix, const weight *bias, project_op *project);
/* `count` columns, `step` apart. Fails unless the type is a float, or they are neighbours in whole
 * blocks. */
const weight *builder_columns(builder *b, const weight *whole, uint32_t first, uint32_t count,
                              uint32_t step);

/* F32 zeros, for the caller to fill through `*values`, which is NULL after a failure. */
const weight *builder_derive(builder *b, const char *name, uint32_t rows, uint32_t columns,
                             float **values);

/* ---- The tower ---- */

/* The first value made is VALUE_STREAM. */
value_id builder_value(builder *b, uint32_t width);
/* The same value whenever the role and width are the same. */
value_id builder_scratch(builder *b, const char *role, uint32_t width);
void builder_emit(builder *b, op next);
/* The one that was emitted last, since the last list. */
const op *builder_last_op(const builder *b);
/* The ops that were emitted since the last list. */
op_list builder_take_ops(builder *b);
void builder_begin_layer(builder *b);
/* `kv` says how long its keys and values last, if it has any; layers that agree share a group.
 * Recurrent state gets its group from the ops that declare it. */
void builder_end_layer(builder *b, state_group kv);
/* The layer that has just ended ran the weights of the one `distance` before it. */
void builder_mark_repeat(builder *b, uint32_t distance);
