/* The translation of each kind of op. */
#pragma once

#include "backend/ggml/common/graph.h"

/* rowwise.c */
void embed_translate(translation *self, const op *current);
void project_translate(translation *self, const op *current);
void gated_translate(translation *self, const op *current);
void combine_translate(translation *self, const op *current);
void experts_translate(translation *self, const op *current);

/* attention.c */
void attend_translate(translation *self, const op *current);
void attend_whole_translate(translation *self, const op *current);

/* pooling.c */
void pool_translate(translation *self, const op *current);

/* recurrence.c */
void delta_translate(translation *self, const op *current);
void carry_translate(translation *self, const op *current);

/* Without fused attention, this many rows at a time have scores, which bounds their memory. */
#define SCORED_ROWS 64
