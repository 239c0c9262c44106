/* For a rank of a tensor split: filling in the columns that the other ranks have. */
#pragma once

#include "backend/cpu/common/workspace.h"

typedef struct {
    value_rows rows;
    const division *columns;
} divided_rows;

/* Of the first `rows` of each item. */
void rows_gather(const workspace *space, const divided_rows *items, uint32_t count, size_t rows,
                 gather_reach reach);

/* Those that are due after an op. */
void values_gather(const workspace *space, const op_gathers *due);
