#include "exec/hosts/rehearsal.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "exec/hosts/speed_test.h"
#include "exec/hosts/workers.h"
#include "exec/transport/shared_gather.h"

#define MARKER "baton-rehearsal"
#define BATCHES 5     /* For each size. The middle one counts, since any may be disturbed. */
#define GATHERS_MS 20 /* For each batch, but at least a few. */
#define FEWEST_GATHERS 2
#define MOST_GATHERS 200
#define BASE_PATIENCE_MS 60000
#define HOST_PATIENCE_MS 2000
#define ENDING_MS 1000

/* ---- The ranks ---- */

/* Each part is copied once, as in a step. */
static double gathers_time(collective *ranks, size_t bytes, uint32_t count)
{
    size_t sizes[MAX_RANKS];
    const uint8_t *parts[MAX_RANKS];
    for (uint32_t rank = 0; rank < ranks->count; rank++)
        sizes[rank] = bytes;
    double start_ms = clock_ms();
    for (uint32_t i = 0; i < count; i++) {
        ranks->gather(ranks, sizes, GATHER_TO_ALL, parts);
        for (uint32_t rank = 0; rank < ranks->count; rank++) {
            if (rank != ranks->rank)
                memcpy(ranks->outbox(ranks), parts[rank], bytes);
        }
    }
    return (clock_ms() - start_ms) / count;
}

static void ranks_meet(collective *ranks)
{
    gathers_time(ranks, sizeof(float), 1);
}

static int times_compare(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* The first few open the connections and their windows. */
static double gather_measure(collective *ranks, size_t bytes)
{
    double count = GATHERS_MS / gathers_time(ranks, bytes, FEWEST_GATHERS);
    collective_broadcast(ranks, &count, sizeof count);
    ranks_meet(ranks);
    double times[BATCHES];
    for (int i = 0; i < BATCHES; i++)
        times[i] =
            gathers_time(ranks, bytes, (uint32_t)MIN(MAX(count, FEWEST_GATHERS), MOST_GATHERS));
    qsort(times, BATCHES, sizeof *times, times_compare);
    return times[BATCHES / 2];
}

static bool product_measure(speed_test *test, uint32_t rows, double *ms, baton_error *error)
{
    double best;
    double mean;
    if (!speed_test_run(test, rows, &best, &mean, error))
        return false;
    *ms = 1000 / mean;
    return true;
}

static bool products_measure(collective *ranks, speed_test *test, host_times *own,
                             baton_error *error)
{
    bool ok = true;
    for (uint32_t rank = 0; ok && rank < ranks->count; rank++) {
        ranks_meet(ranks);
        ok = rank != ranks->rank || product_measure(test, 1, &own->alone_ms, error);
    }
    for (uint32_t i = 0; ok && i < REHEARSED_PRODUCTS; i++) {
        ranks_meet(ranks);
        ok = product_measure(test, rehearsed_rows(i), &own->together_ms[i], error);
    }
    return ok;
}

static speed_test *own_test_open(uint32_t rank, char *const *arguments, baton_error *error)
{
    unsigned long type = strtoul(arguments[0], NULL, 10);
    const char *entry = arguments[1];
    for (uint32_t i = 0; entry && i < rank; i++)
        entry = strchr(entry, ',') ? strchr(entry, ',') + 1 : NULL;
    char *end = NULL;
    unsigned long threads = entry ? strtoul(entry, &end, 10) : 0;
    if (threads == 0 || *end != ':' || !type_traits_of((tensor_type)type)) {
        error_set(error, BATON_ERROR_INVALID, "its arguments cannot be read");
        return NULL;
    }
    char device[DEVICE_NAME_BYTES];
    snprintf(device, sizeof device, "%.*s", (int)strcspn(end + 1, ","), end + 1);
    return speed_test_open(device, (uint32_t)threads, (tensor_type)type, error);
}

/* They go in whole nanoseconds, which no locale spells differently. */
static void times_print(const double *ms, size_t count)
{
    for (size_t i = 0; i < count; i++)
        printf(" %.0f", ms[i] * 1e6);
}

bool rehearsal_command(collective *ranks, char *const *arguments, baton_error *error)
{
    speed_test *test = own_test_open(ranks->rank, arguments, error);
    host_times own = {0};
    bool ok = test && products_measure(ranks, test, &own, error);
    speed_test_close(test);
    if (!ok)
        return false;
    rehearsal found = {0};
    for (uint32_t i = 0; ranks->count > 1 && i < REHEARSED_GATHERS; i++)
        found.gather_ms[i] = gather_measure(ranks, rehearsed_bytes(i));
    collective_collect(ranks, &own, sizeof own, found.hosts);
    if (ranks->rank > 0)
        return true;
    fputs(MARKER, stdout);
    times_print(found.gather_ms, REHEARSED_GATHERS);
    for (const host_times *each = found.hosts; each < found.hosts + ranks->count; each++) {
        times_print(&each->alone_ms, 1);
        times_print(each->together_ms, REHEARSED_PRODUCTS);
    }
    return (putchar('\n') != EOF && fflush(stdout) == 0) ||
           error_set(error, BATON_ERROR_IO, "cannot write the result");
}

/* ---- The front end ---- */

static void times_read(char **at, double *ms, size_t count)
{
    for (size_t i = 0; i < count; i++)
        ms[i] = (double)strtoull(*at, at, 10) / 1e6;
}

static bool line_read(rehearsal *self, const buffer *written)
{
    char *at = strstr(buffer_string(written), MARKER);
    if (!at)
        return false;
    at += strlen(MARKER);
    times_read(&at, self->gather_ms, REHEARSED_GATHERS);
    for (host_times *each = self->hosts; each < self->hosts + self->count; each++) {
        times_read(&at, &each->alone_ms, 1);
        times_read(&at, each->together_ms, REHEARSED_PRODUCTS);
    }
    return *at == '\n' && self->hosts[self->count - 1].together_ms[REHEARSED_PRODUCTS - 1] > 0;
}

static bool workers_rehearse(child *processes, uint32_t count, const char *type, const char *list,
                             baton_error *error)
{
    int memory = shared_gather_create(count, error);
    bool ok = memory >= 0;
    for (uint32_t i = 0; ok && i < count; i++) {
        char number[16];
        snprintf(number, sizeof number, "%u", i);
        const int given[] = {-1, -1, -1, -1, memory};
        ok =
            worker_start(&processes[i], (const char *const[]){"rehearse", number, type, list, NULL},
                         given, COUNT_OF(given), error);
    }
    if (memory >= 0)
        close(memory);
    return ok;
}

/* Returns the one to ask for the cause, if there is no result. */
static const child *processes_await(child *processes, uint32_t count, double until_ms)
{
    for (; clock_ms() < until_ms && child_poll(processes); poll(NULL, 0, 20)) {
        for (child *other = processes + 1; other < processes + count; other++) {
            if (!child_poll(other) && (other->signal || other->exit_status))
                return other;
        }
    }
    return processes;
}

bool rehearsal_run(rehearsal *self, const host_list *hosts, const launcher *means, tensor_type type,
                   double patience_ms, baton_error *error)
{
    *self = (rehearsal){.count = hosts->count};
    const host *members[BATON_MAX_STAGES];
    buffer list = {0};
    for (uint32_t i = 0; i < hosts->count; i++) {
        members[i] = &hosts->hosts[i];
        buffer_printf(&list, "%s%u:%s", i ? "," : "", host_entry(hosts, members[i]).threads,
                      members[i]->device);
    }
    char number[16];
    snprintf(number, sizeof number, "%u", type);
    child processes[BATON_MAX_STAGES] = {0};
    uint32_t count = hosts->over_mpi ? 1 : hosts->count;
    const char *const arguments[] = {"rehearse", number, buffer_string(&list), NULL};
    bool ok =
        (!list.failed || error_no_memory(error)) &&
        (hosts->over_mpi ? launcher_start(means, members, hosts->count, arguments, processes, error)
                         : workers_rehearse(processes, count, number, arguments[2], error));
    double allowed_ms = patience_ms + BASE_PATIENCE_MS + (double)HOST_PATIENCE_MS * hosts->count;
    const child *failed = ok ? processes_await(processes, count, clock_ms() + allowed_ms) : NULL;
    if (failed && !line_read(self, &processes->written)) {
        if (hosts->over_mpi) {
            error_fill(error, BATON_ERROR_UNAVAILABLE, NULL, "the hosts gave no result");
            launcher_explain(failed, error);
        } else {
            worker_explain(failed, error);
        }
        ok = error_context(error, "cannot measure the links");
    }
    for (uint32_t i = 0; i < count; i++)
        child_dismiss(&processes[i]);
    for (uint32_t i = 0; i < count; i++)
        child_close(&processes[i], clock_ms() + ENDING_MS);
    buffer_free(&list);
    return ok;
}
