/* The benchmark's workloads, written once for any client. docs/performance.md lists them. */
#pragma once

#include "bench/client.h"
#include "bench/report.h"

#define BENCH_MODEL_WORKLOADS "memory,prefill,decode,streams,depth"
#define BENCH_SERVER_WORKLOADS "prefill,decode,streams,depth,shared,pause"
#define BENCH_MOST_TASKS 32

typedef struct {
    const char *workloads; /* Such as "decode,streams:8,streams:32". */
    uint32_t runs;
    uint32_t reply_tokens; /* For decode, streams and depth. */
    bool reuse_depth;      /* Every run of a depth has the first run's prompt. */
} bench_options;

/* A workload at one size. */
typedef struct {
    const struct workload *kind;
    uint32_t size;
    char label[REPORT_LABEL_SIZE];
} bench_task;

typedef struct {
    bench_options options;
    bench_task tasks[BENCH_MOST_TASKS];
    size_t task_count;
    uint32_t most_streams; /* That are ever open at once. */
    uint32_t threads;      /* For memory and arithmetic. The caller sets this, and the seed. */
    uint64_t seed;         /* Plans with different seeds share no prompts. */
} bench_plan;

/* Leaves `workloads` NULL: the default depends on the client. */
void bench_options_init(bench_options *options);
bool bench_plan_make(bench_plan *plan, const bench_options *options, baton_error *error);
/* Warms the client up, then makes each run go through all the tasks. */
bool bench_plan_run(const bench_plan *plan, bench_client *client, bench_report *report,
                    baton_error *error);
