#include "backend/ggml/common/registry.h"

#include <limits.h>
#include <stdio.h>
#include <strings.h>

#include "base/numeric.h"
#include "base/os/locate.h"
#include "base/os/search.h"

static void (*log_sink)(log_level level, const char *line);

/* What ggml only tells of, such as each device's features, is detail to us. */
static void log_from_ggml(enum ggml_log_level level, const char *text, void *unused)
{
    (void)unused;
    char line[1024];
    int length = (int)strcspn(text, "\n");
    snprintf(line, sizeof line, "ggml: %.*s", length, text);
    if (length > 0)
        log_sink(level == GGML_LOG_LEVEL_ERROR ? LOG_WARNING : LOG_DEBUG, line);
}

/* Some builds keep each backend in a file of its own. ggml's own search for those includes the
 * working folder, from which a server must load no code. */
static void load_separate_backends(void)
{
    static const char *const folders[] = {".", "ggml", "ggml/backends0", "../bin", "../libexec"};
    const char *library = library_holding(ggml_version());
    if (!library || library[0] != '/')
        return;
    int length = (int)(strrchr(library, '/') - library);
    for (size_t i = 0; i < COUNT_OF(folders) && ggml_backend_dev_count() == 0; i++) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%.*s/%s", length, library, folders[i]);
        ggml_backend_load_all_from_path(path);
    }
}

void registry_start(void (*log)(log_level level, const char *line))
{
    log_sink = log;
    ggml_log_set(log_from_ggml, NULL);
    load_separate_backends();
}

/* The other types only assist a device, and cannot run a whole graph. */
static ggml_backend_dev_t device_at(size_t index)
{
    for (size_t i = 0; i < ggml_backend_dev_count(); i++) {
        ggml_backend_dev_t device = ggml_backend_dev_get(i);
        enum ggml_backend_dev_type type = ggml_backend_dev_type(device);
        bool whole = type == GGML_BACKEND_DEVICE_TYPE_CPU || type == GGML_BACKEND_DEVICE_TYPE_GPU ||
                     type == GGML_BACKEND_DEVICE_TYPE_IGPU;
        if (whole && index-- == 0)
            return device;
    }
    return NULL;
}

static device_kind kind_of(ggml_backend_dev_t device)
{
    static const char *const software[] = {"llvmpipe", "lavapipe", "softpipe", "SwiftShader",
                                           "Basic Render"};
    enum ggml_backend_dev_type type = ggml_backend_dev_type(device);
    if (type == GGML_BACKEND_DEVICE_TYPE_CPU)
        return DEVICE_CPU;
    for (size_t i = 0; i < COUNT_OF(software); i++) {
        if (string_find_any_case(ggml_backend_dev_description(device), software[i]))
            return DEVICE_SOFTWARE;
    }
    /* ggml counts Apple's as discrete. */
    bool shares = type == GGML_BACKEND_DEVICE_TYPE_IGPU ||
                  strncmp(ggml_backend_dev_description(device), "Apple", 5) == 0;
    return shares ? DEVICE_INTEGRATED : DEVICE_DISCRETE;
}

const char *device_name(ggml_backend_dev_t device)
{
    return ggml_backend_dev_type(device) == GGML_BACKEND_DEVICE_TYPE_CPU
               ? MODULE_CPU_DEVICE
               : ggml_backend_dev_name(device);
}

bool registry_describe(size_t index, device_facts *facts)
{
    ggml_backend_dev_t device = device_at(index);
    if (!device)
        return false;
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    ggml_backend_dev_memory(device, &free_bytes, &total_bytes);
    *facts = (device_facts){
        .kind = kind_of(device), .free_bytes = free_bytes, .total_bytes = total_bytes};
    snprintf(facts->name, sizeof facts->name, "%s", device_name(device));
    snprintf(facts->description, sizeof facts->description, "%s",
             ggml_backend_dev_description(device));
    return true;
}

ggml_backend_dev_t registry_find(const char *name, baton_error *error)
{
    ggml_backend_dev_t device;
    for (size_t i = 0; (device = device_at(i)); i++) {
        if (strcasecmp(name, device_name(device)) == 0)
            return device;
    }
    error_invalid(error, "device", "ggml has no device called \"%s\" here", name);
    return NULL;
}

bool device_is_metal(ggml_backend_dev_t device)
{
    const char *name = ggml_backend_reg_name(ggml_backend_dev_backend_reg(device));
    return strcmp(name, "MTL") == 0 || strcmp(name, "Metal") == 0;
}

void *device_function(ggml_backend_dev_t device, const char *name)
{
    return ggml_backend_reg_get_proc_address(ggml_backend_dev_backend_reg(device), name);
}
