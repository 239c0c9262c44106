/* RoPE, on ggml's kernel but with our own frequencies. */
#pragma once

#include "backend/ggml/common/graph.h"

/* `heads` is [size, heads, rows]. The rotation may be NULL. */
node *turned(translation *self, const rope *rotation, node *heads);
