/* All that is said of a kind of op outside the backends. Loading, sizing, placing and describing a
 * tower are written on this, and know no kind by name. */
#pragma once

#include <stddef.h>

#include "compute/parts/elementwise.h"
#include "compute/parts/span.h"

/* Names an activation: one vector of floats for each row of a step. */
typedef uint32_t value_id;

/* The residual stream. With a tower's side streams, it is all that a layer hands to the next, and
 * so all that crosses from one stage to another. */
#define VALUE_STREAM 0

typedef enum {
    ROLE_NUMBER, /* A value, a size or a setting, or an array of them. */
    ROLE_MATRIX, /* A weight that is a factor of a product. */
    ROLE_FLOATS, /* A small weight, used element by element: a gain, a bias. */
    ROLE_TABLE,  /* A large weight, of which a step reads only a few rows. */
    ROLE_ROPE,
    ROLE_DERIVED, /* Follows from the other fields. */
} field_role;

/* A member of an op's struct. Every one is listed, since the list is what keeps one model from
 * reading the KV that another has saved; op_test fails otherwise. */
typedef struct {
    field_role role;
    bool is_stack; /* An array of matrices, or of a table's shards. */
    size_t offset;
    size_t size;
    /* Of a stack: the offsets of its length, and of how many one row uses. */
    size_t count_offset;
    size_t used_offset;
} op_field;

/* These list members of the struct that OP_STRUCT names. */
// clang-format off
// NOLINTBEGIN(bugprone-macro-parentheses)
#define NUMBER_FIELD(member) \
    {ROLE_NUMBER, false, offsetof(OP_STRUCT, member), .size = sizeof(((OP_STRUCT *)0)->member)}
#define POINTER_FIELD(role, member) \
    {role, false, offsetof(OP_STRUCT, member), .size = sizeof(void *)}
#define STACK_FIELD(member, count, used)                             \
    {ROLE_MATRIX, true, offsetof(OP_STRUCT, member), sizeof(void *), \
     offsetof(OP_STRUCT, count), offsetof(OP_STRUCT, used)}
#define SHARDS_FIELD(member, count)                                 \
    {ROLE_TABLE, true, offsetof(OP_STRUCT, member), sizeof(void *), \
     offsetof(OP_STRUCT, count), offsetof(OP_STRUCT, count)}
#define NORM_FIELDS(member)                                  \
    NUMBER_FIELD(member.kind), NUMBER_FIELD(member.epsilon), \
    POINTER_FIELD(ROLE_FLOATS, member.gain), POINTER_FIELD(ROLE_FLOATS, member.bias)
#define ACTIVATION_FIELDS(member) NUMBER_FIELD(member.kind), NUMBER_FIELD(member.limit)
#define POSITION_BIAS_FIELDS(member)                                        \
    POINTER_FIELD(ROLE_DERIVED, member.values), NUMBER_FIELD(member.reach), \
    POINTER_FIELD(ROLE_TABLE, member.source)
// NOLINTEND(bugprone-macro-parentheses)
// clang-format on

/* Multiplications, apart from those of its matrices. */
typedef struct {
    double row_products;
    double position_products; /* For each position that a row attends to. */
} op_cost;

/* Each position's keys and values. How they are stored is the backend's choice. */
typedef struct {
    uint32_t heads;
    uint32_t key_size;
    uint32_t value_size; /* 0 if only keys are kept. */
} kv_shape;

/* A vector for each group of positions; see selection.h. */
typedef struct {
    uint32_t ratio;
    uint32_t size;
} entry_shape;

/* What an op remembers of a sequence: `kv`, in the pages of its layer's group; or `entries`, in the
 * tower's paged group; or else `floats`, in its recurrent group. All zero for none. */
typedef struct {
    kv_shape kv;
    entry_shape entries;
    size_t floats;         /* Copied and saved. */
    size_t journal_floats; /* For guessed rows; see rollback.h. */
    bool is_read_only;     /* Another op writes it... */
    bool is_shared; /* ...in the layer `owner`: an earlier one of the same stage and group. */
    uint32_t owner;
} op_state;

/* Each head has a state, and a record in the journal for each guess. */
static inline op_state heads_state(size_t heads, size_t state_floats, size_t record_floats)
{
    return (op_state){.floats = heads * state_floats,
                      .journal_floats = heads * RECURRENT_MAX_GUESSES * record_floats};
}

/* Each function takes the op's own struct, and may be NULL. */
typedef struct {
    const op_field *fields;
    size_t field_count;
    bool joins_rows;       /* A row's result depends on the others of its span, through no state. */
    bool applies_adapters; /* To its matrices and tables. No other op may have adapted ones. */
    op_cost (*cost)(const void *item);
    op_state (*state)(const void *item, const uint32_t *value_widths);
    /* Among a tower's input ops: why it cannot take this row, or NULL. */
    const char *(*refuse_row)(const void *item, const step_row *row);
} op_declaration;
