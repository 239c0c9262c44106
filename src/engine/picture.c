#include "engine/picture.h"

#include <stdlib.h>

#include "base/buffer.h"

#define IDLE_BYTES ((size_t)256 << 20)
/* First rows have the ids from -1 to -ID_RANGE, and other rows as many below those. */
#define ID_RANGE (1 << 30)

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
    free(self->names);
    pthread_mutex_destroy(&self->names_lock);
}

/* ---- Names ---- */

/* From -1 to -ID_RANGE. */
static baton_token id_from(digest name)
{
    uint32_t bits;
    memcpy(&bits, name.bytes, sizeof bits);
    return -1 - (baton_token)(bits % ID_RANGE);
}

/* The first entry whose id is no lower. */
static size_t name_place(const gallery *self, baton_token id)
{
    size_t low = 0;
    for (size_t high = self->name_count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (self->names[middle].id < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static const digest *name_of(const gallery *self, baton_token id)
{
    size_t at = name_place(self, id);
    return at < self->name_count && self->names[at].id == id ? &self->names[at].name : NULL;
}

/* An id is never taken back, since any page may still hold it. 0 when memory runs out. */
static baton_token name_register(gallery *self, digest name)
{
    baton_token id = id_from(name);
    for (const digest *owner; (owner = name_of(self, id)); id = id == -ID_RANGE ? -1 : id - 1) {
        if (digest_equals(*owner, name))
            return id;
    }
    if (!array_reserve(&self->names, &self->name_capacity, self->name_count + 1,
                       sizeof *self->names))
        return 0;
    size_t at = name_place(self, id);
    memmove(self->names + at + 1, self->names + at,
            (self->name_count++ - at) * sizeof *self->names);
    self->names[at] = (picture_name){id, name};
    return id;
}

bool gallery_name_rows(gallery *self, const picture *item, baton_token *ids)
{
    pthread_mutex_lock(&self->names_lock);
    ids[0] = name_register(self, item->name);
    pthread_mutex_unlock(&self->names_lock);
    for (uint32_t row = 1; row < item->layout.pieces * layout_piece_rows(&item->layout); row++)
        ids[row] = id_from(digest_extend(item->name, &row, sizeof row)) - ID_RANGE;
    return ids[0] != 0;
}

digest gallery_extend_key(gallery *self, digest key, const baton_token *tokens, size_t count)
{
    pthread_mutex_lock(&self->names_lock);
    for (size_t i = 0; i < count; i++) {
        const digest *name = name_of(self, tokens[i]);
        if (name)
            key = digest_extend(key, name, sizeof *name);
    }
    pthread_mutex_unlock(&self->names_lock);
    return key;
}
