/* A conversation's images. Until a template runs, each is a mark in its message's text, so it
 * follows that text wherever the history moves it. The template is then given parts, and writes one
 * token for each image, which the image's own tokens replace. */
#pragma once

#include <json.h>

#include "chat/request.h"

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
    size_t *order; /* As the template has met them. */
    size_t met;
} chat_images;

void chat_images_free(chat_images *images);

/* Whether the model takes one more. This and the next leave it to the caller to name the field. */
bool chat_images_check_room(const chat_images *images, const chat_model *model, baton_error *error);
/* Checks the file's header, and takes the buffer's bytes whether or not it succeeds. The image's
 * number is the count before. */
bool chat_images_add(chat_images *images, const chat_model *model, buffer *file, bool low_detail,
                     baton_error *error);
void chat_images_mark(buffer *text, size_t number);

/* Turns the content of each message with images into parts, or that of all if the template wants
 * that. An image that it has no place for becomes a note. */
bool chat_images_show(chat_images *images, json_object *messages, const template_quirks *quirks,
                      baton_error *error);
/* Puts the images into the request's last prompt. */
bool chat_images_attach(const chat_images *images, chat_request *request, baton_error *error);
/* In place of those two, adds a prompt that no template makes. `text` spells the model's image
 * token once for each image, in their own order. */
bool chat_images_add_prompt(chat_images *images, const buffer *text, chat_request *request,
                            baton_error *error);
