/* The float formats of 16 and 8 bits. No branches, so loops over these vectorise. */
#pragma once

#include "base/numeric.h"

#define HALF_HIGHEST 65504.0f

static inline float float_from_half(uint16_t half)
{
    uint32_t magnitude = half & 0x7FFFU;
    uint32_t normal = (magnitude << 13) + ((magnitude >= 0x7C00 ? 224U : 112U) << 23);
    uint32_t subnormal = float_to_bits((float)(int32_t)magnitude * 0x1p-24f);
    return float_from_bits((magnitude < 0x400 ? subnormal : normal) | (half & 0x8000U) << 16);
}

/* Rounds to nearest, ties to even. */
static inline uint16_t float_to_half(float value)
{
    uint32_t bits = float_to_bits(value);
    uint32_t magnitude = bits & 0x7FFFFFFFU;
    uint32_t normal = (magnitude - (112U << 23) + 0xFFF + (magnitude >> 13 & 1)) >> 13;
    /* Floats near 0.5 are 2^-24 apart, as subnormal halves are, so the addition rounds. */
    uint32_t subnormal = float_to_bits(float_from_bits(magnitude) + 0.5f) - float_to_bits(0.5f);
    uint32_t finite = magnitude < 0x38800000 ? subnormal : normal;
    uint32_t beyond = magnitude > 0x7F800000 ? 0x7E00 : 0x7C00;
    return (uint16_t)((magnitude < 0x47800000 ? finite : beyond) | (bits >> 16 & 0x8000));
}

/* Brings a value into the range of finite halves. NaN is kept. */
static inline float float_saturate_as_half(float value)
{
    value = value > HALF_HIGHEST ? HALF_HIGHEST : value;
    return value < -HALF_HIGHEST ? -HALF_HIGHEST : value;
}

static inline float float_from_bf16(uint16_t bits)
{
    return float_from_bits((uint32_t)bits << 16);
}

/* It has no infinities. A byte with all seven low bits set is NaN. */
static inline float float_from_e4m3(uint8_t byte)
{
    uint32_t fields = (byte & 0x7FU) == 0x7F ? 0x7E00 : (byte & 0x7FU) << 7;
    return float_from_half((uint16_t)(fields | (byte & 0x80U) << 8)) * 256;
}

/* An exponent alone. */
static inline float float_from_e8m0(uint8_t byte)
{
    return float_from_bits((uint32_t)byte << 23 | (byte == 0 || byte == 0xFF ? 1U << 22 : 0));
}
