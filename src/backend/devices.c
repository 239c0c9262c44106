#include "backend/devices.h"

#include <strings.h>

#include "backend/cpu/cpu.h"
#include "backend/cpu/kernels/panel.h"
#include "backend/module.h"
#include "backend/reference/reference.h"
#include "base/buffer.h"
#include "base/numeric.h"
#include "base/os/cpu_features.h"

typedef struct {
    const char *name;
    const char *description;
    const cpu_kernels *kernels; /* NULL for the reference. */
    bool (*is_usable)(void);    /* NULL when it always is. */
} device_row;

static const device_row devices[] = {
#if defined(__x86_64__)
    {"cpu-avx512", "cpu (avx512)", &avx512_kernels, processor_has_avx512_vnni},
    {"cpu-avxvnni", "cpu (avxvnni)", &avxvnni_kernels, processor_has_avx_vnni},
    {"cpu-avx2", "cpu (avx2)", &avx2_kernels, processor_has_avx2},
#elif defined(__aarch64__)
    {"cpu-neon", "cpu (neon)", &neon_kernels, processor_has_neon_dot},
#endif
    {"cpu-portable", "cpu (portable)", &portable_kernels, NULL},
    {"reference", NULL, NULL, NULL},
};

static const device_row *usable_device(size_t index)
{
    for (const device_row *row = devices; row < devices + COUNT_OF(devices); row++) {
        if ((!row->is_usable || row->is_usable()) && index-- == 0)
            return row;
    }
    return NULL;
}

const char *backend_device(size_t index)
{
    const device_row *row = usable_device(index);
    return row ? row->name : NULL;
}

uint64_t backend_matrix_bytes(const weight *matrix)
{
    return panel_bytes(matrix->run_type, matrix->columns, matrix->rows);
}

static bool stop(void *context, const op *item)
{
    (void)context;
    (void)item;
    return false;
}

/* The GPU comes first, so that a lack of its memory is known before the experts are read. */
static backend *open_on_gpu(const backend_module *module, const char *device,
                            const backend_options *options, baton_error *error)
{
    backend *opened = module->open(device, options, error);
    if (!opened || backend_visit_cpu_experts(options, stop, NULL))
        return opened;
    backend_options experts = *options;
    experts.experts_only = true;
    opened->cpu_experts = backend_open("cpu", &experts, error);
    if (!opened->cpu_experts) {
        opened->close(opened);
        return NULL;
    }
    opened->weights_in_place = opened->cpu_experts->weights_in_place;
    return opened;
}

static backend *open_in_module(const char *device, buffer *names, const backend_options *options,
                               baton_error *error)
{
    baton_error absence = {0};
    const backend_module *module = module_load(&absence);
    device_facts facts;
    for (size_t i = 0; module && module->describe(i, &facts); i++) {
        if (strcasecmp(device, facts.name) == 0)
            return open_on_gpu(module, device, options, error);
        buffer_printf(names, ", %s", facts.name);
    }
    if (!module)
        buffer_printf(names, " (%s)", absence.message);
    error_invalid(error, "device", "no device is called \"%s\" here; choose from auto, cpu%s",
                  device, buffer_string(names));
    return NULL;
}

backend *backend_open(const char *device, const backend_options *options, baton_error *error)
{
    bool any = !device || strcmp(device, "auto") == 0 || strcmp(device, "cpu") == 0;
    buffer names = {0};
    const device_row *row;
    for (size_t i = 0; (row = usable_device(i)) && !any && strcmp(device, row->name) != 0; i++)
        buffer_printf(&names, ", %s", row->name);
    if (options->shard && !(row && row->kernels)) {
        buffer_free(&names);
        error_invalid(error, "tensor-parallel", "ranks run on the CPU's kernels, and not on %s",
                      device);
        return NULL;
    }
    backend *opened = !row           ? open_in_module(device, &names, options, error)
                      : row->kernels ? cpu_open(row->kernels, row->description, options, error)
                                     : reference_open(options, error);
    buffer_free(&names);
    return opened;
}
