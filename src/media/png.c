#include <png.h>
#include <string.h>

#include "media/formats.h"

enum {
    /* libpng inflates all that follows the last row, so a row may not read much more than itself.
     */
    ROW_SLACK_BYTES = 64 << 10,
    ROW_PIXEL_BYTES = 16,
};

typedef struct {
    image_reading *reading;
    size_t offset;
    size_t row_end; /* How far the row that is being read may take it. */
} png_reader;

static void on_error(png_structp png, const char *cause)
{
    const png_reader *self = png_get_error_ptr(png);
    error_fill(self->reading->error, BATON_ERROR_INVALID, NULL,
               "the image is a PNG that cannot be read: %s", cause);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, const char *cause)
{
    (void)png;
    (void)cause;
}

static void on_read(png_structp png, png_bytep bytes, size_t count)
{
    png_reader *self = png_get_io_ptr(png);
    const image_file *file = self->reading->file;
    if (count > file->length - self->offset)
        png_error(png, "it is cut short");
    if (self->offset + count > self->row_end)
        png_error(png, "it holds far more data than pixels");
    if (!pace_allows(&self->reading->going, count))
        png_longjmp(png, 1);
    memcpy(bytes, file->bytes + self->offset, count);
    self->offset += count;
}

static bool decode(png_structp png, png_infop info, png_reader *self)
{
    image_reading *reading = self->reading;
    /* Compressed text and profiles can be far larger than the file, and nothing here reads them. */
    static const png_byte unread[] = "zTXt\0iTXt\0tEXt\0iCCP\0sPLT";
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, unread, sizeof unread / 5);
    png_read_info(png, info);
    png_bytep exif;
    png_uint_32 exif_length;
    if (png_get_eXIf_1(png, info, &exif_length, &exif))
        reading_take_exif(reading, exif, exif_length);
    if (!reading_accept_size(reading, png_get_image_width(png, info),
                             png_get_image_height(png, info), WITH_ALPHA))
        return false;
    if (reading->depth == READ_HEADER)
        return true;
    png_set_expand(png);
    png_set_scale_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 0xFFFF, PNG_FILLER_AFTER);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    bitmap *image = &reading->stored;
    for (; passes > 0; passes--) {
        for (size_t row = 0; row < image->height; row++) {
            if (!pace_allows(&reading->going, (size_t)image->width * WITH_ALPHA))
                return false;
            self->row_end = self->offset + ROW_SLACK_BYTES + (size_t)image->width * ROW_PIXEL_BYTES;
            png_read_row(png, image->pixels + row * reading->row_step, NULL);
        }
    }
    return reading_narrow(reading, lay_on_white);
}

static bool decode_guarded(png_structp png, png_infop info, png_reader *self)
{
    if (setjmp(png_jmpbuf(png)))
        return false;
    png_set_read_fn(png, self, on_read);
    return decode(png, info, self);
}

bool read_png(image_reading *reading)
{
    png_reader self = {.reading = reading, .row_end = SIZE_MAX};
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, &self, on_error, on_warning);
    png_infop info = png ? png_create_info_struct(png) : NULL;
    bool ok = info ? decode_guarded(png, info, &self) : error_no_memory(reading->error);
    png_destroy_read_struct(&png, &info, NULL);
    return ok;
}
