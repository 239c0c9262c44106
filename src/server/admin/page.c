#include "server/admin/page.h"

#include <fnmatch.h>
#include <string.h>

#include "base/numeric.h"

static const char *type_of(const char *name)
{
    static const char *const types[][2] = {
        {"*.html", "text/html; charset=utf-8"},
        {"*.css", "text/css; charset=utf-8"},
        {"*.js", "text/javascript; charset=utf-8"},
        {"*.svg", "image/svg+xml"},
    };
    for (size_t i = 0; i < COUNT_OF(types); i++) {
        if (fnmatch(types[i][0], name, 0) == 0)
            return types[i][1];
    }
    return NULL;
}

/* A NULL `type` is JSON. */
static bool serve_file(exchange *call, const char *name, const char *type)
{
    const page_file *file = page_files;
    while (file->name && strcmp(file->name, name) != 0)
        file++;
    if (!file->name)
        return false;
    buffer_append(&call->out, file->bytes, file->size);
    call->content_type = type;
    call->routine = true;
    return true;
}

bool page_serve(exchange *call)
{
    const char *name = call->path_tail[0] ? call->path_tail : "index.html";
    if (type_of(name) && serve_file(call, name, type_of(name)))
        return true;
    call->status = HTTP_NOT_FOUND;
    return error_invalid(&call->error, NULL, "the page has no file %.200s", name);
}

bool page_serve_openapi(exchange *call)
{
    return serve_file(call, "openapi.json", NULL) ||
           error_set(&call->error, BATON_ERROR_INTERNAL, "the build left out openapi.json");
}
