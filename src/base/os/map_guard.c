#include "base/os/map_guard.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/mman.h>

/* The handler can take no lock, so guards are reused and never freed. */
struct map_guard {
    map_guard *next;
    atomic_bool taken;
    atomic_bool tripped;
    _Atomic(const void *) bytes; /* NULL unless `size` goes with it. */
    atomic_size_t size;
    atomic_int descriptor;
};

static _Atomic(map_guard *) guards;
static struct sigaction displaced;

static map_guard *guard_take(void)
{
    for (map_guard *guard = guards; guard; guard = guard->next) {
        if (!atomic_exchange(&guard->taken, true))
            return guard;
    }
    map_guard *guard = calloc(1, sizeof *guard);
    if (!guard)
        return NULL;
    guard->taken = true;
    guard->next = guards;
    while (!atomic_compare_exchange_weak(&guards, &guard->next, guard))
        continue;
    return guard;
}

map_guard *map_guard_add(const void *bytes, size_t size, int descriptor)
{
    map_guard *guard = guard_take();
    if (guard) {
        guard->tripped = false;
        guard->size = size;
        guard->descriptor = descriptor;
        guard->bytes = bytes;
    }
    return guard;
}

void map_guard_remove(map_guard *guard)
{
    guard->bytes = NULL;
    guard->taken = false;
}

bool map_guard_tripped(const map_guard *guard)
{
    return guard->tripped;
}

static map_guard *guard_find(uintptr_t address)
{
    for (map_guard *guard = guards; guard; guard = guard->next) {
        const void *bytes = guard->bytes;
        size_t size = guard->size;
        if (bytes && address - (uintptr_t)bytes < size && guard->bytes == bytes)
            return guard;
    }
    return NULL;
}

int map_guard_locate(const void *address, size_t *offset)
{
    const map_guard *guard = guard_find((uintptr_t)address);
    *offset = guard ? (uintptr_t)address - (uintptr_t)(const void *)guard->bytes : 0;
    return guard ? guard->descriptor : -1;
}

/* The flag goes up first, so whoever reads a zero and then asks will see it. */
static bool fault_absorb(uintptr_t address)
{
    map_guard *guard = guard_find(address);
    if (!guard)
        return false;
    guard->tripped = true;
    const void *bytes = guard->bytes;
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED;
    return mmap((void *)bytes, guard->size, PROT_READ, flags, -1, 0) != MAP_FAILED;
}

/* On return the faulting instruction runs again. A signal that a process sent does not recur. */
static void on_bus_error(int number, siginfo_t *details, void *context)
{
    (void)context;
    int saved = errno;
    bool was_sent = details->si_code <= 0;
    if (was_sent || !fault_absorb((uintptr_t)details->si_addr))
        sigaction(number, &displaced, NULL);
    if (was_sent)
        raise(number);
    errno = saved;
}

static void handler_install(void)
{
    struct sigaction action = {.sa_sigaction = on_bus_error, .sa_flags = SA_SIGINFO | SA_ONSTACK};
    sigemptyset(&action.sa_mask);
    sigaction(SIGBUS, &action, &displaced);
}

void map_guard_install(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, handler_install);
}
