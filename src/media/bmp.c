/* Windows bitmaps, which are little more than a header and rows of pixels:
 *
 *     "BM", where the rows start | header, which opens with its size | masks | palette | rows
 *
 * Numbers are little-endian. Rows are padded to four bytes, and go upwards unless the height is
 * negative. */
#include <stdlib.h>
#include <string.h>

#include "base/numeric.h"
#include "media/formats.h"

enum {
    ROWS_START_AT = 10,
    HEADER_AT = 14,
    CORE_HEADER_BYTES = 12, /* OS/2's, with 16-bit sizes. */
    INFO_HEADER_BYTES = 40, /* The later ones add to this, starting with the masks. */
    MASKS_AT = HEADER_AT + INFO_HEADER_BYTES,
    LAST_HEADER_BYTES = 124,
};

enum {
    PLAIN = 0,
    RUNS_8 = 1,
    RUNS_4 = 2,
    MASKED = 3,
    MASKED_WITH_ALPHA = 6
};

/* What follows a run of length 0. Any other byte counts pixels that are spelt out. */
enum {
    END_OF_ROW,
    END_OF_PICTURE,
    JUMP
};

typedef struct {
    image_reading *reading;
    uint32_t bits; /* Of a pixel. */
    uint32_t compression;
    bool goes_down;
    uint32_t masks[WITH_ALPHA];
    palette colours;
    size_t offset; /* Of what is read next. */
} bmp_reader;

static bool refuse(const bmp_reader *self, const char *cause)
{
    return error_invalid(self->reading->error, NULL, "the image is a BMP that cannot be read: %s",
                         cause);
}

static bool has_bytes(const bmp_reader *self, size_t at, size_t count)
{
    size_t length = self->reading->file->length;
    return (at <= length && count <= length - at) || refuse(self, "it is cut short");
}

static uint32_t number_at(const bmp_reader *self, size_t at, size_t size)
{
    uint32_t number = 0;
    while (size-- > 0)
        number = number << 8 | self->reading->file->bytes[at + size];
    return number;
}

/* ---- The header ---- */

static bool layout_is_known(uint32_t bits, uint32_t compression)
{
    if (compression == MASKED || compression == MASKED_WITH_ALPHA)
        return bits == 16 || bits == 24 || bits == 32;
    if (compression == RUNS_8 || compression == RUNS_4)
        return bits == (compression == RUNS_8 ? 8 : 4);
    return compression == PLAIN && bits > 0 && bits <= 32 && (bits % 8 == 0 || 8 % bits == 0);
}

/* The fourth byte of a plain pixel is padding, and no alpha. */
static bool masks_read(bmp_reader *self)
{
    static const uint32_t of_words[] = {0x7C00, 0x3E0, 0x1F}, of_bytes[] = {0xFF0000, 0xFF00, 0xFF};
    size_t count = self->compression == PLAIN ? 0 : BITMAP_CHANNELS;
    if (self->compression == MASKED_WITH_ALPHA || (count && self->offset >= MASKS_AT + 16))
        count = WITH_ALPHA;
    if (count > 0 && !has_bytes(self, MASKS_AT, count * 4))
        return false;
    for (size_t i = 0; i < count; i++)
        self->masks[i] = number_at(self, MASKS_AT + i * 4, 4);
    if ((self->masks[0] | self->masks[1] | self->masks[2]) == 0)
        memcpy(self->masks, self->bits == 16 ? of_words : of_bytes, sizeof of_bytes);
    if (count > 0)
        self->offset = MAX(self->offset, MASKS_AT + count * 4);
    return true;
}

/* An entry is blue, green and red. `count` 0 is all that the bits can name. */
static bool palette_read(bmp_reader *self, size_t count, size_t entry_bytes, size_t rows_start)
{
    size_t most = (size_t)1 << self->bits;
    count = count ? MIN(count, most) : most;
    if (rows_start > self->offset)
        count = MIN(count, (rows_start - self->offset) / entry_bytes);
    if (!has_bytes(self, self->offset, count * entry_bytes))
        return false;
    for (size_t i = 0; i < count; i++, self->offset += entry_bytes) {
        for (size_t channel = 0; channel < BITMAP_CHANNELS; channel++)
            self->colours.items[i][channel] =
                self->reading->file->bytes[self->offset + 2 - channel];
    }
    return true;
}

static bool header_read(bmp_reader *self)
{
    if (!has_bytes(self, HEADER_AT, 4))
        return false;
    size_t size = number_at(self, HEADER_AT, 4), rows_start = number_at(self, ROWS_START_AT, 4);
    bool is_core = size == CORE_HEADER_BYTES;
    if (!is_core && (size < INFO_HEADER_BYTES || size > LAST_HEADER_BYTES))
        return refuse(self, "its header is of no known kind");
    if (!has_bytes(self, HEADER_AT, size))
        return false;
    size_t side_bytes = is_core ? 2 : 4, sides_at = HEADER_AT + 4;
    uint32_t width = number_at(self, sides_at, side_bytes);
    uint32_t height = number_at(self, sides_at + side_bytes, side_bytes);
    self->goes_down = height > INT32_MAX;
    self->bits = number_at(self, sides_at + 2 * side_bytes + 2, 2);
    self->compression = is_core ? PLAIN : number_at(self, HEADER_AT + 16, 4);
    self->offset = HEADER_AT + size;
    if (!layout_is_known(self->bits, self->compression))
        return refuse(self, "its pixels are stored in no known way");
    bool has_palette = self->bits <= 8;
    size_t colour_count = is_core ? 0 : number_at(self, HEADER_AT + 32, 4);
    if (has_palette ? !palette_read(self, colour_count, is_core ? 3 : 4, rows_start)
                    : !masks_read(self))
        return false;
    /* Some writers leave the palette out of the count. */
    self->offset = MAX(self->offset, rows_start);
    return reading_accept_size(self->reading, width, self->goes_down ? 0 - height : height,
                               has_palette ? BITMAP_CHANNELS : WITH_ALPHA);
}

/* ---- Rows ---- */

static size_t shown_row(const bmp_reader *self, size_t row)
{
    return self->goes_down ? row : self->reading->stored.height - 1 - row;
}

/* The first of a byte's pixels is in its highest bits. */
static uint8_t index_at(const uint8_t *bytes, size_t pixel, uint32_t bits)
{
    size_t bit = pixel * bits;
    return bytes[bit / 8] >> (8 - bits - bit % 8) & ((1 << bits) - 1);
}

static bool masked_row_read(bmp_reader *self, size_t row)
{
    image_reading *reading = self->reading;
    size_t width = reading->stored.width, size = self->bits / 8;
    for (size_t channel = 0; channel < WITH_ALPHA; channel++) {
        uint8_t *to = reading->stored.pixels + row * reading->row_step + channel;
        uint64_t mask = self->masks[channel];
        uint8_t lacking = channel < BITMAP_CHANNELS ? 0 : UINT8_MAX;
        for (size_t x = 0; x < width; x++) {
            uint64_t level = number_at(self, self->offset + x * size, size) & mask;
            to[x * WITH_ALPHA] = mask ? (uint8_t)(level * UINT8_MAX / mask) : lacking;
        }
    }
    return pace_allows(&reading->going, width * WITH_ALPHA * size);
}

/* Any bytes are pixels, so a file that is long enough is sound. */
static bool rows_read(bmp_reader *self, uint8_t *line)
{
    image_reading *reading = self->reading;
    size_t width = reading->stored.width, height = reading->stored.height;
    size_t used = divide_up(width * self->bits, 8), step = divide_up(used, 4) * 4;
    if (!has_bytes(self, self->offset, (height - 1) * step + used))
        return false;
    for (size_t row = 0; reading->depth == READ_PIXELS && row < height; row++) {
        for (size_t x = 0; self->bits <= 8 && x < width; x++)
            line[x] = index_at(reading->file->bytes + self->offset, x, self->bits);
        if (self->bits <= 8
                ? !reading_paint_row(reading, shown_row(self, row), line, &self->colours)
                : !masked_row_read(self, shown_row(self, row)))
            return false;
        self->offset += step;
    }
    return self->bits <= 8 || reading_narrow(reading, lay_on_white);
}

typedef struct {
    size_t x, row;
} place;

/* Reads one order: pixels go into `line`, as far as it reaches, and others move `*at`. */
static bool run_read(bmp_reader *self, uint8_t *line, place *at)
{
    const bitmap *picture = &self->reading->stored;
    if (!has_bytes(self, self->offset, 2))
        return false;
    const uint8_t *order = self->reading->file->bytes + self->offset;
    bool repeats = order[0] > 0, is_spelt = !repeats && order[1] > JUMP;
    size_t count = repeats ? order[0] : is_spelt ? order[1] : 0;
    size_t more = is_spelt                       ? divide_up(count * self->bits, 16) * 2
                  : !repeats && order[1] == JUMP ? 2
                                                 : 0;
    if (!has_bytes(self, self->offset + 2, more))
        return false;
    self->offset += 2 + more;
    for (size_t i = 0; i < count && at->x < picture->width; i++)
        line[at->x++] = repeats ? index_at(order + 1, i % (8 / self->bits), self->bits)
                                : index_at(order + 2, i, self->bits);
    if (count == 0 && order[1] == JUMP)
        *at = (place){at->x + order[2], at->row + order[3]};
    else if (count == 0)
        *at = (place){0, order[1] == END_OF_ROW ? at->row + 1 : picture->height};
    return pace_allows(&self->reading->going, 2 + more);
}

/* Pixels that are jumped over have the first colour. A last row that is full needs no end. */
static bool runs_read(bmp_reader *self, uint8_t *line)
{
    const bitmap *picture = &self->reading->stored;
    place at = {0};
    for (size_t row = 0; row < picture->height; row++) {
        memset(line, 0, picture->width);
        while (at.row == row && (row + 1 < picture->height || at.x < picture->width)) {
            if (!run_read(self, line, &at))
                return false;
        }
        if (!reading_paint_row(self->reading, shown_row(self, row), line, &self->colours))
            return false;
    }
    return true;
}

bool read_bmp(image_reading *reading)
{
    bmp_reader self = {.reading = reading};
    if (!header_read(&self))
        return false;
    if (reading->depth == READ_HEADER)
        return true;
    uint8_t *line = malloc(reading->stored.width);
    if (!line)
        return error_no_memory(reading->error);
    bool has_runs = self.compression == RUNS_8 || self.compression == RUNS_4;
    bool ok = has_runs ? runs_read(&self, line) : rows_read(&self, line);
    free(line);
    return ok;
}
