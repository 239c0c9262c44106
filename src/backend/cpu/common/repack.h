/* From a weight as its file has it, to the panels of kernels/panel.h. */
#pragma once

#include "backend/cpu/kernels/kernels.h"

/* Packs rows from `first_row` on, converting to the weight's run type. Rows past the matrix's
 * end repeat its last. */
void panel_pack(const cpu_kernels *kernels, const weight *source, uint32_t first_row,
                uint8_t *panel);
