/* The inner loops of the CPU backend, one set for each instruction set. They are written once,
 * in kernels/, on the few vector operations that each instruction set's folder defines. */
#pragma once

#include "backend/cpu/kernels/kv_page.h"
#include "backend/cpu/kernels/panel.h"
#include "backend/cpu/kernels/prefetch.h"

/* Activations are prepared for a product in chunks of this many columns, [chunk][token]. */
#define CHUNK_VALUES 256
#define CHUNK_RUNS (CHUNK_VALUES / RUN_VALUES)

/* What a quantised matrix is multiplied by. It has a scale for each of that matrix's blocks. */
typedef struct {
    float scales[CHUNK_RUNS];
    union {                                   /* What the minimums are multiplied by. */
        int16_t group_sums[BLOCK_MAX_GROUPS]; /* Blocks of 256: in the order 0 2 1 3, 4 6 5 7... */
        float run_sums[CHUNK_RUNS];           /* Others: at each block's first run. */
    };
    int32_t seeds[BLOCK_MAX_GROUPS]; /* A group's sum starts here, to cancel the codes' offset. */
    int8_t values[CHUNK_VALUES];
    uint16_t flips[CHUNK_VALUES / 4]; /* By quad. Only where the kernel widens its sums. */
} quantised_chunk;

#define GROUP_MAX_PANELS 4

/* Panels of one matrix that are multiplied side by side, since a core reads memory a third faster
 * from a few places than from one. */
typedef struct {
    const uint8_t *first;
    size_t stride; /* In bytes, from one panel to the next. */
    uint32_t count;
    const uint8_t *next; /* The first of a like group that may well follow; only prefetched. */
} panel_group;

typedef struct {
    size_t (*chunk_bytes)(void);
    /* Prepares up to CHUNK_VALUES of one token's activations. */
    void (*prepare)(const float *values, uint32_t count, void *chunk);
    /* sums[panel][token][panel row] = panel * activations */
    void (*multiply)(const panel_group *panels, uint32_t columns, const void *chunks,
                     uint32_t tokens, float *sums);
} product_kernel;

/* Attention is cut at multiples of this many positions, and the parts are merged in order. */
#define SEGMENT_PAGES 8
#define SEGMENT_TOKENS (SEGMENT_PAGES * PAGE_TOKENS)
#define SEGMENT_MAX_QUERIES 6

typedef struct {
    const float *values;
    uint32_t first; /* The positions that it sees, from the segment's start; never none. */
    uint32_t end;
    float *partial;
    const float *biases; /* As position_bias_of gives them. */
    int32_t distance;    /* From its own position to the segment's start. */
    const float *shares; /* Of the job's `bias_table`, if it has one. */
} segment_query;

/* That of a query_bias, as floats. */
typedef struct {
    const float *values; /* Or NULL. */
    uint32_t rows;
    uint32_t columns;
} loaded_table;

/* Some queries against one KV head over one segment. */
typedef struct {
    kv_layout layout;
    float scale;
    float score_cap;                     /* 0 for none. */
    const uint8_t *pages[SEGMENT_PAGES]; /* The head's part of each page that is visible. */
    /* If not NULL, the pages end with their keys, and the values of one after another lie here. */
    const uint8_t *values_apart;
    /* The pages are not in the cache yet. Their values are fetched while their keys are read, and
     * then the keys of these. */
    bool fetches;
    const uint8_t *next_pages[SEGMENT_PAGES];
    uint32_t bias_reach;
    loaded_table bias_table;
    uint32_t count;
    segment_query queries[SEGMENT_MAX_QUERIES];
} segment_job;

/* A partial result is the highest score, the sum of exp(score - highest), and then the values
 * under those weights. */
enum {
    PARTIAL_HIGHEST,
    PARTIAL_TOTAL,
    PARTIAL_VALUES = 8
};

static inline size_t partial_floats(size_t value_size)
{
    return PARTIAL_VALUES + round_up(value_size, PANEL_MAX_ROWS);
}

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
    /* If not NULL, it has a logarithm for each element of a key in place of `decays`, and is
     * overwritten. `decayed_keys` is then scratch of the same size. */
    float *key_decays;
    float *decayed_keys;
    float *matrix;
    float *mixed; /* Scratch, as wide as the inputs. */
    float *results;
} delta_job;

#define SCAN_RUN 16

/* One head of an OP_SCAN over up to SCAN_RUN positions. Arrays are by position. */
typedef struct {
    size_t head_floats;
    uint32_t state_size;
    uint32_t count;
    float rate;
    float skip;
    float *matrix;
    float *x; /* Padded with 0. The outputs, before their gate, take its place. */
    const float *b[SCAN_RUN];
    const float *c[SCAN_RUN];
    float steps[SCAN_RUN]; /* With their bias. They are overwritten. */
} scan_job;

/* An adapter's factors are padded to multiples of these. */
#define RANK_STEP 4
#define DOWN_COLUMN_STEP 16

typedef struct {
    uint32_t panel_rows;
    product_kernel products[TYPE_LIMIT];
    /* These two fill a panel from its rows, which lie `stride` bytes apart. The first takes whole
     * blocks as a file has them, and is false for a type that has to be split. The second takes a
     * byte for each field, and reads whole runs. */
    bool (*pack_blocks)(tensor_type type, const uint8_t *from, size_t stride, size_t blocks,
                        uint8_t *panel);
    void (*pack_quads)(int bits, const uint8_t *from, size_t stride, size_t quads, uint8_t *words);
    /* `output` may be `input`. The kind is not NORM_NONE. */
    void (*normalise)(const loaded_norm *norm, const float *input, uint32_t count, float *output);
    /* values = function(values), and values *= function(gates): whole numbers of panel rows. */
    void (*activate)(activation function, float *values, size_t count);
    void (*gate)(activation function, const float *gates, float *values, size_t count);
    float (*dot)(const float *a, const float *b, size_t count);
    /* reduced = scale * down * input, for RANK_STEP ranks; sums += up * reduced, for a panel. */
    void (*reduce)(tensor_type type, const uint8_t *down, const float *input, uint32_t columns,
                   float scale, float *reduced);
    void (*expand)(tensor_type type, const uint8_t *up, const float *reduced, uint32_t ranks,
                   float *sums);
    void (*attend)(const segment_job *job);
    /* Adds a later partial result to an earlier one. */
    void (*merge)(float *earlier, const float *later, uint32_t padded_size);
    void (*delta)(const delta_job *job);
    void (*scan)(scan_job *job);
} cpu_kernels;

extern const cpu_kernels portable_kernels;
extern const cpu_kernels avx2_kernels;
extern const cpu_kernels avxvnni_kernels;
extern const cpu_kernels avx512_kernels;
extern const cpu_kernels neon_kernels;
