/* The ops that see all of a span at once, as they are defined, one row at a time. */
#pragma once

#include "backend/reference/common/workspace.h"

void reference_attend_whole(reference *self, const attend_whole_op *attend, uint32_t row);
void reference_pool(reference *self, pool_op pool, uint32_t row);
