#include "hub/url_models.h"

#include <ctype.h>
#include <fnmatch.h>
#include <glob.h>
#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

#include "base/digest.h"
#include "base/file.h"
#include "base/log.h"
#include "base/numeric.h"
#include "base/os/file_map.h"
#include "base/units.h"
#include "hub/client.h"
#include "hub/disk.h"
#include "hub/quants.h"

#define URL_FILE "url"
#define LOCK_FILE "lock"
#define PARTIAL ".incomplete"

enum {
    LONGEST_FILE_NAME = 120
};

typedef struct {
    arena memory;
    hub_settings settings;
    const char *address; /* As it may be shown. */
    const char *base;    /* The URL up to its query. */
    const char *query;   /* With its '?', or empty. */
    const char *stem;    /* Its folder's path, without the query's hash. */
    const char *folder;
} download;

/* ---- Places ---- */

/* Without a password or a query. */
static void write_address(const char *url, buffer *out)
{
    const char *host = strchr(url, '/') + 2;
    buffer_append(out, url, (size_t)(host - url));
    for (const char *at = host; *at && !strchr("/?#", *at); at++)
        host = *at == '@' ? at + 1 : host;
    buffer_append(out, host, strcspn(host, "?#"));
}

static uint64_t hash_of(const char *text)
{
    uint64_t start;
    digest whole = digest_extend(digest_start("download"), text, strlen(text));
    memcpy(&start, whole.bytes, sizeof start);
    return start;
}

static bool download_locate(download *job, const char *url, baton_error *error)
{
    arena *memory = &job->memory;
    buffer address = {0};
    write_address(url, &address);
    job->address = address.failed ? NULL : arena_printf(memory, "%s", address.bytes);
    buffer_free(&address);
    size_t length = strcspn(url, "?#");
    job->base = arena_copy(memory, url, length);
    job->query = arena_copy(memory, url + length, strcspn(url + length, "#"));
    if (!job->address || !job->base || !job->query)
        return error_no_memory(error);
    if (!hub_settings_read(&job->settings, memory, error))
        return false;
    job->stem =
        arena_printf(memory, "%s/%016" PRIx64, job->settings.downloads, hash_of(job->address));
    job->folder =
        job->stem ? arena_printf(memory, "%s-%016" PRIx64, job->stem, hash_of(job->query)) : NULL;
    return job->folder || error_no_memory(error);
}

/* The end of the URL's path, in plain characters. It keeps its number if it is a part. */
static bool file_locate(const char *folder, const char *base, char path[PATH_MAX],
                        baton_error *error)
{
    const char *last = strrchr(base, '/') + 1;
    last = last[-2] == '/' ? "" : last; /* That is the host, perhaps with a password. */
    last += strlen(last) - MIN(strlen(last), LONGEST_FILE_NAME);
    char name[LONGEST_FILE_NAME + 1] = "model";
    for (size_t i = 0; last[i]; i++) {
        name[i] =
            isalnum((unsigned char)last[i]) || (i > 0 && strchr("-.", last[i])) ? last[i] : '_';
        name[i + 1] = '\0';
    }
    return path_format(path, error, "%s/%s%s", folder, name,
                       fnmatch("*.gguf", name, 0) == 0 ? "" : ".gguf");
}

/* ---- Downloading ---- */

/* Records it, and says whether the bytes that are here are of the same one. */
static bool version_renew(const char *path, const remote_file *remote, bool *is_same,
                          baton_error *error)
{
    char record[PATH_MAX], version[sizeof remote->validator + 32];
    snprintf(version, sizeof version, "%" PRIu64 " %s", remote->size, remote->validator);
    buffer saved = {0};
    bool ok = path_format(record, error, "%s.version", path);
    *is_same = ok && remote->validator[0] && file_read(record, &saved, NULL) &&
               strcmp(buffer_string(&saved), version) == 0;
    buffer_free(&saved);
    char partial[PATH_MAX];
    return ok && (*is_same || (path_format(partial, error, "%s" PARTIAL, path) &&
                               disk_remove(partial, &(uint64_t){0}, error) &&
                               disk_write(record, version, error)));
}

/* A page that asks for a login comes with a 200 too. It is emptied and not deleted, so that an
 * older file does not pass for this version. */
static bool check_magic(const char *partial, baton_error *error)
{
    file_map map;
    if (!file_map_open(&map, partial, error))
        return false;
    bool is_gguf = map.size >= strlen("GGUF") && memcmp(map.bytes, "GGUF", strlen("GGUF")) == 0;
    file_map_close(&map);
    if (is_gguf)
        return true;
    return (truncate(partial, 0) == 0 || disk_fail(partial, error)) &&
           error_set(error, BATON_ERROR_MODEL,
                     "what came is no GGUF file; give the address of the file itself");
}

static bool file_receive(hub_client *client, const char *url, const char *path, baton_error *error)
{
    remote_file remote;
    char partial[PATH_MAX];
    bool is_same;
    if (!hub_describe(client, url, &remote, error) ||
        !path_format(partial, error, "%s" PARTIAL, path) ||
        !version_renew(path, &remote, &is_same, error))
        return false;
    if (is_same && file_exists(path) && !file_exists(partial))
        return true;
    int descriptor = disk_open_for_append(partial, error);
    if (descriptor < 0)
        return false;
    uint64_t have = disk_size(partial), room = disk_free_space(partial);
    uint64_t size = remote.size == REMOTE_SIZE_UNKNOWN ? 0 : remote.size;
    arrival model = {
        .path = partial, .name = strrchr(path, '/') + 1, .most_bytes = size ? size : have + room};
    progress bar;
    progress_start(&bar, strrchr(path, '/') + 1, have, size);
    bool ok = size - MIN(have, size) <= room ||
              error_set(error, BATON_ERROR_IO,
                        "it will not fit on disk: it needs %s, and %s is free; make room, or point "
                        "HF_HOME at another disk",
                        format_bytes(size - have).text, format_bytes(room).text);
    ok = ok &&
         (have == remote.size ||
          hub_get_file(client, url, descriptor, have, &remote, &model, &bar, error)) &&
         check_magic(partial, error) && (fsync(descriptor) == 0 || disk_fail(partial, error));
    close(descriptor);
    return ok && (rename(partial, path) == 0 || disk_fail(path, error));
}

/* `base` is a part's. */
static bool file_fetch(download *job, const char *base, hub_fetch_mode mode, baton_error *error)
{
    char path[PATH_MAX], other[PATH_MAX];
    if (!file_locate(job->folder, base, path, error))
        return false;
    if (file_exists(path) && mode != HUB_NEWEST)
        return true;
    if (mode == HUB_CACHED)
        return error_set(error, BATON_ERROR_IO, "it is not in the cache");
    const char *url = arena_printf(&job->memory, "%s%s", base, job->query);
    if (!url)
        return error_no_memory(error);
    int lock =
        path_format(other, error, "%s/" LOCK_FILE, job->folder) ? disk_lock(other, error) : -1;
    if (lock < 0)
        return false;
    hub_client *client = hub_client_open_elsewhere(&job->settings, url, error);
    bool ok = client && path_format(other, error, "%s/" URL_FILE, job->folder) &&
              disk_write(other, job->address, error) && file_receive(client, url, path, error);
    hub_client_close(client);
    close(lock);
    return ok;
}

bool url_model_fetch(const char *url, const hub_fetch_options *fetching, hub_model *found,
                     baton_error *error)
{
    download job = {0};
    buffer part = {0};
    *found = (hub_model){.quant = fetching->quant};
    bool ok =
        download_locate(&job, url, error) && file_locate(job.folder, job.base, found->path, error);
    job.settings.skips_headers = fetching->is_altered;
    const char *offline = fetching->offline ? "--offline" : job.settings.offline;
    for (uint32_t i = 1; ok && i <= quants_part_count(job.base); i++) {
        buffer_truncate(&part, 0);
        quants_part_path(job.base, i, &part);
        ok = (!part.failed || error_no_memory(error)) &&
             file_fetch(&job, part.bytes, offline ? HUB_CACHED : fetching->mode, error);
    }
    if (!ok && job.address && offline)
        error_context(error, "%s (%s is set)", job.address, offline);
    else if (!ok && job.address && !strstr(error->message, job.address))
        error_context(error, "%s", job.address);
    buffer_free(&part);
    arena_free(&job.memory);
    return ok;
}

/* ---- What is there ---- */

/* The folders whose paths start with `start`. */
static void folders_find(const char *start, glob_t *found)
{
    buffer pattern = {0};
    for (; *start; start++)
        buffer_printf(&pattern, strchr("*?[\\", *start) ? "\\%c" : "%c", *start);
    buffer_append_byte(&pattern, '*');
    *found = (glob_t){0};
    if (!pattern.failed)
        glob(pattern.bytes, 0, NULL, found);
    buffer_free(&pattern);
}

static bool measure(const char *path, const struct stat *status, void *context)
{
    local_model *item = context;
    if (fnmatch("*.gguf", path, 0) == 0 || fnmatch("*" PARTIAL, path, 0) == 0) {
        item->bytes += (uint64_t)status->st_size;
        item->modified_at = MAX(item->modified_at, status->st_mtime);
    }
    return true;
}

static bool list_folder(const char *folder, local_models *models, baton_error *error)
{
    char path[PATH_MAX];
    buffer address = {0}, last = {0};
    local_model item = {.store = "URL"};
    if (path_format(path, NULL, "%s/" URL_FILE, folder) && file_read(path, &address, NULL) &&
        hub_is_url(buffer_string(&address))) {
        snprintf(item.name, sizeof item.name, "%s", address.bytes);
        quants_part_path(address.bytes, quants_part_count(address.bytes), &last);
        item.incomplete =
            last.failed || !file_locate(folder, last.bytes, path, NULL) || !file_exists(path);
        disk_walk(folder, measure, &item, NULL);
    }
    buffer_free(&address);
    buffer_free(&last);
    return item.bytes == 0 || local_models_add(models, &item, error);
}

bool url_model_list(local_models *models, baton_error *error)
{
    arena memory = {0};
    hub_settings settings;
    char start[PATH_MAX];
    glob_t found = {0};
    bool ok = hub_settings_read(&settings, &memory, error) &&
              path_format(start, error, "%s/", settings.downloads);
    if (ok)
        folders_find(start, &found);
    for (size_t i = 0; ok && i < found.gl_pathc; i++)
        ok = list_folder(found.gl_pathv[i], models, error);
    globfree(&found);
    arena_free(&memory);
    return ok;
}

typedef struct {
    removal_report *report;
    baton_error *error;
} deletion;

static bool delete_visited(const char *path, const struct stat *status, void *context)
{
    const deletion *job = context;
    if (S_ISDIR(status->st_mode))
        return rmdir(path) == 0 || disk_fail(path, job->error);
    return disk_remove(path, &job->report->freed_bytes, job->error);
}

bool url_model_remove(const char *url, removal_report *report, baton_error *error)
{
    download job = {0};
    glob_t found = {0};
    bool ok = download_locate(&job, url, error);
    if (ok)
        folders_find(job.query[0] ? job.folder : job.stem, &found);
    if (ok && found.gl_pathc == 0)
        ok = error_set(error, BATON_ERROR_IO, "%s: is not in the cache; 'baton list' shows what is",
                       job.address);
    for (size_t i = 0; ok && i < found.gl_pathc; i++) {
        char lock[PATH_MAX];
        ok = path_format(lock, error, "%s/" LOCK_FILE, found.gl_pathv[i]) &&
             (!disk_is_locked(lock) ||
              error_set(error, BATON_ERROR_IO, "%s is being downloaded; stop that, or wait for it",
                        job.address)) &&
             disk_walk(found.gl_pathv[i], delete_visited, &(deletion){report, error}, error);
    }
    globfree(&found);
    arena_free(&job.memory);
    return ok;
}
