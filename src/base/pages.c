#include "base/pages.h"

#include <sys/mman.h>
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
#ifdef MADV_HUGEPAGE
    madvise(memory, bytes, MADV_HUGEPAGE);
#endif
    return memory;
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

void pages_trim_heap(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
