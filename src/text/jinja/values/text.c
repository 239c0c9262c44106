#include "text/jinja/values/text.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/os/search.h"
#include "base/utf8.h"
#include "text/jinja/values/render.h"

static bool is_continuation(char byte)
{
    return (byte & 0xC0) == 0x80;
}

static uint32_t count_characters(const char *bytes, size_t length)
{
    const uint64_t low_bits = 0x0101010101010101U;
    size_t count = length;
    size_t at = 0;
    for (uint64_t word; at + sizeof word <= length; at += sizeof word) {
        memcpy(&word, bytes + at, sizeof word);
        count -= (word >> 7 & ~word >> 6 & low_bits) * low_bits >> 56;
    }
    for (; at < length; at++)
        count -= is_continuation(bytes[at]);
    return (uint32_t)count;
}

text text_constant(const char *bytes, size_t length)
{
    return (text){NULL, bytes, (uint32_t)length, count_characters(bytes, length)};
}

bool text_equal(text left, text right)
{
    return left.length == right.length && memcmp(left.bytes, right.bytes, left.length) == 0;
}

bool text_is(text string, const char *expected)
{
    return strlen(expected) == string.length && memcmp(string.bytes, expected, string.length) == 0;
}

/* ---- Building ---- */

static const char *origins_of(text string)
{
    return string.bytes + string.store->capacity;
}

static void store_write(text_store *store, text piece, bool from_request)
{
    char *bytes = store->bytes + store->used;
    memcpy(bytes, piece.bytes, piece.length);
    if (piece.store)
        memcpy(bytes + store->capacity, origins_of(piece), piece.length);
    else
        memset(bytes + store->capacity, from_request, piece.length);
    store->used += piece.length;
}

static void check_length(render *run, integer length)
{
    if (length > LIMIT_TEXT_BYTES)
        render_fail(run, "a string or the output is longer than %d MiB", LIMIT_TEXT_BYTES >> 20);
}

/* Leaves `out` at the end of a store that has room for `extra` more bytes. */
static void make_room(render *run, text *out, size_t extra)
{
    text_store *store = out->store;
    if (store && out->bytes + out->length == store->bytes + store->used &&
        extra <= store->capacity - store->used)
        return;
    size_t needed = out->length + extra;
    check_length(run, needed);
    render_charge(run, out->length / BYTES_PER_STEP);
    size_t capacity = MIN(needed + out->length / 2 + 32, LIMIT_TEXT_BYTES);
    store = heap_allocate(run, sizeof *store + 2 * capacity, false);
    store->used = 0;
    store->capacity = capacity;
    store_write(store, *out, false);
    out->store = store;
    out->bytes = store->bytes;
}

static void extend(render *run, text *out, text piece, bool from_request)
{
    render_charge(run, 1 + piece.length / BYTES_PER_STEP);
    if (piece.length == 0)
        return;
    make_room(run, out, piece.length);
    store_write(out->store, piece, from_request);
    out->length += piece.length;
    out->characters += piece.characters;
}

void text_add(render *run, text *out, const char *bytes, size_t length, bool from_request)
{
    check_length(run, length);
    extend(run, out, text_constant(bytes, length), from_request);
}

void text_append(render *run, text *out, text piece)
{
    if (out->length == 0)
        *out = piece;
    else
        extend(run, out, piece, false);
}

void text_repeat(render *run, text *out, text piece, int64_t times)
{
    if (times <= 0 || piece.length == 0)
        return;
    check_length(run, (integer)times * piece.length);
    make_room(run, out, (size_t)times * piece.length);
    size_t start = out->length;
    extend(run, out, piece, false);
    for (int64_t done = 1; done < times; done *= 2) {
        size_t length = (size_t)MIN(done, times - done) * piece.length;
        extend(run, out, text_slice(run, *out, start, start + length), false);
    }
}

void text_printf(render *run, text *out, const char *format, ...)
{
    char bytes[512];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(bytes, sizeof bytes, format, arguments);
    va_end(arguments);
    size_t length = strlen(bytes);
    render_charge(run, 8 + length);
    text_add(run, out, bytes, length, false);
}

text text_pad(render *run, text string, int64_t width, text fill, text_side side)
{
    int64_t missing = MAX(width - string.characters, 0);
    int64_t centred = missing / 2 + (missing & width & 1);
    int64_t before = side == SIDE_LEFT ? missing : side == SIDE_RIGHT ? 0 : centred;
    text out = TEXT("");
    text_repeat(run, &out, fill, before);
    text_append(run, &out, string);
    text_repeat(run, &out, fill, missing - before);
    return out;
}

/* ---- Reading ---- */

bool text_from_request(text string, size_t at)
{
    return string.store && at < string.length && origins_of(string)[at];
}

size_t text_origin_end(text string, size_t at)
{
    if (!string.store || at >= string.length)
        return string.length;
    const char *origins = origins_of(string);
    const char *change = memchr(origins + at, !origins[at], string.length - at);
    return change ? (size_t)(change - origins) : string.length;
}

text text_slice(render *run, text string, size_t start, size_t end)
{
    size_t length = end - start;
    text part = {string.store, string.bytes + start, (uint32_t)length, (uint32_t)length};
    if (string.characters == string.length)
        return part;
    render_charge(run, MIN(length, string.length - length) / BYTES_PER_STEP);
    if (length < string.length / 2)
        part.characters = count_characters(part.bytes, length);
    else
        part.characters = string.characters - count_characters(string.bytes, start) -
                          count_characters(string.bytes + end, string.length - end);
    return part;
}

int32_t text_next(render *run, text string, size_t *at)
{
    render_charge(run, 1);
    int32_t code_point;
    *at += utf8_decode(string.bytes + *at, string.length - *at, &code_point);
    return code_point;
}

int32_t text_previous(render *run, text string, size_t *at)
{
    do
        --*at;
    while (is_continuation(string.bytes[*at]));
    size_t start = *at;
    return text_next(run, string, &start);
}

size_t text_position(render *run, text string, size_t index)
{
    if (string.characters == string.length)
        return index;
    bool from_start = index < string.characters / 2;
    size_t at = from_start ? 0 : string.length;
    for (size_t left = from_start ? index : string.characters - index; left > 0; left--)
        (from_start ? text_next : text_previous)(run, string, &at);
    return at;
}

int64_t text_find(render *run, text string, text part, size_t start)
{
    const char *match =
        bytes_find(string.bytes + start, string.length - start, part.bytes, part.length);
    size_t end = match ? (size_t)(match - string.bytes) + part.length : string.length;
    render_charge(run, 1 + (end - start) / BYTES_PER_STEP);
    return match ? match - string.bytes : -1;
}

int64_t text_find_last(render *run, text string, text part, size_t end)
{
    for (int64_t at = (int64_t)end - part.length; at >= 0; at--) {
        render_charge(run, 1 + part.length / BYTES_PER_STEP);
        if (memcmp(string.bytes + at, part.bytes, part.length) == 0)
            return at;
    }
    return -1;
}

static bool is_stripped(render *run, text string, size_t at, const text *set)
{
    size_t end = at;
    int32_t code_point = text_next(run, string, &end);
    return set ? text_find(run, *set, text_slice(run, string, at, end), 0) >= 0
               : character_is_space(code_point);
}

text text_strip(render *run, text string, const text *set, text_side side)
{
    size_t start = 0;
    size_t end = string.length;
    while (side & SIDE_LEFT && start < end && is_stripped(run, string, start, set))
        text_next(run, string, &start);
    for (size_t last = end; side & SIDE_RIGHT && start < end; end = last) {
        text_previous(run, string, &last);
        if (!is_stripped(run, string, last, set))
            break;
    }
    return text_slice(run, string, start, end);
}
