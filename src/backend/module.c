#include "backend/module.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "base/build_name.h"
#include "base/os/locate.h"

#ifndef MODULE_FOLDER_FROM_PROGRAM
#define MODULE_FOLDER_FROM_PROGRAM "../lib/baton"
#endif

static pthread_once_t once = PTHREAD_ONCE_INIT;
static const backend_module *loaded;
static baton_error failure;

static bool module_find(buffer *path)
{
    const char *named = getenv("BATON_GGML_MODULE");
    if (named && *named) {
        buffer_printf(path, "%s", named);
        return true;
    }
    return file_find_beside(MODULE_FILE, path) || file_find_beside("baton/" MODULE_FILE, path) ||
           file_find_beside(MODULE_FOLDER_FROM_PROGRAM "/" MODULE_FILE, path);
}

bool module_is_present(void)
{
    buffer path = {0};
    bool found = module_find(&path);
    buffer_free(&path);
    return found;
}

static void log_from_module(log_level level, const char *line)
{
    log_line(level, "%s", line);
}

/* It is never unloaded: drivers leave threads and exit handlers behind. */
static bool module_open(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    const backend_module *module = library ? dlsym(library, MODULE_ENTRY) : NULL;
    if (!module)
        return error_invalid(&failure, "device", "the ggml module does not load: %s", dlerror());
    if (strcmp(module->build, build_name) != 0)
        return error_invalid(&failure, "device",
                             "%s is of build %s, but this is %s; build and install them together",
                             path, module->build, build_name);
    module->start(log_from_module);
    loaded = module;
    return true;
}

static void load_once(void)
{
    buffer path = {0};
    if (module_find(&path))
        module_open(buffer_string(&path));
    else
        error_invalid(&failure, "device", "baton was built without ggml; see docs/gpu.md");
    buffer_free(&path);
}

const backend_module *module_load(baton_error *error)
{
    pthread_once(&once, load_once);
    if (!loaded && error)
        *error = failure;
    return loaded;
}
