/* A row is assigned to each expert that it chose. Assignments are ordered by expert and cut into
 * bands, so an expert's weights are read once for all the rows that chose it.
 *
 * The way back is split by output: a task takes some panels through every band in turn. Each
 * output thus gets its experts in the order of their numbers, whatever rows share the step. */
#include "backend/cpu/common/expert_cache.h"
#include "backend/cpu/common/gather.h"
#include "backend/cpu/common/prerequisite.h"
#include "backend/cpu/common/rows.h"

enum {
    PART_ROWS = 4,
    PART_ASSIGNMENTS = 4,
    TASKS_A_THREAD = 4,
};

typedef struct {
    uint32_t row;
    float share;
    uint32_t band;
} assignment;

typedef struct {
    const workspace *space;
    const experts_op *op;
    loaded_norm norm;
    matrix_product gate; /* Without a gate, the same as `up`. */
    matrix_product up;
    matrix_product down;
    uint32_t rows;
    uint32_t assignment_count;
    uint32_t band_count;
    uint32_t most_tokens; /* In any band. */
    uint32_t task_panels;
    panel_grouping grouping;
    prerequisite inputs;
    prerequisite hidden_rows;
    size_t hidden_stride;
    size_t hidden_first; /* Where this rank's columns start. */

    size_t shared_bytes; /* Of what follows. */
    uint32_t *choices;   /* [row][chosen]: which assignment each is. */
    assignment *assignments;
    band *bands;
    float *hidden; /* [assignment] */
    uint8_t *for_gate;
    uint8_t *for_up; /* The same, if the two have one type. */
    uint8_t *for_down;
} experts_plan;

/* Before the scratch exists, this only adds up its size. */
static void *take(experts_plan *plan, size_t count, size_t size)
{
    uint8_t *taken = plan->space->shared ? plan->space->shared + plan->shared_bytes : NULL;
    plan->shared_bytes += round_up(count * size, LINE_BYTES);
    return taken;
}

static void make_plan(experts_plan *plan, const workspace *space, const experts_op *experts,
                      uint32_t rows)
{
    expert_stack gate = experts->gate.matrices ? experts->gate : experts->up;
    *plan =
        (experts_plan){.space = space,
                       .op = experts,
                       .norm = norm_load(space, experts->norm),
                       .gate = product_load(space, gate.matrices, gate.biases),
                       .up = product_load(space, experts->up.matrices, experts->up.biases),
                       .down = product_load(space, experts->down.matrices, experts->down.biases),
                       .rows = rows,
                       .assignment_count = rows * experts->chosen};
    size_t tasks = (size_t)thread_pool_size(space->threads) * TASKS_A_THREAD;
    plan->task_panels = (uint32_t)divide_up(plan->down.panels, tasks);
    plan->hidden_stride = round_up(plan->down.columns, PANEL_MAX_ROWS) + PANEL_MAX_ROWS;
    size_t assignments = plan->assignment_count;
    plan->choices = take(plan, assignments, sizeof(uint32_t));
    plan->assignments = take(plan, assignments, sizeof(assignment));
    plan->bands = take(plan, assignments, sizeof(band));
    plan->hidden = take(plan, assignments, plan->hidden_stride * sizeof(float));
    plan->for_gate = take(plan, assignments, plan->gate.token_bytes);
    plan->for_up = plan->up.kernel == plan->gate.kernel
                       ? plan->for_gate
                       : take(plan, assignments, plan->up.token_bytes);
    plan->for_down = take(plan, assignments, plan->down.token_bytes);
}

/* ---- Assigning ---- */

static void add_bands(experts_plan *plan, uint32_t expert, uint32_t first, uint32_t count)
{
    for (uint32_t at = 0; at < count; at += band_size(count)) {
        band added = {first + at, MIN(band_size(count), count - at), expert};
        for (uint32_t i = 0; i < added.tokens; i++)
            plan->assignments[added.first + i].band = plan->band_count;
        plan->bands[plan->band_count++] = added;
        plan->most_tokens = MAX(plan->most_tokens, added.tokens);
    }
}

static uint32_t chosen_expert(const experts_plan *plan, uint32_t row, uint32_t rank)
{
    return (uint32_t)workspace_row(plan->space, plan->op->ids, row)[rank];
}

static void assign_rows(experts_plan *plan)
{
    const experts_op *experts = plan->op;
    uint32_t next[MAX_EXPERTS];
    memset(next, 0, experts->count * sizeof *next);
    for (uint32_t row = 0; row < plan->rows; row++) {
        for (uint32_t rank = 0; rank < experts->chosen; rank++)
            next[chosen_expert(plan, row, rank)]++;
    }
    for (uint32_t expert = 0, first = 0; expert < experts->count; expert++) {
        uint32_t count = next[expert];
        add_bands(plan, expert, first, count);
        next[expert] = first;
        first += count;
    }
    for (uint32_t row = 0; row < plan->rows; row++) {
        for (uint32_t rank = 0; rank < experts->chosen; rank++) {
            uint32_t index = next[chosen_expert(plan, row, rank)]++;
            plan->choices[(size_t)row * experts->chosen + rank] = index;
            plan->assignments[index].row = row;
            plan->assignments[index].share = workspace_row(plan->space, experts->shares, row)[rank];
        }
    }
}

/* ---- Products ---- */

static band band_of(const experts_plan *plan, uint32_t index)
{
    return plan->bands[plan->assignments[index].band];
}

static void prepare_input(const experts_plan *plan, const matrix_product *product,
                          uint8_t *prepared, uint32_t row, const float *input)
{
    const uint32_t *choices = plan->choices + (size_t)row * plan->op->chosen;
    band first = band_of(plan, choices[0]);
    product_prepare(product, prepared, first, choices[0], input);
    for (uint32_t rank = 1; rank < plan->op->chosen; rank++)
        product_repeat(product, prepared, first, choices[0], band_of(plan, choices[rank]),
                       choices[rank]);
}

static void prepare_rows(void *context, uint32_t index, uint32_t worker)
{
    const experts_plan *plan = context;
    for (uint32_t row = index * PART_ROWS; row < MIN((index + 1) * PART_ROWS, plan->rows); row++) {
        const float *input = norm_apply(plan->space, &plan->norm, plan->op->input, row, worker);
        prepare_input(plan, &plan->gate, plan->for_gate, row, input);
        if (plan->for_up != plan->for_gate)
            prepare_input(plan, &plan->up, plan->for_up, row, input);
    }
}

/* The end of the bands that a group of panels goes through in turn. An expert that is read from its
 * file takes all of its own, so that it is read once. */
static const band *visit_end(const experts_plan *plan, const band *part)
{
    const band *end = part + 1;
    while (end < plan->bands + plan->band_count && end->member == part->member &&
           expert_cache_streams(plan->space, part->member))
        end++;
    return end;
}

/* Where the panels from `first` up to `end` are done, a thread goes on with those of the next band.
 */
static panel_numbers group_find(const experts_plan *plan, const matrix_product *product,
                                const band *part, uint32_t first, uint32_t end, uint32_t index)
{
    panel_grouping grouping = plan->grouping;
    grouping.length = expert_cache_streams(plan->space, part->member) ? 1 : grouping.length;
    panel_numbers group = grouping_find(grouping, first, end - first, index);
    if (group.next == end && part + 1 < plan->bands + plan->band_count)
        group.next = (size_t)(part[1].member - part->member) * product->panels + first;
    return group;
}

static void hidden_make(const experts_plan *plan, const band *part, panel_numbers group,
                        uint32_t worker)
{
    const workspace *space = plan->space;
    size_t width = space->kernels->panel_rows;
    size_t floats = width * group.count * part->tokens;
    float *sums = workspace_private(space, worker);
    product_multiply(space, &plan->up, plan->for_up, *part, group, worker, sums);
    space->kernels->activate(soft_cap(plan->op->up_cap), sums, floats);
    if (plan->op->gate.matrices) {
        product_multiply(space, &plan->gate, plan->for_gate, *part, group, worker, sums + floats);
        space->kernels->gate(plan->op->activation, sums + floats, sums, floats);
    } else {
        space->kernels->activate(plan->op->activation, sums, floats);
    }
    for (size_t i = 0; i < group.count; i++) {
        float *hidden = plan->hidden + part->first * plan->hidden_stride + plan->hidden_first +
                        (group.first + i * group.step) * width;
        for (size_t token = 0; token < part->tokens; token++, sums += width)
            copy_floats(hidden + token * plan->hidden_stride, sums, width);
    }
}

/* A task is one group of panels for one band, or for all of a visit's if that is its first. */
static void multiply_up(void *context, uint32_t task, uint32_t worker)
{
    experts_plan *plan = context;
    prerequisite_meet(&plan->inputs, (uint32_t)divide_up(plan->rows, PART_ROWS), prepare_rows, plan,
                      worker);
    uint32_t groups = grouping_count(plan->grouping, plan->up.panels);
    const band *part = &plan->bands[task / groups];
    if (part > plan->bands && visit_end(plan, part - 1) > part)
        return;
    panel_numbers group = group_find(plan, &plan->up, part, 0, plan->up.panels, task % groups);
    for (const band *end = visit_end(plan, part); part < end; part++)
        hidden_make(plan, part, group, worker);
}

static void prepare_hidden(void *context, uint32_t index, uint32_t worker)
{
    (void)worker;
    const experts_plan *plan = context;
    for (uint32_t i = index * PART_ASSIGNMENTS;
         i < MIN((index + 1) * PART_ASSIGNMENTS, plan->assignment_count); i++)
        product_prepare(&plan->down, plan->for_down, band_of(plan, i), i,
                        plan->hidden + i * plan->hidden_stride);
}

static void add_share(float *restrict to, const float *restrict from, float share, size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] += share * from[i];
}

static void add_group(const experts_plan *plan, band part, panel_numbers group, uint32_t worker)
{
    const workspace *space = plan->space;
    size_t width = space->kernels->panel_rows;
    float *sums = workspace_private(space, worker);
    product_multiply(space, &plan->down, plan->for_down, part, group, worker, sums);
    for (size_t i = 0; i < group.count; i++) {
        size_t at = (group.first + i * group.step) * width;
        for (size_t token = 0; token < part.tokens; token++, sums += width) {
            assignment taken = plan->assignments[part.first + token];
            add_share(workspace_row(space, plan->op->output, taken.row) + at, sums, taken.share,
                      MIN(width, plan->down.rows - at));
        }
    }
}

static void multiply_down(void *context, uint32_t task, uint32_t worker)
{
    experts_plan *plan = context;
    prerequisite_meet(&plan->hidden_rows,
                      (uint32_t)divide_up(plan->assignment_count, PART_ASSIGNMENTS), prepare_hidden,
                      plan, worker);
    size_t width = plan->space->kernels->panel_rows;
    uint32_t first = task * plan->task_panels;
    uint32_t end = MIN(first + plan->task_panels, plan->down.panels);
    for (uint32_t row = 0; !plan->op->accumulate && row < plan->rows; row++)
        memset(workspace_row(plan->space, plan->op->output, row) + first * width, 0,
               (MIN(end * width, plan->down.rows) - first * width) * sizeof(float));
    for (const band *part = plan->bands, *next; part < plan->bands + plan->band_count;
         part = next) {
        next = visit_end(plan, part);
        for (uint32_t i = 0; i < grouping_count(plan->grouping, end - first); i++) {
            panel_numbers group = group_find(plan, &plan->down, part, first, end, i);
            for (const band *each = part; each < next; each++)
                add_group(plan, *each, group, worker);
        }
    }
}

static scratch_size scratch(const workspace *space, const op *current, uint32_t rows)
{
    experts_plan plan;
    make_plan(&plan, space, &current->experts, rows);
    size_t bytes = MAX(product_private_bytes(&plan.gate), product_private_bytes(&plan.up));
    return (scratch_size){plan.shared_bytes, MAX(bytes, product_private_bytes(&plan.down))};
}

static void run(const workspace *space, const op *current)
{
    experts_plan plan;
    make_plan(&plan, space, &current->experts, space->rows);
    thread_pool *threads = space->threads;
    const tower_shard *shard = space->options->shard;
    const division *hidden = shard ? shard_gathers(shard, current)->hidden : NULL;
    plan.hidden_first = hidden ? hidden->parts[shard->rank].first : 0;
    assign_rows(&plan);
    size_t own_panels = (size_t)plan.band_count * plan.up.panels / thread_pool_size(threads);
    panel_grouping up = grouping_choose(&plan.up, plan.most_tokens, own_panels);
    plan.grouping = up;
    expert_cache_begin(space, plan.op);
    expert_cache_prepare(space, PHASE_UP);
    thread_pool_run(threads, plan.band_count * grouping_count(up, plan.up.panels), multiply_up,
                    &plan);
    if (hidden)
        rows_gather(space, &(divided_rows){{plan.hidden, plan.hidden_stride}, hidden}, 1,
                    plan.assignment_count, GATHER_TO_ALL);
    plan.grouping = grouping_choose(&plan.down, plan.most_tokens, plan.task_panels);
    expert_cache_prepare(space, PHASE_DOWN);
    thread_pool_run(threads, (uint32_t)divide_up(plan.down.panels, plan.task_panels), multiply_down,
                    &plan);
    expert_cache_end(space);
}

const cpu_op cpu_experts = {scratch, run};
