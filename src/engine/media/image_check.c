#include "engine/media/image_check.h"

#include "base/monitor.h"
#include "base/numeric.h"
#include "base/os/condition.h"

#define SMALLEST_CLASS (1 << 20) /* Pixels, or bytes of the file. Each further one has... */
#define CLASS_FACTOR 4           /* ...up to this many times more, and the last has the rest. */
#define MONITOR_MS 50

/* It lies on its thread's stack. */
struct check_place {
    TAILQ_ENTRY(check_place) link;
};

void image_checker_init(image_checker *self)
{
    pthread_mutex_init(&self->lock, NULL);
    condition_init(&self->moved);
    for (size_t i = 0; i < SIZE_CLASSES; i++)
        TAILQ_INIT(&self->queues[i]);
}

void image_checker_free(image_checker *self)
{
    pthread_mutex_destroy(&self->lock);
    pthread_cond_destroy(&self->moved);
}

static size_t class_of(const image_file *file, bitmap size)
{
    uint64_t weight = MAX((uint64_t)size.width * size.height, file->length);
    size_t number = 0;
    for (uint64_t most = SMALLEST_CLASS; weight > most && number + 1 < SIZE_CLASSES; number++)
        most *= CLASS_FACTOR;
    return number;
}

bool image_check(image_checker *self, const image_file *file, bitmap size, baton_error *error)
{
    struct check_queue *queue = &self->queues[class_of(file, size)];
    struct check_place own;
    bool ok = true;
    pthread_mutex_lock(&self->lock);
    TAILQ_INSERT_TAIL(queue, &own, link);
    while (ok && TAILQ_FIRST(queue) != &own) {
        condition_wait_until(&self->moved, &self->lock, clock_ms() + MONITOR_MS);
        pthread_mutex_unlock(&self->lock);
        ok = monitor_allows(file->monitor, 0, error);
        pthread_mutex_lock(&self->lock);
    }
    pthread_mutex_unlock(&self->lock);

    ok = ok && bitmap_check(file, error);

    pthread_mutex_lock(&self->lock);
    TAILQ_REMOVE(queue, &own, link);
    pthread_cond_broadcast(&self->moved);
    pthread_mutex_unlock(&self->lock);
    return ok;
}
