#include "hub/cache_models.h"

#include <dirent.h>
#include <fnmatch.h>
#include <stdio.h>
#include <string.h>

#include "base/file.h"
#include "base/numeric.h"
#include "hub/disk.h"
#include "hub/model_files.h"
#include "hub/name.h"
#include "hub/quants.h"
#include "model/model.h"

#define FOLDER_PREFIX "models--"

/* Sums what there is of the model's weights, and says whether there is any. */
static bool measure(local_model *item, const cached_repo *store, const hub_listing *listing,
                    const char *snapshot)
{
    weight_files weights = weight_files_open(snapshot, item->file[0] ? item->file : NULL);
    bool any = false;
    json_object_iter entry;
    json_object_object_foreachC(listing->files, entry)
    {
        hub_file file;
        cache_file_paths at;
        struct stat status;
        if (!weight_files_include(&weights, entry.key) || strcmp(entry.key, INDEX_FILE) == 0 ||
            !listing_find(listing, entry.key, &file) ||
            !cache_files_find(store, &file, &at, NULL) ||
            (stat(at.link, &status) != 0 && stat(at.partial, &status) != 0))
            continue;
        any = true;
        item->bytes += (uint64_t)status.st_size;
        item->modified_at = MAX(item->modified_at, status.st_mtime);
    }
    item->incomplete = !weight_files_are_in(&weights, snapshot);
    weight_files_close(&weights);
    return any;
}

static bool add_gguf(const cached_repo *store, const hub_listing *listing, const char *snapshot,
                     const char *file, local_models *models, baton_error *error)
{
    local_model item = {.store = "Hugging Face"};
    if (snprintf(item.file, sizeof item.file, "%s", file) >= (int)sizeof item.file ||
        !measure(&item, store, listing, snapshot))
        return true;
    buffer quant = {0};
    quants_name(listing, file, &quant);
    snprintf(item.name, sizeof item.name, "%s:%s", store->name, buffer_string(&quant));
    buffer_free(&quant);
    return local_models_add(models, &item, error);
}

bool cache_models_list_revision(cached_repo store, const hub_listing *listing, local_models *models,
                                baton_error *error)
{
    char snapshot[PATH_MAX];
    store.commit = listing->commit;
    if (!cache_files_path(&store, "", snapshot, error))
        return false;
    json_object_iter file;
    json_object_object_foreachC(listing->files, file)
    {
        if (quants_is_model(file.key) &&
            !add_gguf(&store, listing, snapshot, file.key, models, error))
            return false;
    }
    local_model tensors = {.store = "Hugging Face"};
    if (!measure(&tensors, &store, listing, snapshot))
        return true;
    snprintf(tensors.name, sizeof tensors.name, "%s%s", store.name,
             quants_choose(listing, NULL) ? ":auto" : "");
    tensors.unsupported = !model_check_folder(snapshot, &(baton_error){0});
    return local_models_add(models, &tensors, error);
}

typedef struct {
    const cached_repo *store;
    const char *main_commit;
    size_t labels_length; /* Of the path of their folder, with its slash. */
    local_models *models;
    baton_error *error;
} label_walk;

/* What the main branch has too is listed as that. */
static bool list_label(const char *path, const struct stat *status, void *context)
{
    const label_walk *walk = context;
    if (!S_ISREG(status->st_mode) || strlen(path) < walk->labels_length)
        return true;
    const char *revision = path + walk->labels_length;
    local_models *models = walk->models;
    size_t first = models->count;
    hub_listing listing = {0};
    bool ok = !hub_name_set_revision(&(hub_name){0}, revision, strlen(revision)) ||
              !listing_load(&listing, walk->store->folder, revision) ||
              strcmp(listing.commit, walk->main_commit) == 0 ||
              cache_models_list_revision(*walk->store, &listing, models, walk->error);
    for (size_t i = first; i < models->count; i++) {
        local_model *item = &models->items[i];
        size_t length = strlen(item->name);
        snprintf(item->name + length, sizeof item->name - length, "@%s", revision);
    }
    listing_free(&listing);
    return ok;
}

/* `entry` is a name in the cache's folder, which may be no repository of models. */
static bool list_entry(const hub_settings *settings, const char *entry, arena *memory,
                       local_models *models, baton_error *error)
{
    if (fnmatch(FOLDER_PREFIX "?*--?*", entry, 0) != 0)
        return true;
    const char *owner = entry + strlen(FOLDER_PREFIX), *dashes = strstr(owner, "--");
    const char *name = arena_printf(memory, "%.*s/%s", (int)(dashes - owner), owner, dashes + 2);
    cached_repo store;
    hub_listing listing = {0};
    bool ok = (name || error_no_memory(error)) &&
              cache_files_locate(&store, name, settings, memory, error) &&
              (!listing_load(&listing, store.folder, NULL) ||
               cache_models_list_revision(store, &listing, models, error));
    char labels[PATH_MAX];
    ok = ok && path_format(labels, error, "%s/refs", store.folder) &&
         disk_walk(labels, list_label,
                   &(label_walk){&store, listing.commit, strlen(labels) + 1, models, error}, error);
    listing_free(&listing);
    return ok;
}

bool cache_models_list(local_models *models, baton_error *error)
{
    arena memory = {0};
    hub_settings settings;
    bool ok = hub_settings_read(&settings, &memory, error);
    DIR *entries = ok ? opendir(settings.cache) : NULL;
    for (const struct dirent *entry; ok && entries && (entry = readdir(entries));)
        ok = list_entry(&settings, entry->d_name, &memory, models, error);
    if (entries)
        closedir(entries);
    arena_free(&memory);
    return ok;
}
