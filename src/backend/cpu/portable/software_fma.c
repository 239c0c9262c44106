/* The product of two floats is exact as a double, but the sum is then rounded twice. That goes
 * wrong only when the first rounding lands halfway between two floats. Rounding to odd never does
 * (Boldo and Melquiond, 2008), but takes twice the work, so it is kept for the sums that may have.
 */
#include "backend/cpu/portable/software_fma.h"

#include <stdint.h>

typedef double doubles __attribute__((vector_size(4 * sizeof(double))));
typedef int64_t longs __attribute__((vector_size(4 * sizeof(int64_t))));
typedef int32_t ints __attribute__((vector_size(4 * sizeof(int32_t))));
typedef int64_t two_longs __attribute__((vector_size(2 * sizeof(int64_t))));

#define BELOW_HALFWAY_BITS 0x0FFFFFFF /* Of a double: all that follow a float's and one more. */

four_floats software_fma(four_floats a, four_floats b, four_floats c)
{
    doubles product = __builtin_convertvector(a, doubles) * __builtin_convertvector(b, doubles);
    doubles addend = __builtin_convertvector(c, doubles);
    doubles sum = product + addend;
    ints low_bits = __builtin_convertvector((longs)sum, ints) & BELOW_HALFWAY_BITS;
    two_longs doubtful = (two_longs)(low_bits == 0);
    if (doubtful[0] | doubtful[1]) {
        doubles added = sum - product;
        doubles lost = (product - (sum - added)) + (addend - added);
        longs is_inexact = (lost < 0) | (lost > 0);
        longs is_too_far = is_inexact & ((lost < 0) ^ (sum < 0));
        sum = (doubles)(((longs)sum + is_too_far) | (is_inexact & 1));
    }
    return __builtin_convertvector(sum, four_floats);
}
