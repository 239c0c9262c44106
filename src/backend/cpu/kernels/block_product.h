/* Products of quantised panels and 8-bit activations.
 *
 * A quad of activations is broadcast against the same quad of every row. Everything within a
 * block is integer arithmetic, and so exact in any order; floats enter once a block, block after
 * block. That is why tiles of any size give the same bits. */
#pragma once

#include "backend/cpu/kernels/float_product.h"

#define BLOCK_TILE_TOKENS 4
#define WORD_BYTES ((size_t)PANEL_ROWS * 4)

/* ---- How a coding's sums are kept in range ---- */

/* Narrow sums cannot take levels that need a whole byte: those go as two planes of four bits. */
INLINE int plane_count(block_coding coding)
{
    return DOT_IS_NARROW && coding.offset == 128 ? 2 : 1;
}

/* Where the dot product takes signed codes, such levels go as they are, with no offset. */
INLINE bool codes_are_signed(block_coding coding)
{
    return DOT_TAKES_SIGNED_CODES && coding.offset == 128;
}

/* The offset of the first, or only, plane. */
INLINE int plane_offset(block_coding coding)
{
    if (codes_are_signed(coding))
        return 0;
    return plane_count(coding) == 2 ? coding.offset >> 4 : coding.offset;
}

/* The quads in one sum. A narrow sum holds sixteen products of up to 16 * 127, or eight of up to
 * 32 * 127. */
INLINE int piece_quads(block_coding coding)
{
    bool large = DOT_IS_NARROW && coding.code_bits == 5 && coding.offset == 0;
    return large ? 4 : coding.group_values / 4;
}

/* ---- Preparing activations ---- */

/* Returns the scale. A NaN or an infinity reaches it, and so every output. */
INLINE float quantise(const float *restrict values, int count, int8_t *restrict codes)
{
    int32_t largest_bits = 0;
    ROLLED
    for (int i = 0; i < count; i++) {
        int32_t magnitude = (int32_t)(float_to_bits(values[i]) & 0x7FFFFFFF);
        largest_bits = MAX(largest_bits, magnitude);
    }
    float largest = float_from_bits((uint32_t)largest_bits);
    float inverse = largest > 1e-30f ? 127 / largest : 0;
    ROLLED
    for (int i = 0; i < count; i++)
        codes[i] = (int8_t)float_to_bits(values[i] * inverse + EXP_ROUNDER);
    return largest / 127;
}

/* In every lane, `code` times the sum of a group's values. */
INLINE vint sum_group(block_coding coding, const int8_t *values, int code)
{
    vint sums = {0};
    UNROLLED
    for (int at = 0; at < coding.group_values; at += 4)
        sums = dot_add(sums, vint_of_bytes(code), vint_splat(values + at));
    return sums;
}

INLINE void prepare_blocks(block_coding coding, const float *values, uint32_t count,
                           quantised_chunk *chunk)
{
    for (int at = 0; at < (int)count; at += coding.values)
        chunk->scales[at / RUN_VALUES] =
            quantise(values + at, coding.values, chunk->values + at) * block_unit(coding);
    int8_t negated[CHUNK_VALUES];
    for (uint32_t i = 0; plane_offset(coding) && i < count; i++)
        negated[i] = (int8_t)-chunk->values[i];
    for (int group = 0; group < (int)count / coding.group_values; group++) {
        int at = group * coding.group_values;
        if (plane_offset(coding))
            chunk->seeds[group] = sum_group(coding, negated + at, plane_offset(coding))[0];
        if (!coding.has_minimum)
            continue;
        int32_t sum = dot_scale(sum_group(coding, chunk->values + at, 1),
                                dot_factors(vint_of_bytes(1), 0))[0];
        if (coding.group_bits)
            chunk->group_sums[(group & ~3) | (group & 1) << 1 | (group & 2) >> 1] = (int16_t)sum;
        else
            chunk->run_sums[group] = (float)sum * chunk->scales[group];
    }
}

/* ---- Reading a panel; the layout is in panel.h ---- */

INLINE vint load_field(const uint8_t *words, int word, int shift, int mask)
{
    return vint_shift(vint_load(words + (size_t)word * WORD_BYTES), shift) & vint_of_bytes(mask);
}

INLINE vint load_quad(const uint8_t *words, int bits, int quad, int side)
{
    words += (size_t)side * sizeof(vint);
    if (bits == 6 && quad % 4 < 3)
        return load_field(words, quad / 4 * 3 + quad % 4, 0, 0x3F);
    if (bits == 6)
        return load_field(words, quad / 4 * 3, 2, 0x30) |
               load_field(words, quad / 4 * 3 + 1, 4, 0x0C) |
               load_field(words, quad / 4 * 3 + 2, 6, 0x03);
    int low_bits = bits & ~1;
    vint low = load_field(words, quad % low_bits, quad / low_bits * low_bits, (1 << low_bits) - 1);
    return bits == low_bits ? low
                            : low | load_field(words, low_bits, quad - low_bits, 1 << low_bits);
}

/* The first block of a chunk is at `panel`. */
INLINE const uint8_t *run_block(block_coding coding, const uint8_t *panel, size_t run)
{
    return panel + (coding.group_bits ? 0 : run * panel_block_bytes(coding) * PANEL_ROWS);
}

INLINE const uint8_t *run_words(block_coding coding, const uint8_t *panel, size_t run)
{
    size_t earlier_words = coding.group_bits ? run * (size_t)coding.code_bits : 0;
    return run_block(coding, panel, run) + panel_codes_offset(coding) * PANEL_ROWS +
           earlier_words * WORD_BYTES;
}

INLINE vint load_codes(block_coding coding, const uint8_t *words, int plane, int quad, int side)
{
    vint codes = load_quad(words, coding.code_bits, quad, side);
    if (coding.levels)
        codes = vint_look_up(coding.levels, codes);
    if (plane_count(coding) == 2)
        codes = vint_shift(codes, plane == 0 ? 4 : 0) & vint_of_bytes(15);
    return codes_are_signed(coding) ? codes ^ vint_of_bytes(128) : codes;
}

/* `number` is 0 for the scales and 1 for the minimums. */
INLINE vfloat load_block_numbers(block_coding coding, const uint8_t *block, int number, int side)
{
    const uint8_t *from = block + (size_t)(number * SIDES + side) * LANES * 2;
    return coding.scale_is_bf16 ? vfloat_load_bf16(from) : vfloat_load_f16(from);
}

/* What is unpacked from a chunk once, for all its tokens. */
typedef struct {
    vint factors[BLOCK_MAX_GROUPS][SIDES];
    vint minimum_pairs[BLOCK_MAX_GROUPS / 2][SIDES]; /* In the order of `group_sums`. */
    vint codes[CHUNK_RUNS][2][RUN_QUADS][SIDES];     /* Only when there are many tokens. */
} unpacked_chunk;

INLINE void unpack_groups(block_coding coding, const uint8_t *block, unpacked_chunk *unpacked)
{
    const uint8_t *words = block + panel_groups_offset(coding) * PANEL_ROWS;
    int quads = coding.group_bits ? coding.values / coding.group_values / 4 : 0;
    UNROLLED
    for (int i = 0; i < quads * SIDES; i++) {
        int quad = i / SIDES;
        int side = i % SIDES;
        vint scales = load_quad(words, coding.group_bits, quad, side);
        UNROLLED
        for (int byte = 0; byte < 4; byte++)
            unpacked->factors[quad * 4 + byte][side] = dot_factors(scales, byte);
        if (coding.has_minimum) {
            vint minimums = load_quad(words, coding.group_bits, quads + quad, side);
            unpacked->minimum_pairs[quad * 2][side] = minimums & 0x00FF00FF;
            unpacked->minimum_pairs[quad * 2 + 1][side] = vint_shift(minimums, 8) & 0x00FF00FF;
        }
    }
}

INLINE void prefetch_run(block_coding coding, const uint8_t *panel, size_t run)
{
    size_t bytes = panel_block_bytes(coding) * PANEL_ROWS * RUN_VALUES / (size_t)coding.values;
    UNROLLED
    for (size_t line = 0; line < bytes; line += LINE_BYTES)
        __builtin_prefetch(panel + run * bytes + line + PREFETCH_BYTES);
}

INLINE void unpack_codes(block_coding coding, const uint8_t *panel, size_t runs,
                         unpacked_chunk *unpacked)
{
    ROLLED
    for (size_t run = 0; run < runs; run++) {
        prefetch_run(coding, panel, run);
        UNROLLED
        for (int i = 0; i < RUN_QUADS * SIDES; i++) {
            UNROLLED
            for (int plane = 0; plane < plane_count(coding); plane++)
                unpacked->codes[run][plane][i / SIDES][i % SIDES] =
                    load_codes(coding, run_words(coding, panel, run), plane, i / SIDES, i % SIDES);
        }
    }
}

/* ---- The tile: a panel's chunk by up to four tokens ---- */

typedef struct {
    block_coding coding; /* These three are constants wherever a tile is built. */
    int tokens;
    bool codes_unpacked;
    const uint8_t *panel;
    const unpacked_chunk *unpacked;
    const quantised_chunk *inputs;
    float *sums;
} block_tile;

typedef vint tile_integers[BLOCK_TILE_TOKENS][SIDES];

/* Adds one piece of a run, in one plane, to the block's integer totals. */
INLINE void add_piece(block_tile tile, size_t run, int plane, int first_quad, tile_integers totals)
{
    block_coding coding = tile.coding;
    size_t group = (run * RUN_VALUES + (size_t)first_quad * 4) / (size_t)coding.group_values;
    tile_integers sums;
    UNROLLED
    for (int token = 0; token < tile.tokens; token++) {
        bool seeded = plane_offset(coding) && plane == 0;
        sums[token][0] = seeded ? vint_splat(&tile.inputs[token].seeds[group]) : (vint){0};
        sums[token][1] = sums[token][0];
    }
    UNROLLED
    for (int quad = first_quad; quad < first_quad + piece_quads(coding); quad++) {
        vint codes[SIDES];
        UNROLLED
        for (int side = 0; side < SIDES; side++)
            codes[side] =
                tile.codes_unpacked
                    ? tile.unpacked->codes[run][plane][quad][side]
                    : load_codes(coding, run_words(coding, tile.panel, run), plane, quad, side);
        UNROLLED
        for (int token = 0; token < tile.tokens; token++) {
            vint values = vint_splat(tile.inputs[token].values + run * RUN_VALUES + quad * 4);
            sums[token][0] = dot_add(sums[token][0], codes[0], values);
            sums[token][1] = dot_add(sums[token][1], codes[1], values);
        }
    }
    bool is_high_plane = plane_count(coding) == 2 && plane == 0;
    UNROLLED
    for (int side = 0; side < SIDES; side++) {
        vint factors = coding.group_bits ? tile.unpacked->factors[group][side]
                                         : dot_factors(vint_of_bytes(is_high_plane ? 16 : 1), 0);
        UNROLLED
        for (int token = 0; token < tile.tokens; token++) {
            vint scaled = dot_scale(sums[token][side], factors);
            totals[token][side] += vint_shift(scaled, is_high_plane && coding.group_bits ? -4 : 0);
        }
    }
}

INLINE void add_run(block_tile tile, size_t run, tile_integers totals)
{
    if (!tile.codes_unpacked)
        prefetch_run(tile.coding, tile.panel, run);
    UNROLLED
    for (int plane = 0; plane < plane_count(tile.coding); plane++) {
        UNROLLED
        for (int quad = 0; quad < RUN_QUADS; quad += piece_quads(tile.coding))
            add_piece(tile, run, plane, quad, totals);
        /* Otherwise the compiler holds this plane's loads for the next, and runs out of
         * registers. */
        __asm__ volatile("" ::: "memory");
    }
}

/* What a block's minimums are multiplied by. */
INLINE vfloat minimum_weight(block_tile tile, size_t run, int token, int side)
{
    const quantised_chunk *input = &tile.inputs[token];
    if (!tile.coding.group_bits)
        return vfloat_splat(input->run_sums[run]);
    vint sum = {0};
    UNROLLED
    for (int pair = 0; pair < tile.coding.values / tile.coding.group_values / 2; pair++)
        sum += vint_pair_dot(tile.unpacked->minimum_pairs[pair][side],
                             vint_splat(&input->group_sums[2 * pair]));
    return vfloat_of(sum) * input->scales[0];
}

/* Adds the totals of the block that starts at `run` to the float sums. */
INLINE void finish_block(block_tile tile, size_t run, tile_integers totals)
{
    const uint8_t *block = run_block(tile.coding, tile.panel, run);
    vfloat scales[SIDES];
    vfloat minimums[SIDES];
    UNROLLED
    for (int side = 0; side < SIDES; side++) {
        scales[side] = load_block_numbers(tile.coding, block, 0, side);
        if (tile.coding.has_minimum)
            minimums[side] = load_block_numbers(tile.coding, block, 1, side);
    }
    UNROLLED
    for (int token = 0; token < tile.tokens; token++) {
        vfloat input_scale = vfloat_splat(tile.inputs[token].scales[run]);
        vfloat sums[SIDES];
        UNROLLED
        for (int side = 0; side < SIDES; side++) {
            sums[side] = vfloat_fma(vfloat_of(totals[token][side]), scales[side] * input_scale,
                                    vfloat_load(tile.sums + (token * SIDES + side) * LANES));
            if (tile.coding.has_minimum)
                sums[side] =
                    vfloat_fma(-minimums[side], minimum_weight(tile, run, token, side), sums[side]);
        }
        UNROLLED
        for (int side = 0; side < SIDES; side++)
            vfloat_store(tile.sums + (token * SIDES + side) * LANES, sums[side]);
    }
}

INLINE void run_tile(block_tile tile, int tokens, bool codes_unpacked, size_t runs)
{
    tile.tokens = tokens;
    tile.codes_unpacked = codes_unpacked;
    size_t block_runs = (size_t)tile.coding.values / RUN_VALUES;
    size_t end = tile.coding.group_bits ? CHUNK_RUNS : runs;
    ROLLED
    for (size_t first = 0; first < end; first += block_runs) {
        tile_integers totals = {0};
        ROLLED
        for (size_t run = 0; run < block_runs; run++)
            add_run(tile, first + run, totals);
        finish_block(tile, first, totals);
    }
}

/* One token's product is bound by memory, so its codes go straight from the panel into
 * registers. Many tokens share one unpacking. */
INLINE void multiply_blocks(block_coding coding, const uint8_t *panel, uint32_t columns,
                            const quantised_chunk *chunks, uint32_t tokens, float *sums)
{
    unpacked_chunk unpacked;
    memset(sums, 0, tokens * sizeof(float[PANEL_ROWS]));
    for (size_t column = 0; column < columns; column += CHUNK_VALUES) {
        size_t runs = MIN(columns - column, CHUNK_VALUES) / RUN_VALUES;
        block_tile tile = {coding, .panel = panel, .unpacked = &unpacked, chunks, sums};
        unpack_groups(coding, panel, &unpacked);
        uint32_t left = tokens;
        if (left >= 2 * BLOCK_TILE_TOKENS) {
            unpack_codes(coding, panel, runs, &unpacked);
            for (; left >= BLOCK_TILE_TOKENS; left -= BLOCK_TILE_TOKENS) {
                run_tile(tile, BLOCK_TILE_TOKENS, true, runs);
                tile.inputs += BLOCK_TILE_TOKENS;
                tile.sums += BLOCK_TILE_TOKENS * PANEL_ROWS;
            }
        }
        if (left >= BLOCK_TILE_TOKENS) {
            run_tile(tile, BLOCK_TILE_TOKENS, false, runs);
            tile.inputs += BLOCK_TILE_TOKENS;
            tile.sums += BLOCK_TILE_TOKENS * PANEL_ROWS;
            left -= BLOCK_TILE_TOKENS;
        }
        if (left == 3)
            run_tile(tile, 3, false, runs);
        else if (left == 2)
            run_tile(tile, 2, false, runs);
        else if (left == 1)
            run_tile(tile, 1, false, runs);
        panel += CHUNK_VALUES / (size_t)coding.values * panel_block_bytes(coding) * PANEL_ROWS;
        chunks += tokens;
    }
}
