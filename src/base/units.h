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

/* "0.11M", "135M", "8.19B", "1.57T". */
static inline short_text format_parameters(uint64_t count)
{
    double value = (double)count / 1e6;
    const char *unit = "MBT";
    for (; value >= 999.5 && unit[1]; unit++)
        value /= 1000;
    short_text result;
    snprintf(result.text, sizeof result.text, "%.3g%c", value, *unit);
    return result;
}
