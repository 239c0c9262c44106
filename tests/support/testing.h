/* What every C test includes: cmocka, and seeded random numbers. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

/* Start from {seed}. */
typedef struct {
    uint64_t state;
} random_source;

uint64_t random_bits(random_source *source);
/* From 0 to bound - 1. */
uint32_t random_below(random_source *source, uint32_t bound);
/* From -1 up to 1. */
float random_float(random_source *source);

/* Fails the test, showing both, unless `text` holds `part`. */
#define assert_contains(text, part) assert_contains_at(text, part, __FILE__, __LINE__)
void assert_contains_at(const char *text, const char *part, const char *file, int line);

/* Fails the test if false. Unlike cmocka's assertions, static analysis knows that it stops. */
#define require(condition) ((condition) ? (void)0 : require_failed(#condition, __FILE__, __LINE__))
_Noreturn void require_failed(const char *condition, const char *file, int line);
