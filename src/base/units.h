/* Sizes as people read them. */
#pragma once

#include <stdint.h>
#include <stdio.h>

typedef struct {
    char text[16];
} short_text;

/* "861 B", "2.0 MiB", "257 MiB". `format_bytes(n).text` lasts to the end of its statement. */
static inline short_text format_bytes(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    double value = (double)bytes;
    int unit = 0;
    for (; value >= 1000; unit++)
        value /= 1024;
    short_text result;
    snprintf(result.text, sizeof result.text, "%.*f %s", unit > 0 && value < 100, value,
             units[unit]);
    return result;
}
