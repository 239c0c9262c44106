/* Puts each panel on the NUMA node whose threads will read it. */
#pragma once

#include "backend/cpu/common/weights.h"

/* Before any of the set's memory is touched, and while its items are in the order of their use.
 * `plan` may be NULL. */
void weight_homes_bind(const weight_set *set, uint32_t panel_rows, const core_plan *plan);
