#include "base/os/pages.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/numeric.h"
#ifdef __GLIBC__
#include <malloc.h>
#endif

void *pages_reserve(size_t bytes)
{
    void *memory = mmap(NULL, bytes ? bytes : 1, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (memory == MAP_FAILED)
        return NULL;
    pages_allow_huge(memory, bytes, true);
    return memory;
}

void pages_allow_huge(void *memory, size_t bytes, bool allowed)
{
#ifdef MADV_HUGEPAGE
    madvise(memory, bytes, allowed ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
#else
    (void)memory, (void)bytes, (void)allowed;
#endif
}

void pages_discard(void *memory, size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t skipped = round_up((uintptr_t)memory, page) - (uintptr_t)memory;
    if (bytes >= skipped + page)
        madvise((char *)memory + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}

void pages_free(void *memory, size_t bytes)
{
    if (memory)
        munmap(memory, bytes ? bytes : 1);
}

int pages_create_shared(size_t bytes)
{
    /* It counts as a file, and passing the limit on those would kill the process. */
    struct rlimit limit;
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < bytes)
        return -1;
#ifdef MFD_CLOEXEC
    int descriptor = memfd_create("baton", MFD_CLOEXEC);
    if (descriptor < 0 || ftruncate(descriptor, (off_t)bytes) == 0)
        return descriptor;
    close(descriptor);
#endif
    return -1;
}

void *pages_map_shared(int descriptor, size_t *bytes)
{
    struct stat facts;
    if (fstat(descriptor, &facts) != 0)
        return NULL;
    *bytes = (size_t)facts.st_size;
    void *memory = mmap(NULL, *bytes, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    return memory == MAP_FAILED ? NULL : memory;
}

void pages_trim_heap(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
