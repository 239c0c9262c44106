/* A conversation's images, from their files to the tokens of a request's prompt. */
#pragma once

#include "chat/request.h"
#include "chat/template/image_parts.h"

/* Whether the model takes one more, which counts against --max-images even if it then cannot be
 * read. This and the next leave it to the caller to name the field. */
bool chat_images_admit(chat_images *images, const chat_model *model, baton_error *error);
/* Checks the file's header, and takes the buffer's bytes whether or not it succeeds. The image's
 * number is the count before. */
bool chat_images_add(chat_images *images, const chat_model *model, buffer *file, bool low_detail,
                     baton_error *error);
/* Puts the images into the request's last prompt. */
bool chat_images_attach(const chat_images *images, chat_request *request, baton_error *error);
/* In place of that and chat_images_show, adds a prompt that no template makes. `text` spells the
 * model's image token once for each image, in their own order. */
bool chat_images_add_prompt(chat_images *images, const buffer *text, chat_request *request,
                            baton_error *error);
