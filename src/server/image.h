/* Reading an image from a request, in the ways that the protocols give one. */
#pragma once

#include "chat/conversation.h"
#include "server/field.h"

typedef enum {
    IMAGE_URL,    /* A data URL; or http or https, if the operator allows it. */
    IMAGE_BASE64, /* The file itself. A data URL is taken too, since clients mix them up. */
} image_spelling;

/* Requires a string. `detail` is OpenAI's, and may be absent. Adds the image to the conversation,
 * and gives the part that stands for it. */
bool image_read(field source, image_spelling spelling, field detail,
                chat_conversation *conversation, chat_part *part);
