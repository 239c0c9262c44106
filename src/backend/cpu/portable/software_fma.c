/* The product of two floats is exact as a double, but the sum is then rounded twice. That goes
 * wrong only when the first rounding lands halfway between two floats. Rounding to odd never does
 * (Boldo and Melquiond, 2008), but takes twice the work, so it is kept for the sums that may have.
 */
#include "backend/cpu/portable/software_fma.h"

#include <stdint.h>

typedef double doubles __attribute__((vector_size(4 * sizeof(double))));
typedef int64_t longs __attribute__((vector_size(4 * sizeof(int64_t))));
typedef uint64_t double_bits __attribute__((vector_size(4 * sizeof(uint64_t))));
typedef int32_t ints __attribute__((vector_size(4 * sizeof(int32_t))));
typedef int64_t two_longs __attribute__((vector_size(2 * sizeof(int64_t))));

/* The bits of a double that a normal float lacks, and their value halfway between two. */
#define EXTRA_BITS 0x1FFFFFFF
#define HALFWAY 0x10000000
/* The upper half of 2^-126. Below that, floats lack more bits. */
#define LEAST_NORMAL 0x38100000

static __attribute__((noinline)) four_floats round_to_odd(four_floats a, four_floats b,
                                                          four_floats c)
{
    doubles product = __builtin_convertvector(a, doubles) * __builtin_convertvector(b, doubles);
    doubles addend = __builtin_convertvector(c, doubles);
    doubles sum = product + addend;
    doubles added = sum - product;
    doubles lost = (product - (sum - added)) + (addend - added);
    longs is_inexact = (lost < 0) | (lost > 0);
    longs is_too_far = is_inexact & ((lost < 0) ^ (sum < 0));
    sum = (doubles)(((longs)sum + is_too_far) | (is_inexact & 1));
    return __builtin_convertvector(sum, four_floats);
}

four_floats software_fma(four_floats a, four_floats b, four_floats c)
{
    doubles sum = __builtin_convertvector(a, doubles) * __builtin_convertvector(b, doubles) +
                  __builtin_convertvector(c, doubles);
    four_floats rounded = __builtin_convertvector(sum, four_floats);
    ints lower = __builtin_convertvector((double_bits)sum, ints);
    ints upper = __builtin_convertvector((double_bits)sum >> 32, ints) & INT32_MAX;
    two_longs doubtful =
        (two_longs)(((lower & EXTRA_BITS) == HALFWAY) | ((upper > 0) & (upper < LEAST_NORMAL)));
    return doubtful[0] | doubtful[1] ? round_to_odd(a, b, c) : rounded;
}
