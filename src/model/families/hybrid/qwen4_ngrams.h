/* Qwen4's per-layer embedding: hashed n-grams, which some layers add to each residual stream. */
#pragma once

#include "model/builder/decoder.h"

/* Emits its ops, if the layer that is being built has one. They use the layer's state `state`. */
void qwen4_emit_ngrams(const decoder *d, uint32_t state);
