#include "base/os/file_range.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numeric.h"
#include "base/os/map_guard.h"

/* Linux cuts a request short at the device's read-ahead, which is this by default. */
#define REQUEST_BYTES ((size_t)128 << 10)

bool file_range_read(file_range range, void *to)
{
    size_t offset;
    int descriptor = map_guard_locate(range.bytes, &offset);
    if (descriptor < 0) {
        memcpy(to, range.bytes, range.size);
        return true;
    }
    errno = 0;
    bool is_whole = file_read_at(descriptor, to, range.size, offset);
    if (!is_whole && (errno == 0 || errno == EINTR))
        errno = ENODATA;
    return is_whole;
}

/* False where the system cannot tell. */
static bool is_cached(int descriptor, size_t offset)
{
#ifdef RWF_NOWAIT
    char byte;
    return preadv2(descriptor, &(struct iovec){&byte, 1}, 1, (off_t)offset, RWF_NOWAIT) == 1;
#else
    (void)descriptor, (void)offset;
    return false;
#endif
}

static void piece_request(int descriptor, size_t offset, size_t size)
{
#ifdef __APPLE__
    fcntl(descriptor, F_RDADVISE, &(struct radvisory){(off_t)offset, (int)size});
#else
    posix_fadvise(descriptor, (off_t)offset, (off_t)size, POSIX_FADV_WILLNEED);
#endif
}

/* Pages that are used together leave the cache together, so one speaks for all. It is not at an
 * end, which a neighbour may have brought in. */
bool file_range_request(file_range range)
{
    size_t offset;
    int descriptor = map_guard_locate(range.bytes, &offset);
    if (descriptor < 0 || is_cached(descriptor, offset + range.size / 2))
        return false;
    for (size_t at = 0; at < range.size; at += REQUEST_BYTES)
        piece_request(descriptor, offset + at, MIN(range.size - at, REQUEST_BYTES));
    return true;
}

void file_range_await(file_range range)
{
    size_t offset;
    int descriptor = map_guard_locate(range.bytes, &offset);
    for (size_t at = 0; descriptor >= 0 && at < range.size; at += REQUEST_BYTES) {
        char byte;
        if (!file_read_at(descriptor, &byte, 1, offset + MIN(at + REQUEST_BYTES, range.size) - 1))
            return;
    }
}

void file_range_evict(file_range range)
{
#ifdef POSIX_FADV_DONTNEED
    size_t offset;
    int descriptor = map_guard_locate(range.bytes, &offset);
    if (descriptor >= 0 && range.size > 0)
        posix_fadvise(descriptor, (off_t)offset, (off_t)range.size, POSIX_FADV_DONTNEED);
#else
    (void)range;
#endif
}
