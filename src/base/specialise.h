/* For inner loops that are written once and compiled for each value of their constant arguments.
 * Under a sanitizer or emulated intrinsics they stay plain, since they would take minutes to build.
 */
#pragma once

/* Makes the compiler forget what it knows of a pointer or an integer. */
#define OPAQUE(variable) __asm__ volatile("" : "+r"(variable))

#ifdef BATON_UNSPECIALISED
#define INLINE static inline
#define UNROLLED
#define UNROLLED_TWICE
#define ROLLED
#else
#define INLINE static inline __attribute__((always_inline))
#ifdef __clang__
/* Given a count, Clang would unroll by it before inlining, while the bounds are still unknown. */
#define UNROLLED _Pragma("clang loop unroll(full)")
#else
#define UNROLLED _Pragma("GCC unroll 16")
#endif
#define UNROLLED_TWICE _Pragma("GCC unroll 2")
#define ROLLED _Pragma("GCC unroll 1")
#endif
