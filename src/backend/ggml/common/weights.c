#include "backend/ggml/common/weights.h"

#include <assert.h>
#include <stdlib.h>

#include "backend/ggml/common/registry.h"
#include "base/numeric.h"
#include "base/threads/thread_pool.h"
#include "format/recode.h"

enum {
    TRIAL_TENSORS = 4,
    TRIAL_ROWS = 512,
    TASK_ROWS = 64,
};

bool weights_open(device_weights *set, ggml_backend_dev_t device, size_t most)
{
    *set = (device_weights){.device = device,
                            .trials = context_open(TRIAL_TENSORS, 0),
                            .items = calloc(most + 1, sizeof *set->items),
                            .capacity = most};
    ggml_backend_dev_get_extra_bufts_t list = (ggml_backend_dev_get_extra_bufts_t)device_function(
        device, "ggml_backend_dev_get_extra_bufts");
    bool ok = set->trials && set->items;
    for (ggml_backend_buffer_type_t *extra = list ? list(device) : NULL;
         ok && extra && *extra && set->home_count + 1 < MAX_WEIGHT_HOMES; extra++)
        ok = resident_open(&set->homes[set->home_count++], *extra, most);
    return ok && resident_open(&set->homes[set->home_count++], ggml_backend_dev_buffer_type(device),
                               most);
}

void weights_close(device_weights *set)
{
    for (uint32_t i = 0; i < set->home_count; i++)
        resident_close(&set->homes[i]);
    ggml_free(set->trials);
    free(set->items);
}

/* ---- Declaring ---- */

/* Its tensor is NULL if it is new. */
static device_weight *find(device_weights *set, device_weight wanted)
{
    for (size_t i = 0; i < set->count; i++) {
        size_t at = (set->next + i) % set->count;
        device_weight *item = &set->items[at];
        if (item->subject == wanted.subject && item->write == wanted.write &&
            item->number == wanted.number) {
            set->next = at;
            return item;
        }
    }
    assert(set->count < set->capacity && !set->homes[set->home_count - 1].memory);
    set->items[set->count] = wanted;
    return &set->items[set->count++];
}

/* Both number the types as GGUF does, but an older ggml has fewer, and a fork may give a number
 * another layout. */
static bool ggml_has(tensor_type type)
{
    const type_traits *traits = type_traits_of(type);
    return (int)type < GGML_TYPE_COUNT &&
           ggml_blck_size((enum ggml_type)type) == traits->block_values &&
           ggml_type_size((enum ggml_type)type) == traits->block_bytes;
}

static bool home_accepts(device_weights *set, const resident_set *home, enum ggml_type type,
                         const weight *matrices, uint32_t count)
{
    struct ggml_context *context = set->trials;
    ggml_reset(context);
    node *stack = ggml_new_tensor_3d(context, type, matrices->columns, matrices->rows, count);
    node *input = ggml_new_tensor_3d(context, GGML_TYPE_F32, matrices->columns,
                                     count > 1 ? 1 : TRIAL_ROWS, count > 1 ? TRIAL_ROWS : 1);
    node *choices = ggml_new_tensor_2d(context, GGML_TYPE_I32, 1, TRIAL_ROWS);
    node *product = count > 1 ? ggml_mul_mat_id(context, stack, input, choices)
                              : ggml_mul_mat(context, stack, input);
    stack->buffer = ggml_backend_buft_alloc_buffer(home->type, 0);
    bool accepts = stack->buffer && ggml_backend_dev_supports_op(set->device, product);
    ggml_backend_buffer_free(stack->buffer);
    return accepts;
}

/* Its own, unless this ggml lacks that or the device cannot multiply by it. */
static tensor_type choose_type(device_weights *set, const weight *matrices, uint32_t count)
{
    const resident_set *usual = &set->homes[set->home_count - 1];
    tensor_type type = matrices->run_type;
    while (type_stand_in(type) != type &&
           !(ggml_has(type) && home_accepts(set, usual, (enum ggml_type)type, matrices, count)))
        type = type_stand_in(type);
    return type;
}

/* They go to the first home from `home` on that accepts them. */
static node *matrices_declare(device_weights *set, const weight *matrices, uint32_t count,
                              resident_set *home)
{
    device_weight *item = find(set, (device_weight){.subject = matrices, .number = count});
    if (item->tensor)
        return item->tensor;
    enum ggml_type type = GGML_TYPE_F32;
    tensor_type chosen = choose_type(set, matrices, count);
    if (ggml_has(chosen))
        type = (enum ggml_type)chosen;
    else
        set->unknown = matrices;
    while (home + 1 < set->homes + set->home_count &&
           !home_accepts(set, home, type, matrices, count))
        home++;
    item->tensor = resident_declare(home, type, matrices->columns, matrices->rows, count);
    return ggml_set_name(item->tensor, matrices->name);
}

node *weights_matrices(device_weights *set, const weight *matrices, uint32_t count)
{
    return matrices_declare(set, matrices, count, set->homes);
}

node *weights_batch(device_weights *set, const weight *matrices, uint32_t count)
{
    return matrices_declare(set, matrices, count, &set->homes[set->home_count - 1]);
}

node *weights_constant(device_weights *set, constant_writer *write, const void *subject,
                       uint32_t number, size_t columns, size_t rows)
{
    device_weight *item = find(set, (device_weight){write, subject, number, NULL});
    if (!item->tensor)
        item->tensor =
            resident_declare(&set->homes[set->home_count - 1], GGML_TYPE_F32, columns, rows, 1);
    return item->tensor;
}

static void write_floats(const void *subject, uint32_t number, float *values)
{
    (void)number;
    const weight *source = subject;
    for (size_t row = 0; row < source->rows; row++)
        weight_decode(source, row, values + row * source->columns);
}

node *weights_floats(device_weights *set, const weight *source)
{
    return source ? weights_constant(set, write_floats, source, 0, source->columns, source->rows)
                  : NULL;
}

static void write_scales(const void *subject, uint32_t number, float *values)
{
    const weight *matrices = subject;
    for (uint32_t i = 0; i < number; i++)
        values[i] = matrices[i].scale != 0 ? matrices[i].scale : 1;
}

node *weights_scales(device_weights *set, const weight *matrices, uint32_t count)
{
    for (uint32_t i = 0; i < count; i++) {
        if (matrices[i].scale != 0)
            return weights_constant(set, write_scales, matrices, count, 1, count);
    }
    return NULL;
}

uint64_t weights_bytes(const device_weights *set)
{
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < set->home_count; i++)
        bytes += set->homes[i].bytes;
    return bytes;
}

bool weights_allocate(device_weights *set)
{
    for (resident_set *home = set->homes; home < set->homes + set->home_count; home++) {
        if (!resident_allocate(home))
            return false;
        if (home->memory)
            ggml_backend_buffer_set_usage(home->memory, GGML_BACKEND_BUFFER_USAGE_WEIGHTS);
    }
    return true;
}

/* ---- Loading ---- */

static bool lies_ready(const weight *matrices, uint32_t count, tensor_type type)
{
    size_t row_bytes = type_bytes(matrices->type, matrices->columns);
    for (uint32_t i = 0; i < count; i++) {
        const weight *member = &matrices[i];
        if (member->type != type || !weight_is_contiguous(member) ||
            member->data != (const char *)matrices->data + (size_t)i * member->rows * row_bytes)
            return false;
    }
    return (uintptr_t)matrices->data % sizeof(float) == 0;
}

static void row_convert(const weight *source, size_t row, tensor_type type, uint8_t *to)
{
    for (size_t at = 0; at < source->columns; at += BLOCK_MAX_VALUES) {
        uint8_t spare[BLOCK_MAX_VALUES * sizeof(float)];
        size_t count = MIN(source->columns - at, BLOCK_MAX_VALUES);
        type_convert(source->type, weight_read(source, row, at, count, spare), type,
                     to + type_bytes(type, at), count);
    }
}

typedef struct {
    const device_weight *item;
    uint8_t *bytes;
} conversion;

static void rows_convert(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    const conversion *job = context;
    const weight *matrices = job->item->subject;
    size_t end = MIN((task + (size_t)1) * TASK_ROWS, (size_t)job->item->number * matrices->rows);
    for (size_t row = (size_t)task * TASK_ROWS; row < end; row++)
        row_convert(&matrices[row / matrices->rows], row % matrices->rows,
                    (tensor_type)job->item->tensor->type,
                    job->bytes + row * job->item->tensor->nb[1]);
}

/* A repacking home takes a tensor only whole. */
static bool item_load(const device_weight *item, thread_pool *threads)
{
    size_t size = ggml_nbytes(item->tensor);
    const weight *matrices = item->write ? NULL : item->subject;
    bool ready = matrices && lies_ready(matrices, item->number, (tensor_type)item->tensor->type);
    void *made = ready ? NULL : calloc(size, 1);
    if (!ready && !made)
        return false;
    if (item->write)
        item->write(item->subject, item->number, made);
    else if (!ready)
        thread_pool_run(threads, (uint32_t)divide_up((size_t)ggml_nrows(item->tensor), TASK_ROWS),
                        rows_convert, &(conversion){item, made});
    ggml_backend_tensor_set(item->tensor, ready ? matrices->data : made, 0, size);
    free(made);
    for (uint32_t i = 0; matrices && i < item->number; i++)
        weight_forget_rows(&matrices[i], 0, matrices[i].rows);
    return true;
}

bool weights_load(device_weights *set, uint32_t threads, baton_error *error)
{
    thread_pool *pool = thread_pool_open(threads, error);
    bool ok = pool;
    for (size_t i = 0; ok && i < set->count; i++)
        ok = item_load(&set->items[i], pool) || error_no_memory(error);
    thread_pool_close(pool);
    return ok;
}
