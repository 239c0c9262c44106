/* Products of quantised panels and 8-bit activations.
 *
 * A quad of activations is broadcast against the same quad of every row. Everything within a
 * block is integer arithmetic, and so exact in any order; floats enter once a block, block after
 * block. That is why tiles of any size give the same bits. */
#pragma once

#include "backend/cpu/kernels/float_product.h"

#define BLOCK_TILE_TOKENS 4
#define WEIGHTS_AHEAD_BYTES 8192
#define WORD_BYTES ((size_t)PANEL_ROWS * 4)

/* ---- How a coding's sums are kept in range ---- */

/* Levels that need a whole byte would overflow narrow sums, so there both they and the
 * activations are widened to 16 bits. */
INLINE bool is_widened(block_coding coding)
{
    return DOT_IS_NARROW && coding.offset == 128;
}

/* Where the dot product takes signed codes, such levels go as they are. */
INLINE bool codes_are_signed(block_coding coding)
{
    return DOT_TAKES_SIGNED_CODES && coding.offset == 128;
}

/* The offset that is still in the codes when they are multiplied, and that seeds cancel. */
INLINE int seeded_offset(block_coding coding)
{
    return is_widened(coding) || codes_are_signed(coding) ? 0 : coding.offset;
}

/* The quads in one sum. A narrow sum holds sixteen products of up to 16 * 127, or eight of up to
 * 32 * 127. */
INLINE int piece_quads(block_coding coding)
{
    bool large = DOT_IS_NARROW && coding.code_bits == 5 && coding.offset == 0;
    return large ? 4 : coding.group_values / 4;
}

/* ---- Preparing activations ---- */

INLINE size_t chunk_bytes(block_coding coding)
{
    return sizeof(quantised_chunk) - (is_widened(coding) ? 0 : CHUNK_VALUES);
}

INLINE const quantised_chunk *chunk_at(block_coding coding, const quantised_chunk *chunks,
                                       size_t index)
{
    return (const void *)((const uint8_t *)chunks + index * chunk_bytes(coding));
}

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
    vint sums[SIDES] = {0};
    UNROLLED
    for (int at = 0; at < coding.group_values; at += 4)
        dot_add(sums, (vint[]){vint_of_bytes(code), vint_of_bytes(code)}, vint_splat(values + at));
    return sums[0];
}

/* Each quad becomes its even pair and then its odd pair. The seeds are for add_quad. */
INLINE void widen_values(block_coding coding, uint32_t count, quantised_chunk *chunk)
{
    int8_t values[CHUNK_VALUES];
    memcpy(values, chunk->values, count);
    for (uint32_t at = 0; at < count; at += 4) {
        UNROLLED
        for (int i = 0; i < 4; i++)
            chunk->widened[at + i] = (int16_t)values[at + i / 2 + i % 2 * 2];
    }
    for (uint32_t group = 0; group < count / coding.group_values; group++) {
        const int8_t *members = values + group * coding.group_values;
        int32_t products = 0;
        for (int i = 0; i < coding.group_values; i += 2)
            products += members[i] * members[i + 1];
        chunk->seeds[group] = -products;
    }
}

INLINE void prepare_blocks(block_coding coding, const float *values, uint32_t count,
                           quantised_chunk *chunk)
{
    for (int at = 0; at < (int)count; at += coding.values)
        chunk->scales[at / RUN_VALUES] =
            quantise(values + at, coding.values, chunk->values + at) * block_unit(coding);
    int8_t negated[CHUNK_VALUES];
    for (uint32_t i = 0; seeded_offset(coding) && i < count; i++)
        negated[i] = (int8_t)-chunk->values[i];
    for (int group = 0; group < (int)count / coding.group_values; group++) {
        int at = group * coding.group_values;
        if (seeded_offset(coding))
            chunk->seeds[group] = sum_group(coding, negated + at, seeded_offset(coding))[0];
        if (!coding.has_minimum)
            continue;
        int32_t sum = dot_scale(sum_group(coding, chunk->values + at, 1),
                                dot_factors(vint_of_bytes(1), 0))[0];
        if (coding.group_bits)
            chunk->group_sums[(group & ~3) | (group & 1) << 1 | (group & 2) >> 1] = (int16_t)sum;
        else
            chunk->run_sums[group] = (float)sum * chunk->scales[group];
    }
    if (is_widened(coding))
        widen_values(coding, count, chunk);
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

/* A quad of codes, ready to multiply. Only a widened one has a second half: its odd pair. */
typedef struct {
    vint halves[2][SIDES];
} quad_codes;

INLINE quad_codes load_codes(block_coding coding, const uint8_t *words, int quad)
{
    quad_codes result = {0};
    UNROLLED
    for (int side = 0; side < SIDES; side++) {
        vint codes = load_quad(words, coding.code_bits, quad, side);
        if (coding.levels)
            codes = vint_look_up(coding.levels, codes);
        if (is_widened(coding)) {
            result.halves[0][side] = (vint)(((vushort)codes & 0xFF) - 128);
            result.halves[1][side] = (vint)(((vushort)codes >> 8) - 128);
        } else {
            result.halves[0][side] = codes_are_signed(coding) ? codes ^ vint_of_bytes(128) : codes;
        }
    }
    return result;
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
    /* Only when there are many tokens: */
    vint codes[CHUNK_RUNS][2][RUN_QUADS][SIDES];
    vint pair_products[BLOCK_MAX_GROUPS][SIDES]; /* Of widened codes: even times odd. */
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
            unpacked->factors[quad * 4 + byte][side] =
                is_widened(coding) ? vint_signed_byte(scales, byte) : dot_factors(scales, byte);
        if (coding.has_minimum) {
            vint minimums = load_quad(words, coding.group_bits, quads + quad, side);
            unpacked->minimum_pairs[quad * 2][side] = minimums & 0x00FF00FF;
            unpacked->minimum_pairs[quad * 2 + 1][side] = vint_shift(minimums, 8) & 0x00FF00FF;
        }
    }
}

INLINE size_t group_of(block_coding coding, size_t run, int quad)
{
    return run * (size_t)(RUN_VALUES / coding.group_values) +
           (size_t)(quad * 4 / coding.group_values);
}

INLINE size_t panel_chunk_bytes(block_coding coding)
{
    return CHUNK_VALUES / (size_t)coding.values * panel_block_bytes(coding) * PANEL_ROWS;
}

/* A run's share of so many bytes, into the first cache or only the second. */
INLINE void prefetch_share(const void *start, size_t bytes, size_t run, bool near)
{
    size_t share = bytes / CHUNK_RUNS;
    UNROLLED
    for (size_t line = 0; line < share; line += LINE_BYTES) {
        if (near)
            __builtin_prefetch((const char *)start + run * share + line);
        else
            __builtin_prefetch((const char *)start + run * share + line, 0, 2);
    }
}

INLINE void unpack_codes(block_coding coding, const uint8_t *panel, size_t runs,
                         unpacked_chunk *unpacked)
{
    ROLLED
    for (size_t run = 0; run < runs; run++) {
        vint products[SIDES] = {0};
        UNROLLED
        for (int quad = 0; quad < RUN_QUADS; quad++) {
            quad_codes codes = load_codes(coding, run_words(coding, panel, run), quad);
            UNROLLED
            for (int side = 0; side < SIDES; side++) {
                unpacked->codes[run][0][quad][side] = codes.halves[0][side];
                if (!is_widened(coding))
                    continue;
                unpacked->codes[run][1][quad][side] = codes.halves[1][side];
                vint earlier = quad % piece_quads(coding) ? products[side] : (vint){0};
                products[side] =
                    pair_dot_add(earlier, codes.halves[0][side], codes.halves[1][side]);
                if ((quad + 1) % piece_quads(coding) == 0)
                    unpacked->pair_products[group_of(coding, run, quad)][side] = products[side];
            }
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
    const uint8_t *ahead; /* The weights that it fetches for a later chunk. */
} block_tile;

typedef vint tile_integers[BLOCK_TILE_TOKENS][SIDES];

/* Widened codes take two multiplications a quad. With many tokens, Winograd's identity makes it
 * one: w0 a0 + w1 a1 = (w0 + a1)(w1 + a0) - w0 w1 - a0 a1, where the last two terms are worked
 * out once for a row and once for a token. The integers are the same. */
INLINE void add_quad(block_tile tile, size_t run, int quad, tile_integers sums)
{
    quad_codes codes = {0};
    if (!tile.codes_unpacked)
        codes = load_codes(tile.coding, run_words(tile.coding, tile.panel, run), quad);
    UNROLLED
    for (int i = 0; i < 2 * SIDES; i++) {
        if (tile.codes_unpacked && (i < SIDES || is_widened(tile.coding)))
            codes.halves[i / SIDES][i % SIDES] =
                tile.unpacked->codes[run][i / SIDES][quad][i % SIDES];
    }
    size_t at = run * RUN_VALUES + (size_t)quad * 4;
    UNROLLED
    for (int token = 0; token < tile.tokens; token++) {
        const quantised_chunk *input = chunk_at(tile.coding, tile.inputs, token);
        if (!is_widened(tile.coding)) {
            dot_add(sums[token], codes.halves[0], vint_splat(input->values + at));
            continue;
        }
        vint even = vint_splat(input->widened + at);
        vint odd = vint_splat(input->widened + at + 2);
        UNROLLED
        for (int side = 0; side < SIDES; side++) {
            vint *sum = &sums[token][side];
            if (tile.codes_unpacked)
                *sum = pair_dot_add(*sum, (vint)((vushort)codes.halves[0][side] + (vushort)odd),
                                    (vint)((vushort)codes.halves[1][side] + (vushort)even));
            else
                *sum = pair_dot_add(pair_dot_add(*sum, codes.halves[0][side], even),
                                    codes.halves[1][side], odd);
        }
    }
}

INLINE vint first_sum(block_tile tile, size_t group, int token, int side)
{
    vint seed = vint_splat(&chunk_at(tile.coding, tile.inputs, token)->seeds[group]);
    if (is_widened(tile.coding) && tile.codes_unpacked)
        return seed - tile.unpacked->pair_products[group][side];
    return seeded_offset(tile.coding) ? seed : (vint){0};
}

INLINE vint scale_sum(block_tile tile, size_t group, int side, vint sum)
{
    bool grouped = tile.coding.group_bits;
    if (is_widened(tile.coding))
        return grouped ? sum * tile.unpacked->factors[group][side] : sum;
    return dot_scale(sum, grouped ? tile.unpacked->factors[group][side]
                                  : dot_factors(vint_of_bytes(1), 0));
}

/* Weights are fetched evenly all through the arithmetic, which hides the wait for them. Unpacked
 * tiles are at least two, and take half a chunk each. A tile reads its tokens side by side, which
 * the hardware does not follow, so those also fetch the tokens of the tile after next. */
INLINE void prefetch_run(block_tile tile, size_t run)
{
    prefetch_share(tile.ahead, panel_chunk_bytes(tile.coding) / (tile.codes_unpacked ? 2 : 1), run,
                   false);
    if (tile.codes_unpacked)
        prefetch_share(chunk_at(tile.coding, tile.inputs, 2 * BLOCK_TILE_TOKENS),
                       chunk_bytes(tile.coding) * BLOCK_TILE_TOKENS, run, true);
}

/* Adds a run to the block's integer totals, a piece at a time. */
INLINE void add_run(block_tile tile, size_t run, tile_integers totals)
{
    prefetch_run(tile, run);
    int quads = piece_quads(tile.coding);
    UNROLLED
    for (int first = 0; first < RUN_QUADS; first += quads) {
        size_t group = group_of(tile.coding, run, first);
        tile_integers sums;
        UNROLLED
        for (int i = 0; i < tile.tokens * SIDES; i++)
            sums[i / SIDES][i % SIDES] = first_sum(tile, group, i / SIDES, i % SIDES);
        UNROLLED
        for (int quad = first; quad < first + quads; quad++)
            add_quad(tile, run, quad, sums);
        UNROLLED
        for (int i = 0; i < tile.tokens * SIDES; i++)
            totals[i / SIDES][i % SIDES] +=
                scale_sum(tile, group, i % SIDES, sums[i / SIDES][i % SIDES]);
    }
}

/* What a block's minimums are multiplied by. */
INLINE vfloat minimum_weight(block_tile tile, size_t run, int token, int side)
{
    const quantised_chunk *input = chunk_at(tile.coding, tile.inputs, token);
    if (!tile.coding.group_bits)
        return vfloat_splat(input->run_sums[run]);
    vint sum = {0};
    UNROLLED
    for (int pair = 0; pair < tile.coding.values / tile.coding.group_values / 2; pair++)
        sum = pair_dot_add(sum, tile.unpacked->minimum_pairs[pair][side],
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
        vfloat input_scale = vfloat_splat(chunk_at(tile.coding, tile.inputs, token)->scales[run]);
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

/* A few tokens' product is bound by memory, so their codes go straight from the panel into
 * registers. From this many on, they share one unpacking. */
INLINE uint32_t tokens_to_unpack(block_coding coding)
{
    return (is_widened(coding) ? 2 : 4) * BLOCK_TILE_TOKENS;
}

INLINE void multiply_blocks(block_coding coding, const uint8_t *panel, uint32_t columns,
                            const quantised_chunk *chunks, uint32_t tokens, float *sums)
{
    unpacked_chunk unpacked;
    memset(sums, 0, tokens * sizeof(float[PANEL_ROWS]));
    for (size_t column = 0; column < columns; column += CHUNK_VALUES) {
        size_t runs = MIN(columns - column, CHUNK_VALUES) / RUN_VALUES;
        block_tile tile = {coding, .panel = panel, .unpacked = &unpacked, chunks, sums};
        tile.ahead = panel + WEIGHTS_AHEAD_BYTES;
        unpack_groups(coding, panel, &unpacked);
        uint32_t left = tokens;
        if (left >= tokens_to_unpack(coding)) {
            unpack_codes(coding, panel, runs, &unpacked);
            for (; left >= BLOCK_TILE_TOKENS; left -= BLOCK_TILE_TOKENS) {
                run_tile(tile, BLOCK_TILE_TOKENS, true, runs);
                tile.ahead = panel + WEIGHTS_AHEAD_BYTES + panel_chunk_bytes(coding) / 2;
                tile.inputs = chunk_at(coding, tile.inputs, BLOCK_TILE_TOKENS);
                tile.sums += BLOCK_TILE_TOKENS * PANEL_ROWS;
            }
        }
        for (; left >= BLOCK_TILE_TOKENS; left -= BLOCK_TILE_TOKENS) {
            run_tile(tile, BLOCK_TILE_TOKENS, false, runs);
            tile.inputs = chunk_at(coding, tile.inputs, BLOCK_TILE_TOKENS);
            tile.sums += BLOCK_TILE_TOKENS * PANEL_ROWS;
        }
        if (left == 3)
            run_tile(tile, 3, false, runs);
        else if (left == 2)
            run_tile(tile, 2, false, runs);
        else if (left == 1)
            run_tile(tile, 1, false, runs);
        panel += panel_chunk_bytes(coding);
        chunks = chunk_at(coding, chunks, tokens);
    }
}
