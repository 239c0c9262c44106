#include "base/os/file_lock.h"

#include <errno.h>
#include <sys/file.h>

bool file_lock_try(int descriptor)
{
    return flock(descriptor, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

bool file_lock_try_shared(int descriptor)
{
    return flock(descriptor, LOCK_SH | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

void file_lock_wait(int descriptor)
{
    while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR)
        continue;
}
