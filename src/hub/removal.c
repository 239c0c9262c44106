#include "hub/removal.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numeric.h"
#include "base/os/search.h"
#include "base/units.h"
#include "hub/cache_models.h"
#include "hub/disk.h"
#include "hub/hub.h"
#include "hub/model_files.h"
#include "hub/quants.h"
#include "hub/shared_blobs.h"

/* A file in one of the snapshots, or one whose download has not got that far. */
typedef struct {
    const char *path;
    const char *commit;
    const char *file; /* Its path in the repository. */
    const char *hash; /* The name of its blob, or NULL. */
    bool is_link;
    bool goes;
    uint64_t freed_bytes;
} entry;

typedef struct {
    arena memory;
    cached_repo repo;
    entry *entries;
    size_t entry_count;
    size_t entry_capacity;
    hub_listing *revisions; /* The one that was named first, if it is known. */
    size_t revision_count;
    size_t revision_capacity;
    const char *named; /* A revision, or NULL for the main branch. */
    bool has_named;
    bool owns_blobs; /* Their folder is no link, behind which others' could be too. */
    bool is_busy;    /* Some program is downloading into the repository. */
    removal_report *report;
    baton_error *error;
} removal;

/* ---- What there is ---- */

static bool entry_add(removal *job, entry item)
{
    if (!item.path || !item.commit ||
        !array_reserve(&job->entries, &job->entry_capacity, job->entry_count + 1, sizeof item))
        return error_no_memory(job->error);
    job->entries[job->entry_count++] = item;
    return true;
}

/* The name of the blob that a link points to, whatever its own listing says. */
static const char *linked_hash(removal *job, const char *link)
{
    char target[PATH_MAX] = "", blob[PATH_MAX];
    const char *slash = readlink(link, target, sizeof target - 1) > 0 ? strrchr(target, '/') : NULL;
    bool is_blob = slash && path_format(blob, NULL, "%s/blobs%s", job->repo.folder, slash) &&
                   disk_is_same(link, blob);
    return is_blob ? arena_printf(&job->memory, "%s", slash + 1) : NULL;
}

static bool note_file(const char *path, const struct stat *status, void *context)
{
    removal *job = context;
    if (S_ISDIR(status->st_mode))
        return true;
    entry item = {.path = arena_printf(&job->memory, "%s", path),
                  .is_link = S_ISLNK(status->st_mode)};
    if (item.path) {
        const char *inner = item.path + strlen(job->repo.folder) + strlen("/snapshots");
        inner += *inner == '/';
        size_t length = strcspn(inner, "/");
        item.commit = arena_copy(&job->memory, inner, length);
        item.file = inner + length + (inner[length] == '/');
        item.hash = item.is_link ? linked_hash(job, path) : NULL;
    }
    return entry_add(job, item);
}

static bool note_lock(const char *path, const struct stat *status, void *context)
{
    removal *job = context;
    job->is_busy |= S_ISREG(status->st_mode) && disk_is_locked(path);
    return true;
}

/* What is no revision is passed over. */
static bool revision_add(removal *job, const char *revision)
{
    hub_listing listing = {0};
    if (!array_reserve(&job->revisions, &job->revision_capacity, job->revision_count + 1,
                       sizeof listing))
        return error_no_memory(job->error);
    if (listing_load(&listing, job->repo.folder, revision))
        job->revisions[job->revision_count++] = listing;
    else
        listing_free(&listing);
    return true;
}

static bool survey(removal *job)
{
    char snapshots[PATH_MAX], blobs[PATH_MAX];
    struct stat status;
    job->owns_blobs = path_format(blobs, NULL, "%s/blobs", job->repo.folder) &&
                      lstat(blobs, &status) == 0 && S_ISDIR(status.st_mode);
    bool ok = path_format(snapshots, job->error, "%s/snapshots", job->repo.folder) &&
              disk_walk(snapshots, note_file, job, job->error) &&
              disk_walk(job->repo.locks, note_lock, job, job->error) &&
              revision_add(job, job->named);
    job->has_named = job->revision_count > 0;
    DIR *commits = ok ? opendir(snapshots) : NULL;
    for (const struct dirent *item; ok && commits && (item = readdir(commits));) {
        if (!job->has_named || strcmp(item->d_name, job->revisions[0].commit) != 0)
            ok = revision_add(job, item->d_name);
    }
    if (commits)
        closedir(commits);
    return ok;
}

/* ---- Which model ---- */

static entry *entry_find(const removal *job, const char *commit, const char *file)
{
    for (entry *item = job->entries; item < job->entries + job->entry_count; item++) {
        if (strcmp(item->commit, commit) == 0 && strcmp(item->file, file) == 0)
            return item;
    }
    return NULL;
}

/* Sets `chosen` if `name` means one model of the revision, and lists them all in `choices`. */
static bool choose_in(removal *job, const hub_listing *revision, const char *name,
                      local_model *chosen, buffer *choices)
{
    local_models models = {0};
    bool ok = cache_models_list_revision(job->repo, revision, &models, job->error);
    const char *colon = strchr(name, ':');
    local_models_sort(&models);
    for (const local_model *item = models.items; item < models.items + models.count; item++) {
        buffer_printf(choices, "%s%s", choices->length ? ", " : "", item->name);
        if (strcasecmp(item->name, name) == 0 || (!colon && models.count == 1))
            *chosen = *item;
    }
    local_models_free(&models);
    if (!chosen->name[0] && colon && fnmatch("*.gguf", colon, 0) == 0 &&
        strlen(colon) < sizeof chosen->file && listing_find(revision, colon + 1, NULL) &&
        entry_find(job, revision->commit, colon + 1)) {
        snprintf(chosen->name, sizeof chosen->name, "%.*s", (int)sizeof chosen->name - 1, name);
        snprintf(chosen->file, sizeof chosen->file, "%s", colon + 1);
    }
    return ok;
}

/* Other revisions are asked only for a name that the first one's models do not answer to. */
static bool choose(removal *job, const char *name, bool all_revisions, local_model *chosen)
{
    buffer choices = {0};
    bool ok = true;
    size_t at = 0;
    for (; ok && at < job->revision_count && !chosen->name[0]; at++) {
        if (choices.length > 0 && !strchr(name, ':'))
            break;
        buffer more = {0};
        ok = choose_in(job, &job->revisions[at], name, chosen, choices.length ? &more : &choices);
        buffer_free(&more);
    }
    bool is_in_named = job->has_named && at == 1;
    if (ok && chosen->name[0] && !is_in_named && !all_revisions)
        ok = error_set(job->error, BATON_ERROR_INVALID,
                       "%s: is not on %s, but in revision %s, which another program "
                       "may ask for; --all-revisions removes it from there, as does a name with @ "
                       "and that revision",
                       name, job->named ? job->named : "the main branch",
                       job->revisions[at - 1].commit);
    else if (ok && !chosen->name[0] && choices.length > 0)
        ok = error_set(job->error, BATON_ERROR_INVALID, "%s: name one of %s", name, choices.bytes);
    else if (ok && !chosen->name[0] && file_exists(job->repo.folder))
        ok = error_set(job->error, BATON_ERROR_INVALID,
                       "%s: holds no model that 'baton list' shows, so nothing was removed; 'hf "
                       "cache rm model/%s' removes other programs' files",
                       name, job->repo.name);
    else if (ok && !chosen->name[0])
        ok = error_set(job->error, BATON_ERROR_IO,
                       "%s: is not in the Hugging Face cache; 'baton list' shows what is", name);
    buffer_free(&choices);
    return ok;
}

/* ---- Which files ---- */

static bool mark(removal *job, const hub_listing *revision, const char *path)
{
    hub_file file;
    cache_file_paths at;
    if (!listing_find(revision, path, &file))
        return true;
    entry *item = entry_find(job, revision->commit, path);
    file.hash = item && item->hash ? item->hash : file.hash;
    if (!cache_files_find(&job->repo, &file, &at, job->error))
        return false;
    if (disk_is_locked(at.lock))
        return error_set(job->error, BATON_ERROR_IO,
                         "%s of %s is being downloaded; stop that, or wait for it", path,
                         job->repo.name);
    if (!item && file_exists(at.link))
        return error_set(
            job->error, BATON_ERROR_IO,
            "%s: lies in a folder that is a link; remove the file or the link yourself", at.link);
    if (item) {
        item->goes = true;
        item->hash = file.hash;
    }
    return item || !file_exists(at.partial) ||
           entry_add(job, (entry){.path = arena_printf(&job->memory, "%s", at.link),
                                  .commit = revision->commit,
                                  .file = file.path,
                                  .hash = file.hash,
                                  .goes = true});
}

static bool is_only_for_people(const char *file)
{
    static const char *const patterns[] = {"*.md",  "LICEN[CS]E*", "NOTICE*", ".gitattributes",
                                           "*.png", "*.jpg",       "*.pdf",   ".DS_Store"};
    for (size_t i = 0; i < COUNT_OF(patterns); i++) {
        if (pattern_matches_any_case(patterns[i], file))
            return true;
    }
    return false;
}

/* Only a GGUF model needs a projector, but whatever we do not know may need the settings. */
static bool others_need_extras(const removal *job, const char *commit, bool of_gguf)
{
    for (const entry *item = job->entries; item < job->entries + job->entry_count; item++) {
        if (item->goes || strcmp(item->commit, commit) != 0)
            continue;
        if (of_gguf ? fnmatch("*.gguf", item->file, 0) == 0 && !quants_is_side_file(item->file)
                    : !model_files_is_setting(item->file) && !is_only_for_people(item->file))
            return true;
    }
    return job->is_busy;
}

static size_t marked_count(const removal *job)
{
    size_t count = 0;
    for (size_t i = 0; i < job->entry_count; i++)
        count += job->entries[i].goes;
    return count;
}

/* `gguf` is NULL for the safetensors. */
static bool mark_model(removal *job, const hub_listing *revision, const char *gguf)
{
    char snapshot[PATH_MAX];
    job->repo.commit = revision->commit;
    if (!cache_files_path(&job->repo, "", snapshot, job->error))
        return false;
    size_t marked_before = marked_count(job);
    weight_files weights = weight_files_open(snapshot, gguf);
    bool ok = true;
    json_object_iter file;
    json_object_object_foreachC(revision->files, file)
    {
        ok = ok && (!weight_files_include(&weights, file.key) || mark(job, revision, file.key));
    }
    weight_files_close(&weights);
    if (!ok || marked_count(job) == marked_before ||
        others_need_extras(job, revision->commit, gguf))
        return ok;
    if (gguf) {
        const char *projector = quants_choose_projector(revision, gguf);
        return !projector || !quants_is_model(gguf) || mark(job, revision, projector);
    }
    json_object_object_foreachC(revision->files, file)
    {
        ok = ok && (!model_files_is_setting(file.key) || mark(job, revision, file.key));
    }
    return ok;
}

/* ---- Deleting ---- */

static const entry *find_user(const removal *job, const char *blob)
{
    for (const entry *item = job->entries; item < job->entries + job->entry_count; item++) {
        if (!item->goes && item->is_link && disk_is_same(item->path, blob))
            return item;
    }
    return NULL;
}

static bool blob_delete(removal *job, entry *item, const cache_file_paths *at, buffer *note)
{
    char content[PATH_MAX];
    if (job->owns_blobs && !disk_remove(at->partial, &item->freed_bytes, job->error))
        return false;
    if (!realpath(at->blob, content))
        return true;
    const entry *user = find_user(job, at->blob);
    uint64_t size = disk_size(content);
    if (user && strcmp(user->commit, item->commit) == 0) {
        buffer_printf(note, "; %s stay for %s", format_bytes(size).text, user->file);
    } else if (user) {
        buffer_printf(note, "; %s stay for revision %.8s (see --all-revisions)",
                      format_bytes(size).text, user->commit);
    } else {
        if (job->owns_blobs && !disk_remove(at->blob, &item->freed_bytes, job->error))
            return false;
        item->freed_bytes += shared_blob_release(job->repo.cache, content);
        if (file_exists(content))
            buffer_printf(note, "; %s stay in %s", format_bytes(size).text, content);
    }
    return true;
}

static bool content_delete(removal *job, entry *item)
{
    cache_file_paths at;
    buffer note = {0};
    job->repo.commit = item->commit;
    bool ok = !item->hash || (cache_files_find(&job->repo, &(hub_file){item->file, 0, item->hash},
                                               &at, job->error) &&
                              blob_delete(job, item, &at, &note));
    job->report->freed_bytes += item->freed_bytes;
    buffer_printf(&job->report->details, "  %s: freed %s%s\n", item->file,
                  format_bytes(item->freed_bytes).text, buffer_string(&note));
    buffer_free(&note);
    return ok;
}

/* Links go before blobs, since a link that dangles spoils huggingface_hub's scan. */
static bool marked_delete(removal *job)
{
    bool ok = true;
    entry *end = job->entries + job->entry_count;
    for (entry *item = job->entries; item < end; item++) {
        ok = ok && (!item->goes || disk_remove(item->path, &item->freed_bytes, job->error));
        item->goes &= ok;
    }
    for (entry *item = job->entries; item < end; item++)
        ok &= !item->goes || content_delete(job, item);
    return ok;
}

/* ---- Tidying ---- */

static bool delete_visited(const char *path, const struct stat *status, void *context)
{
    (void)status;
    return remove(path) == 0 || disk_fail(path, context);
}

static bool is_record(const char *path, const struct stat *status, void *context)
{
    static const char *const patterns[] = {"/refs/*", "/trees/*.json", "/.no_exist/*"};
    const removal *job = context;
    bool known = S_ISDIR(status->st_mode);
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        known |= fnmatch(patterns[i], path + strlen(job->repo.folder), 0) == 0;
    return known;
}

/* A download needs the folders that it has made, even while they are empty. */
static bool tidy(removal *job)
{
    size_t left = job->entry_count - marked_count(job);
    if (left > 0)
        buffer_printf(&job->report->details, "  %zu other file%s in %s\n", left,
                      left == 1 ? " stays" : "s stay", job->repo.folder);
    if (job->is_busy)
        return true;
    for (const entry *item = job->entries; item < job->entries + job->entry_count; item++) {
        char folder[PATH_MAX];
        snprintf(folder, sizeof folder, "%s", item->path);
        char *file = folder + strlen(folder) - strlen(item->file);
        for (char *slash; item->goes && (slash = strrchr(file, '/'));) {
            *slash = '\0';
            rmdir(folder);
        }
    }
    return !disk_walk(job->repo.folder, is_record, job, NULL) ||
           disk_walk(job->repo.folder, delete_visited, job->error, job->error);
}

bool removal_run(const char *text, bool all_revisions, removal_report *report, baton_error *error)
{
    hub_name parts;
    if (!hub_name_parse(text, &parts))
        return error_set(error, BATON_ERROR_INVALID,
                         "%s: is not of the form " HUB_NAME_FORM "; 'baton list' shows the names",
                         text);
    char name[sizeof parts.repository + sizeof parts.quant];
    snprintf(name, sizeof name, "%s%s%s", parts.repository, parts.quant[0] ? ":" : "", parts.quant);
    removal job = {
        .named = parts.revision[0] ? parts.revision : NULL, .report = report, .error = error};
    hub_settings settings;
    local_model chosen = {0};
    bool ok = hub_settings_read(&settings, &job.memory, error) &&
              cache_files_locate(&job.repo, parts.repository, &settings, &job.memory, error) &&
              survey(&job) && choose(&job, name, all_revisions, &chosen);
    for (size_t i = 0; ok && i < (all_revisions ? job.revision_count : 1); i++)
        ok = mark_model(&job, &job.revisions[i], chosen.file[0] ? chosen.file : NULL);
    ok = ok && marked_delete(&job) && tidy(&job);
    for (size_t i = 0; i < job.revision_count; i++)
        listing_free(&job.revisions[i]);
    free(job.revisions);
    free(job.entries);
    arena_free(&job.memory);
    return ok;
}
