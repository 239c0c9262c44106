/* For inner loops that are written once and compiled for each value of their constant arguments.
 * Under a sanitizer or emulated intrinsics they stay plain, since they would take minutes to build.
 */
#pragma once

#ifdef BATON_UNSPECIALISED
#define INLINE static inline
#define UNROLLED
#define UNROLLED_TWICE
#define ROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")
#define UNROLLED_TWICE _Pragma("GCC unroll 2")
#define ROLLED _Pragma("GCC unroll 1")
#endif
