#include "bench/report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_writer.h"
#include "base/log.h"

static const struct {
    const char *name;
    const char *unit;
    bool higher_is_better;
} figures[] = {
    [FIGURE_BANDWIDTH] = {"bandwidth", "GB/s", true},
    [FIGURE_INTEGER_PEAK] = {"integer peak", "Gop/s", true},
    [FIGURE_FLOAT_PEAK] = {"float peak", "Gflop/s", true},
    [FIGURE_PREFILL] = {"prefill", "tok/s", true},
    [FIGURE_DECODE] = {"decode", "tok/s", true},
    [FIGURE_DECODE_LIMIT] = {"decode limit", "tok/s", true},
    [FIGURE_THROUGHPUT] = {"throughput", "tok/s", true},
    [FIGURE_FIRST_TOKEN] = {"first token", "ms", false},
    [FIGURE_MEDIAN_GAP] = {"median gap", "ms", false},
    [FIGURE_LONGEST_GAP] = {"longest gap", "ms", false},
    [FIGURE_WALL_TIME] = {"wall time", "s", false},
    [FIGURE_COMPUTED] = {"computed", "tokens", false},
    [FIGURE_FREE_DECODE] = {"free decode", "tok/s", true},
    [FIGURE_PLAIN_DECODE] = {"plain decode", "tok/s", true},
    [FIGURE_SPEED_KEPT] = {"speed kept", "%", true},
    [FIGURE_BARRIERS] = {"barriers", "a step", false},
    [FIGURE_SERIAL_TIME] = {"serial time", "us/step", false},
    [FIGURE_SERIAL_SHARE] = {"serial share", "%", false},
};

static report_row *find_row(bench_report *report, const char *workload, figure_kind kind)
{
    for (size_t i = 0; i < report->count; i++) {
        if (report->rows[i].kind == kind && strcmp(report->rows[i].workload, workload) == 0)
            return &report->rows[i];
    }
    if (!array_reserve(&report->rows, &report->capacity, report->count + 1, sizeof *report->rows))
        return NULL;
    report_row *row = &report->rows[report->count++];
    *row = (report_row){.kind = kind};
    snprintf(row->workload, sizeof row->workload, "%s", workload);
    return row;
}

void report_add(bench_report *report, const char *workload, figure_kind kind, double value)
{
    report_row *row = find_row(report, workload, kind);
    report->failed |= !row || (isfinite(value) && !series_add(&row->runs, value));
    if (isfinite(value))
        log_line(LOG_INFO, "%s %s: %.2f %s", workload, figures[kind].name, value,
                 figures[kind].unit);
    else
        log_line(LOG_WARNING, "%s %s: this run does not show it", workload, figures[kind].name);
}

void report_write_table(bench_report *report, const char *subject, buffer *out)
{
    buffer_printf(out, "%s\n\n%-17s %-13s %-7s %10s %10s %10s %7s %5s\n", subject, "workload",
                  "figure", "unit", "median", "lowest", "highest", "spread", "runs");
    for (size_t i = 0; i < report->count; i++) {
        report_row *row = &report->rows[i];
        series_summary all = series_summarise(&row->runs);
        buffer_printf(out, "%-17s %-13s %-7s ", row->workload, figures[row->kind].name,
                      figures[row->kind].unit);
        if (row->runs.count)
            buffer_printf(out, "%10.2f %10.2f %10.2f %6.0f%%", all.median, all.lowest, all.highest,
                          all.spread * 100);
        else
            buffer_printf(out, "%10s %10s %10s %7s", "-", "-", "-", "-");
        buffer_printf(out, " %5zu\n", row->runs.count);
    }
}

static void write_row(report_row *row, buffer *out)
{
    json_open_object(out, NULL);
    json_write_string(out, "workload", row->workload);
    json_write_string(out, "figure", figures[row->kind].name);
    json_write_string(out, "unit", figures[row->kind].unit);
    json_write_bool(out, "higher_is_better", figures[row->kind].higher_is_better);
    json_open_array(out, "runs");
    for (size_t i = 0; i < row->runs.count; i++)
        json_write_number(out, NULL, row->runs.values[i]);
    json_close_array(out);
    series_summary all = series_summarise(&row->runs);
    json_write_number(out, "median", all.median);
    json_write_number(out, "lowest", all.lowest);
    json_write_number(out, "highest", all.highest);
    json_write_number(out, "spread", all.spread);
    json_close_object(out);
}

void report_write_json(bench_report *report, const char *subject, buffer *out)
{
    json_open_object(out, NULL);
    json_write_string(out, "subject", subject);
    json_open_array(out, "figures");
    for (size_t i = 0; i < report->count; i++)
        write_row(&report->rows[i], out);
    json_close_array(out);
    json_close_object(out);
    buffer_append_byte(out, '\n');
}

void report_free(bench_report *report)
{
    for (size_t i = 0; i < report->count; i++)
        series_free(&report->rows[i].runs);
    free(report->rows);
    *report = (bench_report){0};
}
