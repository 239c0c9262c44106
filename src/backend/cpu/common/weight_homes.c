/* A product's tasks are the panels of its matrices in order, and each worker starts on a fixed
 * share of them. Who reads an expert depends on the others that were chosen, so experts lie across
 * all the nodes, which at least loads them evenly. */
#include "backend/cpu/common/weight_homes.h"

#include "base/numeric.h"

static uint32_t panel_count(const loaded_weight *item, uint32_t panel_rows)
{
    return item->is_matrix ? (uint32_t)divide_up(item->source->rows, panel_rows) : 0;
}

/* Its panels are the tasks from `first` up to `end`, in a loop of `tasks`. */
static void matrix_bind(const loaded_weight *item, uint32_t first, uint32_t end, uint32_t tasks,
                        const core_plan *plan)
{
    for (uint32_t worker = 0, next = 0; worker < plan->threads; worker = next) {
        uint32_t node = plan->places[worker].node;
        while (next < plan->threads && plan->places[next].node == node)
            next++;
        uint32_t from = MAX(first, share_start(tasks, worker, plan->threads));
        uint32_t to = MIN(end, share_start(tasks, next, plan->threads));
        if (from < to)
            plan->bind_memory(plan, item->bytes + (from - first) * item->panel_bytes,
                              (to - from) * item->panel_bytes, node);
    }
}

void weight_homes_bind(const weight_set *set, uint32_t panel_rows, const core_plan *plan)
{
    if (!plan || !plan->bind_memory)
        return;
    plan->bind_memory(plan, set->memory, set->bytes, NODE_ANY);
    for (size_t start = 0, end = 0; start < set->count; start = end) {
        uint32_t tasks = 0, first = 0;
        for (; end < set->count && set->items[end].loop == set->items[start].loop; end++)
            tasks += panel_count(&set->items[end], panel_rows);
        for (const loaded_weight *item = set->items + start; item < set->items + end; item++) {
            uint32_t panels = panel_count(item, panel_rows);
            if (item->bytes && item->count == 1)
                matrix_bind(item, first, first + panels, tasks, plan);
            first += panels;
        }
    }
}
