#include "backend/cpu/common/weights.h"

#include <assert.h>
#include <stdlib.h>

#include "backend/cpu/common/repack.h"
#include "backend/cpu/common/weight_homes.h"
#include "base/numeric.h"
#include "base/os/pages.h"

enum {
    ALIGNMENT = 64,
    TASK_BYTES = 2 << 20, /* A huge page, so that threads do not fault on the same one. */
    PREFETCH_SLACK = 8192,
};

static int compare_sources(const void *a, const void *b)
{
    uintptr_t first = (uintptr_t)((const loaded_weight *)a)->source;
    uintptr_t second = (uintptr_t)((const loaded_weight *)b)->source;
    return (first > second) - (first < second);
}

static bool add(weight_set *set, weight_use use)
{
    for (size_t i = 0; i < set->count; i++) {
        if (set->items[i].source == use.items)
            return true;
    }
    if (!array_reserve(&set->items, &set->capacity, set->count + 1, sizeof *set->items))
        return false;
    set->items[set->count++] = (loaded_weight){.source = use.items,
                                               .count = use.count,
                                               .is_matrix = use.role == ROLE_MATRIX,
                                               .loop = set->loops};
    return true;
}

bool weight_set_add(weight_set *set, const op *user)
{
    weight_use uses[OP_MAX_WEIGHTS];
    for (uint32_t i = 0, count = op_list_weights(user, uses); i < count; i++) {
        set->loops += i == 0 || user->kind != OP_PROJECT;
        if (uses[i].role != ROLE_TABLE && !add(set, uses[i]))
            return false;
    }
    return true;
}

static size_t matrix_bytes(const loaded_weight *item, uint32_t panel_rows)
{
    return divide_up(item->source->rows, panel_rows) * item->panel_bytes;
}

static size_t loaded_bytes(const loaded_weight *item, uint32_t panel_rows)
{
    size_t floats = (size_t)item->source->rows * item->source->columns + PANEL_MAX_ROWS;
    return round_up(item->is_matrix ? item->count * matrix_bytes(item, panel_rows)
                                    : floats * sizeof(float),
                    ALIGNMENT);
}

typedef struct {
    const loaded_weight *item;
    uint32_t member; /* Of its array. */
    uint32_t first_row;
    uint32_t end_row;
} load_task;

typedef struct {
    load_task *tasks;
    size_t count;
    size_t capacity;
    const cpu_kernels *kernels;
    uint32_t panel_rows;
} load_plan;

static void load_rows(void *context, uint32_t index, uint32_t worker)
{
    (void)worker;
    const load_plan *plan = context;
    load_task task = plan->tasks[index];
    const weight *source = task.item->source + task.member;
    if (!task.item->is_matrix) {
        for (size_t row = task.first_row; row < task.end_row; row++)
            weight_decode(source, row, (float *)task.item->bytes + row * source->columns);
        return;
    }
    uint8_t *panels = task.item->bytes + task.member * matrix_bytes(task.item, plan->panel_rows);
    for (uint32_t row = task.first_row; row < task.end_row; row += plan->panel_rows)
        panel_pack(plan->kernels, source, row,
                   panels + row / plan->panel_rows * task.item->panel_bytes);
    weight_forget_rows(source, task.first_row, task.end_row);
}

static bool plan_item(load_plan *plan, const loaded_weight *item)
{
    size_t all = item->source->rows;
    size_t rows =
        item->is_matrix ? divide_up(TASK_BYTES, item->panel_bytes) * plan->panel_rows : all;
    for (uint32_t member = 0; member < item->count; member++) {
        for (size_t row = 0; row < all; row += rows) {
            if (!array_reserve(&plan->tasks, &plan->capacity, plan->count + 1, sizeof *plan->tasks))
                return false;
            plan->tasks[plan->count++] =
                (load_task){item, member, (uint32_t)row, (uint32_t)MIN(row + rows, all)};
        }
    }
    return true;
}

/* A transpose is too slow to gather at each use. */
static bool stays_in_place(const loaded_weight *item, bool in_place)
{
    return item->streamed || (in_place && item->is_matrix && !item->source->transpose);
}

/* They lie in the order of their use, so that a step reads memory from start to end. */
static bool plan_load(load_plan *plan, const weight_set *set, bool in_place)
{
    uint8_t *next = set->memory;
    for (loaded_weight *item = set->items; item < set->items + set->count; item++) {
        if (stays_in_place(item, in_place))
            continue;
        item->bytes = next;
        next += loaded_bytes(item, plan->panel_rows);
        if (!plan_item(plan, item))
            return false;
    }
    return true;
}

/* Its tasks may wait long for the disk, so it leaves the shared threads to the models that serve.
 */
static bool run_load(load_plan *plan, uint32_t threads, const atomic_bool *abandon,
                     baton_error *error)
{
    thread_pool *loaders = thread_pool_open(threads, error);
    if (!loaders)
        return false;
    thread_pool_obey(loaders, abandon);
    thread_pool_run(loaders, (uint32_t)plan->count, load_rows, plan);
    thread_pool_close(loaders);
    return true;
}

bool weight_set_load(weight_set *set, const cpu_kernels *kernels, bool in_place,
                     const thread_pool *readers, const atomic_bool *abandon, baton_error *error)
{
    uint32_t panel_rows = kernels->panel_rows;
    for (loaded_weight *item = set->items; item < set->items + set->count; item++) {
        if (item->is_matrix)
            item->panel_bytes =
                panel_bytes(item->source->run_type, item->source->columns, panel_rows);
        set->bytes += stays_in_place(item, in_place) ? 0 : loaded_bytes(item, panel_rows);
    }
    set->memory = pages_reserve(set->bytes + PREFETCH_SLACK);
    if (!set->memory)
        return error_set(error, BATON_ERROR_MEMORY,
                         "no memory for %zu MiB of weights; --no-repack runs them from the file",
                         set->bytes >> 20);
    load_plan plan = {.kernels = kernels, .panel_rows = panel_rows};
    bool ok = plan_load(&plan, set, in_place) || error_no_memory(error);
    if (ok) {
        weight_homes_bind(set, panel_rows, thread_pool_plan(readers));
        ok = run_load(&plan, thread_pool_size(readers), abandon, error);
    }
    free(plan.tasks);
    for (const loaded_weight *item = set->items; item < set->items + set->count; item++) {
        for (uint32_t member = 0; member < item->count; member++)
            weight_forget_rows(item->source + member, 0, item->source->rows);
    }
    if (set->count)
        qsort(set->items, set->count, sizeof *set->items, compare_sources);
    return ok;
}

void weight_set_free(weight_set *set)
{
    pages_free(set->memory, set->bytes + PREFETCH_SLACK);
    free(set->items);
}

const loaded_weight *weight_set_matrix(const weight_set *set, const weight *source)
{
    if (!source)
        return NULL;
    const loaded_weight *found = bsearch(&(loaded_weight){.source = source}, set->items, set->count,
                                         sizeof *set->items, compare_sources);
    assert(found);
    return found;
}

const float *weight_set_vector(const weight_set *set, const weight *source)
{
    return source ? (const float *)weight_set_matrix(set, source)->bytes : NULL;
}
