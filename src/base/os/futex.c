#include "base/os/futex.h"

#include <limits.h>
#include <unistd.h>

#include "base/os/wait.h"

#ifdef __linux__
#include <linux/futex.h>
#include <sys/syscall.h>

void futex_wait(atomic_uint *word, unsigned expected, double longest_ms)
{
    int64_t ns = (int64_t)(longest_ms * 1e6);
    syscall(SYS_futex, word, FUTEX_WAIT, expected,
            &(struct timespec){ns / SECOND_NS, ns % SECOND_NS}, NULL, 0);
}

void futex_wake_all(atomic_uint *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}
#else
void futex_wait(atomic_uint *word, unsigned expected, double longest_ms)
{
    if (*word == expected)
        descriptors_wait(NULL, 0, longest_ms < 1 ? longest_ms : 1);
}

void futex_wake_all(atomic_uint *word)
{
    (void)word;
}
#endif
