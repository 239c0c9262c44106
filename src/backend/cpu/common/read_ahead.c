#include "backend/cpu/common/read_ahead.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "compute/op.h"
#include "compute/parts/weight_file.h"

/* Room to evict one layer's matrices, and to request those of two. */
#define QUEUE_HINTS (9 * MAX_EXPERTS)

typedef struct {
    read_hint hint;
    const weight *source;
} queued_hint;

/* The counts only rise, and index `queue` as a ring. */
struct read_ahead {
    pthread_t thread;
    uint64_t posted; /* The poster's own. */
    _Atomic uint64_t done;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    uint64_t flushed; /* These two change under the lock. */
    bool closing;
    queued_hint queue[QUEUE_HINTS];
};

static bool hint_await(read_ahead *reader)
{
    pthread_mutex_lock(&reader->lock);
    while (!reader->closing && reader->done == reader->flushed)
        pthread_cond_wait(&reader->changed, &reader->lock);
    bool is_open = !reader->closing;
    pthread_mutex_unlock(&reader->lock);
    return is_open;
}

static void *hints_run(void *argument)
{
    for (read_ahead *reader = argument; hint_await(reader); reader->done++) {
        queued_hint next = reader->queue[reader->done % QUEUE_HINTS];
        if (next.hint == HINT_REQUEST)
            weight_request(next.source);
        else
            weight_evict(next.source);
    }
    return NULL;
}

static void reader_free(read_ahead *reader)
{
    pthread_cond_destroy(&reader->changed);
    pthread_mutex_destroy(&reader->lock);
    free(reader);
}

read_ahead *read_ahead_open(baton_error *error)
{
    read_ahead *reader = calloc(1, sizeof *reader);
    if (!reader) {
        error_no_memory(error);
        return NULL;
    }
    pthread_mutex_init(&reader->lock, NULL);
    pthread_cond_init(&reader->changed, NULL);
    if (pthread_create(&reader->thread, NULL, hints_run, reader) == 0)
        return reader;
    reader_free(reader);
    error_set(error, BATON_ERROR_MEMORY, "cannot start the thread that reads experts ahead");
    return NULL;
}

void read_ahead_close(read_ahead *reader)
{
    if (!reader)
        return;
    pthread_mutex_lock(&reader->lock);
    reader->closing = true;
    pthread_cond_signal(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
    pthread_join(reader->thread, NULL);
    reader_free(reader);
}

void read_ahead_post(read_ahead *reader, read_hint hint, const weight *source)
{
    if (reader->posted - reader->done < QUEUE_HINTS)
        reader->queue[reader->posted++ % QUEUE_HINTS] = (queued_hint){hint, source};
}

void read_ahead_flush(read_ahead *reader)
{
    if (reader->flushed == reader->posted)
        return;
    pthread_mutex_lock(&reader->lock);
    reader->flushed = reader->posted;
    pthread_cond_signal(&reader->changed);
    pthread_mutex_unlock(&reader->lock);
}
