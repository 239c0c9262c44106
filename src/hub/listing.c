#include "hub/listing.h"

#include <dirent.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/file.h"
#include "base/numeric.h"
#include "hub/disk.h"

enum {
    MOST_PAGES = 1000,
    DEEPEST_FOLDER = 4,
    TREE_FORMAT = 1,
};

static bool is_hex(const char *text, size_t digits)
{
    return text && strspn(text, "0123456789abcdef") == digits && text[digits] == '\0';
}

bool listing_is_safe_path(const char *path)
{
    for (const char *at = path; *at; at++) {
        if ((unsigned char)*at < ' ' || *at == 0x7F)
            return false;
    }
    for (const char *part = path;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") == length)
            return false;
        part += length;
        if (!*part)
            return true;
    }
}

static bool is_valid_entry(const char *path, const json_object *entry)
{
    const json_object *size = json_member(entry, "size");
    return path && listing_is_safe_path(path) && json_object_is_type(size, json_type_int) &&
           json_object_get_int64(size) >= 0;
}

/* Takes over `value`. */
static bool put(json_object *object, const char *key, json_object *value)
{
    if (object && value && json_object_object_add(object, key, value) == 0)
        return true;
    json_object_put(value);
    return false;
}

bool listing_find(const hub_listing *listing, const char *path, hub_file *file)
{
    struct lh_entry *found = lh_table_lookup_entry(json_object_get_object(listing->files), path);
    if (!found || !file)
        return found;
    const json_object *entry = lh_entry_v(found);
    /* A large file's blob_id is that of the pointer which stands for it in git. */
    bool large = json_member(entry, "lfs_sha256");
    const char *hash = json_member_string(entry, large ? "lfs_sha256" : "blob_id");
    *file = (hub_file){lh_entry_k(found), json_object_get_uint64(json_member(entry, "size")),
                       is_hex(hash, large ? SHA256_DIGITS : SHA1_DIGITS) ? hash : NULL};
    return true;
}

void listing_free(hub_listing *listing)
{
    json_object_put(listing->files);
    *listing = (hub_listing){0};
}

/* ---- From the Hub ---- */

static bool add_item(hub_listing *listing, const json_object *item, baton_error *error)
{
    const char *type = json_member_string(item, "type"), *path = json_member_string(item, "path");
    if (!type || strcmp(type, "file") != 0)
        return true;
    if (!is_valid_entry(path, item))
        return error_set(error, BATON_ERROR_IO, "the Hub lists a file with a bad path or size: %s",
                         path ? path : "");
    const json_object *large = json_member(item, "lfs");
    const struct {
        const char *key;
        json_object *value;
    } members[] = {
        {"size", json_member(item, "size")},        {"blob_id", json_member(item, "oid")},
        {"lfs_sha256", json_member(large, "oid")},  {"lfs_size", json_member(large, "size")},
        {"xet_hash", json_member(item, "xetHash")},
    };
    json_object *entry = json_object_new_object();
    bool ok = put(listing->files, path, entry);
    for (size_t i = 0; ok && i < COUNT_OF(members); i++)
        ok = !members[i].value || put(entry, members[i].key, json_object_get(members[i].value));
    return ok || error_no_memory(error);
}

/* Leaves the next page's URL in `url`. */
static json_object *get_json(hub_client *client, buffer *url, json_type type, baton_error *error)
{
    buffer text = {0};
    json_object *value = NULL;
    if (hub_get_page(client, url, &text, error) &&
        (!json_parse(buffer_string(&text), text.length, &value, error) ||
         !json_object_is_type(value, type))) {
        error_set(error, BATON_ERROR_IO,
                  "the reply is not the Hub's JSON; check HF_ENDPOINT and "
                  "any proxy");
        json_object_put(value);
        value = NULL;
    }
    buffer_free(&text);
    return value;
}

static bool fetch_commit(hub_listing *listing, hub_client *client, buffer *url, baton_error *error)
{
    json_object *info = get_json(client, url, json_type_object, error);
    if (!info)
        return false;
    const char *commit = json_member_string(info, "sha");
    bool ok = is_hex(commit, SHA1_DIGITS);
    if (ok)
        memcpy(listing->commit, commit, sizeof listing->commit);
    json_object_put(info);
    return ok || error_set(error, BATON_ERROR_IO, "the Hub gave no valid commit id");
}

static bool fetch_pages(hub_listing *listing, hub_client *client, buffer *url, baton_error *error)
{
    bool ok = true;
    for (int pages = 0; ok && url->length > 0; pages++) {
        if (pages == MOST_PAGES)
            return error_set(error, BATON_ERROR_IO, "the Hub's list of files does not end");
        json_object *page = get_json(client, url, json_type_array, error);
        ok = page;
        for (size_t i = 0; ok && i < json_object_array_length(page); i++)
            ok = add_item(listing, json_object_array_get_idx(page, i), error);
        json_object_put(page);
    }
    return ok;
}

bool listing_fetch(hub_listing *listing, hub_client *client, const char *endpoint, const char *name,
                   const char *revision, baton_error *error)
{
    buffer url = {0};
    buffer_printf(&url, "%s/api/models/%s/revision/", endpoint, name);
    hub_append_escaped(&url, revision ? revision : "main", "");
    bool ok = listing->commit[0] || fetch_commit(listing, client, &url, error);
    buffer_truncate(&url, 0);
    buffer_printf(&url, "%s/api/models/%s/tree/%s?recursive=true", endpoint, name, listing->commit);
    listing->files = json_object_new_object();
    ok = ok && ((listing->files && !url.failed) || error_no_memory(error)) &&
         fetch_pages(listing, client, &url, error);
    buffer_free(&url);
    return ok;
}

/* ---- In the cache ---- */

static bool label_locate(char path[PATH_MAX], const char *folder, const char *revision,
                         baton_error *error)
{
    return path_format(path, error, "%s/refs/%s", folder, revision ? revision : "main");
}

static bool load_commit(hub_listing *listing, const char *folder, const char *revision)
{
    char path[PATH_MAX];
    buffer text = {0};
    if (is_hex(revision, SHA1_DIGITS))
        buffer_append_string(&text, revision);
    else if (label_locate(path, folder, revision, NULL) && file_read(path, &text, NULL))
        buffer_truncate(&text, strcspn(buffer_string(&text), " \r\n"));
    bool ok = is_hex(buffer_string(&text), SHA1_DIGITS);
    if (ok)
        memcpy(listing->commit, buffer_string(&text), sizeof listing->commit);
    buffer_free(&text);
    return ok;
}

static bool load_tree(hub_listing *listing, const char *folder)
{
    char path[PATH_MAX];
    if (!path_format(path, NULL, "%s/trees/%s.json", folder, listing->commit))
        return false;
    json_object *tree = json_read_object(path, NULL), *files = json_member(tree, "files");
    bool ok = json_object_get_int(json_member(tree, "format_version")) == TREE_FORMAT &&
              json_object_is_type(files, json_type_object);
    if (ok) {
        json_object_iter item;
        json_object_object_foreachC(files, item)
        {
            ok = ok && is_valid_entry(item.key, item.val);
        }
    }
    listing->files = ok ? json_object_get(files) : NULL;
    json_object_put(tree);
    return ok;
}

/* Adds the files under `folder`, less the first `root_length` bytes of their paths. */
static bool add_folder(hub_listing *listing, const char *folder, size_t root_length, int depth)
{
    DIR *entries = opendir(folder);
    if (!entries)
        return false;
    bool ok = true;
    for (const struct dirent *item; ok && (item = readdir(entries));) {
        char path[PATH_MAX];
        struct stat status;
        if (!listing_is_safe_path(item->d_name) ||
            !path_format(path, NULL, "%s/%s", folder, item->d_name) || stat(path, &status) != 0)
            continue;
        if (S_ISDIR(status.st_mode)) {
            ok = depth == DEEPEST_FOLDER || add_folder(listing, path, root_length, depth + 1);
        } else {
            json_object *entry = json_object_new_object();
            ok = put(listing->files, path + root_length, entry) &&
                 put(entry, "size", json_object_new_int64(status.st_size));
        }
    }
    closedir(entries);
    return ok;
}

static bool load_snapshot(hub_listing *listing, const char *folder)
{
    char path[PATH_MAX];
    listing->files = json_object_new_object();
    listing->is_partial = true;
    return listing->files && path_format(path, NULL, "%s/snapshots/%s", folder, listing->commit) &&
           add_folder(listing, path, strlen(path) + 1, 0);
}

/* huggingface_hub leaves a mark for each file that it has asked for in vain. */
bool listing_may_lack(const hub_listing *listing, const char *folder, const char *path)
{
    char mark[PATH_MAX];
    return listing->is_partial && !listing_find(listing, path, NULL) &&
           !(path_format(mark, NULL, "%s/.no_exist/%s/%s", folder, listing->commit, path) &&
             file_exists(mark));
}

bool listing_load(hub_listing *listing, const char *folder, const char *revision)
{
    return load_commit(listing, folder, revision) &&
           (load_tree(listing, folder) || load_snapshot(listing, folder));
}

bool listing_save(const hub_listing *listing, const char *folder, baton_error *error)
{
    const char *files = json_object_to_json_string(listing->files);
    buffer tree = {0};
    buffer_printf(&tree, "{\"format_version\": %d, \"files\": %s}", TREE_FORMAT,
                  files ? files : "");
    char path[PATH_MAX];
    bool ok = ((files && !tree.failed) || error_no_memory(error)) &&
              path_format(path, error, "%s/trees/%s.json", folder, listing->commit) &&
              disk_write(path, tree.bytes, error);
    buffer_free(&tree);
    return ok;
}

bool listing_label(const hub_listing *listing, const char *folder, const char *revision,
                   baton_error *error)
{
    char path[PATH_MAX];
    return label_locate(path, folder, revision, error) && disk_write(path, listing->commit, error);
}
