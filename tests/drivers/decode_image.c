/* Decodes each file that is named, and writes FILE.ppm beside it, or FILE.txt with the refusal. */
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "media/bitmap.h"
#include "support/testing.h"

#define MOST_PIXELS (1 << 20)

static void decode(const char *path)
{
    buffer bytes = {0}, name = {0};
    require(file_read(path, &bytes, NULL));
    image_file file = {(const uint8_t *)buffer_string(&bytes), bytes.length,
                       .most_pixels = MOST_PIXELS};
    bitmap picture;
    baton_error error;
    bool ok = bitmap_decode(&file, &picture, &error);
    require(bitmap_check(&file, NULL) == ok);
    buffer_printf(&name, "%s.%s", path, ok ? "ppm" : "txt");
    FILE *out = fopen(buffer_string(&name), "wb");
    require(out);
    if (ok) {
        fprintf(out, "P6 %u %u 255\n", picture.width, picture.height);
        fwrite(picture.pixels, BITMAP_CHANNELS, (size_t)picture.width * picture.height, out);
    } else {
        fputs(error.message, out);
    }
    require(fclose(out) == 0);
    free(picture.pixels);
    buffer_free(&bytes);
    buffer_free(&name);
}

int main(int count, char **words)
{
    for (int i = 1; i < count; i++)
        decode(words[i]);
    return 0;
}
