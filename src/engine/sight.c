#include <stdlib.h>
#include <sys/resource.h>

#include "base/log.h"
#include "engine/engine.h"
#include "engine/image_encoder.h"

#define ENCODING_NICENESS 5

bool sight_open(baton_engine *engine, const baton_options *options, baton_error *error)
{
    sight *self = &engine->sight;
    *self = (sight){.most_pixels = options->image_max_megapixels * UINT64_C(1000000),
                    .decoding = PTHREAD_MUTEX_INITIALIZER,
                    .wanted = PTHREAD_COND_INITIALIZER};
    vision_options files = {options->model_path, options->projector_path, options->quant,
                            options->image_max_tokens};
    return vision_open(&files, engine->source, &self->source, error);
}

/* ---- The encoding thread ---- */

typedef struct {
    baton_engine *engine;
    image_encoder *encoder;
    uint32_t turn; /* Sequences get a piece each in turn, so one large image holds up no other. */
} worker;

/* The request's first piece that is asked for, in `*piece`; or NULL. */
static picture *piece_find(const request_images *images, uint32_t *piece)
{
    for (size_t i = 0; i < images->picture_count; i++) {
        picture *item = images->pictures[i];
        for (*piece = 0; *piece < item->layout.pieces; ++*piece) {
            if (item->pieces[*piece].wanted)
                return item;
        }
    }
    return NULL;
}

static picture *piece_choose(worker *self, uint32_t *piece)
{
    const scheduler *sched = &self->engine->sched;
    picture *item = NULL;
    for (uint32_t tried = 0; !item && tried < sched->running_count; tried++) {
        const sequence *seq = sched->running[self->turn++ % sched->running_count];
        item = piece_find(&((const baton_request *)seq->parent->owner)->images, piece);
    }
    return item;
}

static bool pixels_prepare(const vision *source, picture *item, baton_error *error)
{
    bitmap whole;
    if (item->prepared.tiles.pixels)
        return true;
    bool ok = bitmap_decode(&item->file, &whole, error) &&
              image_prepare(&source->rules, &item->layout, &whole, &item->prepared, error);
    free(whole.pixels);
    if (!ok)
        prepared_image_free(&item->prepared);
    return ok;
}

/* Without the lock. */
static float *piece_encode(worker *self, picture *item, uint32_t piece, baton_error *error)
{
    const sight *eyes = &self->engine->sight;
    if (!self->encoder)
        self->encoder = image_encoder_open(eyes->source, self->engine->cpu_device,
                                           self->engine->info.threads, error);
    if (!self->encoder || !pixels_prepare(eyes->source, item, error))
        return NULL;
    float *rows = image_encoder_run(self->encoder, &item->layout, &item->prepared, piece, error);
    if (piece + 1 == item->layout.pieces)
        prepared_image_free(&item->prepared);
    return rows;
}

static void holders_fail(baton_engine *engine, const picture *item, baton_error *error)
{
    error_prepend(error, "An image could not be encoded");
    log_line(LOG_ERROR, "%s", error->message);
    for (job *work = engine->sched.first, *next; work; work = next) {
        baton_request *request = work->owner;
        next = work->next;
        for (size_t i = 0; i < request->images.picture_count; i++) {
            if (request->images.pictures[i] == item)
                request_fail(request, error);
        }
    }
}

static void *encode_pieces(void *argument)
{
    baton_engine *engine = argument;
    worker self = {.engine = engine};
#ifdef __linux__
    /* Here that is one thread's, and those that it starts inherit it. So streams come first. */
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + ENCODING_NICENESS);
#endif
    pthread_mutex_lock(&engine->lock);
    while (!engine->closing) {
        uint32_t piece;
        picture *item = piece_choose(&self, &piece);
        if (!item) {
            pthread_cond_wait(&engine->sight.wanted, &engine->lock);
            continue;
        }
        baton_error error = {0};
        item->holders++;
        pthread_mutex_unlock(&engine->lock);
        float *rows = piece_encode(&self, item, piece, &error);
        pthread_mutex_lock(&engine->lock);
        item->pieces[piece] = (inset_rows){.values = rows};
        if (rows)
            engine->status.image_tokens_encoded += layout_piece_rows(&item->layout);
        else
            holders_fail(engine, item, &error);
        gallery_release(&engine->sight.pictures, item);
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

void sight_notify(baton_engine *engine)
{
    if (engine->sched.wants_insets)
        pthread_cond_signal(&engine->sight.wanted);
    engine->sched.wants_insets = false;
}

void sight_stop(baton_engine *engine)
{
    if (!engine->sight.thread_started)
        return;
    pthread_mutex_lock(&engine->lock);
    engine->closing = true;
    pthread_cond_signal(&engine->sight.wanted);
    pthread_mutex_unlock(&engine->lock);
    pthread_join(engine->sight.thread, NULL);
}

void sight_close(baton_engine *engine)
{
    sight *self = &engine->sight;
    if (!self->source)
        return;
    gallery_free(&self->pictures);
    pthread_mutex_destroy(&self->decoding);
    pthread_cond_destroy(&self->wanted);
    vision_close(self->source);
}
