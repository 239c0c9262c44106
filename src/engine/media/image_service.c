#include <stdlib.h>

#include "base/log.h"
#include "base/os/priority.h"
#include "engine/engine.h"
#include "engine/media/image_encoder.h"

#define ENCODING_NICENESS 5

bool sight_open(baton_engine *engine, const baton_options *options, baton_error *error)
{
    sight *self = &engine->sight;
    *self = (sight){.most_pixels = options->image_max_megapixels * UINT64_C(1000000),
                    .wanted = PTHREAD_COND_INITIALIZER};
    image_cache_init(&self->pictures);
    vision_options files = {options->model_path, options->projector_path, options->quant,
                            options->image_max_tokens};
    bool ok = vision_open(&files, engine->source, &self->source, error);
    if (self->source)
        image_checker_init(&self->checker);
    return ok;
}

static bool request_holds(const baton_request *request, const cached_image *item)
{
    for (size_t i = 0; i < request->images.picture_count; i++) {
        if (request->images.pictures[i] == item)
            return true;
    }
    return false;
}

/* ---- The encoding thread ---- */

typedef struct {
    baton_engine *engine;
    image_encoder *encoder;
} worker;

/* The request's first piece that is asked for, in `*piece`; or NULL. */
static cached_image *piece_find(const request_images *images, uint32_t *piece)
{
    for (size_t i = 0; i < images->picture_count; i++) {
        cached_image *item = images->pictures[i];
        for (*piece = 0; *piece < item->layout.pieces; ++*piece) {
            if (item->pieces[*piece].wanted)
                return item;
        }
    }
    return NULL;
}

/* Requests get a piece each in turn, so one with many images or choices holds up no other. */
static cached_image *piece_choose(baton_engine *engine, uint32_t *piece)
{
    sight *eyes = &engine->sight;
    baton_request *next = NULL;
    for (uint32_t i = 0; i < engine->sched.running_count; i++) {
        baton_request *request = engine->sched.running[i]->parent->owner;
        if ((!next || request->images.last_turn < next->images.last_turn) &&
            piece_find(&request->images, piece))
            next = request;
    }
    if (!next)
        return NULL;
    cached_image *item = piece_find(&next->images, piece);
    next->images.last_turn = ++eyes->turns;
    eyes->encoding = item;
    eyes->patron = next;
    eyes->abandoned = false;
    return item;
}

static bool is_awaited(void *context, uint64_t more_bytes, baton_error *error)
{
    (void)more_bytes;
    return !((const sight *)context)->abandoned || error_abandoned(error);
}

static bool pixels_prepare(sight *eyes, cached_image *item, baton_error *error)
{
    if (item->prepared.tiles.pixels)
        return true;
    image_file file = {item->file, item->file_length, eyes->most_pixels, {is_awaited, eyes}};
    bitmap whole;
    bool ok =
        bitmap_decode(&file, &whole, error) &&
        image_prepare(&item->rules, &item->layout, &whole, &item->prepared, file.monitor, error);
    free(whole.pixels);
    if (!ok)
        prepared_image_free(&item->prepared);
    return ok;
}

/* Without the lock. */
static float *piece_encode(worker *self, cached_image *item, uint32_t piece, baton_error *error)
{
    sight *eyes = &self->engine->sight;
    if (!self->encoder)
        self->encoder = image_encoder_open(eyes->source, self->engine->cpu_device,
                                           self->engine->info.threads, &eyes->abandoned, error);
    if (!self->encoder || !pixels_prepare(eyes, item, error))
        return NULL;
    float *rows = image_encoder_run(self->encoder, &item->layout, &item->prepared, piece, error);
    if (piece + 1 == item->layout.pieces)
        prepared_image_free(&item->prepared);
    return rows;
}

static void holders_fail(baton_engine *engine, const cached_image *item, baton_error *error)
{
    error_prepend(error, "An image could not be encoded");
    log_line(LOG_ERROR, "%s", error->message);
    for (job *work = engine->sched.first, *next; work; work = next) {
        baton_request *request = work->owner;
        next = work->next;
        if (request_holds(request, item))
            request_fail(request, error);
    }
}

static void *encode_pieces(void *argument)
{
    baton_engine *engine = argument;
    worker self = {.engine = engine};
    thread_lower_priority(ENCODING_NICENESS); /* So that streams come first. */
    pthread_mutex_lock(&engine->lock);
    while (!engine->closing) {
        uint32_t piece;
        cached_image *item = piece_choose(engine, &piece);
        if (!item) {
            pthread_cond_wait(&engine->sight.wanted, &engine->lock);
            continue;
        }
        baton_error error = {0};
        item->holders++;
        pthread_mutex_unlock(&engine->lock);
        float *rows = piece_encode(&self, item, piece, &error);
        pthread_mutex_lock(&engine->lock);
        item->pieces[piece] = (given_rows){.values = rows};
        if (rows)
            engine->status.image_tokens_encoded += layout_piece_rows(&item->layout);
        else if (!engine->sight.abandoned)
            holders_fail(engine, item, &error);
        engine->sight.encoding = NULL;
        image_cache_release(&engine->sight.pictures, item);
        wakeup_raise(&engine->work);
    }
    pthread_mutex_unlock(&engine->lock);
    image_encoder_close(self.encoder);
    return NULL;
}

/* ---- The engine's side ---- */

bool sight_start(baton_engine *engine, const baton_options *options, baton_error *error)
{
    sight *self = &engine->sight;
    if (!self->source)
        return true;
    /* Only KV on disk can meet another vision model's. */
    if (options->disk_cache_path)
        self->identity = vision_identify(self->source);
    self->thread_started = pthread_create(&self->thread, NULL, encode_pieces, engine) == 0;
    return self->thread_started ||
           error_set(error, BATON_ERROR_MEMORY, "cannot start the thread that encodes images");
}

void sight_review(baton_engine *engine)
{
    sight *self = &engine->sight;
    if (!self->encoding || self->abandoned || !self->patron->events.ended)
        return;
    const job *work = engine->sched.first;
    while (work && !request_holds(work->owner, self->encoding))
        work = work->next;
    self->patron = work ? work->owner : NULL;
    self->abandoned = !work;
}

void sight_notify(baton_engine *engine)
{
    sight_review(engine);
    if (engine->sched.wants_given_rows)
        pthread_cond_signal(&engine->sight.wanted);
    engine->sched.wants_given_rows = false;
}

void sight_stop(baton_engine *engine)
{
    if (!engine->sight.thread_started)
        return;
    pthread_mutex_lock(&engine->lock);
    engine->closing = true;
    engine->sight.abandoned = true;
    pthread_cond_signal(&engine->sight.wanted);
    pthread_mutex_unlock(&engine->lock);
    pthread_join(engine->sight.thread, NULL);
}

void sight_close(baton_engine *engine)
{
    sight *self = &engine->sight;
    if (!self->source)
        return;
    image_cache_free(&self->pictures);
    image_checker_free(&self->checker);
    pthread_cond_destroy(&self->wanted);
    vision_close(self->source);
}
