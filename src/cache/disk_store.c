#include "cache/disk_store.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numeric.h"
#include "base/os/entropy.h"

typedef struct {
    struct file_facts {
        char magic[8];
        uint32_t version;
        uint32_t size;
        digest model;
    } facts;
    cipher_seal seal;
} file_header;

disk_entry disk_entry_of(digest model, const page_label *label, pool_kind pool)
{
    uint32_t number = pool;
    digest secret = digest_extend(label->prefix, &model, sizeof model);
    /* Each page is older than the one before it, so that a prefix is trimmed from its end. */
    return (disk_entry){digest_extend(secret, &number, sizeof number), model,
                        .used_ns = label->used_ns - (int64_t)label->index * DATE_STEP_NS};
}

static digest secret_derive(const disk_entry *entry, const char *purpose)
{
    return digest_extend(entry->secret, purpose, strlen(purpose));
}

file_name disk_entry_name(const disk_entry *entry)
{
    return file_name_of(secret_derive(entry, "name"), ENTRY_SUFFIX);
}

static struct file_facts facts_of(const disk_entry *entry)
{
    return (struct file_facts){"batonkv", DISK_FORMAT_VERSION, entry->size, entry->model};
}

static cipher_message message_of(const disk_entry *entry, const struct file_facts *facts)
{
    return (cipher_message){secret_derive(entry, "key"), facts, sizeof *facts, entry->bytes,
                            entry->size};
}

static bool fail(baton_error *error)
{
    return error_set(error, BATON_ERROR_IO, "%s", strerror(errno));
}

bool disk_store_open(disk_store *store, const char *path, uint64_t limit_bytes, baton_error *error)
{
    *store = (disk_store){0};
    if (!disk_folder_open(&store->folder, path, limit_bytes, error))
        return false;
    store->crypt = cipher_open(error);
    return store->crypt && (entropy_fill(&store->draft, sizeof store->draft) || fail(error));
}

void disk_store_close(disk_store *store)
{
    cipher_close(store->crypt);
    disk_folder_close(&store->folder);
}

/* ---- Reading ---- */

/* Nothing in the file is interpreted: its size and facts must be those that we would write. */
static bool entry_load(disk_store *store, int file, const disk_entry *entry)
{
    struct stat status;
    file_header found;
    struct file_facts facts = facts_of(entry);
    cipher_message message = message_of(entry, &facts);
    return fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
           (uint64_t)status.st_size == sizeof found + entry->size &&
           file_read_at(file, &found, sizeof found, 0) &&
           memcmp(&found.facts, &facts, sizeof facts) == 0 &&
           file_read_at(file, entry->bytes, entry->size, sizeof found) &&
           cipher_decrypt(store->crypt, &message, found.seal);
}

static disk_outcome entry_read(disk_store *store, const disk_entry *entry)
{
    int file = openat(store->folder.descriptor, disk_entry_name(entry).text,
                      O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0)
        return errno == ENOENT ? DISK_ABSENT : DISK_REJECTED;
    bool whole = entry_load(store, file, entry);
    close(file);
    return whole ? DISK_DONE : DISK_REJECTED;
}

/* What is absent may be in a new folder that a neighbour has made. */
disk_outcome disk_store_read(disk_store *store, const disk_entry *entry)
{
    disk_outcome outcome = entry_read(store, entry);
    bool again = outcome == DISK_ABSENT && disk_folder_follow(&store->folder, false, NULL);
    return again ? entry_read(store, entry) : outcome;
}

/* ---- Writing ---- */

bool disk_store_touch(disk_store *store, const disk_entry *entry)
{
    return disk_folder_follow(&store->folder, false, NULL) &&
           disk_file_date(store->folder.descriptor, disk_entry_name(entry), entry->used_ns);
}

bool disk_store_write(disk_store *store, const disk_entry *entry, baton_error *error)
{
    file_header header = {.facts = facts_of(entry)};
    if (!disk_folder_follow(&store->folder, true, error) ||
        !disk_folder_reserve(&store->folder, sizeof header + entry->size, error))
        return false;
    cipher_message message = message_of(entry, &header.facts);
    if (!cipher_encrypt(store->crypt, &message, &header.seal))
        return error_set(error, BATON_ERROR_INTERNAL, "libcrypto could not encrypt a page");

    int folder = store->folder.descriptor;
    file_name draft = file_name_of(store->draft, DRAFT_SUFFIX), name = disk_entry_name(entry);
    int file =
        openat(folder, draft.text, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    if (file < 0)
        return fail(error);
    bool ok = file_write_all(file, &header, sizeof header) &&
              file_write_all(file, entry->bytes, entry->size);
    ok = close(file) == 0 && ok && renameat(folder, draft.text, folder, name.text) == 0;
    if (ok) {
        disk_file_date(folder, name, entry->used_ns);
    } else {
        fail(error);
        unlinkat(folder, draft.text, 0);
    }
    return ok;
}
