#include "backend/ggml/common/paging.h"

#include <stdlib.h>

#define STAGING_BYTES ((size_t)32 << 20)
#define MAX_DISTANCE INT32_MAX /* CUDA's limit on a strided copy. */
#define SORTED_PAGES 64        /* The most that are searched for runs at once. */

/* ---- Finding stacks ---- */

static uintptr_t address_of(const stack_member *member)
{
    return (uintptr_t)member->part->tensor->data;
}

static bool are_alike(const stack_member *a, const stack_member *b)
{
    return a->part->group == b->part->group && a->part->stride == b->part->stride &&
           a->part->bytes == b->part->bytes && a->part->tensor->buffer == b->part->tensor->buffer;
}

/* How many of the list would stack up from its first, so far apart. With `gathers`, they move to
 * its front, and the others keep their order. */
static size_t stack_find(stack_member *list, size_t count, size_t distance, bool gathers)
{
    size_t found = 1;
    for (size_t i = 1; i < count; i++) {
        stack_member next = list[i];
        if (!are_alike(list, &next) || address_of(&next) != address_of(list) + found * distance)
            continue;
        if (gathers) {
            memmove(list + found + 1, list + found, (i - found) * sizeof next);
            list[found] = next;
        }
        found++;
    }
    return found;
}

/* The tallest that starts with the list's first. */
static part_stack stack_take(struct ggml_context *context, stack_member *list, size_t count)
{
    part_stack best = {.members = list, .count = 1, .distance = ggml_nbytes(list->part->tensor)};
    for (size_t i = 1; i < count; i++) {
        size_t distance = address_of(&list[i]) - address_of(list);
        size_t found = distance <= MAX_DISTANCE ? stack_find(list, count, distance, false) : 0;
        if (found > best.count) {
            best.count = found;
            best.distance = distance;
        }
    }
    if (best.count > 1)
        stack_find(list, count, best.distance, true);
    best.bytes = bytes_from(context, list->part->tensor,
                            (best.count - 1) * best.distance +
                                ggml_nbytes(list[best.count - 1].part->tensor));
    return best;
}

bool page_mover_open(page_mover *self, ggml_backend_dev_t device, const device_state *state)
{
    const tower *model = state->options->tower;
    size_t most = tower_state_count(model) * STATE_PARTS + 1;
    *self = (page_mover){.device = device,
                         .context = context_open(most, 0),
                         .members = calloc(most, sizeof *self->members),
                         .stacks = calloc(most, sizeof *self->stacks)};
    if (!self->context || !self->members || !self->stacks)
        return false;
    size_t count = 0;
    for (uint32_t group = 0; group < model->group_count; group++) {
        size_t offset = 0;
        for (const page_part *part = NULL; (part = state_part_after(state, group, part));
             offset += part->bytes) {
            if (part->bytes > 0)
                self->members[count++] = (stack_member){part, offset};
        }
    }
    for (size_t taken = 0; taken < count;) {
        part_stack next = stack_take(self->context, self->members + taken, count - taken);
        if (!next.bytes)
            return false;
        self->stacks[self->stack_count++] = next;
        taken += next.count;
    }
    return true;
}

void page_mover_close(page_mover *self)
{
    ggml_backend_buffer_free(self->staging);
    ggml_free(self->context);
    free(self->members);
    free(self->stacks);
}

/* ---- Moving ---- */

/* Pages of one group that go the same way, and whose ids count up. */
typedef struct {
    const page_transfer *pages;
    size_t count;
} page_run;

/* Pinned, where the device has such memory, which saves its driver a copy. */
static void staging_take(page_mover *self)
{
    ggml_backend_buffer_type_t pinned = ggml_backend_dev_host_buffer_type(self->device);
    if (!self->staging)
        self->staging = ggml_backend_buft_alloc_buffer(
            pinned ? pinned : ggml_backend_cpu_buffer_type(), STAGING_BYTES);
}

static size_t move_directly(const part_stack *stack, page_run run)
{
    for (const page_transfer *page = run.pages; page < run.pages + run.count; page++) {
        for (size_t i = 0; i < stack->count; i++) {
            const page_part *part = stack->members[i].part;
            char *bytes = (char *)page->bytes + stack->members[i].offset;
            if (page->import)
                ggml_backend_tensor_set(part->tensor, bytes, page->page * part->stride,
                                        part->bytes);
            else
                ggml_backend_tensor_get(part->tensor, bytes, page->page * part->stride,
                                        part->bytes);
        }
    }
    return run.count * stack->count;
}

/* The staging has the whole run of one member after another. */
static void staging_copy(char *staged, const stack_member *members, size_t count, page_run run)
{
    size_t size = members->part->bytes;
    for (const stack_member *member = members; member < members + count; member++) {
        for (const page_transfer *page = run.pages; page < run.pages + run.count; page++) {
            char *own = (char *)page->bytes + member->offset;
            memcpy(page->import ? staged : own, page->import ? own : staged, size);
            staged += size;
        }
    }
}

/* The run's pages have no gaps between them. */
static size_t stack_move(const page_mover *self, const part_stack *stack, page_run run)
{
    const page_part *part = stack->members->part;
    size_t width = run.count * part->bytes;
    size_t most = self->staging ? STAGING_BYTES / width : 0;
    if (most == 0)
        return move_directly(stack, run);
    char *staged = ggml_backend_buffer_get_base(self->staging);
    for (size_t first = 0; first < stack->count; first += most) {
        size_t count = MIN(most, stack->count - first);
        size_t offset = first * stack->distance + run.pages->page * part->stride;
        if (run.pages->import) {
            staging_copy(staged, stack->members + first, count, run);
            ggml_backend_tensor_set_2d(stack->bytes, staged, offset, width, count, stack->distance,
                                       width);
        } else {
            ggml_backend_tensor_get_2d(stack->bytes, staged, offset, width, count, stack->distance,
                                       width);
            staging_copy(staged, stack->members + first, count, run);
        }
    }
    return divide_up(stack->count, most);
}

static size_t run_move(const page_mover *self, page_run run)
{
    size_t transfers = 0;
    for (const part_stack *stack = self->stacks; stack < self->stacks + self->stack_count;
         stack++) {
        const page_part *part = stack->members->part;
        size_t together = part->stride == part->bytes ? run.count : 1;
        for (size_t i = 0; part->group == run.pages->group && i < run.count; i += together)
            transfers += stack_move(self, stack, (page_run){run.pages + i, together});
    }
    return transfers;
}

static uint64_t page_rank(const page_transfer *page)
{
    return (uint64_t)page->group << 32 | page->page;
}

/* Takes the first that go the same way, and gives their number. Equals keep their order. */
static size_t pages_sort(const page_transfer *list, size_t count, page_transfer *sorted)
{
    size_t taken = 0;
    for (; taken < MIN(count, SORTED_PAGES) && list[taken].import == list->import; taken++) {
        size_t at = taken;
        for (; at > 0 && page_rank(&sorted[at - 1]) > page_rank(&list[taken]); at--)
            sorted[at] = sorted[at - 1];
        sorted[at] = list[taken];
    }
    return taken;
}

size_t pages_move(page_mover *self, const page_transfer *list, size_t count)
{
    staging_take(self);
    size_t transfers = 0;
    for (size_t done = 0, taken; done < count; done += taken) {
        page_transfer sorted[SORTED_PAGES];
        taken = pages_sort(list + done, count - done, sorted);
        for (size_t first = 0, end = 1; first < taken; first = end++) {
            while (end < taken && page_rank(&sorted[end]) == page_rank(&sorted[end - 1]) + 1)
                end++;
            transfers += run_move(self, (page_run){sorted + first, end - first});
        }
    }
    return transfers;
}
