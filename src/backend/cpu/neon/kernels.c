/* The kernels for Arm64 with the dot product extension. Only this folder is compiled with it. */
#include <arm_neon.h>

#define LANES 4
#define DOT_IS_NARROW false
#define DOT_TAKES_SIGNED_CODES true
#include "backend/cpu/kernels/vector.h"

INLINE vfloat vfloat_fma(vfloat a, vfloat b, vfloat c)
{
    return (vfloat)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
}

INLINE vfloat vfloat_max(vfloat a, vfloat b)
{
    return (vfloat)vmaxq_f32((float32x4_t)a, (float32x4_t)b);
}

INLINE vfloat vfloat_load_f16(const uint8_t *from)
{
    return (vfloat)vcvt_f32_f16(vreinterpret_f16_u8(vld1_u8(from)));
}

INLINE vfloat vfloat_load_bf16(const uint8_t *from)
{
    return (vfloat)vshll_n_u16(vreinterpret_u16_u8(vld1_u8(from)), 16);
}

INLINE vint vint_load_i8(const uint8_t *from)
{
    int16x8_t widened = vmovl_s8(vget_low_s8((int8x16_t)vint_splat(from)));
    return (vint)vmovl_s16(vget_low_s16(widened));
}

INLINE void vint_load_rows(const uint8_t *from, size_t stride, vint words[4])
{
    int32x4x2_t even =
        vzipq_s32((int32x4_t)vint_load(from), (int32x4_t)vint_load(from + 2 * stride));
    int32x4x2_t odd =
        vzipq_s32((int32x4_t)vint_load(from + stride), (int32x4_t)vint_load(from + 3 * stride));
    UNROLLED
    for (int half = 0; half < 2; half++) {
        words[2 * half] = (vint)vzip1q_s32(even.val[half], odd.val[half]);
        words[2 * half + 1] = (vint)vzip2q_s32(even.val[half], odd.val[half]);
    }
}

INLINE vint vint_look_up(const uint8_t table[16], vint indexes)
{
    return (vint)vqtbl1q_u8(vld1q_u8(table), (uint8x16_t)indexes);
}

INLINE vint pair_dot_add(vint sums, vint a, vint b)
{
    int32x4_t low = vmull_s16(vget_low_s16((int16x8_t)a), vget_low_s16((int16x8_t)b));
    return sums + (vint)vpaddq_s32(low, vmull_high_s16((int16x8_t)a, (int16x8_t)b));
}

INLINE void dot_add(vint sums[SIDES], const vint codes[SIDES], vint values)
{
    UNROLLED
    for (int side = 0; side < SIDES; side++)
        sums[side] =
            (vint)vdotq_s32((int32x4_t)sums[side], (int8x16_t)codes[side], (int8x16_t)values);
}

#include "backend/cpu/kernels/table.h"

const cpu_kernels neon_kernels = KERNEL_TABLE;
