/* A GIF's first frame. What follows it is not read. */
#include <gif_lib.h>
#include <stdlib.h>
#include <string.h>

#include "base/numeric.h"
#include "media/formats.h"

typedef struct {
    image_reading *reading;
    size_t offset;
    bool was_ended; /* By the monitor, which has filled the error. */
    bool is_cut_short;
    int transparent; /* An index, or NO_TRANSPARENT_COLOR. */
} gif_reader;

static int on_read(GifFileType *gif, GifByteType *bytes, int wanted)
{
    gif_reader *self = gif->UserData;
    const image_file *file = self->reading->file;
    size_t count = (size_t)wanted;
    self->is_cut_short |= count > file->length - self->offset;
    self->was_ended = self->was_ended || !pace_allows(&self->reading->going, count);
    if (self->is_cut_short || self->was_ended)
        return 0;
    memcpy(bytes, file->bytes + self->offset, count);
    self->offset += count;
    return wanted;
}

static bool refuse(const gif_reader *self, int code)
{
    if (self->was_ended)
        return false;
    if (code == D_GIF_ERR_NOT_ENOUGH_MEM && !self->is_cut_short)
        return error_no_memory(self->reading->error);
    const char *cause = self->is_cut_short ? "it is cut short" : GifErrorString(code);
    return error_invalid(self->reading->error, NULL, "the image is a GIF that cannot be read: %s",
                         cause ? cause : "it is damaged");
}

/* A block starts with its length. */
static bool extension_read(GifFileType *gif, gif_reader *self)
{
    int kind;
    GifByteType *block;
    GraphicsControlBlock control;
    if (DGifGetExtension(gif, &kind, &block) != GIF_OK)
        return false;
    if (kind == GRAPHICS_EXT_FUNC_CODE && block &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK)
        self->transparent = control.TransparentColor;
    while (block) {
        if (DGifGetExtensionNext(gif, &block) != GIF_OK)
            return false;
    }
    return true;
}

static bool frame_find(GifFileType *gif, gif_reader *self)
{
    for (GifRecordType record; DGifGetRecordType(gif, &record) == GIF_OK;) {
        if (record == IMAGE_DESC_RECORD_TYPE)
            return DGifGetImageDesc(gif) == GIF_OK || refuse(self, gif->Error);
        if (record != EXTENSION_RECORD_TYPE)
            return refuse(self, D_GIF_ERR_NO_IMAG_DSCR);
        if (!extension_read(gif, self))
            break;
    }
    return refuse(self, gif->Error);
}

/* With no table of colours, an index is a grey. */
static void palette_fill(const GifFileType *gif, int transparent, palette *colours)
{
    const ColorMapObject *table = gif->Image.ColorMap ? gif->Image.ColorMap : gif->SColorMap;
    for (int index = 0; index < PALETTE_SIZE; index++) {
        uint8_t *colour = colours->items[index];
        memset(colour, index == transparent ? UINT8_MAX : table ? 0 : index, BITMAP_CHANNELS);
        if (table && index < table->ColorCount && index != transparent) {
            GifColorType own = table->Colors[index];
            memcpy(colour, (uint8_t[]){own.Red, own.Green, own.Blue}, BITMAP_CHANNELS);
        }
    }
}

/* `line` has room for a row of the canvas. What the frame leaves bare is as Pillow has it:
 * transparent if the frame has such a colour, and otherwise the first one. */
static bool frame_paint(GifFileType *gif, gif_reader *self, uint8_t *line)
{
    static const struct {
        int first, step;
    } passes[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}, {0, 1}}; /* The last is for a plain frame. */
    image_reading *reading = self->reading;
    const GifImageDesc *frame = &gif->Image;
    palette colours;
    palette_fill(gif, self->transparent, &colours);
    memset(line, MAX(self->transparent, 0), reading->stored.width);
    for (int row = 0; row < (int)reading->stored.height; row++) {
        bool is_bare = row < frame->Top || row >= frame->Top + frame->Height;
        if (is_bare && !reading_paint_row(reading, (size_t)row, line, &colours))
            return false;
    }
    size_t plain = COUNT_OF(passes) - 1;
    for (size_t pass = frame->Interlace ? 0 : plain; pass < plain + !frame->Interlace; pass++) {
        for (int row = passes[pass].first; row < frame->Height; row += passes[pass].step) {
            if (DGifGetLine(gif, line + frame->Left, frame->Width) != GIF_OK)
                return refuse(self, gif->Error);
            if (!reading_paint_row(reading, (size_t)frame->Top + row, line, &colours))
                return false;
        }
    }
    return true;
}

/* A frame that overhangs the canvas enlarges it. */
static bool decode(GifFileType *gif, gif_reader *self)
{
    image_reading *reading = self->reading;
    const GifImageDesc *frame = &gif->Image;
    if (!frame_find(gif, self))
        return false;
    if (frame->Width <= 0 || frame->Height <= 0)
        return refuse(self, D_GIF_ERR_IMAGE_DEFECT);
    if (!reading_accept_size(reading, (uint32_t)MAX(gif->SWidth, frame->Left + frame->Width),
                             (uint32_t)MAX(gif->SHeight, frame->Top + frame->Height),
                             BITMAP_CHANNELS))
        return false;
    if (reading->depth == READ_HEADER)
        return true;
    uint8_t *line = malloc(reading->stored.width);
    bool ok = line ? frame_paint(gif, self, line) : error_no_memory(reading->error);
    free(line);
    return ok;
}

bool read_gif(image_reading *reading)
{
    gif_reader self = {.reading = reading, .transparent = NO_TRANSPARENT_COLOR};
    int code = 0;
    GifFileType *gif = DGifOpen(&self, on_read, &code);
    if (!gif)
        return refuse(&self, code);
    bool ok = decode(gif, &self);
    DGifCloseFile(gif, &code);
    return ok;
}
