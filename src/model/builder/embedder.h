/* The end of a tower that gives one vector for each input: pooling, and the head. */
#pragma once

#include "model/builder/builder.h"

/* The most tokens that go through the model in one step. */
#define WHOLE_MAX_TOKENS 8192

/* Leaves weights as the files have them, unless a quantisation was asked for. Call it before any
 * weight is made. */
void embedder_keep_precision(builder *b);
/* For the last layer: puts what stands for each input in its last row. */
void embedder_emit_pooling(builder *b, summary_kind summary);
/* Runs the embedding config's dense layers on the pooled row, and makes the model an embedder. Set
 * the trained context first. */
void embedder_emit_head(builder *b, row_norm norm);
/* Takes the ops since the last list as the head, which leaves a pair's score in `score`. */
void embedder_end_reranker(builder *b, value_id score);
/* The pooling and the head after a decoder's layers, whose last norm is `norm`. */
void embedder_end_decoder(builder *b, row_norm norm);
