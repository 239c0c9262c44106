/* The instructions that this CPU has. */
#pragma once

#include <stdbool.h>

#if defined(__x86_64__)
#include <cpuid.h>

/* Every CPU with both also has F16C. */
static inline bool processor_has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
}

/* Clang 14's builtin does not know it. */
static inline bool processor_has_avx_vnni(void)
{
    unsigned features = 0, other;
    return processor_has_avx2() && __get_cpuid_count(7, 1, &features, &other, &other, &other) &&
           features & bit_AVXVNNI;
}

static inline bool processor_has_avx512_vnni(void)
{
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl") &&
           __builtin_cpu_supports("avx512vnni");
}

#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>

static inline bool processor_has_neon_dot(void)
{
    return getauxval(AT_HWCAP) & HWCAP_ASIMDDP;
}

#elif defined(__aarch64__)

/* Elsewhere, only if the whole build assumes it, as every build for a Mac does. */
static inline bool processor_has_neon_dot(void)
{
#ifdef __ARM_FEATURE_DOTPROD
    return true;
#else
    return false;
#endif
}

#endif
