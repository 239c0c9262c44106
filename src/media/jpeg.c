#include <setjmp.h>
#include <stdio.h>
#include <string.h>

/* These need stdio.h first. */
#include <jerror.h>
#include <jpeglib.h>

#include "base/numeric.h"
#include "media/formats.h"

#define EXIF_SIGNATURE "Exif\0"

enum {
    EXIF_MARKER = JPEG_APP0 + 1,
    LENGTH_BYTES = 2, /* A marker's length counts them too. */
    INKS = 4,
    /* Encoders write about ten. Each takes a pass over the picture, however short it is. */
    MOST_SCANS = 100,
};

typedef struct {
    struct jpeg_decompress_struct jpeg; /* First, so that libjpeg's callbacks find the rest. */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf failure;
    image_reading *reading;
} jpeg_reader;

static void give_up(j_common_ptr jpeg, const char *cause)
{
    jpeg_reader *self = (jpeg_reader *)jpeg;
    error_fill(self->reading->error, BATON_ERROR_INVALID, NULL,
               "the image is a JPEG that cannot be read: %s", cause);
    longjmp(self->failure, 1);
}

static void on_error(j_common_ptr jpeg)
{
    char cause[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, cause);
    give_up(jpeg, cause);
}

/* Whether a progressive file has had a scan for every bit of every coefficient. */
static bool scans_are_whole(const struct jpeg_decompress_struct *jpeg)
{
    for (int i = 0; jpeg->coef_bits && i < jpeg->num_components * DCTSIZE2; i++) {
        if (jpeg->coef_bits[i / DCTSIZE2][i % DCTSIZE2] != 0)
            return false;
    }
    return true;
}

/* Cameras' files often have harmless flaws. But libjpeg would fill a missing part with grey, or
 * leave it blurred. */
static void on_message(j_common_ptr jpeg, int level)
{
    int code = level < 0 ? jpeg->err->msg_code : JMSG_NOMESSAGE;
    if (code == JWRN_HIT_MARKER ||
        (code == JWRN_JPEG_EOF && !scans_are_whole((j_decompress_ptr)jpeg)))
        on_error(jpeg);
}

/* It is called for each row, and for each row of blocks in each scan. */
static void on_progress(j_common_ptr jpeg)
{
    jpeg_reader *self = (jpeg_reader *)jpeg;
    if (self->jpeg.input_scan_number > MOST_SCANS)
        give_up(jpeg, "it has too many scans");
    if (!pace_allows(&self->reading->going, (size_t)self->jpeg.image_width * DCTSIZE))
        longjmp(self->failure, 1);
}

/* libjpeg could save these markers, but takes time in the square of their number. */
static boolean on_exif_marker(j_decompress_ptr jpeg)
{
    struct jpeg_source_mgr *source = jpeg->src;
    const uint8_t *bytes = source->next_input_byte;
    size_t length = source->bytes_in_buffer < LENGTH_BYTES ? 0 : bytes[0] << 8 | bytes[1];
    size_t skipped = LENGTH_BYTES + sizeof EXIF_SIGNATURE;
    length = MAX(length, LENGTH_BYTES);
    if (length > source->bytes_in_buffer)
        give_up((j_common_ptr)jpeg, "it is cut short");
    if (jpeg->input_scan_number == 0 && length > skipped &&
        memcmp(bytes + LENGTH_BYTES, EXIF_SIGNATURE, sizeof EXIF_SIGNATURE) == 0)
        reading_take_exif(((jpeg_reader *)jpeg)->reading, bytes + skipped, length - skipped);
    source->next_input_byte += length;
    source->bytes_in_buffer -= length;
    return TRUE;
}

/* JPEG stores each ink inverted. */
static void mix_inks(const uint8_t *from, uint8_t *to, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint8_t inks[INKS];
        memcpy(inks, from + i * INKS, INKS);
        for (size_t channel = 0; channel < BITMAP_CHANNELS; channel++)
            to[i * BITMAP_CHANNELS + channel] = (inks[channel] * inks[3] + 127) / 255;
    }
}

static bool decode(j_decompress_ptr jpeg, image_reading *reading)
{
    jpeg_mem_src(jpeg, reading->file->bytes, reading->file->length);
    jpeg_set_marker_processor(jpeg, EXIF_MARKER, on_exif_marker);
    jpeg_read_header(jpeg, TRUE);
    size_t channels = jpeg->num_components == INKS ? INKS : BITMAP_CHANNELS;
    if (!reading_accept_size(reading, jpeg->image_width, jpeg->image_height, channels))
        return false;
    if (reading->depth == READ_HEADER)
        return true;
    jpeg->out_color_space = channels == INKS ? JCS_CMYK : JCS_RGB;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = reading->stored.pixels + jpeg->output_scanline * reading->row_step;
        jpeg_read_scanlines(jpeg, &row, 1);
    }
    return channels != INKS || reading_narrow(reading, mix_inks);
}

static bool decode_guarded(jpeg_reader *self)
{
    if (setjmp(self->failure))
        return false;
    jpeg_create_decompress(&self->jpeg);
    self->jpeg.progress = &self->progress;
    return decode(&self->jpeg, self->reading);
}

bool read_jpeg(image_reading *reading)
{
    jpeg_reader self = {.progress = {.progress_monitor = on_progress}, .reading = reading};
    self.jpeg.err = jpeg_std_error(&self.errors);
    self.errors.error_exit = on_error;
    self.errors.emit_message = on_message;
    bool ok = decode_guarded(&self);
    jpeg_destroy_decompress(&self.jpeg);
    return ok;
}
