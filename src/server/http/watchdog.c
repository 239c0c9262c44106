#include "server/http/watchdog.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>

#include "base/os/condition.h"
#include "base/os/socket.h"

struct watch {
    LIST_ENTRY(watch) link;
    watchdog *dog;
    int socket;
    _Atomic double deadline_ms;
    _Atomic double idle_since_ms; /* INFINITY during a request. */
    const char *_Atomic farewell;
};

struct watchdog {
    double shortest_ms;
    pthread_t thread;
    pthread_mutex_t lock; /* Guards what follows. */
    pthread_cond_t wake;
    LIST_HEAD(, watch) watches;
    bool stopping;
};

static void drop(watch *timer)
{
    const char *farewell = atomic_exchange(&timer->farewell, NULL);
    if (farewell)
        socket_send(timer->socket, farewell, strlen(farewell));
    shutdown(timer->socket, SHUT_RDWR);
}

static void *patrol(void *argument)
{
    watchdog *dog = argument;
    pthread_mutex_lock(&dog->lock);
    while (!dog->stopping) {
        double now_ms = clock_ms();
        /* A timer that starts later also ends later than this, so nothing need wake us for it. */
        double next_ms = now_ms + dog->shortest_ms;
        for (watch *at = LIST_FIRST(&dog->watches); at; at = LIST_NEXT(at, link)) {
            double deadline_ms = at->deadline_ms;
            if (deadline_ms <= now_ms)
                drop(at);
            else
                next_ms = fmin(next_ms, deadline_ms);
        }
        condition_wait_until(&dog->wake, &dog->lock, next_ms);
    }
    pthread_mutex_unlock(&dog->lock);
    return NULL;
}

watchdog *watchdog_start(double shortest_s, baton_error *error)
{
    watchdog *dog = malloc(sizeof *dog);
    if (!dog) {
        (void)error_no_memory(error);
        return NULL;
    }
    *dog = (watchdog){.shortest_ms = shortest_s * 1e3, .lock = PTHREAD_MUTEX_INITIALIZER};
    condition_init(&dog->wake);
    int failure = pthread_create(&dog->thread, NULL, patrol, dog);
    if (!failure)
        return dog;
    error_fill(error, BATON_ERROR_INTERNAL, NULL, "cannot start a thread: %s", strerror(failure));
    pthread_cond_destroy(&dog->wake);
    free(dog);
    return NULL;
}

void watchdog_stop(watchdog *dog)
{
    if (!dog)
        return;
    pthread_mutex_lock(&dog->lock);
    dog->stopping = true;
    pthread_cond_signal(&dog->wake);
    pthread_mutex_unlock(&dog->lock);
    pthread_join(dog->thread, NULL);
    pthread_cond_destroy(&dog->wake);
    free(dog);
}

watch *watchdog_add(watchdog *dog, int socket)
{
    watch *timer = malloc(sizeof *timer);
    if (!timer)
        return NULL;
    timer->dog = dog;
    timer->socket = socket;
    atomic_init(&timer->deadline_ms, INFINITY);
    atomic_init(&timer->idle_since_ms, INFINITY);
    atomic_init(&timer->farewell, NULL);
    pthread_mutex_lock(&dog->lock);
    LIST_INSERT_HEAD(&dog->watches, timer, link);
    pthread_mutex_unlock(&dog->lock);
    return timer;
}

void watchdog_remove(watch *timer)
{
    pthread_mutex_lock(&timer->dog->lock);
    LIST_REMOVE(timer, link);
    pthread_mutex_unlock(&timer->dog->lock);
    free(timer);
}

void watch_set(watch *timer, double deadline_ms, const char *farewell)
{
    timer->deadline_ms = deadline_ms;
    timer->farewell = farewell;
    timer->idle_since_ms = INFINITY;
}

void watch_idle(watch *timer, double deadline_ms)
{
    watch_set(timer, deadline_ms, NULL);
    timer->idle_since_ms = clock_ms();
}

void watchdog_drop_idle(watchdog *dog, double idle_ms)
{
    double since_ms = clock_ms() - idle_ms;
    pthread_mutex_lock(&dog->lock);
    for (watch *at = LIST_FIRST(&dog->watches); at; at = LIST_NEXT(at, link)) {
        if (at->idle_since_ms <= since_ms)
            drop(at);
    }
    pthread_mutex_unlock(&dog->lock);
}

void watch_suspend(watch *timer)
{
    watch_set(timer, INFINITY, NULL);
}
