#include "engine/picture.h"

#include <stdlib.h>

#include "base/buffer.h"

#define IDLE_BYTES ((size_t)256 << 20)

picture *picture_create(digest name, digest scope, const image_file *file, image_layout layout,
                        size_t row_floats)
{
    size_t head_bytes = sizeof(picture) + layout.pieces * sizeof(inset_rows);
    picture *item = calloc(1, head_bytes + file->length);
    if (!item)
        return NULL;
    *item = (picture){.name = name,
                      .scope = scope,
                      .holders = 1,
                      .file = *file,
                      .layout = layout,
                      .piece_floats = layout_piece_rows(&layout) * row_floats};
    item->file.bytes = memcpy((char *)item + head_bytes, file->bytes, file->length);
    return item;
}

void picture_free(picture *item)
{
    for (uint32_t i = 0; i < item->layout.pieces; i++)
        free(item->pieces[i].values);
    prepared_image_free(&item->prepared);
    free(item);
}

/* ---- Holding ---- */

picture *gallery_hold(gallery *self, digest name, digest scope)
{
    for (picture *item = self->first; item; item = item->next) {
        if (digest_equals(item->scope, scope) && digest_equals(item->name, name)) {
            item->holders++;
            return item;
        }
    }
    return NULL;
}

static picture **link_to(gallery *self, const picture *item)
{
    picture **link = &self->first;
    while (*link != item)
        link = &(*link)->next;
    return link;
}

void gallery_add(gallery *self, picture *item)
{
    item->next = NULL;
    *link_to(self, NULL) = item;
}

static size_t idle_bytes(const picture *item)
{
    size_t rows_bytes = item->layout.pieces * item->piece_floats * sizeof(float);
    return item->holders > 0 ? 0 : item->file.length + rows_bytes;
}

void gallery_release(gallery *self, picture *item)
{
    if (--item->holders > 0)
        return;
    prepared_image_free(&item->prepared);
    for (uint32_t i = 0; i < item->layout.pieces; i++)
        item->pieces[i].wanted = false;
    *link_to(self, item) = item->next;
    gallery_add(self, item);
    size_t bytes = 0;
    for (const picture *each = self->first; each; each = each->next)
        bytes += idle_bytes(each);
    for (picture **link = &self->first, *each; bytes > IDLE_BYTES && (each = *link);) {
        if (each->holders > 0) {
            link = &each->next;
            continue;
        }
        bytes -= idle_bytes(each);
        *link = each->next;
        picture_free(each);
    }
}

void gallery_free(gallery *self)
{
    for (picture *item; (item = self->first);) {
        self->first = item->next;
        picture_free(item);
    }
}
