#include "engine/media/image_service.h"

#include <math.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/monitor.h"
#include "base/os/priority.h"
#include "engine/media/image_check.h"
#include "engine/media/image_encoder.h"
#include "engine/media/image_worker.h"

#define ENCODING_NICENESS 5
#define GPU_TRIES 2        /* A new process gets a new context, which mends most failures. */
#define ABSENT_TIMEOUTS 30 /* The GPU is then left alone for this many stage timeouts, or more. */

struct image_service {
    /* Fixed once it is open. */
    const engine_config *config;
    engine_lock *lock;
    digest identity;     /* Of the vision model... */
    digest gpu_identity; /* ...and of that with the GPU's arithmetic. */
    image_checker checker;
    pthread_cond_t wanted;
    pthread_cond_t unloaded;
    pthread_t thread;

    /* The thread's own. */
    image_encoder *encoder;
    int dismissals; /* Of the GPU, since it last encoded a piece. */

    /* Any thread's. */
    _Atomic double gpu_back_ms; /* Until then images are named for the CPU, and encoded there. */

    /* Under the engine's lock. */
    image_cache cache;
    uint64_t pieces_started;
    bool stopping;
    bool holds_gpu;               /* The thread has set out to load the tower there. */
    const cached_image *encoding; /* The one that the thread is at work on, or NULL... */
    const baton_request *waiter;  /* ...and a request that holds it, unless it is abandoned. */
    /* The thread reads these without the lock. A GPU finishes an abandoned piece, since stopping
     * it would mean loading the tower again. */
    atomic_bool abandoned;
    atomic_bool leaves_gpu; /* It is asleep, or stopping. */
};

static bool request_holds(const baton_request *request, const cached_image *item)
{
    for (size_t i = 0; request->images && i < request->images->count; i++) {
        if (request->images->items[i] == item)
            return true;
    }
    return false;
}

/* ---- The encoding thread ---- */

/* The request's first piece that is asked for, in `*piece`; or NULL. */
static cached_image *piece_find(const request_images *images, uint32_t *piece)
{
    for (size_t i = 0; i < images->count; i++) {
        cached_image *item = images->items[i];
        for (*piece = 0; *piece < item->layout.pieces; ++*piece) {
            if (item->pieces[*piece].wanted)
                return item;
        }
    }
    return NULL;
}

/* Requests get a piece each in turn, so one with many images or choices holds up no other. */
static cached_image *piece_choose(image_service *self, const engine_state *state, uint32_t *piece)
{
    const baton_request *next = NULL;
    for (uint32_t i = 0; i < state->sched.running_count; i++) {
        const baton_request *request = request_of(state->sched.running[i]);
        if (request->images &&
            (!next || request->images->last_served < next->images->last_served) &&
            piece_find(request->images, piece))
            next = request;
    }
    if (!next)
        return NULL;
    cached_image *item = piece_find(next->images, piece);
    next->images->last_served = ++self->pieces_started;
    self->encoding = item;
    self->waiter = next;
    self->abandoned = false;
    return item;
}

static bool is_awaited(void *context, uint64_t more_bytes, baton_error *error)
{
    (void)more_bytes;
    return !((const image_service *)context)->abandoned || error_abandoned(error);
}

static bool pixels_prepare(image_service *self, cached_image *item, baton_error *error)
{
    if (item->prepared.tiles.pixels)
        return true;
    image_file file = {
        item->file, item->file_length, config_max_pixels(self->config), {is_awaited, self}};
    bitmap whole;
    bool ok =
        bitmap_decode(&file, &whole, error) &&
        image_prepare(&item->rules, &item->layout, &whole, &item->prepared, file.monitor, error);
    free(whole.pixels);
    if (!ok)
        prepared_image_free(&item->prepared);
    return ok;
}

static bool gpu_is_trusted(const image_service *self)
{
    return self->config->vision_worker && clock_ms() >= self->gpu_back_ms;
}

static void gpu_failure_log(const image_service *self, const baton_error *cause)
{
    if (!self->leaves_gpu)
        log_line(LOG_WARNING, "the vision tower failed on %s: %s",
                 image_worker_describe(self->config->vision_worker)->device.name, cause->message);
}

/* NULL leaves the piece to the CPU. */
static float *gpu_encode(image_service *self, const image_layout *layout, const float *pixels)
{
    for (int tries = 0; tries < GPU_TRIES; tries++) {
        baton_error cause = {0};
        float *rows = image_worker_run(self->config->vision_worker, layout, pixels,
                                       &self->leaves_gpu, &cause);
        if (rows) {
            self->dismissals = 0;
            return rows;
        }
        gpu_failure_log(self, &cause);
        if (self->leaves_gpu)
            return NULL;
    }
    double absent_ms =
        ldexp(ABSENT_TIMEOUTS * self->config->options.stage_timeout_ms, self->dismissals++);
    self->gpu_back_ms = clock_ms() + absent_ms;
    log_line(LOG_WARNING, "the vision tower runs on the CPU for the next %.0f s", absent_ms / 1000);
    return NULL;
}

static float *cpu_encode(image_service *self, const image_layout *layout, const float *pixels,
                         baton_error *error)
{
    const engine_config *config = self->config;
    if (!is_awaited(self, 0, error))
        return NULL;
    if (!self->encoder)
        self->encoder = image_encoder_open(config->vision, config->cpu_device, config->info.threads,
                                           &self->abandoned, error);
    return self->encoder ? image_encoder_run(self->encoder, layout, pixels, error) : NULL;
}

static float *piece_encode(image_service *self, cached_image *item, uint32_t piece,
                           baton_error *error)
{
    const vision *source = self->config->vision;
    const image_layout *layout = &item->layout;
    if (!pixels_prepare(self, item, error))
        return NULL;
    float *pixels = calloc(image_encoder_pixel_floats(source, layout), sizeof *pixels);
    if (!pixels) {
        error_no_memory(error);
        return NULL;
    }
    image_read_patches(&source->rules, layout, &item->prepared, piece, pixels);
    if (piece + 1 == layout->pieces)
        prepared_image_free(&item->prepared);
    float *rows = item->for_gpu && gpu_is_trusted(self) ? gpu_encode(self, layout, pixels) : NULL;
    rows = rows ? rows : cpu_encode(self, layout, pixels, error);
    free(pixels);
    return rows;
}

/* Loads or unloads the tower on the GPU, as is due. It lets go of the lock if it is true. */
static bool gpu_tend(image_service *self, engine_state *state)
{
    image_worker *worker = self->config->vision_worker;
    bool loads = !self->leaves_gpu;
    if (!worker || self->holds_gpu == loads)
        return false;
    self->holds_gpu = true;
    state_unlock(state);
    baton_error cause = {0};
    if (!loads)
        image_worker_unload(worker);
    else if (gpu_is_trusted(self) && !image_worker_load(worker, &self->leaves_gpu, &cause))
        gpu_failure_log(self, &cause);
    state_lock(self->lock);
    self->holds_gpu = loads;
    pthread_cond_signal(&self->unloaded);
    return true;
}

static void holders_fail(engine_state *state, const cached_image *item, baton_error *error)
{
    error_prepend(error, "An image could not be encoded");
    log_line(LOG_ERROR, "%s", error->message);
    for (job *work = state->sched.first, *next; work; work = next) {
        next = work->next;
        if (request_holds(work->owner, item))
            request_fail(state, work->owner, error);
    }
}

static void *encode_pieces(void *argument)
{
    image_service *self = argument;
    thread_lower_priority(ENCODING_NICENESS); /* So that streams come first. */
    engine_state *state = state_lock(self->lock);
    while (!self->stopping || self->holds_gpu) {
        if (gpu_tend(self, state))
            continue;
        uint32_t piece;
        cached_image *item = self->leaves_gpu ? NULL : piece_choose(self, state, &piece);
        if (!item) {
            state_wait(state, &self->wanted);
            continue;
        }
        baton_error error = {0};
        item->holders++;
        state_unlock(state);
        float *rows = piece_encode(self, item, piece, &error);
        state = state_lock(self->lock);
        item->pieces[piece] = (given_rows){.values = rows};
        if (rows)
            state->status.image_tokens_encoded += layout_piece_rows(&item->layout);
        else if (!self->abandoned)
            holders_fail(state, item, &error);
        self->encoding = NULL;
        image_cache_release(&self->cache, item);
        wakeup_raise(&self->config->work);
    }
    state_unlock(state);
    image_encoder_close(self->encoder);
    return NULL;
}

/* ---- The other threads' side ---- */

/* Abandons the piece under way if the request that it was for has ended, and no other holds it. */
static void waiter_review(image_service *self, const engine_state *state)
{
    if (!self->encoding || self->abandoned || !self->waiter->events.ended)
        return;
    const job *work = state->sched.first;
    while (work && !request_holds(work->owner, self->encoding))
        work = work->next;
    self->waiter = work ? work->owner : NULL;
    self->abandoned = !work;
}

void image_service_notify(image_service *self, engine_state *state)
{
    if (!self)
        return;
    waiter_review(self, state);
    if (state->sched.wants_given_rows)
        pthread_cond_signal(&self->wanted);
}

/* Under the lock. */
static void work_interrupt(image_service *self)
{
    self->abandoned = true;
    self->leaves_gpu = true;
    pthread_cond_signal(&self->wanted);
}

void image_service_sleep(image_service *self)
{
    if (!self || !self->config->vision_worker)
        return;
    engine_state *state = state_lock(self->lock);
    work_interrupt(self);
    while (self->holds_gpu)
        state_wait(state, &self->unloaded);
    state_unlock(state);
}

void image_service_wake(image_service *self)
{
    if (!self)
        return;
    engine_state *state = state_lock(self->lock);
    self->leaves_gpu = false;
    pthread_cond_signal(&self->wanted);
    state_unlock(state);
}

cached_image *image_service_hold(image_service *self, const image_header *image, digest scope,
                                 digest *name, baton_error *error)
{
    bool for_gpu = gpu_is_trusted(self);
    *name = digest_extend(for_gpu ? self->gpu_identity : self->identity, image->file.bytes,
                          image->file.length);
    *name = digest_extend(*name, &image->rules, sizeof image->rules);
    digest key = digest_extend(scope, name, sizeof *name);
    engine_state *state = state_lock(self->lock);
    bool known = image_cache_has(&self->cache, key);
    state_unlock(state);
    if (!monitor_allows(image->file.monitor, image->file.length, error) ||
        (!known && !image_check(&self->checker, &image->file, image->size, error)))
        return NULL;
    cached_image *item = cached_image_create(key, &image->file, &image->rules, image->layout,
                                             vision_row_floats(self->config->vision));
    if (item)
        item->for_gpu = for_gpu;
    state = state_lock(self->lock);
    item = item ? image_cache_hold(&self->cache, item) : NULL;
    state_unlock(state);
    if (!item)
        error_no_memory(error);
    return item;
}

void image_service_release(image_service *self, cached_image *item)
{
    engine_state *state = state_lock(self->lock);
    waiter_review(self, state);
    image_cache_release(&self->cache, item);
    state_unlock(state);
}

static void service_free(image_service *self)
{
    image_cache_free(&self->cache);
    image_checker_free(&self->checker);
    pthread_cond_destroy(&self->wanted);
    pthread_cond_destroy(&self->unloaded);
    free(self);
}

image_service *image_service_open(const engine_config *config, engine_lock *lock,
                                  bool names_persist, baton_error *error)
{
    image_service *self = calloc(1, sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    self->config = config;
    self->lock = lock;
    if (names_persist)
        self->identity = vision_identify(config->vision);
    if (config->vision_worker) {
        const char *arithmetic = image_worker_describe(config->vision_worker)->arithmetic;
        self->gpu_identity = digest_extend(self->identity, arithmetic, strlen(arithmetic));
    }
    image_checker_init(&self->checker);
    image_cache_init(&self->cache);
    pthread_cond_init(&self->wanted, NULL);
    pthread_cond_init(&self->unloaded, NULL);
    if (pthread_create(&self->thread, NULL, encode_pieces, self) == 0)
        return self;
    service_free(self);
    error_set(error, BATON_ERROR_MEMORY, "cannot start the thread that encodes images");
    return NULL;
}

void image_service_close(image_service *self)
{
    if (!self)
        return;
    engine_state *state = state_lock(self->lock);
    self->stopping = true;
    work_interrupt(self);
    state_unlock(state);
    pthread_join(self->thread, NULL);
    service_free(self);
}
