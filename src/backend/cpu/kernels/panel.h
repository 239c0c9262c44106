/* Repacked weights. A matrix is cut into panels of `width` rows, two vectors wide, and a panel
 * is interleaved so that each vector lane is one row. A product then never sums across lanes,
 * and each output has the same order of summation however the work is tiled.
 *
 * A float panel is column after column, `width` elements each. A quantised panel is block after
 * block, each made of:
 *
 *     scales     width x 16 bits        or the E4M3 scales of its two groups
 *     minimums   width x 16 or 32 bits  if the coding has them
 *     groups     words                  in a block of 256: the scales, then any minimums
 *     codes      code_bits words        for each run of 32 values
 *
 * A word is four bytes from each row. Codes go in quads, four neighbours in a word's four bytes,
 * and fields narrower than a byte share words:
 *
 *     1 bit          quad q is at bit q
 *     2, 4, 8 bits   quad q is in word q % bits, at bit q / bits * bits
 *     3, 5 bits      as for one bit fewer; one more word holds quad q's top bit at bit q
 *     6 bits         three words hold three quads, and such top bits that a fourth is the exclusive
 *                    or of the words, shifted right by 2, 4 and 6
 *
 * A ternary block has 30 quads in six words. A byte is a fraction of 256, less a half, whose five
 * digits in base three belong to five quads in turn. The last two quads lie where minimums would,
 * a nibble for each byte of a quad, in the order 0 2 1 3.
 */
#pragma once

#include "compute/op.h"
#include "format/blocks.h"

#define PANEL_MAX_ROWS 32
#define LINE_BYTES 64
#define RUN_VALUES 32
#define RUN_QUADS 8
#define TERNARY_WORDS 6
#define TERNARY_DIGITS 5

static inline size_t panel_group_quads(block_coding coding)
{
    size_t groups = coding.group_bits ? (size_t)(coding.values / coding.group_values) : 0;
    return groups * (coding.has_minimum ? 2 : 1) / 4;
}

/* These three give bytes for one row: multiply by the panel's width. */
static inline size_t panel_groups_offset(block_coding coding)
{
    return coding.minimum_is_f32 ? 6 : coding.has_minimum || coding.is_ternary ? 4 : 2;
}

static inline size_t panel_codes_offset(block_coding coding)
{
    return panel_groups_offset(coding) + panel_group_quads(coding) * (size_t)coding.group_bits / 2;
}

static inline size_t panel_block_bytes(block_coding coding)
{
    return panel_codes_offset(coding) +
           (size_t)(coding.is_ternary ? 4 * TERNARY_WORDS : coding.values * coding.code_bits / 8);
}

size_t panel_bytes(tensor_type type, uint32_t columns, uint32_t width);
