#include "engine/media/image_cache.h"

#include <search.h>
#include <stdlib.h>

#include "base/numeric.h"

static void picture_free(picture *item)
{
    for (uint32_t i = 0; i < item->layout.pieces; i++)
        free(item->pieces[i].values);
    free(item->file);
    free(item);
}

picture *picture_create(digest key, const image_file *file, const image_rules *rules,
                        image_layout layout, size_t row_floats)
{
    picture *item = calloc(1, sizeof *item + layout.pieces * sizeof(inset_rows));
    uint8_t *bytes = malloc(file->length);
    if (!item || !bytes) {
        free(item);
        free(bytes);
        return NULL;
    }
    *item = (picture){.key = key,
                      .holders = 1,
                      .file = memcpy(bytes, file->bytes, file->length),
                      .file_length = file->length,
                      .rules = *rules,
                      .layout = layout,
                      .piece_floats = layout_piece_rows(&layout) * row_floats};
    return item;
}

/* It does not change while the picture is idle. */
static size_t idle_size(const picture *item)
{
    size_t bytes = 0;
    for (uint32_t i = 0; i < item->layout.pieces; i++)
        bytes += item->pieces[i].values ? item->piece_floats * sizeof(float) : 0;
    return MAX(bytes, PICTURE_LEAST_BYTES);
}

/* ---- The gallery ---- */

/* A picture starts with its key, so each side may be either. */
static int keys_compare(const void *left, const void *right)
{
    return memcmp(left, right, sizeof(digest));
}

static void idle_remove(gallery *self, picture *item)
{
    TAILQ_REMOVE(&self->idle, item, link);
    self->idle_bytes -= idle_size(item);
}

static void idle_trim(gallery *self, size_t bytes)
{
    for (picture *item = TAILQ_FIRST(&self->idle), *next; self->idle_bytes > bytes; item = next) {
        next = TAILQ_NEXT(item, link);
        idle_remove(self, item);
        tdelete(item, &self->by_key, keys_compare);
        picture_free(item);
    }
}

void gallery_init(gallery *self)
{
    *self = (gallery){0};
    TAILQ_INIT(&self->idle);
}

void gallery_free(gallery *self)
{
    idle_trim(self, 0);
}

bool gallery_has(const gallery *self, digest key)
{
    return tfind(&key, &self->by_key, keys_compare) != NULL;
}

picture *gallery_hold(gallery *self, picture *made)
{
    picture **place = tsearch(made, &self->by_key, keys_compare);
    picture *item = place ? *place : NULL;
    if (item == made)
        return item;
    if (item && item->holders++ == 0) {
        idle_remove(self, item);
        item->file = made->file;
        made->file = NULL;
    }
    picture_free(made);
    return item;
}

void gallery_release(gallery *self, picture *item)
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
    idle_trim(self, GALLERY_IDLE_BYTES);
}
