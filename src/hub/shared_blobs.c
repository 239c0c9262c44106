#include "hub/shared_blobs.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "hub/disk.h"

#define MARKER "blobs/.huggingface-shared-blobs"
#define LAYOUT "1\n"

static bool is_in_store(const char *cache, const char *content)
{
    char root[PATH_MAX], marker[PATH_MAX];
    buffer layout = {0};
    bool inside = realpath(cache, root) && strncmp(content, root, strlen(root)) == 0 &&
                  fnmatch("/blobs/[0-9a-f][0-9a-f]/*", content + strlen(root), FNM_PATHNAME) == 0 &&
                  path_format(marker, NULL, "%s/" MARKER, root) &&
                  file_read_text(marker, &layout, NULL) &&
                  strcmp(buffer_string(&layout), LAYOUT) == 0;
    buffer_free(&layout);
    return inside;
}

/* A line outlives its link, so each is looked up. */
static bool may_have_links(const char *cache, const char *content, const char *references)
{
    buffer text = {0};
    bool linked = !file_read_text(references, &text, NULL);
    for (const char *line = buffer_string(&text); !linked && *line;) {
        char link[PATH_MAX], target[PATH_MAX];
        size_t length = strcspn(line, "\n");
        linked = !path_format(link, NULL, "%s/%.*s", cache, (int)length, line) ||
                 (realpath(link, target) ? strcmp(target, content) == 0 : errno != ENOENT);
        line += length + (line[length] != '\0');
    }
    buffer_free(&text);
    return linked;
}

uint64_t shared_blob_release(const char *cache, const char *content)
{
    char references[PATH_MAX], lock_path[PATH_MAX];
    if (!is_in_store(cache, content) || !path_format(references, NULL, "%s.refs", content) ||
        !path_format(lock_path, NULL, "%s.lock", content))
        return 0;
    int lock = disk_lock(lock_path, NULL);
    if (lock < 0)
        return 0;
    uint64_t freed_bytes = 0;
    if (!may_have_links(cache, content, references) && disk_remove(content, &freed_bytes, NULL))
        unlink(references);
    close(lock);
    return freed_bytes;
}
