/* Rotary position embedding: from a model's settings to one frequency for each pair. */
#pragma once

#include "model/builder.h"

#define ROPE_MAX_HEAD_SIZE 512

/* `head_size` is even. YaRN may lengthen the model's trained context, which must be set first. */
const rope *rope_build(builder *b, uint32_t head_size, rope_pairing pairing);
