/* Images, files and other media in a message, as any protocol spells them. What the model cannot
 * read becomes a short note, since a client sends it again with every later turn. */
#pragma once

#include "server/api/common/conversation/image.h"
#include "server/api/common/conversation/message_builder.h"

/* An image that cannot be used is refused only in a request's last message, and only while there
 * is no conversation yet that this would end. */
bool media_add_image(message_builder *self, image_source source);
/* Each of these takes a part of a message's content. */
bool media_read_image(message_builder *self, field part);
bool media_read_file(message_builder *self, field part);
bool media_read_audio(message_builder *self, field part);
bool media_read_video(message_builder *self, field part);
