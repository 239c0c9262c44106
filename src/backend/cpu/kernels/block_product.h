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

/* Levels that need a whole byte would overflow narrow sums, so each pair of products is widened at
 * once. Even a pair would overflow, if its two activations were large and had one sign. Then the
 * second is negated and its code flipped, since (255 - code) * -value = code * value - 255 * value,
 * and the seed makes up the rest. A quad is flipped in one of four ways. */
INLINE bool is_widened(block_coding coding)
{
    return DOT_IS_NARROW && coding.offset == 128;
}

#define QUAD_FLIPS 4
typedef vint run_codes[RUN_QUADS][SIDES];
/* A chunk counts flips in these, so that they are offsets. */
#define FLIP_UNIT ((int)sizeof(run_codes))

/* Where the dot product takes signed codes, such levels go as they are. */
INLINE bool codes_are_signed(block_coding coding)
{
    return DOT_TAKES_SIGNED_CODES && coding.offset == 128;
}

/* The offset that is still in the codes when they are multiplied, and that seeds cancel. */
INLINE int seeded_offset(block_coding coding)
{
    return codes_are_signed(coding) ? 0 : coding.offset;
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
    return is_widened(coding) ? sizeof(quantised_chunk) : offsetof(quantised_chunk, flips);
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

/* Also finds the seeds. No such coding has minimums. */
INLINE void flip_values(block_coding coding, uint32_t count, quantised_chunk *chunk)
{
    int32_t seeds[CHUNK_VALUES / 4];
    for (size_t at = 0; at < count; at += sizeof(vint)) {
        vushort pairs = (vushort)vint_load(chunk->values + at);
        vshort first = (vshort)(pairs << 8) >> 8;
        vshort second = (vshort)pairs >> 8;
        vshort flips = (first + second > 128) | (first + second < -128);
        vshort flipped = (first & 0xFF) | (vshort)((vushort)((second ^ flips) - flips) << 8);
        memcpy(chunk->values + at, &flipped, sizeof flipped);
        vint sums = pair_dot_add((vint){0}, (vint)(first + second), (vint)((vshort){0} - 128));
        sums = pair_dot_add(sums, (vint)second, (vint)(flips & 255));
        memcpy(seeds + at / 4, &sums, sizeof sums);
        vint kinds = ((vint)flips & FLIP_UNIT) | (vint_shift((vint)flips, 16) & 2 * FLIP_UNIT);
        vlane_shorts narrow = __builtin_convertvector(kinds, vlane_shorts);
        memcpy(chunk->flips + at / 4, &narrow, sizeof narrow);
    }
    size_t quads = (size_t)coding.group_values / 4;
    for (size_t group = 0; group < count / 4 / quads; group++) {
        chunk->seeds[group] = 0;
        for (size_t quad = 0; quad < quads; quad++)
            chunk->seeds[group] += seeds[group * quads + quad];
    }
}

/* What the codes are xored with. */
INLINE vint flip_mask(size_t flip)
{
    static const uint32_t masks[QUAD_FLIPS][FLIP_UNIT / 4] = {
        {0}, {0xFF00}, {0xFF000000}, {0xFF00FF00}};
    return vint_splat((const char *)masks + flip);
}

INLINE void prepare_blocks(block_coding coding, const float *values, uint32_t count,
                           quantised_chunk *chunk)
{
    for (int at = 0; at < (int)count; at += coding.values)
        chunk->scales[at / RUN_VALUES] =
            quantise(values + at, coding.values, chunk->values + at) * block_unit(coding);
    if (is_widened(coding)) {
        flip_values(coding, count, chunk);
        return;
    }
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
                                dot_factors(vint_of_bytes(1), 0, false))[0];
        if (coding.group_bits)
            chunk->group_sums[(group & ~3) | (group & 1) << 1 | (group & 2) >> 1] = (int16_t)sum;
        else
            chunk->run_sums[group] = (float)sum;
    }
}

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
    const uint8_t *from = block + (size_t)(number * SIDES + side) * LANES * 2;
    return coding.scale_is_bf16 ? vfloat_load_bf16(from) : vfloat_load_f16(from);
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

INLINE size_t panel_chunk_bytes(block_coding coding)
{
    return CHUNK_VALUES / (size_t)coding.values * panel_block_bytes(coding) * PANEL_ROWS;
}

INLINE void unpack_codes(block_coding coding, const uint8_t *panel, size_t runs,
                         unpacked_chunk *unpacked)
{
    ROLLED
    for (size_t run = 0; run < runs; run++) {
        UNROLLED
        for (int i = 0; i < RUN_QUADS * SIDES; i++) {
            vint codes = load_codes(coding, run_words(coding, panel, run), i / SIDES, i % SIDES);
            unpacked->codes[run_place(coding, run)][i / SIDES][i % SIDES] = codes;
            UNROLLED
            for (size_t flip = 1; flip < QUAD_FLIPS; flip++) {
                if (is_widened(coding))
                    unpacked->codes[run_place(coding, run) + flip][i / SIDES][i % SIDES] =
                        codes ^ flip_mask(flip * FLIP_UNIT);
            }
        }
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
    UNROLLED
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
    const uint8_t *panel;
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
        codes[side] =
            tile.codes_unpacked
                ? vint_load(unpacked[side] + quad * sizeof codes)
                : load_codes(tile.coding, run_words(tile.coding, tile.panel, run), quad, side);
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
    if (!tile.codes_unpacked) {
        fetch_piece(tile.coding, tile.ahead);
        return;
    }
    const char *later = (const char *)chunk_at(tile.coding, tile.inputs, 2 * BLOCK_TILE_TOKENS);
    size_t share = chunk_bytes(tile.coding) * BLOCK_TILE_TOKENS / CHUNK_RUNS;
    UNROLLED
    for (size_t line = 0; line < share; line += LINE_BYTES)
        __builtin_prefetch(later + run * share + line);
}

/* Adds a run to the block's integer totals, a piece at a time. */
INLINE void add_run(block_tile tile, size_t run, tile_integers totals)
{
    prefetch_run(tile, run);
    /* Were the two known to be neighbours, each flipped address would take another instruction. */
    const char *unpacked[SIDES];
    UNROLLED
    for (int side = 0; side < SIDES; side++) {
        unpacked[side] = (const char *)&tile.unpacked->codes[run_place(tile.coding, run)][0][side];
        if (tile.codes_unpacked && is_widened(tile.coding))
            OPAQUE(unpacked[side]);
    }
    int quads = piece_quads(tile.coding);
    UNROLLED
    for (int first = 0; first < RUN_QUADS; first += quads) {
        size_t group = group_of(tile.coding, run, first);
        tile_integers sums;
        UNROLLED
        for (int i = 0; i < tile.tokens * SIDES; i++)
            sums[i / SIDES][i % SIDES] = first_sum(tile, group, i / SIDES);
        UNROLLED
        for (int quad = first; quad < first + quads; quad++)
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

/* Adds the totals of the block that starts at `run` to the float sums. */
INLINE void finish_block(block_tile tile, size_t run, tile_integers totals)
{
    const uint8_t *block = run_block(tile.coding, tile.panel, run);
    OPAQUE(tile.sums); /* Or each is also stored to a copy, for want of a register. */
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
    return (is_widened(coding) ? 8 : 4) * BLOCK_TILE_TOKENS;
}

INLINE void tile_advance(block_tile *tile)
{
    tile->inputs = chunk_at(tile->coding, tile->inputs, BLOCK_TILE_TOKENS);
    tile->sums += BLOCK_TILE_TOKENS * PANEL_ROWS;
}

INLINE void multiply_chunk(block_tile tile, uint32_t tokens, size_t runs)
{
    unpacked_chunk unpacked;
    tile.unpacked = &unpacked;
    unpack_groups(tile.coding, tile.panel, &unpacked);
    uint32_t tiles = tokens / BLOCK_TILE_TOKENS;
    if (tokens >= tokens_to_unpack(tile.coding)) {
        unpack_codes(tile.coding, tile.panel, runs, &unpacked);
        for (uint32_t i = 0, credit = 0; i < tiles; i++, tile_advance(&tile)) {
            /* The tiles share the fetching. */
            for (credit += (uint32_t)runs; credit >= tiles; credit -= tiles)
                fetch_piece(tile.coding, tile.ahead);
            run_tile(tile, BLOCK_TILE_TOKENS, true, runs);
        }
    } else {
        for (uint32_t i = 0; i < tiles; i++, tile_advance(&tile))
            run_tile(tile, BLOCK_TILE_TOKENS, false, runs);
    }
    if (tokens % BLOCK_TILE_TOKENS == 3)
        run_tile(tile, 3, false, runs);
    else if (tokens % BLOCK_TILE_TOKENS == 2)
        run_tile(tile, 2, false, runs);
    else if (tokens % BLOCK_TILE_TOKENS == 1)
        run_tile(tile, 1, false, runs);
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
            multiply_chunk((block_tile){coding, .panel = first + i * panels->stride,
                                        .inputs = chunks, .sums = sums + i * tokens * PANEL_ROWS,
                                        .ahead = &ahead},
                           tokens, runs);
        first = later;
        chunks = chunk_at(coding, chunks, tokens);
    }
}
