/* RoPE, on ggml's kernel but with our own frequencies. */
#pragma once

#include "backend/ggml/common/graph.h"

/* `heads` is [size, heads, rows]. The rotation may be NULL. */
node *turned(translation *self, const rope *rotation, node *heads);
/* The same, but each row as at the first position of its group of `ratio`. */
node *turned_to_group(translation *self, const rope *rotation, uint32_t ratio, node *heads);
/* By the opposite of each row's angles. */
node *turned_back(translation *self, const rope *rotation, node *heads);
