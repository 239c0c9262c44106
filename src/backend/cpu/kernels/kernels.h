/* The inner loops of the CPU backend, one set for each instruction set. They are written once,
 * in kernels/, on the few vector operations that each instruction set's folder defines. */
#pragma once

#include "backend/cpu/kernels/kv_page.h"
#include "backend/cpu/kernels/panel.h"

/* Activations are prepared for a product in chunks of this many columns, [chunk][token]. */
#define CHUNK_VALUES 256
#define CHUNK_RUNS (CHUNK_VALUES / RUN_VALUES)

/* What a quantised matrix is multiplied by. It has a scale for each of that matrix's blocks. */
typedef struct {
    float scales[CHUNK_RUNS];
    union {                                   /* What the minimums are multiplied by. */
        int16_t group_sums[BLOCK_MAX_GROUPS]; /* Blocks of 256: in the order 0 2 1 3, 4 6 5 7... */
        float run_sums[CHUNK_RUNS];           /* Blocks of 32: already scaled. */
    };
    int32_t seeds[BLOCK_MAX_GROUPS]; /* A group's sum starts here, to cancel the codes' offset. */
    union { /* A chunk is only as long as the one of these that its kernel uses. */
        int8_t values[CHUNK_VALUES];
        int16_t widened[CHUNK_VALUES];
    };
} quantised_chunk;

typedef struct {
    size_t (*chunk_bytes)(void);
    /* Prepares up to CHUNK_VALUES of one token's activations. */
    void (*prepare)(const float *values, uint32_t count, void *chunk);
    /* sums[token][panel row] = panel * activations */
    void (*multiply)(const uint8_t *panel, uint32_t columns, const void *chunks, uint32_t tokens,
                     float *sums);
} product_kernel;

/* Attention is cut at multiples of this many positions, and the parts are merged in order. */
#define SEGMENT_PAGES 8
#define SEGMENT_TOKENS (SEGMENT_PAGES * PAGE_TOKENS)
#define SEGMENT_MAX_QUERIES 6

/* Some queries against one KV head over one segment. */
typedef struct {
    kv_layout layout;
    float scale;
    float score_cap;                     /* 0 for none. */
    const uint8_t *pages[SEGMENT_PAGES]; /* The head's part of each page that is visible. */
    /* What to prefetch while each page's keys, and then its values, are read. */
    const uint8_t *ahead_of_keys[SEGMENT_PAGES];
    const uint8_t *ahead_of_values[SEGMENT_PAGES];
    uint32_t bias_reach;
    uint32_t count;
    struct {
        const float *values;
        uint32_t first; /* The positions that it sees, from the segment's start; never none. */
        uint32_t end;
        float *partial;
        const float *biases; /* As position_bias_of gives them. */
        int32_t distance;    /* From its own position to the segment's start. */
    } queries[SEGMENT_MAX_QUERIES];
} segment_job;

/* A partial result is the highest score, the sum of exp(score - highest), and then the values
 * under those weights, as many as the layout's padded value size. */
enum {
    PARTIAL_HIGHEST,
    PARTIAL_TOTAL,
    PARTIAL_VALUES = 8
};

/* A row_norm whose vectors are floats. */
typedef struct {
    norm_kind kind;
    float epsilon;
    const float *gain;
    const float *bias;
} loaded_norm;

/* One value head of an OP_DELTA over some positions. Arrays are by position, and padded with 0. */
typedef struct {
    delta_layout layout;
    uint32_t key_size;
    uint32_t taps;
    uint32_t count;
    const float *filters; /* By tap. */
    const float *inputs;  /* From taps - 1 positions before the first. */
    const float *strengths;
    const float *decays; /* These two are the factors themselves. */
    float *matrix;
    float *mixed; /* Scratch, as wide as the inputs. */
    float *results;
} delta_job;

typedef struct {
    uint32_t panel_rows;
    product_kernel products[TYPE_LIMIT];
    /* `output` may be `input`. The kind is not NORM_NONE. */
    void (*normalise)(const loaded_norm *norm, const float *input, uint32_t count, float *output);
    /* values = function(values), and values *= function(gates): whole numbers of panel rows. */
    void (*activate)(activation function, float *values, size_t count);
    void (*gate)(activation function, const float *gates, float *values, size_t count);
    void (*attend)(const segment_job *job);
    /* Adds a later partial result to an earlier one. */
    void (*merge)(float *earlier, const float *later, uint32_t padded_size);
    void (*delta)(const delta_job *job);
} cpu_kernels;

extern const cpu_kernels portable_kernels;
extern const cpu_kernels avx2_kernels;
extern const cpu_kernels avx512_kernels;
extern const cpu_kernels neon_kernels;
