#include "engine/media/image_cache.h"

#include <search.h>
#include <stdlib.h>

#include "base/numeric.h"

static void cached_image_free(cached_image *item)
{
    for (uint32_t i = 0; i < item->layout.pieces; i++)
        free(item->pieces[i].values);
    free(item->file);
    free(item);
}

cached_image *cached_image_create(digest key, const image_file *file, const image_rules *rules,
                                  image_layout layout, size_t row_floats)
{
    cached_image *item = calloc(1, sizeof *item + layout.pieces * sizeof(given_rows));
    uint8_t *bytes = malloc(file->length);
    if (!item || !bytes) {
        free(item);
        free(bytes);
        return NULL;
    }
    *item = (cached_image){.key = key,
                           .holders = 1,
                           .file = memcpy(bytes, file->bytes, file->length),
                           .file_length = file->length,
                           .rules = *rules,
                           .layout = layout,
                           .piece_floats = layout_piece_rows(&layout) * row_floats};
    return item;
}

/* It does not change while the image is idle. */
static size_t idle_size(const cached_image *item)
{
    size_t bytes = 0;
    for (uint32_t i = 0; i < item->layout.pieces; i++)
        bytes += item->pieces[i].values ? item->piece_floats * sizeof(float) : 0;
    return MAX(bytes, CACHED_IMAGE_LEAST_BYTES);
}

/* ---- The cache ---- */

/* An image starts with its key, so each side may be either. */
static int keys_compare(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(digest));
}

static void idle_remove(image_cache *self, cached_image *item)
{
    TAILQ_REMOVE(&self->idle, item, link);
    self->idle_bytes -= idle_size(item);
}

static void idle_trim(image_cache *self, size_t bytes)
{
    for (cached_image *item = TAILQ_FIRST(&self->idle), *next; self->idle_bytes > bytes;
         item = next) {
        next = TAILQ_NEXT(item, link);
        idle_remove(self, item);
        tdelete(item, &self->by_key, keys_compare);
        cached_image_free(item);
    }
}

void image_cache_init(image_cache *self)
{
    *self = (image_cache){0};
    TAILQ_INIT(&self->idle);
}

void image_cache_free(image_cache *self)
{
    idle_trim(self, 0);
}

bool image_cache_has(const image_cache *self, digest key)
{
    return tfind(&key, &self->by_key, keys_compare) != NULL;
}

cached_image *image_cache_hold(image_cache *self, cached_image *made)
{
    cached_image **place = tsearch(made, &self->by_key, keys_compare);
    cached_image *item = place ? *place : NULL;
    if (item == made)
        return item;
    if (item && item->holders++ == 0) {
        idle_remove(self, item);
        item->file = made->file;
        made->file = NULL;
    }
    cached_image_free(made);
    return item;
}

void image_cache_release(image_cache *self, cached_image *item)
{
    if (--item->holders > 0)
        return;
    prepared_image_free(&item->prepared);
    free(item->file);
    item->file = NULL;
    for (uint32_t i = 0; i < item->layout.pieces; i++)
        item->pieces[i].wanted = false;
    TAILQ_INSERT_TAIL(&self->idle, item, link);
    self->idle_bytes += idle_size(item);
    idle_trim(self, IMAGE_CACHE_IDLE_BYTES);
}
