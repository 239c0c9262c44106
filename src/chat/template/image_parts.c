#include "chat/template/image_parts.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_reader.h"
#include "base/numeric.h"
#include "chat/formats/marked.h"

/* It stands on both sides of an image's number. No UTF-8 holds it, so no client can write one. */
#define IMAGE_MARK '\xFD'

#define UNSHOWN_NOTE "[An image was attached here, where this model cannot see one.]"

void chat_images_free(chat_images *images)
{
    for (size_t i = 0; i < images->count; i++) {
        buffer_free(&images->items[i].file);
        baton_free(images->items[i].tokens);
    }
    free(images->items);
    free(images->order);
}

void chat_images_mark(buffer *text, size_t number)
{
    buffer_printf(text, "%c%zu%c", IMAGE_MARK, number, IMAGE_MARK);
}

/* `text` is NULL for an image. */
static bool add_part(json_object *parts, const char *text, size_t length, baton_error *error)
{
    json_object *part = json_object_new_object();
    return json_adopt(parts, NULL, part, error) &&
           json_adopt(part, "type", jinja_trust(json_object_new_string(text ? "text" : "image")),
                      error) &&
           (!text ||
            json_adopt(part, "text",
                       jinja_trust_spans(json_object_new_string_len(text, (int)length)), error));
}

/* Notes the image whose mark starts at `mark`, and moves `*text` past it. */
static bool meet(chat_images *images, const char *mark, slice *text, baton_error *error)
{
    char *end;
    size_t number = strtoul(mark + 1, &end, 10);
    if (*end != IMAGE_MARK || number >= images->count || images->met == images->count)
        return error_invalid(error, "messages", "'messages' holds text that is not UTF-8");
    images->order[images->met++] = number;
    *text = slice_from(*text, (size_t)(end + 1 - text->bytes));
    return true;
}

static bool split(chat_images *images, slice text, json_object *parts, baton_error *error)
{
    for (const char *mark; (mark = memchr(text.bytes, IMAGE_MARK, text.length));) {
        slice before = {text.bytes, (size_t)(mark - text.bytes)};
        if (!meet(images, mark, &text, error) ||
            (before.length > 0 && !add_part(parts, before.bytes, before.length, error)) ||
            !add_part(parts, NULL, 0, error))
            return false;
    }
    return (text.length == 0 && json_object_array_length(parts) > 0) ||
           add_part(parts, text.bytes, text.length, error);
}

/* Writes each image's text into the message, as the template would have. */
static bool spell_images(chat_images *images, json_object *message, baton_error *error)
{
    json_object *content = json_member(message, "content");
    slice text = {json_object_get_string(content), (size_t)json_object_get_string_len(content)};
    if (!content || !memchr(text.bytes, IMAGE_MARK, text.length))
        return true;
    buffer spelt = {0};
    bool ok = true;
    for (const char *mark; ok && (mark = memchr(text.bytes, IMAGE_MARK, text.length));) {
        buffer_append(&spelt, text.bytes, (size_t)(mark - text.bytes));
        buffer_printf(&spelt, "\xFF%s\xFE", images->text);
        ok = meet(images, mark, &text, error);
    }
    buffer_append(&spelt, text.bytes, text.length);
    ok = ok && json_adopt(message, "content", jinja_trust_spans(json_string_of(&spelt)), error);
    buffer_free(&spelt);
    return ok;
}

static bool is_blind(const template_quirks *quirks, json_object *message)
{
    const char *role = json_member_string(message, "role");
    role = strcmp(role, "developer") == 0 ? "system" : role;
    for (size_t i = 0; i < COUNT_OF(quirks->blind_roles); i++) {
        if (quirks->blind_roles[i] && strcmp(quirks->blind_roles[i], role) == 0)
            return true;
    }
    return false;
}

static bool note_images(json_object *message, baton_error *error)
{
    json_object *content = json_member(message, "content");
    slice text = {json_object_get_string(content), (size_t)json_object_get_string_len(content)};
    buffer noted = {0};
    bool in_mark = false;
    for (size_t i = 0; i < text.length; i++) {
        in_mark ^= text.bytes[i] == IMAGE_MARK;
        if (!in_mark && text.bytes[i] == IMAGE_MARK)
            buffer_append_string(&noted, UNSHOWN_NOTE);
        else if (!in_mark)
            buffer_append_byte(&noted, text.bytes[i]);
    }
    bool ok = !content ||
              json_adopt(message, "content", jinja_trust_spans(json_string_of(&noted)), error);
    buffer_free(&noted);
    return ok;
}

bool chat_images_show(chat_images *images, json_object *messages, const template_quirks *quirks,
                      baton_error *error)
{
    bool always = quirks->only_parts;
    if (images->count == 0 && !always)
        return true;
    free(images->order);
    images->met = 0;
    images->order = calloc(images->count + 1, sizeof *images->order);
    bool ok = images->order || error_no_memory(error);
    for (size_t i = 0; ok && i < json_object_array_length(messages); i++) {
        json_object *message = json_object_array_get_idx(messages, i);
        ok = images->count == 0 || !is_blind(quirks, message) || note_images(message, error);
        ok = ok && (images->count == 0 || !quirks->images_as_text ||
                    spell_images(images, message, error));
        json_object *content = json_object_get(json_member(message, "content"));
        slice text = {json_object_get_string(content), (size_t)json_object_get_string_len(content)};
        if (ok && content && (always || memchr(text.bytes, IMAGE_MARK, text.length))) {
            json_object *parts = json_object_new_array();
            ok = json_adopt(message, "content", parts, error) && split(images, text, parts, error);
        }
        json_object_put(content);
    }
    return ok;
}
