/* The kernels for any CPU, in the compiler's own 128-bit vectors. */
#define LANES 4
#define DOT_IS_NARROW true
#define DOT_TAKES_SIGNED_CODES false
#include "backend/cpu/kernels/vector.h"
#include "backend/cpu/portable/software_fma.h"
#include "format/half.h"

typedef uint8_t vbyte __attribute__((vector_size(4 * LANES)));

#if defined(__FP_FAST_FMAF) || defined(__FMA__) || defined(__ARM_FEATURE_FMA)

INLINE vfloat vfloat_fma(vfloat a, vfloat b, vfloat c)
{
    UNROLLED
    for (int lane = 0; lane < LANES; lane++)
        c[lane] = __builtin_fmaf(a[lane], b[lane], c[lane]);
    return c;
}

#else

INLINE vfloat vfloat_fma(vfloat a, vfloat b, vfloat c)
{
    return software_fma(a, b, c);
}

#endif

INLINE vfloat vfloat_max(vfloat a, vfloat b)
{
    return vfloat_select(a > b, a, b);
}

INLINE vint load_u16(const uint8_t *from)
{
    uint16_t __attribute__((vector_size(2 * LANES))) halves;
    memcpy(&halves, from, sizeof halves);
    return __builtin_convertvector(halves, vint);
}

/* With its fields in a float's places, a half is 2^112 too small. */
INLINE vfloat vfloat_load_f16(const uint8_t *from)
{
    vint halves = load_u16(from);
    vint magnitudes = (vint)((vfloat)((halves & 0x7FFF) << 13) * 0x1p112f);
    vint not_finite = ((halves & 0x7C00) == 0x7C00) & 0x7F800000;
    return (vfloat)(magnitudes | not_finite | vint_shift(halves & 0x8000, -16));
}

INLINE vfloat vfloat_load_bf16(const uint8_t *from)
{
    return (vfloat)vint_shift(load_u16(from), -16);
}

INLINE vint vint_load_i8(const uint8_t *from)
{
    int8_t __attribute__((vector_size(LANES))) bytes;
    memcpy(&bytes, from, sizeof bytes);
    return __builtin_convertvector(bytes, vint);
}

INLINE void vint_load_rows(const uint8_t *from, size_t stride, vint words[4])
{
    vint rows[] = {vint_load(from), vint_load(from + stride), vint_load(from + 2 * stride),
                   vint_load(from + 3 * stride)};
    UNROLLED
    for (int i = 0; i < 4; i++)
        words[i] = (vint){rows[0][i], rows[1][i], rows[2][i], rows[3][i]};
}

/* Not inline: sixteen loads at each of its many uses would take minutes to compile. */
static __attribute__((noinline)) vbyte look_up_bytes(const uint8_t table[16], vbyte bytes)
{
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = table[bytes[i]];
    return bytes;
}

INLINE vint vint_look_up(const uint8_t table[16], vint indexes)
{
    return (vint)look_up_bytes(table, (vbyte)indexes);
}

INLINE vint pair_dot_add(vint sums, vint a, vint b)
{
    return sums + (vint_shift(a, -16) >> 16) * (vint_shift(b, -16) >> 16) + (a >> 16) * (b >> 16);
}

INLINE void dot_add(vint sums[SIDES], const vint codes[SIDES], vint values)
{
    UNROLLED
    for (int side = 0; side < SIDES; side++) {
        vshort even = ((vshort)codes[side] & 0xFF) * ((vshort)((vushort)values << 8) >> 8);
        vshort odd = (vshort)((vushort)codes[side] >> 8) * ((vshort)values >> 8);
        sums[side] = (vint)((vushort)sums[side] + (vushort)even + (vushort)odd);
    }
}

INLINE vint dot_scale(vint sums, vint factors)
{
    return ((vint_shift(sums, -16) >> 16) + (sums >> 16)) * factors;
}

INLINE vint dot_factors(vint word, int byte, bool is_signed)
{
    (void)is_signed;
    return vint_signed_byte(word, byte);
}

#include "backend/cpu/kernels/table.h"

const cpu_kernels portable_kernels = KERNEL_TABLE;
