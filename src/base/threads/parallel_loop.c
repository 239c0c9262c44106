/* Tasks are numbered on from one loop to the next, in 64 bits. Whatever an earlier loop left in the
 * tree is then plainly old, so nothing is reset; and to a worker that is late, every share of its
 * loop looks used up. */
#include "base/threads/parallel_loop.h"

#include <stdlib.h>
#include <string.h>

#include "base/numeric.h"

enum {
    ROOT = 0,
    MOST_CHILDREN = 8
};

/* A leaf is one worker's share. Branches never change, and so stay in every cache. */
typedef struct {
    uint32_t first_worker;
    uint32_t end_worker;
    uint32_t parent;
    uint32_t first_child;
    uint32_t child_count;
} branch;

typedef struct {
    /* Of a leaf: the loop's `first`, plus the tasks taken. Of another branch: the loop's `end`,
     * once all have been. Anything less is from an earlier loop. */
    _Alignas(CACHE_LINE) _Atomic uint64_t taken;
    /* The tasks below it, until all are done and it tells its parent. The root's only grows. */
    _Atomic uint64_t done;
} progress;

struct parallel_loop {
    _Atomic uint64_t first;
    _Atomic uint64_t end; /* The loop's number. */
    thread_task *task;    /* These three are read only by a worker that holds a task. */
    void *context;
    const atomic_bool *abandon;

    _Alignas(CACHE_LINE) uint32_t workers;
    uint32_t branch_count;
    branch *branches;
    uint32_t *leaves; /* By worker. */
    progress states[];
};

/* ---- The tree ---- */

/* The end of the run of workers, from `first` on, that the branch keeps together. */
static uint32_t part_end(const worker_place *places, const branch *whole, uint32_t first)
{
    uint32_t end = first + 1;
    if (!places)
        return end;
    const worker_place *low = &places[whole->first_worker], *high = &places[whole->end_worker - 1];
    while (end < whole->end_worker &&
           (low->node != high->node
                ? places[end].node == places[first].node
                : low->cpus != high->cpus && places[end].cpus == places[first].cpus))
        end++;
    return end;
}

static void branch_split(parallel_loop *loop, uint32_t index, const worker_place *places)
{
    branch *whole = &loop->branches[index];
    uint32_t parts = 0;
    for (uint32_t at = whole->first_worker; at < whole->end_worker; parts++)
        at = part_end(places, whole, at);
    whole->first_child = loop->branch_count;
    whole->child_count = parts <= MOST_CHILDREN
                             ? parts
                             : (uint32_t)MIN(divide_up(parts, MOST_CHILDREN), MOST_CHILDREN);
    for (uint32_t child = 0, part = 0, at = whole->first_worker; child < whole->child_count;) {
        uint32_t first = at;
        for (child++; part < share_start(parts, child, whole->child_count); part++)
            at = part_end(places, whole, at);
        loop->branches[loop->branch_count++] = (branch){first, at, .parent = index};
    }
}

parallel_loop *parallel_loop_create(uint32_t workers, const worker_place *places)
{
    size_t most = 2 * (size_t)workers;
    size_t bytes = sizeof(parallel_loop) + most * sizeof(progress);
    parallel_loop *loop = aligned_alloc(CACHE_LINE, bytes);
    if (!loop)
        return NULL;
    memset(loop, 0, bytes);
    loop->workers = workers;
    loop->branches = calloc(most, sizeof *loop->branches);
    loop->leaves = calloc(workers, sizeof *loop->leaves);
    if (!loop->branches || !loop->leaves) {
        parallel_loop_free(loop);
        return NULL;
    }
    loop->branches[loop->branch_count++] = (branch){.end_worker = workers};
    for (uint32_t i = 0; i < loop->branch_count; i++) {
        if (loop->branches[i].end_worker - loop->branches[i].first_worker > 1)
            branch_split(loop, i, places);
        else
            loop->leaves[loop->branches[i].first_worker] = i;
    }
    return loop;
}

void parallel_loop_free(parallel_loop *loop)
{
    if (!loop)
        return;
    free(loop->branches);
    free(loop->leaves);
    free(loop);
}

/* ---- Loops ---- */

void parallel_loop_start(parallel_loop *loop, uint32_t count, thread_task *task, void *context,
                         const atomic_bool *abandon)
{
    uint64_t first = atomic_load_explicit(&loop->end, memory_order_relaxed);
    loop->task = task;
    loop->context = context;
    loop->abandon = abandon;
    atomic_store_explicit(&loop->first, first, memory_order_relaxed);
    loop->end = first + count;
}

bool parallel_loop_is_done(const parallel_loop *loop)
{
    return loop->states[ROOT].done == loop->end;
}

uint64_t parallel_loop_number(const parallel_loop *loop)
{
    return loop->end;
}

/* One worker, in one loop. */
typedef struct {
    parallel_loop *loop;
    uint64_t first;
    uint32_t count;
    uint32_t worker;
    const atomic_bool *leave;
} visit;

static uint32_t first_task(const visit *self, const branch *part)
{
    return share_start(self->count, part->first_worker, self->loop->workers);
}

static uint32_t task_count(const visit *self, const branch *part)
{
    return share_start(self->count, part->end_worker, self->loop->workers) - first_task(self, part);
}

static void done_report(const visit *self, uint32_t index, uint64_t tasks)
{
    parallel_loop *loop = self->loop;
    for (; index != ROOT; index = loop->branches[index].parent) {
        /* Not `tasks += atomic_fetch_add(..., tasks)`, which GCC 12 compiles wrongly for x86. */
        uint64_t all = task_count(self, &loop->branches[index]);
        if (atomic_fetch_add(&loop->states[index].done, tasks) != all - tasks)
            return;
        tasks = all;
        atomic_store_explicit(&loop->states[index].done, 0, memory_order_relaxed);
    }
    loop->states[ROOT].done += tasks;
}

static bool share_drain(const visit *self, uint32_t index, uint32_t count)
{
    parallel_loop *loop = self->loop;
    _Atomic uint64_t *taken = &loop->states[index].taken;
    uint32_t start = first_task(self, &loop->branches[index]), done = 0;
    uint64_t seen = atomic_load_explicit(taken, memory_order_relaxed), next;
    while ((next = MAX(seen, self->first)) < self->first + count &&
           !atomic_load_explicit(self->leave, memory_order_relaxed)) {
        if (!atomic_compare_exchange_weak_explicit(taken, &seen, next + 1, memory_order_relaxed,
                                                   memory_order_relaxed))
            continue;
        if (!loop->abandon || !atomic_load_explicit(loop->abandon, memory_order_relaxed))
            loop->task(loop->context, start + (uint32_t)(next - self->first), self->worker);
        done++;
        seen = atomic_load_explicit(taken, memory_order_relaxed);
    }
    if (done > 0)
        done_report(self, loop->branches[index].parent, done);
    return next >= self->first + count;
}

/* Takes what is left below a branch, but for its child `drained`, or ROOT for none. Workers start
 * at different children, so that they do not crowd on one share. */
static bool branch_drain(const visit *self, uint32_t index, uint32_t drained)
{
    const branch *part = &self->loop->branches[index];
    uint32_t count = task_count(self, part);
    if (count == 0)
        return true;
    if (part->child_count == 0)
        return share_drain(self, index, count);
    _Atomic uint64_t *taken = &self->loop->states[index].taken;
    uint64_t end = self->first + self->count;
    uint32_t start = drained == ROOT ? self->worker : drained - part->first_child;
    for (uint32_t i = drained != ROOT; i < part->child_count; i++) {
        if (index != ROOT && atomic_load_explicit(taken, memory_order_relaxed) >= end)
            return true;
        if (!branch_drain(self, part->first_child + (start + i) % part->child_count, ROOT))
            return false;
    }
    /* A late worker may put an old number back, which only makes others look again. */
    if (index != ROOT)
        atomic_store_explicit(taken, end, memory_order_relaxed);
    return true;
}

bool parallel_loop_work(parallel_loop *loop, uint64_t number, uint32_t worker,
                        const atomic_bool *leave)
{
    uint64_t first = atomic_load_explicit(&loop->first, memory_order_relaxed);
    if (first >= number)
        return true;
    visit self = {loop, first, (uint32_t)(number - first), worker, leave};
    uint32_t index = loop->leaves[worker];
    /* Then every task has a worker to itself. Worker 0 always has a share. */
    if (task_count(&self, &loop->branches[index]) == 0)
        return true;
    bool stayed = branch_drain(&self, index, ROOT);
    for (; stayed && index != ROOT; index = loop->branches[index].parent)
        stayed = branch_drain(&self, loop->branches[index].parent, index);
    return stayed;
}
