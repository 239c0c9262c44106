/* Products of quantised panels and 8-bit activations.
 *
 * A quad of activations is broadcast against the same quad of every row. Everything within a
 * block is integer arithmetic, and so exact in any order; floats enter once a block, block after
 * block. That is why tiles of any size give the same bits. */
#pragma once

#include "backend/cpu/kernels/block_inputs.h"
#include "backend/cpu/kernels/float_product.h"

#define BLOCK_TILE_TOKENS 4
#define WORD_BYTES ((size_t)PANEL_ROWS * 4)

/* ---- Reading a panel; the layout is in panel.h ---- */

INLINE vint load_shifted(const uint8_t *words, int word, int shift)
{
    return vint_shift(vint_load(words + (size_t)word * WORD_BYTES), shift);
}

INLINE vint load_field(const uint8_t *words, int word, int shift, int mask)
{
    return load_shifted(words, word, shift) & vint_of_bytes(mask);
}

INLINE vint load_quad(const uint8_t *words, int bits, int quad, int side)
{
    words += (size_t)side * sizeof(vint);
    if (bits == 1)
        return load_field(words, 0, quad - 1, 2);
    if (bits == 6 && quad % 4 < 3)
        return load_field(words, quad / 4 * 3 + quad % 4, 0, 0x3F);
    if (bits == 6)
        return (load_shifted(words, quad / 4 * 3, 2) ^ load_shifted(words, quad / 4 * 3 + 1, 4) ^
                load_shifted(words, quad / 4 * 3 + 2, 6)) &
               vint_of_bytes(0x3F);
    int low_bits = bits & ~1;
    vint low = load_field(words, quad % low_bits, quad / low_bits * low_bits, (1 << low_bits) - 1);
    return bits == low_bits ? low
                            : low | load_field(words, low_bits, quad - low_bits, 1 << low_bits);
}

INLINE size_t block_runs(block_coding coding)
{
    return (size_t)coding.values / RUN_VALUES;
}

INLINE const uint8_t *next_block(block_coding coding, const uint8_t *block)
{
    return block + panel_block_bytes(coding) * PANEL_ROWS;
}

/* Those of the block's first run. */
INLINE const uint8_t *block_words(block_coding coding, const uint8_t *block)
{
    return block + panel_codes_offset(coding) * PANEL_ROWS;
}

INLINE const uint8_t *run_words(block_coding coding, const uint8_t *block, size_t run_in_block)
{
    return block_words(coding, block) + run_in_block * (size_t)coding.code_bits * WORD_BYTES;
}

INLINE vint load_codes(block_coding coding, const uint8_t *words, int quad, int side)
{
    vint codes = load_quad(words, coding.code_bits, quad, side);
    if (coding.levels)
        codes = vint_look_up(coding.levels, codes);
    return codes_are_signed(coding) ? codes ^ vint_of_bytes(128) : codes;
}

/* `number` is 0 for the scales and 1 for the minimums. */
INLINE vfloat load_block_numbers(block_coding coding, const uint8_t *block, int number, int side)
{
    if (number == 1 && coding.minimum_is_f32)
        return (vfloat)vint_load(block + PANEL_ROWS * 2 + (size_t)side * sizeof(vint));
    const uint8_t *from = block + (size_t)(number * SIDES + side) * LANES * 2;
    return coding.scale_is_bf16 ? vfloat_load_bf16(from) : vfloat_load_f16(from);
}

/* The same 16 bits of each row, as they are, in the upper half of its lane. */
INLINE vint load_block_bits(const uint8_t *block, int number, int side)
{
    return (vint)vfloat_load_bf16(block + (size_t)(number * SIDES + side) * LANES * 2);
}

INLINE vfloat load_group_scales(const uint8_t *block, int group, int side)
{
    return e4m3_widen(vint_shift(load_block_bits(block, 0, side), 8 * group - 4) & INT32_MAX);
}

/* What is unpacked from a chunk once, for all its tokens. */
typedef struct {
    vint factors[BLOCK_MAX_GROUPS][SIDES];
    vint minimum_pairs[BLOCK_MAX_GROUPS / 2][SIDES]; /* In the order of `group_sums`. */
    /* Only when there are many tokens: for each run, its codes with each flip. Few quads are
     * flipped, and the spare place spreads the others over the cache's sets. */
    run_codes codes[CHUNK_RUNS * (QUAD_FLIPS + 1)];
} unpacked_chunk;

INLINE size_t run_place(block_coding coding, size_t run)
{
    return is_widened(coding) ? run * (QUAD_FLIPS + 1) : run;
}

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
                is_widened(coding) ? vint_signed_byte(scales, byte)
                                   : dot_factors(scales, byte, coding.group_bits == 8);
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

/* It shifts, since a block's size need not be a constant. */
INLINE size_t panel_chunk_bytes(block_coding coding)
{
    return CHUNK_VALUES * PANEL_ROWS * panel_block_bytes(coding) >>
           __builtin_ctz((unsigned)coding.values);
}

INLINE void unpack_run(block_coding coding, const uint8_t *words, run_codes *to)
{
    UNROLLED
    for (int i = 0; i < RUN_QUADS * SIDES; i++) {
        vint codes = load_codes(coding, words, i / SIDES, i % SIDES);
        to[0][i / SIDES][i % SIDES] = codes;
        UNROLLED
        for (size_t flip = 1; flip < QUAD_FLIPS; flip++) {
            if (is_widened(coding))
                to[flip][i / SIDES][i % SIDES] = codes ^ flip_mask(flip * FLIP_UNIT);
        }
    }
}

/* A fraction's first digit tells which third it lies in, and tripling it brings up the next. */
INLINE void unpack_ternary(block_coding coding, const uint8_t *block, run_codes *runs)
{
    typedef int8_t vchar __attribute__((vector_size(sizeof(vint))));
    typedef uint8_t vuchar __attribute__((vector_size(sizeof(vint))));
    vint(*quads)[SIDES] = (void *)runs;
    const uint8_t *words = block_words(coding, block);
    ROLLED
    for (int word = 0; word < TERNARY_WORDS; word++, quads += TERNARY_DIGITS) {
        UNROLLED
        for (int side = 0; side < SIDES; side++, words += sizeof(vint)) {
            vuchar fractions = (vuchar)vint_load(words);
            UNROLLED
            for (int digit = 0; digit < TERNARY_DIGITS; digit++) {
                quads[digit][side] = (vint)(-((vchar)fractions > -43) - ((vchar)fractions > 42));
                fractions += fractions + fractions;
            }
        }
    }
    UNROLLED
    for (int side = 0; side < SIDES; side++) {
        vint nibbles = load_block_bits(block, 1, side);
        nibbles = vint_shift(nibbles, 16) | vint_shift(nibbles, 4);
        quads[0][side] = nibbles & vint_of_bytes(3);
        quads[1][side] = vint_shift(nibbles, 2) & vint_of_bytes(3);
    }
}

INLINE void unpack_codes(block_coding coding, const uint8_t *block, size_t runs,
                         unpacked_chunk *unpacked)
{
    ROLLED
    for (size_t first = 0; first < runs; first += block_runs(coding)) {
        if (coding.is_ternary) {
            unpack_ternary(coding, block, unpacked->codes + first);
        } else {
            ROLLED
            for (size_t run = 0; run < block_runs(coding); run++)
                unpack_run(coding, run_words(coding, block, run),
                           unpacked->codes + run_place(coding, first + run));
        }
        block = next_block(coding, block);
    }
}

/* ---- The tile: a panel's chunk by up to four tokens ---- */

/* Fetches the next chunk of each of a group's panels, a piece from each in turn. */
typedef struct {
    const uint8_t *at;
    const uint8_t *last; /* Where the last panel's piece is. */
    size_t stride;
    size_t span; /* From the first panel to the last. */
} fetcher;

/* A piece is a run's share of a chunk. */
INLINE void fetch_piece(block_coding coding, fetcher *ahead)
{
    size_t bytes = panel_chunk_bytes(coding) / CHUNK_RUNS;
    for (size_t line = 0; line < bytes; line += LINE_BYTES)
        __builtin_prefetch(ahead->at + line, 0, 2);
    size_t wraps = -(size_t)(ahead->at == ahead->last);
    ahead->at += (ptrdiff_t)(ahead->stride + (wraps & (bytes - ahead->span - ahead->stride)));
    ahead->last += wraps & bytes;
}

typedef struct {
    block_coding coding; /* These three are constants wherever a tile is built. */
    int tokens;
    bool codes_unpacked;
    const uint8_t *block;
    const uint8_t *words; /* Of the run. */
    const unpacked_chunk *unpacked;
    const quantised_chunk *inputs;
    float *sums;
    fetcher *ahead;
} block_tile;

typedef vint tile_integers[BLOCK_TILE_TOKENS][SIDES];

INLINE void add_widened(vint sums[SIDES], const vint codes[SIDES], vint values)
{
    vint pairs[SIDES] = {0};
    dot_add(pairs, codes, values);
    UNROLLED
    for (int side = 0; side < SIDES; side++)
        sums[side] = pair_dot_add(sums[side], pairs[side], (vint)((vshort){0} + 1));
}

INLINE void add_quad(block_tile tile, size_t run, int quad, const char *const unpacked[SIDES],
                     tile_integers sums)
{
    vint codes[SIDES];
    UNROLLED
    for (int side = 0; side < SIDES; side++)
        codes[side] = tile.codes_unpacked ? vint_load(unpacked[side] + quad * sizeof codes)
                                          : load_codes(tile.coding, tile.words, quad, side);
    UNROLLED
    for (int token = 0; token < tile.tokens; token++) {
        const quantised_chunk *input = chunk_at(tile.coding, tile.inputs, token);
        vint values = vint_splat(input->values + run * RUN_VALUES + quad * 4);
        if (!is_widened(tile.coding)) {
            dot_add(sums[token], codes, values);
            continue;
        }
        size_t flip = input->flips[run * RUN_QUADS + quad];
        vint flipped[SIDES];
        UNROLLED
        for (int side = 0; side < SIDES; side++)
            flipped[side] = tile.codes_unpacked
                                ? vint_load(unpacked[side] + flip + quad * sizeof codes)
                                : codes[side] ^ flip_mask(flip);
        add_widened(sums[token], flipped, values);
    }
}

INLINE vint first_sum(block_tile tile, size_t group, int token)
{
    const quantised_chunk *input = chunk_at(tile.coding, tile.inputs, token);
    return seeded_offset(tile.coding) ? vint_splat(&input->seeds[group]) : (vint){0};
}

INLINE vint scale_sum(block_tile tile, size_t group, int side, vint sum)
{
    bool grouped = tile.coding.group_bits;
    if (is_widened(tile.coding))
        return grouped ? sum * tile.unpacked->factors[group][side] : sum;
    return dot_scale(sum, grouped ? tile.unpacked->factors[group][side]
                                  : dot_factors(vint_of_bytes(1), 0, false));
}

/* Weights are fetched evenly all through the arithmetic, which hides the wait for them. A tile
 * reads its tokens side by side, which the hardware does not follow, so where there are many it
 * fetches those of the tile after next instead. */
INLINE void prefetch_run(block_tile tile, size_t run)
{
    if (!tile.codes_unpacked || tile.tokens < BLOCK_TILE_TOKENS) {
        fetch_piece(tile.coding, tile.ahead);
        return;
    }
    const char *later = (const char *)chunk_at(tile.coding, tile.inputs, 2 * BLOCK_TILE_TOKENS);
    size_t share = chunk_bytes(tile.coding) * BLOCK_TILE_TOKENS / CHUNK_RUNS;
    UNROLLED
    for (size_t line = 0; line < share; line += LINE_BYTES)
        __builtin_prefetch(later + run * share + line);
}

/* Adds the quads from `first` up to `end` to the block's integer totals, a piece at a time. */
INLINE void add_run(block_tile tile, size_t run, int first, int end, tile_integers totals)
{
    /* Were the two known to be neighbours, each flipped address would take another instruction. */
    const char *unpacked[SIDES];
    UNROLLED
    for (int side = 0; side < SIDES; side++) {
        unpacked[side] = (const char *)&tile.unpacked->codes[run_place(tile.coding, run)][0][side];
        if (tile.codes_unpacked && is_widened(tile.coding))
            OPAQUE(unpacked[side]);
    }
    if (sums_whole_blocks(tile.coding)) {
        UNROLLED
        for (int quad = first; quad < end; quad++)
            add_quad(tile, run, quad, unpacked, totals);
        return;
    }
    int quads = piece_quads(tile.coding);
    UNROLLED
    for (int piece = first; piece < end; piece += quads) {
        size_t group = group_of(tile.coding, run, piece);
        tile_integers sums;
        UNROLLED
        for (int i = 0; i < tile.tokens * SIDES; i++)
            sums[i / SIDES][i % SIDES] = first_sum(tile, group, i / SIDES);
        UNROLLED
        for (int quad = piece; quad < piece + quads; quad++)
            add_quad(tile, run, quad, unpacked, sums);
        UNROLLED
        for (int i = 0; i < tile.tokens * SIDES; i++)
            totals[i / SIDES][i % SIDES] +=
                scale_sum(tile, group, i % SIDES, sums[i / SIDES][i % SIDES]);
    }
}

/* What a block of 256's minimums are multiplied by, in units of the token's scale. */
INLINE vfloat minimum_weight(block_tile tile, const quantised_chunk *input, int side)
{
    vint sum = {0};
    UNROLLED
    for (int pair = 0; pair < tile.coding.values / tile.coding.group_values / 2; pair++)
        sum = pair_dot_add(sum, tile.unpacked->minimum_pairs[pair][side],
                           vint_splat(&input->group_sums[2 * pair]));
    return vfloat_of(sum);
}

/* Adds the totals of the block that starts at `run` to the float sums; or where its groups have
 * floats for scales, those of one group. */
INLINE void finish_block(block_tile tile, size_t run, int group, tile_integers totals)
{
    OPAQUE(tile.sums); /* Or each is also stored to a copy, for want of a register. */
    vfloat scales[SIDES];
    vfloat minimums[SIDES];
    UNROLLED
    for (int side = 0; side < SIDES; side++) {
        scales[side] = tile.coding.scales_are_e4m3
                           ? load_group_scales(tile.block, group, side)
                           : load_block_numbers(tile.coding, tile.block, 0, side);
        if (tile.coding.has_minimum)
            minimums[side] = load_block_numbers(tile.coding, tile.block, 1, side);
    }
    UNROLLED
    for (int token = 0; token < tile.tokens; token++) {
        const quantised_chunk *input = chunk_at(tile.coding, tile.inputs, token);
        vfloat sums[SIDES];
        UNROLLED
        for (int side = 0; side < SIDES; side++) {
            vfloat added = vfloat_of(totals[token][side]) * scales[side];
            if (tile.coding.has_minimum)
                added = vfloat_fma(-minimums[side],
                                   tile.coding.group_bits ? minimum_weight(tile, input, side)
                                                          : vfloat_splat(input->run_sums[run]),
                                   added);
            sums[side] = vfloat_fma(added, vfloat_splat(input->scales[run]),
                                    vfloat_load(tile.sums + (token * SIDES + side) * LANES));
        }
        UNROLLED
        for (int side = 0; side < SIDES; side++)
            vfloat_store(tile.sums + (token * SIDES + side) * LANES, sums[side]);
    }
}

INLINE void add_block(block_tile tile, size_t first)
{
    int groups = tile.coding.scales_are_e4m3 ? 2 : 1;
    int quads = RUN_QUADS / groups;
    bool is_one_sum = sums_whole_blocks(tile.coding);
    UNROLLED
    for (int group = 0; group < groups; group++) {
        tile_integers totals;
        UNROLLED
        for (int i = 0; i < tile.tokens * SIDES; i++)
            totals[i / SIDES][i % SIDES] =
                is_one_sum ? first_sum(tile, first, i / SIDES) : (vint){0};
        ROLLED
        for (size_t run = 0; run < block_runs(tile.coding); run++) {
            if (group == 0)
                prefetch_run(tile, first + run);
            tile.words = run_words(tile.coding, tile.block, run);
            add_run(tile, first + run, group * quads, (group + 1) * quads, totals);
        }
        UNROLLED
        for (int i = 0; i < tile.tokens * SIDES; i++) {
            if (is_one_sum)
                totals[i / SIDES][i % SIDES] = scale_sum(tile, 0, 0, totals[i / SIDES][i % SIDES]);
        }
        finish_block(tile, first, group, totals);
    }
}

INLINE void run_tile(block_tile tile, int tokens, bool codes_unpacked, size_t runs)
{
    tile.tokens = tokens;
    tile.codes_unpacked = codes_unpacked;
    size_t end = tile.coding.group_bits ? CHUNK_RUNS : runs;
    ROLLED
    for (size_t first = 0; first < end; first += block_runs(tile.coding)) {
        add_block(tile, first);
        tile.block = next_block(tile.coding, tile.block);
    }
}

/* Such a coding is built with two tiles of the five, which takes a third of the time to compile:
 * four tokens on unpacked codes, and a single token. */
INLINE bool has_two_tiles(block_coding coding)
{
    return coding.minimum_is_f32 || coding.scales_are_e4m3 || coding.is_ternary;
}

/* A few tokens' product is bound by memory, so their codes go straight from the panel into
 * registers. From this many on, they share one unpacking. */
INLINE uint32_t tokens_to_unpack(block_coding coding)
{
    if (has_two_tiles(coding))
        return coding.is_ternary ? 0 : BLOCK_TILE_TOKENS;
    return (is_widened(coding) ? 8 : 4) * BLOCK_TILE_TOKENS;
}

INLINE void tile_advance(block_tile *tile, size_t tokens)
{
    tile->inputs = chunk_at(tile->coding, tile->inputs, tokens);
    tile->sums += tokens * PANEL_ROWS;
}

INLINE void multiply_chunk(block_tile tile, uint32_t tokens, size_t runs)
{
    unpacked_chunk unpacked;
    tile.unpacked = &unpacked;
    unpack_groups(tile.coding, tile.block, &unpacked);
    uint32_t tiles = tokens / BLOCK_TILE_TOKENS;
    if (tokens >= tokens_to_unpack(tile.coding)) {
        unpack_codes(tile.coding, tile.block, runs, &unpacked);
        for (uint32_t i = 0, credit = 0; i < tiles; i++, tile_advance(&tile, BLOCK_TILE_TOKENS)) {
            /* The tiles share the fetching. */
            for (credit += (uint32_t)runs; credit >= tiles; credit -= tiles)
                fetch_piece(tile.coding, tile.ahead);
            run_tile(tile, BLOCK_TILE_TOKENS, true, runs);
        }
    } else if (!has_two_tiles(tile.coding)) {
        for (uint32_t i = 0; i < tiles; i++, tile_advance(&tile, BLOCK_TILE_TOKENS))
            run_tile(tile, BLOCK_TILE_TOKENS, false, runs);
    }
    uint32_t left = tokens % BLOCK_TILE_TOKENS;
    if (has_two_tiles(tile.coding)) {
        ROLLED
        for (; left > 0; left--, tile_advance(&tile, 1))
            run_tile(tile, 1, tile.coding.is_ternary, runs);
    } else if (left == 3) {
        run_tile(tile, 3, false, runs);
    } else if (left == 2) {
        run_tile(tile, 2, false, runs);
    } else if (left == 1) {
        run_tile(tile, 1, false, runs);
    }
}

INLINE void multiply_blocks(block_coding coding, const panel_group *panels, uint32_t columns,
                            const quantised_chunk *chunks, uint32_t tokens, float *sums)
{
    size_t span = (panels->count - 1) * panels->stride;
    const uint8_t *first = panels->first;
    memset(sums, 0, (size_t)panels->count * tokens * sizeof(float[PANEL_ROWS]));
    for (size_t column = 0; column < columns; column += CHUNK_VALUES) {
        size_t runs = MIN(columns - column, CHUNK_VALUES) / RUN_VALUES;
        const uint8_t *later =
            column + CHUNK_VALUES < columns ? first + panel_chunk_bytes(coding) : panels->next;
        fetcher ahead = {later, later + span, panels->stride, span};
        for (size_t i = 0; i < panels->count; i++)
            multiply_chunk((block_tile){coding, .block = first + i * panels->stride,
                                        .inputs = chunks, .sums = sums + i * tokens * PANEL_ROWS,
                                        .ahead = &ahead},
                           tokens, runs);
        first = later;
        chunks = chunk_at(coding, chunks, tokens);
    }
}
