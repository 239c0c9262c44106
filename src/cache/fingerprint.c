#include "cache/fingerprint.h"

#include <poll.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "base/clock.h"
#include "base/file.h"
#include "base/numeric.h"
#include "base/os/file_map.h"

#define PIECE_BYTES (256 << 10)
#define FINE_TICK_MS 20     /* How long a file system's clock may show the same time... */
#define COARSE_TICK_MS 2000 /* ...and one that has no fractions of a second. */

static disk_entry memo_entry(const mapped_file *files, digest *content)
{
    digest secret = digest_start("model files");
    for (const mapped_file *file = files; file; file = file->next)
        secret = digest_extend(secret, &file->map.stamp, sizeof file->map.stamp);
    return (disk_entry){secret, .bytes = content, .size = sizeof *content,
                        .used_ns = clock_date_ns()};
}

bool fingerprint_recall(disk_store *store, const mapped_file *files, digest *content)
{
    disk_entry memo = memo_entry(files, content);
    return disk_store_read(store, &memo) == DISK_DONE;
}

void fingerprint_remember(disk_store *store, const mapped_file *files, digest content)
{
    disk_entry memo = memo_entry(files, &content);
    disk_store_write(store, &memo, NULL);
}

bool fingerprint_holds(const mapped_file *files)
{
    while (files && file_map_is_unchanged(&files->map))
        files = files->next;
    return !files;
}

/* A write in the same tick as the last one would leave the stamp as it is, so none may follow our
 * reading. */
static void stamp_settle(const file_stamp *stamp)
{
    int tick_ms = stamp->changed_ns % SECOND_NS ? FINE_TICK_MS : COARSE_TICK_MS;
    if (clock_date_ns() - stamp->changed_ns < tick_ms * (SECOND_NS / 1000))
        poll(NULL, 0, tick_ms);
}

/* It reads rather than using the mapping, which would count as our memory. `uncached` may be
 * -1, and may refuse a piece, such as the last. */
static bool file_hash(const file_map *map, int uncached, void *piece, const atomic_bool *stop,
                      digest *content)
{
    stamp_settle(&map->stamp);
    *content = digest_extend(*content, &map->stamp.size, sizeof map->stamp.size);
    for (size_t at = 0; at < map->size; at += PIECE_BYTES) {
        size_t size = MIN(PIECE_BYTES, map->size - at);
        if (*stop || !((uncached >= 0 && file_read_at(uncached, piece, size, at)) ||
                       file_read_at(map->descriptor, piece, size, at)))
            return false;
        XXH128_hash_t hash = XXH3_128bits(piece, size);
        *content = digest_extend(*content, &hash, sizeof hash);
    }
    return true;
}

bool fingerprint_compute(const mapped_file *files, bool spares_cache, const atomic_bool *stop,
                         digest *content)
{
    void *piece = aligned_alloc(UNCACHED_ALIGNMENT, PIECE_BYTES);
    bool ok = piece != NULL;
    *content = digest_start("model content");
    for (const mapped_file *file = files; ok && file; file = file->next) {
        int uncached = spares_cache ? file_map_open_uncached(&file->map) : -1;
        ok = file_hash(&file->map, uncached, piece, stop, content);
        if (uncached >= 0)
            close(uncached);
    }
    free(piece);
    return ok && fingerprint_holds(files);
}
