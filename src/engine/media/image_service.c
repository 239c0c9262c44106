#include "engine/media/image_service.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/monitor.h"
#include "base/os/priority.h"
#include "engine/media/image_check.h"
#include "engine/media/image_encoder.h"

#define ENCODING_NICENESS 5

struct image_service {
    /* Fixed once it is open. */
    const engine_config *config;
    engine_lock *lock;
    digest identity; /* Of the vision model. */
    image_checker checker;
    pthread_cond_t wanted;
    pthread_t thread;

    /* The thread's own. */
    image_encoder *encoder;

    /* Under the engine's lock. */
    image_cache cache;
    uint64_t pieces_started;
    bool stopping;
    const cached_image *encoding; /* The one that the thread is at work on, or NULL... */
    const baton_request *waiter;  /* ...and a request that holds it, unless it is abandoned. */
    atomic_bool abandoned;        /* The thread reads this without the lock. */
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

static float *piece_encode(image_service *self, cached_image *item, uint32_t piece,
                           baton_error *error)
{
    const engine_config *config = self->config;
    if (!self->encoder)
        self->encoder = image_encoder_open(config->vision, config->cpu_device, config->info.threads,
                                           &self->abandoned, error);
    if (!self->encoder || !pixels_prepare(self, item, error))
        return NULL;
    float *rows = image_encoder_run(self->encoder, &item->layout, &item->prepared, piece, error);
    if (piece + 1 == item->layout.pieces)
        prepared_image_free(&item->prepared);
    return rows;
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
    while (!self->stopping) {
        uint32_t piece;
        cached_image *item = piece_choose(self, state, &piece);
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

cached_image *image_service_hold(image_service *self, const image_header *image, digest scope,
                                 digest *name, baton_error *error)
{
    *name = digest_extend(self->identity, image->file.bytes, image->file.length);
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
    image_checker_init(&self->checker);
    image_cache_init(&self->cache);
    pthread_cond_init(&self->wanted, NULL);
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
    self->abandoned = true;
    pthread_cond_signal(&self->wanted);
    state_unlock(state);
    pthread_join(self->thread, NULL);
    service_free(self);
}
