/* Two threads race on a vector as wide as the kernels' are. ThreadSanitizer must report it. */
#include <pthread.h>
#include <stdatomic.h>

typedef float vector __attribute__((vector_size(32)));

static volatile vector shared;
static atomic_bool written;

static void *write_first(void *unused)
{
    shared = (vector){1};
    atomic_store_explicit(&written, 1, memory_order_relaxed);
    return unused;
}

int main(void)
{
    pthread_t thread;
    if (pthread_create(&thread, NULL, write_first, NULL) != 0)
        return 1;
    /* Relaxed, so it keeps the writes apart in time without ordering them. */
    while (!atomic_load_explicit(&written, memory_order_relaxed))
        continue;
    shared = (vector){2};
    return pthread_join(thread, NULL);
}
