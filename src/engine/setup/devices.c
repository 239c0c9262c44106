/* Listing this machine's devices. */
#include <stdio.h>
#include <stdlib.h>

#include "backend/devices.h"
#include "base/os/system.h"
#include "engine/state/status.h"
#include "exec/hosts/device_choice.h"
#include "exec/hosts/host_list.h"

static baton_device device_of(const device_facts *facts)
{
    static const baton_device_kind kinds[] = {
        [DEVICE_DISCRETE] = BATON_DEVICE_GPU,
        [DEVICE_INTEGRATED] = BATON_DEVICE_INTEGRATED,
        [DEVICE_SOFTWARE] = BATON_DEVICE_SOFTWARE,
        [DEVICE_CPU] = BATON_DEVICE_CPU,
    };
    baton_device device = {.kind = kinds[facts->kind], .free_bytes = device_free_bytes(facts)};
    snprintf(device.name, sizeof device.name, "%s", facts->name);
    snprintf(device.description, sizeof device.description, "%s", facts->description);
    return device;
}

static size_t own_list(baton_device *devices)
{
    size_t count = 0;
    for (const char *name; (name = backend_device(count)); count++) {
        baton_device *device = &devices[count];
        *device = (baton_device){.kind = BATON_DEVICE_CPU, .free_bytes = system_available_memory()};
        snprintf(device->name, sizeof device->name, "%s", name);
        snprintf(device->description, sizeof device->description, "%s",
                 backend_device(count + 1) ? "baton's own kernels" : "slow, and for checking");
    }
    return count;
}

static bool all_list(gpu_query *stock, baton_device *devices, size_t *count, baton_error *error)
{
    static const device_question question;
    if (module_is_present() && !gpu_query_run(stock, &question, 0, error))
        return false;
    for (; *count < stock->count; ++*count)
        devices[*count] = device_of(&stock->devices[*count]);
    *count += own_list(devices + *count);
    return true;
}

static bool chosen_list(const baton_options *options, gpu_query *stock, baton_device *devices,
                        size_t *count, baton_error *error)
{
    device_question question = {0};
    if (!device_choice_read(&question.choice, options, error))
        return false;
    if (host_list_is_wanted(options) || !device_choice_asks_module(&question.choice))
        return true;
    if (!gpu_query_run(stock, &question, 0, error))
        return question.choice.automatic;
    uint32_t taken[MAX_DEVICES];
    uint32_t taken_count;
    if (!device_choice_apply(&question.choice, stock->devices, stock->count, taken, &taken_count,
                             error))
        return false;
    for (; *count < taken_count; ++*count)
        devices[*count] = device_of(&stock->devices[taken[*count]]);
    return true;
}

baton_status baton_list_devices(const baton_options *options, baton_device **devices, size_t *count,
                                baton_error *error)
{
    size_t room = MAX_DEVICES;
    while (backend_device(room - MAX_DEVICES))
        room++;
    baton_error cause = {0};
    gpu_query stock = {0};
    *count = 0;
    *devices = calloc(room, sizeof **devices);
    bool listed = !*devices ? error_no_memory(&cause)
                  : options ? chosen_list(options, &stock, *devices, count, &cause)
                            : all_list(&stock, *devices, count, &cause);
    gpu_query_free(&stock);
    if (!listed) {
        free(*devices);
        *devices = NULL;
    }
    return status_report(listed, &cause, error);
}
