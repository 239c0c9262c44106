/* The bodies of the messages between the front end and the stages. Each reader checks every size
 * against the message, and returns a view into it. Both ends are one build, which the set-up
 * checks, so structs go as they are. */
#pragma once

#include "base/build_name.h"
#include "base/digest.h"
#include "compute/backend.h"
#include "exec/transport/channel.h"
#include "model/model.h"

#define BUILD_NAME_BYTES 64
#define WIRE_NAME_BYTES 64
#define WIRE_PATH_BYTES 4096

/* ---- MESSAGE_SETUP ---- */

/* How the model is read, as in model_options, and how its KV is stored. */
typedef struct {
    uint32_t quant;
    uint32_t mtp;
    uint32_t pooling;
    uint32_t key_type;
    uint32_t value_type;
    uint32_t adapter_count;
    char overrides[MODEL_OVERRIDE_BYTES];
    char adapter_paths[MODEL_ADAPTER_PATH_BYTES]; /* Each ends in a NUL. */
} wire_model;

wire_model wire_model_make(const baton_options *options, const model *source);
model *wire_model_open(const wire_model *reading, const char *path, baton_error *error);

/* The first stage may have no layers, and then holds only the head. */
typedef struct {
    uint32_t first_layer;
    uint32_t end_layer;
    uint32_t cpu_experts_end;
    uint32_t threads;
    uint64_t memory_limit; /* As in backend_options. */
    char device[WIRE_NAME_BYTES];
    char model_path[WIRE_PATH_BYTES];
    uint32_t rank;  /* Unless it is 0, the order before is of the same stage and layers. */
    uint32_t share; /* As in rank_shares, for a stage of several ranks. */
} stage_order;

typedef struct {
    char build[BUILD_NAME_BYTES]; /* First, so that any build can read it. */
    double timeout_ms;
    digest shape;  /* Of the tower. */
    digest stamps; /* Of the front end's files. */
    step_limits limits;
    wire_model reading;
    uint32_t weights_in_place;
    uint32_t shared_logits; /* So many of the last logits are computed by the last stage. */
    uint32_t stage_count;
    stage_order orders[];
} wire_setup;

static inline size_t wire_setup_bytes(uint32_t stage_count)
{
    return sizeof(wire_setup) + stage_count * sizeof(stage_order);
}

const wire_setup *wire_setup_read(const message *item, baton_error *error);

/* ---- MESSAGE_READY and MESSAGE_FAULT ---- */

typedef struct {
    uint32_t stage;
    uint32_t same_files; /* It has the front end's very files, so `weights` was not computed. */
    uint32_t weights_in_place;
    digest weights;
    int64_t process_id;
    uint64_t weight_bytes;
    uint64_t page_bytes[TOWER_MAX_GROUPS];
    char device[WIRE_NAME_BYTES];
    char arithmetic[WIRE_NAME_BYTES];
} wire_ready;

typedef struct {
    uint32_t stage; /* The one at fault, which need not be the sender. */
    baton_error error;
    sequence_set unserved; /* As in its backend. */
} wire_fault;

const wire_ready *wire_ready_read(const message *item, uint32_t stage_count, baton_error *error);
const wire_fault *wire_fault_read(const message *item, uint32_t stage_count, baton_error *error);
message *wire_fault_make(message_pool *pool, uint32_t stage, const baton_error *cause);

/* ---- MESSAGE_DISCARD is an array of these. ---- */

typedef struct {
    uint32_t group;
    page_id page;
    uint32_t import; /* For a move. */
} wire_page;

const wire_page *wire_pages_read(const message *item, size_t *count, baton_error *error);

/* ---- MESSAGE_STEP, MESSAGE_RETURN and MESSAGE_RESULT ----
 *
 *     sizes | times | moves | step | imports | exports | floats
 *
 * A stage takes its parts of the imported pages off the front of `imports`, and adds its parts of
 * the exported ones to the end of `exports`. The floats are the stream of every row between
 * stages; that of the output rows in a return; the logits in a result, unless they are in the
 * shared logits.
 */

typedef struct {
    uint64_t serial;
    uint64_t stages;
    uint64_t moves;
    uint64_t step_bytes;
    uint64_t import_bytes;
    uint64_t export_bytes;
    uint64_t floats;
    uint64_t slot; /* In the shared logits, or SHARED_LOGITS_NO_SLOT. */
} step_sizes;

/* The writing and the wait are measured by the next stage, which sees both ends of them on one
 * clock. */
typedef struct {
    double compute_ms;
    double gather_ms;
    double write_ms; /* From the first byte of its output to the last. */
    double wait_ms;  /* From there until work on it began. */
    expert_counts experts;
} stage_times;

typedef struct {
    step_sizes size;
    stage_times *times;
    wire_page *moves;
    step *work;
    uint8_t *imports;
    uint8_t *exports;
    float *floats;
} wire_step;

/* The step's arrays lie inside the message, but it has yet to pass step_check. */
bool wire_step_read(const message *item, uint32_t stage_count, wire_step *view, baton_error *error);
/* Leaves all that `view` points to for the caller to fill. */
message *wire_step_make(message_pool *pool, message_kind kind, step_sizes size, wire_step *view);

/* ---- MESSAGE_SHARE follows each return that has rows, if any logits are shared. ---- */

typedef struct {
    double compute_ms;
    float logits[]; /* Unless they are in the shared logits. */
} wire_share;

/* Always false. */
bool wire_refuse(baton_error *error, const char *reason);
