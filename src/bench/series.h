/* A growing list of measurements, and its statistics. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

/* Start from {0}. */
typedef struct {
    double *values;
    size_t count;
    size_t capacity;
} series;

/* All NaN for an empty series. */
typedef struct {
    double median;
    double lowest;
    double highest;
    double spread; /* The range, as a fraction of the median. */
} series_summary;

/* False when memory runs out. */
bool series_add(series *list, double value);
/* Sorts the series. */
series_summary series_summarise(series *list);
void series_free(series *list);
