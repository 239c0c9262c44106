#include "backend/ggml/common/weights.h"

#include <assert.h>
#include <math.h>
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
            item->number == wanted.number &&
            memcmp(item->below, wanted.below, sizeof wanted.below) == 0) {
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
static node *matrices_declare(device_weights *set, device_weight wanted, resident_set *home)
{
    device_weight *item = find(set, wanted);
    if (item->tensor)
        return item->tensor;
    weight shape = *(const weight *)item->subject;
    for (size_t i = 0; i < COUNT_OF(item->below) && item->below[i]; i++)
        shape.rows += item->below[i]->rows;
    enum ggml_type type = GGML_TYPE_F32;
    tensor_type chosen = choose_type(set, &shape, item->number);
    if (ggml_has(chosen))
        type = (enum ggml_type)chosen;
    else
        set->unknown = item->subject;
    while (home + 1 < set->homes + set->home_count &&
           !home_accepts(set, home, type, &shape, item->number))
        home++;
    item->tensor = resident_declare(home, type, shape.columns, shape.rows, item->number);
    return ggml_set_name(item->tensor, shape.name);
}

node *weights_matrices(device_weights *set, const weight *matrices, uint32_t count)
{
    return matrices_declare(set, (device_weight){.subject = matrices, .number = count}, set->homes);
}

node *weights_joined(device_weights *set, const projection *parts, uint32_t count)
{
    device_weight wanted = {.subject = parts->matrix, .number = 1};
    for (uint32_t i = 1; i < count; i++)
        wanted.below[i - 1] = parts[i].matrix;
    return matrices_declare(set, wanted, set->homes);
}

node *weights_batch(device_weights *set, const weight *matrices, uint32_t count)
{
    return matrices_declare(set, (device_weight){.subject = matrices, .number = count},
                            &set->homes[set->home_count - 1]);
}

node *weights_constant(device_weights *set, constant_writer *write, const void *subject,
                       uint32_t number, size_t columns, size_t rows)
{
    device_weight *item =
        find(set, (device_weight){.write = write, .subject = subject, .number = number});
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

float weights_largest(device_weights *set, const weight *source)
{
    weights_floats(set, source);
    return find(set, (device_weight){.write = write_floats, .subject = source})->largest;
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

/* The item's matrices in order, and then NULL. */
static const weight *member_of(const device_weight *item, size_t index)
{
    if (index < item->number)
        return (const weight *)item->subject + index;
    return index - item->number < COUNT_OF(item->below) ? item->below[index - item->number] : NULL;
}

static void rows_convert(void *context, uint32_t task, uint32_t worker)
{
    (void)worker;
    const conversion *job = context;
    const node *target = job->item->tensor;
    size_t plane_rows = (size_t)target->ne[1];
    size_t end = MIN((task + (size_t)1) * TASK_ROWS, (size_t)ggml_nrows(target));
    for (size_t row = (size_t)task * TASK_ROWS; row < end; row++) {
        size_t index = row / plane_rows;
        size_t own_row = row % plane_rows;
        while (own_row >= member_of(job->item, index)->rows)
            own_row -= member_of(job->item, index++)->rows;
        row_convert(member_of(job->item, index), own_row, (tensor_type)target->type,
                    job->bytes + row * target->nb[1]);
    }
}

static bool constant_load(device_weight *item)
{
    size_t count = (size_t)ggml_nelements(item->tensor);
    float *values = calloc(count, sizeof *values);
    if (!values)
        return false;
    item->write(item->subject, item->number, values);
    for (size_t i = 0; i < count; i++) {
        if (isnan(values[i]) || fabsf(values[i]) > item->largest)
            item->largest = fabsf(values[i]);
    }
    ggml_backend_tensor_set(item->tensor, values, 0, count * sizeof *values);
    free(values);
    return true;
}

/* A repacking home takes a tensor only whole. */
static bool matrices_load(const device_weight *item, thread_pool *threads)
{
    size_t size = ggml_nbytes(item->tensor);
    const weight *matrices = item->subject;
    bool ready =
        !item->below[0] && lies_ready(matrices, item->number, (tensor_type)item->tensor->type);
    void *made = ready ? NULL : calloc(size, 1);
    if (!ready && !made)
        return false;
    if (!ready)
        thread_pool_run(threads, (uint32_t)divide_up((size_t)ggml_nrows(item->tensor), TASK_ROWS),
                        rows_convert, &(conversion){item, made});
    ggml_backend_tensor_set(item->tensor, ready ? matrices->data : made, 0, size);
    free(made);
    const weight *member;
    for (size_t i = 0; (member = member_of(item, i)); i++)
        weight_forget_rows(member, 0, member->rows);
    return true;
}

bool weights_load(device_weights *set, uint32_t threads, baton_error *error)
{
    thread_pool *pool = thread_pool_open(threads, error);
    bool ok = pool;
    for (device_weight *item = set->items; ok && item < set->items + set->count; item++)
        ok = (item->write ? constant_load(item) : matrices_load(item, pool)) ||
             error_no_memory(error);
    thread_pool_close(pool);
    return ok;
}
