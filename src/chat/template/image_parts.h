/* A conversation's images. Until a template runs, each is a mark in its message's text, so it
 * follows that text wherever the history moves it. The template is then given parts, and writes one
 * token for each image, which the image's own tokens replace. */
#pragma once

#include <json.h>

#include "base/buffer.h"
#include "chat/template/template.h"

typedef struct {
    buffer file;
    bool low_detail;
    baton_token *tokens;
    size_t token_count;
} chat_image;

/* Start from {0}. */
typedef struct {
    chat_image *items;
    size_t count;
    size_t capacity;
    size_t offered; /* Those too that could not be read. */
    size_t *order;  /* As the template has met them. */
    size_t met;
    const char *text; /* What stands for one where the template takes only text. */
} chat_images;

void chat_images_free(chat_images *images);

void chat_images_mark(buffer *text, size_t number);

/* Turns the content of each message with images into parts, or that of all if the template wants
 * that. An image that it has no place for becomes a note. */
bool chat_images_show(chat_images *images, json_object *messages, const template_quirks *quirks,
                      baton_error *error);
