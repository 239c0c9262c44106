/* Durations, counted as Prometheus counts them. Start from {0}. Thread-safe. */
#pragma once

#include <stdatomic.h>

#include "base/buffer.h"

#define HISTOGRAM_BUCKETS 18

typedef struct {
    atomic_uint_fast64_t counts[HISTOGRAM_BUCKETS];
    atomic_uint_fast64_t sum_us;
} histogram;

void histogram_add(histogram *times, double duration_ms);
/* The samples of the metric `name`, in seconds. `labels` is such as `model="a"`. */
void histogram_write(const histogram *times, const char *name, const char *labels, buffer *out);
