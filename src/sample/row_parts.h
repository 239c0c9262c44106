/* Cuts a pass over one long row into parts, which several threads can take. The cuts depend only on
 * the row's length, so a result does not depend on the threads. */
#pragma once

#include "base/threads/thread_pool.h"

#define ROW_MOST_PARTS 64
#define ROW_PART_UNIT 4096 /* Every part but the last is a multiple of this. */

typedef struct {
    uint32_t number;
    uint32_t first;
    uint32_t count;
} row_part;

typedef void row_part_task(void *context, row_part part);

uint32_t row_part_count(uint32_t length);
row_part row_part_at(uint32_t length, uint32_t number);
/* With NULL for `threads`, the caller runs them all. */
void row_parts_run(thread_pool *threads, uint32_t length, row_part_task *task, void *context);
