/* Steps that are never run. Between them they use every op of a tower in each way that it is
 * translated, and the most memory that the limits allow, so their graphs tell which weights a
 * device needs, whether it can run them, and in how much room. */
#pragma once

#include "backend/ggml/common/batch.h"

size_t probe_count(void);

/* Plans the batch as that probe, whose bytes go in `memory`. If the backend never runs the like,
 * the batch has no rows. False when memory runs out. */
bool probe_plan(batch *work, size_t index, buffer *memory);
