#include "exec/hosts/probe.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/numeric.h"
#include "base/os/cores.h"
#include "base/os/system.h"
#include "exec/hosts/gpu_query.h"
#include "exec/hosts/speed_test.h"

#define MARKER "baton-probe "
#define REFUSAL "baton-refusal "
#define BUSY_ROWS 8

static bool speed_measure(const char *device, uint32_t threads, double *speed, baton_error *error)
{
    double mean;
    speed_test *test = speed_test_open(device, threads, TYPE_Q4_K, error);
    bool ok = test && speed_test_run(test, BUSY_ROWS, speed, &mean, error);
    speed_test_close(test);
    return ok;
}

static bool device_memory_find(const char *device, uint64_t *bytes, baton_error *error)
{
    const backend_module *module = module_load(error);
    device_facts all[MAX_DEVICES];
    uint32_t count = 0;
    while (module && count < MAX_DEVICES && module->describe(count, &all[count]))
        count++;
    device_choice choice = {.count = 1};
    snprintf(choice.names[0], sizeof choice.names[0], "%s", device);
    uint32_t taken;
    uint32_t taken_count;
    if (!module || !device_choice_apply(&choice, all, count, &taken, &taken_count, error))
        return false;
    *bytes = device_usable_bytes(&all[taken]);
    return true;
}

bool probe_here(const char *device, uint32_t threads, bool measure_speed, host_facts *facts,
                baton_error *error)
{
    uint64_t available = system_available_memory();
    *facts =
        (host_facts){.memory_bytes = available, .cores = cores_usable(), .host_bytes = available};
    bool exists = device_is_own(device) ? device_check_own(device, error)
                                        : device_memory_find(device, &facts->memory_bytes, error);
    return exists && (!measure_speed || speed_measure(device, threads ? threads : facts->cores,
                                                      &facts->speed, error));
}

/* The speed goes in whole MB a second, which no locale spells differently. */
int probe_command(char *const *arguments)
{
    baton_error error;
    host_facts facts;
    if (probe_here(arguments[0], (uint32_t)strtoul(arguments[1], NULL, 10),
                   strcmp(arguments[2], "speed") == 0, &facts, &error))
        printf(MARKER "%s %" PRIu64 " %u %.0f %" PRIu64 "\n", build_name, facts.memory_bytes,
               facts.cores, ceil(facts.speed * 1000), facts.host_bytes);
    else
        printf(REFUSAL "%s\n", error.message);
    return fflush(stdout) != 0;
}

bool probe_read(const char *output, host_facts *facts, baton_error *error)
{
    const char *refusal = strstr(output, REFUSAL);
    if (refusal) {
        refusal += strlen(REFUSAL);
        return error_set(error, BATON_ERROR_UNSUPPORTED, "%.*s", (int)strcspn(refusal, "\n"),
                         refusal);
    }
    const char *build = strstr(output, MARKER);
    if (!build || !strchr(build, '\n'))
        return error_set(error, BATON_ERROR_UNAVAILABLE, "it did not answer");
    build += strlen(MARKER);
    size_t length = strcspn(build, " \n");
    if (length != strlen(build_name) || memcmp(build, build_name, length) != 0)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "baton-stage is build %.*s there, but baton is %s; install the same build "
                         "on every host",
                         (int)MIN(length, BUILD_NAME_BYTES), build, build_name);
    char *end;
    uint64_t memory_bytes = strtoull(build + length, &end, 10);
    uint64_t cores = strtoull(end, &end, 10);
    uint64_t speed = strtoull(end, &end, 10);
    uint64_t host_bytes = strtoull(end, &end, 10);
    *facts = (host_facts){memory_bytes, (uint32_t)cores, (double)speed / 1000, host_bytes};
    return (*end == '\n' && cores >= 1 && cores <= UINT32_MAX) ||
           error_set(error, BATON_ERROR_UNAVAILABLE, "its answer cannot be read");
}
