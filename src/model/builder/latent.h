/* Multi-head latent attention. Every head's keys and values are products of one latent vector, so
 * only that is cached: the key matrix moves to the query, and the value matrix to the output. */
#pragma once

#include "model/builder/decoder.h"

typedef struct {
    attend_op attend;
    uint32_t query_rank;    /* 0 if queries come straight from the input. */
    uint32_t unturned_size; /* These two are of a head as the model defines it. */
    uint32_t value_size;
    float epsilon; /* Of the norms of the two latents. */
} latent_attention;

/* The settings, which all layers share. */
latent_attention latent_read(const decoder *d);

/* A block is these two in turn. The first makes the queries and the key from the normed input, and
 * returns a projection with no parts yet of what the queries came from. */
project_op latent_emit_inputs(const decoder *d, const latent_attention *latent, row_norm norm);
void latent_emit_output(const decoder *d, const latent_attention *latent);
