#include "server/http/path.h"

#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "base/numeric.h"

/* What follows the pattern's text up to any '*', or NULL. */
static const char *skip_pattern(const char *pattern, const char *path)
{
    for (; *pattern && *pattern != '*'; pattern++) {
        if (*path != *pattern)
            return NULL;
        path += *path == '/' ? strspn(path, "/") : 1;
    }
    return path;
}

const char *path_match(const char *pattern, const char *path)
{
    const char *unversioned = skip_pattern("/v1/", path);
    if (unversioned && !skip_pattern("/v1/", pattern))
        path = unversioned - 1;
    const char *rest = skip_pattern(pattern, path);
    if (!rest)
        return NULL;
    bool ended = rest[strspn(rest, "/")] == '\0';
    if (strchr(pattern, '*'))
        return ended ? NULL : rest;
    return ended ? "" : NULL;
}

const char *path_skip_base(const char *path, char *model, size_t capacity)
{
    static const struct {
        const char *piece;
        bool names_model;
    } bases[] = {
        {"/v1/", false},     {"/api/", false},        {"/openai/", false}, {"/anthropic/", false},
        {"/ollama/", false}, {"/deployments/", true}, {"/engines/", true},
    };
    for (size_t i = 0; i < COUNT_OF(bases); i++) {
        const char *rest = skip_pattern(bases[i].piece, path);
        if (!rest)
            continue;
        if (!bases[i].names_model)
            return rest - 1;
        size_t length = strcspn(rest, "/");
        if (length >= capacity)
            return NULL;
        snprintf(model, capacity, "%.*s", (int)length, rest);
        return rest + length;
    }
    return NULL;
}
