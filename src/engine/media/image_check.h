/* Decodes a request's image on its caller's thread, so that a damaged file is refused at once and
 * not after it has waited in the queue. Thread-safe.
 *
 * A small file can be a vast image, so callers go one at a time, as they came. Each
 * class of sizes has a queue of its own, and an image waits for none that is much larger. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "media/bitmap.h"

#define SIZE_CLASSES 4

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t moved;
    TAILQ_HEAD(check_queue, check_place) queues[SIZE_CLASSES]; /* The first of each may go. */
} image_checker;

void image_checker_init(image_checker *self);
void image_checker_free(image_checker *self);

/* `size` is what bitmap_measure gave. The file's monitor can end the wait as well as the work. */
bool image_check(image_checker *self, const image_file *file, bitmap size, baton_error *error);
