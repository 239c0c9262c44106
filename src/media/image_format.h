/* Which format an image file has, by its first bytes. It needs no decoder, and no engine. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

typedef enum {
    IMAGE_FORMAT_JPEG,
    IMAGE_FORMAT_PNG,
    IMAGE_FORMAT_GIF,
    IMAGE_FORMAT_BMP,
    IMAGE_FORMAT_WEBP,
    IMAGE_FORMAT_AVIF, /* From here on, known only so that a refusal can name them. */
    IMAGE_FORMAT_HEIC,
    IMAGE_FORMAT_TIFF,
    IMAGE_FORMAT_PDF,
    IMAGE_FORMAT_UNKNOWN,
} image_format;

image_format image_format_detect(const void *bytes, size_t length);
/* Of a known format. */
const char *image_format_name(image_format format);

static inline bool image_format_is_readable(image_format format)
{
    return format < IMAGE_FORMAT_AVIF;
}
