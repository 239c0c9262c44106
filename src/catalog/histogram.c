#include "catalog/histogram.h"

#include <inttypes.h>

/* The last bucket has no bound. */
static const double bounds_ms[HISTOGRAM_BUCKETS - 1] = {
    1, 2.5, 5, 10, 25, 50, 75, 100, 250, 500, 1000, 2500, 5000, 10000, 30000, 60000, 300000,
};

void histogram_add(histogram *times, double duration_ms)
{
    size_t bucket = 0;
    while (bucket < HISTOGRAM_BUCKETS - 1 && duration_ms > bounds_ms[bucket])
        bucket++;
    times->counts[bucket]++;
    times->sum_us += (uint64_t)(duration_ms * 1e3);
}

void histogram_write(const histogram *times, const char *name, const char *labels, buffer *out)
{
    uint64_t count = 0;
    for (size_t bucket = 0; bucket < HISTOGRAM_BUCKETS; bucket++) {
        count += times->counts[bucket];
        buffer_printf(out, "%s_bucket{%s,le=\"", name, labels);
        if (bucket < HISTOGRAM_BUCKETS - 1)
            buffer_printf(out, "%g", bounds_ms[bucket] / 1e3);
        else
            buffer_append_string(out, "+Inf");
        buffer_printf(out, "\"} %" PRIu64 "\n", count);
    }
    buffer_printf(out, "%s_sum{%s} %.6f\n", name, labels, (double)times->sum_us / 1e6);
    buffer_printf(out, "%s_count{%s} %" PRIu64 "\n", name, labels, count);
}
