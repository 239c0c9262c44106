#include "server/http/decompress.h"

#include <stdlib.h>
#include <strings.h>
#include <zstd.h>
#include <zstd_errors.h>

#define ZLIB_CONST
#include <zlib.h>

#include "base/numeric.h"
#include "base/text_list.h"

enum {
    BLOCK_BYTES = 16 << 10,
    GZIP_WRAPPER = 16,     /* Added to zlib's window bits. */
    ZSTD_WINDOW_BITS = 23, /* RFC 9659's limit for HTTP: 8 MiB. */
};

typedef enum {
    IDENTITY,
    GZIP,
    DEFLATE,
    ZSTD,
} coding_kind;

struct decompressor {
    coding_kind kind;
    const char *name;
    bool started;
    bool at_end; /* Of a gzip member or a zstd frame, after which another may come. */
    z_stream zlib;
    ZSTD_DCtx *zstd;
};

static const struct {
    const char *name;
    coding_kind kind;
} codings[] = {
    {"identity", IDENTITY},
    {"gzip", GZIP},
    {"x-gzip", GZIP},
    {"deflate", DEFLATE},
    {"zstd", ZSTD},
    /* Some clients put the charset here. */
    {"utf-8", IDENTITY},
    {"utf8", IDENTITY},
};

static size_t coding_find(const char *name, size_t length)
{
    size_t at = 0;
    while (at < COUNT_OF(codings) &&
           (strlen(codings[at].name) != length || strncasecmp(codings[at].name, name, length) != 0))
        at++;
    return at;
}

bool decompressor_open(const char *coding, decompressor **result, baton_error *error)
{
    decompressor chosen = {0};
    const char *rest = coding, *name;
    *result = NULL;
    for (size_t length; (name = list_next(&rest, &length));) {
        size_t at = coding_find(name, length);
        if (at < COUNT_OF(codings) && codings[at].kind == IDENTITY)
            continue;
        if (at == COUNT_OF(codings) || chosen.kind != IDENTITY)
            return error_set(error, BATON_ERROR_UNSUPPORTED,
                             "Content-Encoding '%.60s' is not supported; use none, or one "
                             "of " DECOMPRESS_CODINGS,
                             coding);
        chosen = (decompressor){.kind = codings[at].kind, .name = codings[at].name};
    }
    if (chosen.kind == IDENTITY)
        return true;
    if (!(*result = malloc(sizeof chosen)))
        return error_no_memory(error);
    **result = chosen;
    return true;
}

void decompressor_free(decompressor *self)
{
    if (!self)
        return;
    if (self->started && self->kind != ZSTD)
        inflateEnd(&self->zlib);
    ZSTD_freeDCtx(self->zstd);
    free(self);
}

size_t decompressor_bytes(const decompressor *self, size_t decoded_bytes)
{
    return self && self->zstd ? MIN(ZSTD_sizeof_DCtx(self->zstd), decoded_bytes) : 0;
}

/* "deflate" means zlib's format, but some clients leave its wrapper out. That wrapper's first byte
 * would be a stored block with stray bits, which no encoder writes. */
static bool start(decompressor *self, uint8_t first)
{
    if (self->kind == ZSTD) {
        self->zstd = ZSTD_createDCtx();
        return self->zstd && !ZSTD_isError(ZSTD_DCtx_setParameter(self->zstd, ZSTD_d_windowLogMax,
                                                                  ZSTD_WINDOW_BITS));
    }
    int bits = (first & 0x0f) == Z_DEFLATED ? MAX_WBITS : -MAX_WBITS;
    return inflateInit2(&self->zlib, self->kind == GZIP ? MAX_WBITS + GZIP_WRAPPER : bits) == Z_OK;
}

static bool refuse(const decompressor *self, const char *problem, baton_error *error)
{
    return error_invalid(error, NULL, "the body is not valid %s, as Content-Encoding says: %s",
                         self->name, problem);
}

/* Each of these two moves `in` and `out` on. */
static bool step_zlib(decompressor *self, ZSTD_inBuffer *in, ZSTD_outBuffer *out,
                      baton_error *error)
{
    z_stream *stream = &self->zlib;
    if (self->at_end && (self->kind == DEFLATE || inflateReset(stream) != Z_OK))
        return refuse(self, "more follows its end", error);
    uInt offered = (uInt)MIN(in->size - in->pos, BLOCK_BYTES);
    stream->next_in = (const Bytef *)in->src + in->pos;
    stream->avail_in = offered;
    stream->next_out = out->dst;
    stream->avail_out = (uInt)out->size;
    int status = inflate(stream, Z_NO_FLUSH);
    in->pos += offered - stream->avail_in;
    out->pos = out->size - stream->avail_out;
    self->at_end = status == Z_STREAM_END;
    if (status == Z_MEM_ERROR)
        return error_no_memory(error);
    return status == Z_OK || status == Z_BUF_ERROR || self->at_end ||
           refuse(self, stream->msg ? stream->msg : "it needs a dictionary", error);
}

static bool step_zstd(decompressor *self, ZSTD_inBuffer *in, ZSTD_outBuffer *out,
                      baton_error *error)
{
    size_t status = ZSTD_decompressStream(self->zstd, out, in);
    self->at_end = status == 0;
    if (ZSTD_getErrorCode(status) == ZSTD_error_frameParameter_windowTooLarge)
        return refuse(self, "its window is over 8 MiB", error);
    return !ZSTD_isError(status) || refuse(self, ZSTD_getErrorName(status), error);
}

bool decompressor_feed(decompressor *self, const char *bytes, size_t length, decompress_sink *sink,
                       void *context, baton_error *error)
{
    if (length > 0 && !self->started && !(self->started = start(self, (uint8_t)*bytes)))
        return error_no_memory(error);
    char block[BLOCK_BYTES];
    ZSTD_inBuffer in = {bytes, length, 0};
    for (bool has_more = false; in.pos < in.size || has_more;) {
        ZSTD_outBuffer out = {block, sizeof block, 0};
        if (!(self->kind == ZSTD ? step_zstd : step_zlib)(self, &in, &out, error) ||
            !sink(context, block, out.pos))
            return false;
        has_more = out.pos == out.size && !self->at_end;
    }
    return true;
}

bool decompressor_finish(const decompressor *self, baton_error *error)
{
    return !self->started || self->at_end || refuse(self, "it is cut short", error);
}
