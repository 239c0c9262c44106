#include "media/image_format.h"

#include <string.h>

static const struct {
    size_t at;
    const char *signature;
    const char *name;
} formats[IMAGE_FORMAT_UNKNOWN] = {
    [IMAGE_FORMAT_JPEG] = {0, "\xFF\xD8\xFF", "JPEG"},
    [IMAGE_FORMAT_PNG] = {0, "\x89PNG", "PNG"},
    [IMAGE_FORMAT_GIF] = {0, "GIF8", "GIF"},
    [IMAGE_FORMAT_BMP] = {0, "BM", "BMP"},
    [IMAGE_FORMAT_WEBP] = {8, "WEBP", "WebP"},
    [IMAGE_FORMAT_AVIF] = {4, "ftypavif", "AVIF"},
    [IMAGE_FORMAT_HEIC] = {4, "ftyphei", "HEIC"},
    [IMAGE_FORMAT_TIFF] = {0, "II*", "TIFF"},
    [IMAGE_FORMAT_PDF] = {0, "%PDF-", "PDF"},
};

image_format image_format_detect(const void *bytes, size_t length)
{
    for (image_format format = 0; format < IMAGE_FORMAT_UNKNOWN; format++) {
        const char *signature = formats[format].signature;
        size_t at = formats[format].at;
        if (length >= at + strlen(signature) &&
            memcmp((const char *)bytes + at, signature, strlen(signature)) == 0)
            return format;
    }
    return IMAGE_FORMAT_UNKNOWN;
}

const char *image_format_name(image_format format)
{
    return formats[format].name;
}
