#include "sample/row_parts.h"

#include "base/numeric.h"

static uint32_t part_size(uint32_t length)
{
    return (uint32_t)round_up(divide_up(MAX(length, 1), ROW_MOST_PARTS), ROW_PART_UNIT);
}

uint32_t row_part_count(uint32_t length)
{
    return (uint32_t)divide_up(length, part_size(length));
}

row_part row_part_at(uint32_t length, uint32_t number)
{
    uint32_t size = part_size(length);
    return (row_part){number, number * size, MIN(size, length - number * size)};
}

typedef struct {
    uint32_t length;
    row_part_task *task;
    void *context;
} row_pass;

static void part_run(void *context, uint32_t number, uint32_t worker)
{
    (void)worker;
    const row_pass *pass = context;
    pass->task(pass->context, row_part_at(pass->length, number));
}

void row_parts_run(thread_pool *threads, uint32_t length, row_part_task *task, void *context)
{
    row_pass pass = {length, task, context};
    uint32_t count = row_part_count(length);
    if (threads)
        thread_pool_run(threads, count, part_run, &pass);
    for (uint32_t number = 0; !threads && number < count; number++)
        part_run(&pass, number, 0);
}
