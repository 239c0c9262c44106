#include "server/api/common/conversation/media_folder.h"

#include <curl/curl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/file.h"

enum {
    LARGEST_FILE_MIB = 32
};

/* `root` has no links in it. */
static bool find_within(const char *root, const char *name, char found[PATH_MAX])
{
    size_t length = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(name, root, length) == 0 && name[length] == '/')
        name += length;
    char path[PATH_MAX];
    /* A way out and back in would tell which folders are there. */
    return snprintf(path, sizeof path, "%s/%s/", root, name) < (int)sizeof path &&
           !strstr(path, "/../") && snprintf(path, sizeof path, "%s/%s", root, name) > 0 &&
           realpath(path, found) && strncmp(found, root, length) == 0 && found[length] == '/';
}

/* A name that was made into a URL has escapes, such as %20. */
static bool find_unescaped(const char *root, const char *name, char found[PATH_MAX])
{
    int length = 0;
    char *plain = curl_easy_unescape(NULL, name, 0, &length);
    bool ok = plain && strlen(plain) == (size_t)length && find_within(root, plain, found);
    curl_free(plain);
    return ok;
}

bool media_folder_read(const char *folder, const char *name, buffer *file, baton_error *error)
{
    if (!folder)
        return error_invalid(error, NULL,
                             "this server reads no files; send a data URL, or start it with "
                             "--media-path");
    char root[PATH_MAX], path[PATH_MAX];
    struct stat status;
    if (!realpath(folder, root) ||
        !(find_within(root, name, path) || find_unescaped(root, name, path)) ||
        stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return error_invalid(error, NULL, "the server's media folder has no such file");
    if (status.st_size > (off_t)LARGEST_FILE_MIB << 20)
        return error_invalid(error, NULL, "the file is over %d MiB", LARGEST_FILE_MIB);
    return file_read(path, file, NULL) || error_invalid(error, NULL, "the file cannot be read");
}
