/* The operations that a model is made of. They are coarse and already fused, so a backend needs
 * no graph optimiser. The model owns them, and backends read them. */
#pragma once

#include "base/buffer.h"
#include "compute/ops/table.h"

#define OP_MAX_WEIGHTS 16
#define LAYER_MAX_STATES 5

#define OP_ENUMERATOR(kind, name) kind,
#define OP_MEMBER(kind, name) name##_op name;

typedef enum {
    OP_TABLE(OP_ENUMERATOR) OP_KIND_COUNT
} op_kind;

/* Which steps of a tower with FEED_ENCODER_FIRST an op runs in. */
typedef enum {
    PASS_ANY,
    PASS_ENCODER,
    PASS_DECODER,
} op_pass;

typedef struct {
    op_kind kind;
    op_pass pass;
    uint32_t state; /* Which of its layer's states it uses, if any. Ops that name one share it. */
    union {
        OP_TABLE(OP_MEMBER)
    };
} op;

typedef struct {
    const weight *items; /* An array of one shape and type, or a table's shards. */
    uint32_t count;
    uint32_t count_used; /* By one row. */
    field_role role;
} weight_use;

const op_declaration *op_declaration_of(op_kind kind);

/* Lists those that it has, and returns their number. */
uint32_t op_list_weights(const op *item, weight_use uses[OP_MAX_WEIGHTS]);
const rope *op_rope(const op *item); /* Or NULL. */
op_cost op_cost_of(const op *item);
op_state op_state_of(const op *item, const uint32_t *value_widths);
/* Why a tower's input op cannot take this row, or NULL. */
const char *op_refuse_row(const op *item, const step_row *row);
/* Appends all that decides its results, apart from the bytes of its weights. */
void op_describe(const op *item, buffer *out);

static inline bool state_exists(op_state state)
{
    return state.kv.heads > 0 || state.entries.size > 0 || state.floats > 0;
}
