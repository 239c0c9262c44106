#include "chat/rewrite/quoting.h"

#include <string.h>

#include "base/json_reader.h"
#include "base/numeric.h"
#include "base/os/search.h"
#include "chat/rewrite/history.h"

/* Two noncharacters, which Unicode reserves for a program's own use. They follow each bracket. */
#define BREAK "\xEF\xB7\x90\xEF\xB7\xAF"
#define BRACKETS "<["

/* A frame's markers as a client would have them. Any but the first two may be empty. */
typedef struct {
    buffer open, close, resume, answer_open, answer_close;
    buffer tag; /* The first of `open`, which may have more. */
} markers;

/* The text's length if it is not there. */
static size_t find(slice text, const buffer *marker)
{
    const char *found =
        marker->length ? bytes_find(text.bytes, text.length, marker->bytes, marker->length) : NULL;
    return found ? (size_t)(found - text.bytes) : text.length;
}

/* With the blanks before it. */
static bool skip(slice *text, const buffer *marker)
{
    slice rest = slice_from(*text, slice_span(*text, BLANKS));
    if (marker->length == 0 || rest.length < marker->length ||
        memcmp(rest.bytes, marker->bytes, marker->length) != 0)
        return false;
    *text = slice_from(rest, marker->length);
    return true;
}

/* The first `kept` bytes stay as they are. */
static bool put_hidden(json_object *message, const char *key, slice text, size_t kept, bool *hid,
                       baton_error *error)
{
    buffer hidden = {0};
    buffer_append(&hidden, text.bytes, kept);
    for (size_t i = kept; i < text.length; i++) {
        buffer_append_byte(&hidden, text.bytes[i]);
        if (text.bytes[i] && strchr(BRACKETS, text.bytes[i]))
            buffer_append_string(&hidden, BREAK);
    }
    *hid |= hidden.length > text.length;
    bool ok = json_adopt(message, key, json_string_of(&hidden), error);
    buffer_free(&hidden);
    return ok;
}

static bool hide_quoted(json_object *message, const char *key, size_t kept, const markers *frame,
                        bool *hid, baton_error *error)
{
    slice text = history_text(message, key), rest = slice_from(text, kept);
    bool quotes = MIN(find(rest, &frame->tag), find(rest, &frame->close)) < rest.length ||
                  find(rest, &frame->answer_open) < rest.length;
    return !quotes || put_hidden(message, key, text, kept, hid, error);
}

/* How much at the start is reasoning with its markers, which templates know how to take out. With
 * no opening, that was in the prompt, and a line ends with the closing. */
static size_t measure_reasoning(slice text, const markers *frame)
{
    slice rest = text;
    bool opened = skip(&rest, &frame->open);
    size_t end = find(rest, &frame->close), after = MIN(end + frame->close.length, rest.length);
    if (opened)
        return text.length - rest.length + after;
    bool closes = after < rest.length && rest.bytes[after] == '\n' && find(rest, &frame->tag) > end;
    return closes ? after : 0;
}

static bool take_apart(json_object *message, const markers *frame, bool *hid, baton_error *error)
{
    slice text = history_text(message, "content"), rest = text, reasoning = {"", 0};
    if (skip(&rest, &frame->open) && find(rest, &frame->close) < rest.length) {
        reasoning = (slice){rest.bytes, find(rest, &frame->close)};
        rest = slice_from(rest, reasoning.length + frame->close.length);
    } else {
        rest = text;
    }
    skip(&rest, &frame->resume);
    if (!skip(&rest, &frame->answer_open) && reasoning.length == 0)
        return true;
    if (find(rest, &frame->answer_close) + frame->answer_close.length == rest.length)
        rest.length -= frame->answer_close.length;
    return (reasoning.length == 0 ||
            put_hidden(message, "reasoning_content", reasoning, reasoning.length, hid, error)) &&
           put_hidden(message, "content", rest, rest.length, hid, error);
}

static bool settle_reply(json_object *message, const markers *frame, bool *hid, baton_error *error)
{
    bool frames_answer = frame->answer_open.length > 0;
    return (!frames_answer || take_apart(message, frame, hid, error)) &&
           hide_quoted(message, "content",
                       frames_answer ? 0
                                     : measure_reasoning(history_text(message, "content"), frame),
                       frame, hid, error) &&
           hide_quoted(message, "reasoning_content", 0, frame, hid, error);
}

bool quoting_hide_markers(json_object *messages, size_t count, const reasoning_format *frame,
                          bool *hid, baton_error *error)
{
    markers spelt = {0};
    const char *sources[] = {frame->open,        frame->close,        frame->resume,
                             frame->answer_open, frame->answer_close, frame->open};
    buffer *targets[] = {&spelt.open,        &spelt.close,        &spelt.resume,
                         &spelt.answer_open, &spelt.answer_close, &spelt.tag};
    bool ok = true;
    for (size_t i = 0; i < COUNT_OF(sources); i++) {
        if (sources[i])
            marked_spell(targets[i], (slice){sources[i], strlen(sources[i])});
        ok = ok && (!targets[i]->failed || error_no_memory(error));
    }
    buffer_truncate(&spelt.tag,
                    MIN(spelt.tag.length, strcspn(buffer_string(&spelt.tag), ">]") + 1));
    for (size_t i = 0; ok && frame->clue && i < count; i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        if (strcmp(json_member_string(message, "role"), "assistant") == 0)
            ok = settle_reply(message, &spelt, hid, error);
    }
    for (size_t i = 0; i < COUNT_OF(targets); i++)
        buffer_free(targets[i]);
    return ok;
}

bool quoting_hide_all(json_object *messages, size_t count, bool *hid, baton_error *error)
{
    for (size_t i = 0; i < count; i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        if (!put_hidden(message, "content", history_text(message, "content"), 0, hid, error))
            return false;
    }
    return true;
}

void quoting_restore(jinja_output *prompt)
{
    char *bytes = prompt->text.bytes;
    size_t length = prompt->text.length, kept = 0, edge = 0, size = strlen(BREAK);
    for (size_t at = 0;; at++) {
        while (length - at >= size && memcmp(bytes + at, BREAK, size) == 0)
            at += size;
        for (; edge < 2 * prompt->plain_count; edge++) {
            baton_range *range = &prompt->plain[edge / 2];
            size_t *place = edge % 2 ? &range->end : &range->start;
            if (*place > at)
                break;
            *place = kept;
        }
        if (at == length)
            break;
        bytes[kept++] = bytes[at];
    }
    buffer_truncate(&prompt->text, kept);
}
