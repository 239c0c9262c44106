/* The figures that a benchmark has gathered, each with a value from every run that showed it. */
#pragma once

#include "base/buffer.h"
#include "bench/series.h"

#define REPORT_LABEL_SIZE 24

typedef enum {
    FIGURE_BANDWIDTH,
    FIGURE_INTEGER_PEAK,
    FIGURE_FLOAT_PEAK,
    FIGURE_PREFILL,
    FIGURE_DECODE,
    FIGURE_DECODE_LIMIT,
    FIGURE_THROUGHPUT,
    FIGURE_FIRST_TOKEN,
    FIGURE_MEDIAN_GAP,
    FIGURE_LONGEST_GAP,
    FIGURE_WALL_TIME,
    FIGURE_COMPUTED,
    FIGURE_FREE_DECODE,
    FIGURE_PLAIN_DECODE,
    FIGURE_SPEED_KEPT,
    FIGURE_BARRIERS,
    FIGURE_SERIAL_TIME,
    FIGURE_SERIAL_SHARE,
} figure_kind;

typedef struct {
    char workload[REPORT_LABEL_SIZE];
    figure_kind kind;
    series runs;
} report_row;

/* Start from {0}. A failed allocation sets `failed`. */
typedef struct {
    report_row *rows; /* In the order in which they were first added. */
    size_t count;
    size_t capacity;
    bool failed;
} bench_report;

/* Also logs the value. One that is not finite only gives the figure its row. */
void report_add(bench_report *report, const char *workload, figure_kind kind, double value);
/* Each sorts the runs, so a report is written once. */
void report_write_table(bench_report *report, const char *subject, buffer *out);
void report_write_json(bench_report *report, const char *subject, buffer *out);
void report_free(bench_report *report);
