/* A random tower whose first layer is an encoder's. */
#pragma once

#include "support/random_tower.h"

#define ENCODER_WIDTH 40 /* Of the stream, and of the result. */
#define ENCODER_VOCABULARY 30

/* The second layer is a decoder's with FEED_ENCODER_FIRST. It pools unless `pooling` is NULL. */
const tower *encoder_tower(arena *memory, random_source *random, tower_feed feed,
                           const pooling_kind *pooling);
/* The second layer convolves, with taps before and after a row. */
const tower *unfolding_encoder_tower(arena *memory, random_source *random);
/* Its heads share their keys and values, which differ in size. It does not pool. */
const tower *windowed_encoder_tower(arena *memory, random_source *random, uint32_t window);
