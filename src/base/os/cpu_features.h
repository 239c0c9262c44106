/* The instructions that this CPU has. */
#pragma once

#include <stdbool.h>

#if defined(__x86_64__)

/* Every CPU with both also has F16C. */
static inline bool processor_has_avx2(void)
{
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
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
