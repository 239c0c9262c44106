#include "base/os/locate.h"

#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const char *library_holding(const void *address)
{
    Dl_info object;
    return dladdr(address, &object) ? object.dli_fname : NULL;
}

static bool folder_holds(const char *folder, size_t length, const char *name, int mode,
                         buffer *path)
{
    size_t start = path->length;
    buffer_printf(path, "%.*s/%s", (int)length, folder, name);
    if (folder[0] == '/' && !path->failed && access(path->bytes + start, mode) == 0)
        return true;
    buffer_truncate(path, start);
    return false;
}

static bool lies_beside(const char *file, const char *name, int mode, buffer *path)
{
    char resolved[PATH_MAX];
    return realpath(file, resolved) &&
           folder_holds(resolved, (size_t)(strrchr(resolved, '/') - resolved), name, mode, path);
}

static bool find_beside(const char *name, int mode, buffer *path)
{
    static const char inside_us = 0;
    if (lies_beside("/proc/self/exe", name, mode, path))
        return true;
    const char *library = library_holding(&inside_us);
    return library && strchr(library, '/') && lies_beside(library, name, mode, path);
}

bool file_find_beside(const char *name, buffer *path)
{
    return find_beside(name, R_OK, path);
}

bool program_find(const char *name, bool beside, buffer *path)
{
    if (beside && find_beside(name, X_OK, path))
        return true;
    for (const char *folder = getenv("PATH"); folder && *folder;) {
        size_t length = strcspn(folder, ":");
        if (folder_holds(folder, length, name, X_OK, path))
            return true;
        folder += length + (folder[length] == ':');
    }
    return false;
}
