/* An input chooses a model with its first byte, and then edits the files that the model's engine
 * has left in the disk cache. A new engine then runs the prompt that they hold.
 *
 * Its reply must be the same, unless a file has been forged by one who has its key: edited before
 * it was encrypted. Then any bytes at all reach the backend, which must survive them. */
#include <dirent.h>
#include <sched.h>
#include <stdio.h>

#include "base/file.h"
#include "engine/engine.h"
#include "fuzz/support/running.h"
#include "support/saved_pages.h"

#define PROMPT_TOKENS (2 * PAGE_TOKENS + 2)
#define MOST_FILES 16

typedef struct {
    const char *name;
    greedy_reply expected;
    digest scope;
    path_text names[MOST_FILES];
    buffer files[MOST_FILES];
    disk_entry entries[MOST_FILES]; /* Of the pages, with their bytes. */
    size_t count;
} saved_cache;

typedef struct {
    uint8_t kind;
    uint8_t file;
    uint16_t place;
    uint8_t bytes[4];
} edit;

enum {
    EDIT_WRITE,
    EDIT_FILL,
    EDIT_RESIZE,
    EDIT_REPLACE,
    EDIT_FORGE,
    EDIT_KINDS,
};

static saved_cache caches[] = {
    {.name = "plain-model"}, {.name = "window-model"}, {.name = "recurrent-model"}};

static baton_token prompt[PROMPT_TOKENS];

static greedy_reply run(saved_cache *cache, baton_engine_status *status)
{
    path_text model = data_path(cache->name), folder = scratch_path("");
    baton_options options = small_options(model.text);
    options.key_type = BATON_KV_Q8_0;
    options.disk_cache_path = folder.text;
    options.disk_cache_min_tokens = 1;
    baton_engine *engine;
    require(baton_open(&options, &engine, NULL) == BATON_OK && baton_get_info(engine)->disk_cache);
    for (baton_get_status(engine, status); !status->disk_ready; baton_get_status(engine, status))
        sched_yield();
    greedy_reply reply = {0};
    baton_request *request = greedy_start(engine, prompt, PROMPT_TOKENS, 2);
    cache->scope = request->first_job->spec.scope;
    greedy_read(request, -1, &reply);
    baton_get_status(engine, status);
    baton_close(engine);
    return reply;
}

static int is_entry(const struct dirent *item)
{
    return item->d_name[0] != '.';
}

static disk_entry entry_find(const saved_cache *cache, const char *name)
{
    digest model = saved_model_identity(scratch_path("").text);
    page_label label = label_root();
    for (size_t at = 0;; at += PAGE_TOKENS) {
        require(at + PAGE_TOKENS <= PROMPT_TOKENS);
        label_advance(&label, cache->scope, prompt + at);
        for (pool_kind pool = 0; pool < POOL_COUNT; pool++) {
            disk_entry entry = disk_entry_of(model, &label, pool);
            if (strstr(name, disk_entry_name(&entry).text))
                return entry;
        }
    }
}

static disk_store store_open(void)
{
    disk_store store;
    require(disk_store_open(&store, scratch_path("").text, UINT32_MAX, NULL));
    return store;
}

static disk_entry entry_read(const saved_cache *cache, size_t file)
{
    disk_entry entry = entry_find(cache, cache->names[file].text);
    disk_store store = store_open();
    entry.size = cache->files[file].length - SAVED_HEADER_BYTES;
    entry.bytes = malloc(entry.size);
    require(entry.bytes && disk_store_read(&store, &entry) == DISK_DONE);
    disk_store_close(&store);
    return entry;
}

/* The smallest goes first. It is the model's fingerprint, whose name differs between checkouts. */
static void cache_save(saved_cache *cache)
{
    baton_engine_status status;
    cache->expected = run(cache, &status);
    struct dirent **items;
    int count = scandir(scratch_path("kv").text, &items, is_entry, alphasort);
    require(count > 2 && count <= MOST_FILES);
    cache->count = 1;
    for (int i = 0; i < count; i++) {
        path_text name;
        buffer file = {0};
        snprintf(name.text, sizeof name.text, "kv/%s", items[i]->d_name);
        require(file_read(scratch_path(name.text).text, &file, NULL));
        size_t at = file.length < 2 * SAVED_HEADER_BYTES ? 0 : cache->count++;
        cache->names[at] = name;
        cache->files[at] = file;
        free(items[i]);
    }
    free(items);
    require(cache->count == (size_t)count);
    for (size_t i = 1; i < cache->count; i++)
        cache->entries[i] = entry_read(cache, i);
    run(cache, &status);
    require(status.disk_pages_restored > 0);
    scratch_empty();
}

void target_open(void)
{
    for (size_t i = 0; i < PROMPT_TOKENS; i++)
        prompt[i] = (baton_token)(i * 7 % 251);
    for (size_t i = 0; i < COUNT_OF(caches); i++)
        cache_save(&caches[i]);
}

static void edit_apply(const saved_cache *cache, edit change, buffer *file)
{
    size_t place = change.place % (file->length + 1);
    uint8_t kind = change.kind % EDIT_KINDS;
    if (kind == EDIT_WRITE || kind == EDIT_FILL) {
        size_t end = kind == EDIT_FILL ? file->length : MIN(file->length, place + 4);
        for (size_t at = place; at < end; at++)
            file->bytes[at] = (char)change.bytes[(at - place) % 4];
    } else if (kind == EDIT_RESIZE) {
        buffer_truncate(file, change.bytes[0] % 2 ? place : file->length);
        buffer_append(file, change.bytes, change.bytes[1] % 4);
    } else if (kind == EDIT_REPLACE) {
        const buffer *other = &cache->files[change.bytes[0] % cache->count];
        buffer_truncate(file, 0);
        buffer_append(file, other->bytes, other->length);
    }
}

/* Applies the input's edits of one file. True if one of them asks for it to be forged. */
static bool edits_apply(const saved_cache *cache, size_t number, const char *bytes, size_t length,
                        buffer *file)
{
    bool forged = false;
    for (size_t at = 1; at + sizeof(edit) <= length; at += sizeof(edit)) {
        edit change;
        memcpy(&change, bytes + at, sizeof change);
        if (change.file % cache->count != number)
            continue;
        edit_apply(cache, change, file);
        forged |= change.kind % EDIT_KINDS == EDIT_FORGE;
    }
    return forged;
}

static void entry_forge(const saved_cache *cache, size_t number, const char *bytes, size_t length)
{
    disk_entry entry = cache->entries[number];
    disk_store store = store_open();
    buffer page = {0};
    buffer_append(&page, entry.bytes, entry.size);
    edits_apply(cache, number, bytes, length, &page);
    entry.bytes = page.bytes;
    entry.size = page.length;
    require(disk_store_write(&store, &entry, NULL));
    disk_store_close(&store);
    buffer_free(&page);
}

void target_run(const char *bytes, size_t length)
{
    if (length == 0)
        return;
    saved_cache *cache = &caches[(uint8_t)bytes[0] % COUNT_OF(caches)];
    bool forged = false;
    for (size_t i = 0; i < cache->count; i++) {
        buffer file = {0};
        buffer_append(&file, cache->files[i].bytes, cache->files[i].length);
        bool forges = edits_apply(cache, i, bytes, length, &file) && i > 0;
        require(scratch_write(cache->names[i].text, file.bytes, file.length, 0));
        buffer_free(&file);
        if (forges)
            entry_forge(cache, i, bytes, length);
        forged |= forges;
    }
    baton_engine_status status;
    greedy_reply reply = run(cache, &status);
    require(forged || memcmp(&reply, &cache->expected, sizeof reply) == 0);
}
