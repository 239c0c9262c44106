/* Preloaded, it fails every pread that covers the offset BAD_OFFSET, for as long as there is a file
 * at BAD_WHILE. */
#undef _FILE_OFFSET_BITS
#undef _FORTIFY_SOURCE
#include <errno.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/types.h>
#include <sys/uio.h>
#include <unistd.h>

static ssize_t read_unless_bad(int descriptor, void *bytes, size_t size, int64_t offset)
{
    const char *bad = getenv("BAD_OFFSET");
    const char *flag = getenv("BAD_WHILE");
    if (bad && flag && strtoull(bad, NULL, 10) - (uint64_t)offset < size &&
        access(flag, F_OK) == 0) {
        errno = EIO;
        return -1;
    }
    return preadv(descriptor, &(struct iovec){bytes, size}, 1, offset);
}

ssize_t pread(int fd, void *buf, size_t nbytes, off_t offset)
{
    return read_unless_bad(fd, buf, nbytes, offset);
}

#ifdef __GLIBC__
ssize_t pread64(int fd, void *buf, size_t nbytes, off64_t offset)
{
    return read_unless_bad(fd, buf, nbytes, offset);
}
#endif
