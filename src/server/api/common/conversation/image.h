/* Reading an image from a request, in the ways that the protocols give one. */
#pragma once

#include "chat/conversation.h"
#include "server/http/field.h"

typedef enum {
    IMAGE_URL,    /* A data URL; or http or https, if the operator allows it. */
    IMAGE_BASE64, /* The file itself. A URL is taken too, since clients mix them up. */
} image_spelling;

typedef struct {
    field data;
    image_spelling spelling;
    bool low_detail;
    bool checks_whole; /* Finds damage now, and not only once the request is submitted. */
} image_source;

/* Adds an image that chat_images_admit has let in, and gives the part that stands for it.
 * BATON_ERROR_INVALID blames the image, and leaves it to the caller to name the field. */
bool image_read(const image_source *source, chat_conversation *conversation, chat_part *part,
                baton_error *error);
