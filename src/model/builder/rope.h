/* Rotary position embedding: from a model's settings to one frequency for each pair. */
#pragma once

#include "model/builder/builder.h"

#define ROPE_SECTIONS NAMES("mrope_section", "rope.dimension_sections")

/* `head_size` is even. Settings that turn only the start of a head are refused unless
 * `may_be_partial`. The model's trained context must be set first, and may be changed. */
const rope *rope_build(builder *b, uint32_t head_size, rope_pairing pairing, bool may_be_partial);
/* The RoPE of latent attention, where YaRN also multiplies all of each score by `score_gain`. */
const rope *rope_build_latent(builder *b, uint32_t size, rope_pairing pairing, double *score_gain);
/* The unscaled RoPE of sliding layers, in a family that gives them a base of their own. */
const rope *rope_build_sliding(builder *b, uint32_t head_size, rope_pairing pairing);
/* For the other families. */
void rope_refuse_layer_types(source *files);
/* A copy whose pairs turn by a row's time, height or width, as ROPE_SECTIONS shares them out. */
const rope *rope_add_sections(builder *b, const rope *plain);
