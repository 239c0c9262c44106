#include "chat/images.h"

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

bool chat_images_check_room(const chat_images *images, const chat_model *model, baton_error *error)
{
    if (!model->info->reads_images)
        return error_invalid(
            error, NULL,
            "the model %s does not read images; SmolVLM and Qwen3.5 do, and as "
            "GGUF they need --mmproj. If it should, the log of its loading says why not",
            model->info->name);
    return images->count < model->options.max_images ||
           error_invalid(error, NULL, "a request may hold at most %u images (--max-images)",
                         model->options.max_images);
}

bool chat_images_add(chat_images *images, const chat_model *model, buffer *file, bool low_detail,
                     baton_error *error)
{
    chat_image item = {.file = *file, .low_detail = low_detail};
    baton_image bytes = {file->bytes, file->length, low_detail};
    *file = (buffer){0};
    bool ok = ((!item.file.failed &&
                array_reserve(&images->items, &images->capacity, images->count + 1, sizeof item)) ||
               error_no_memory(error)) &&
              baton_tokenize_image(model->engine, &bytes, &item.tokens, &item.token_count, error) ==
                  BATON_OK;
    if (ok)
        images->items[images->count++] = item;
    else
        buffer_free(&item.file);
    return ok;
}

void chat_images_mark(buffer *text, size_t number)
{
    buffer_printf(text, "%c%zu%c", IMAGE_MARK, number, IMAGE_MARK);
}

/* ---- Parts ---- */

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

static bool split(chat_images *images, slice text, json_object *parts, baton_error *error)
{
    for (const char *mark; (mark = memchr(text.bytes, IMAGE_MARK, text.length));) {
        char *end;
        size_t before = (size_t)(mark - text.bytes), number = strtoul(mark + 1, &end, 10);
        if (*end != IMAGE_MARK || number >= images->count || images->met == images->count)
            return error_invalid(error, "messages", "'messages' holds text that is not UTF-8");
        if ((before > 0 && !add_part(parts, text.bytes, before, error)) ||
            !add_part(parts, NULL, 0, error))
            return false;
        images->order[images->met++] = number;
        text = slice_from(text, (size_t)(end + 1 - text.bytes));
    }
    return (text.length == 0 && json_object_array_length(parts) > 0) ||
           add_part(parts, text.bytes, text.length, error);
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

/* ---- The prompt ---- */

bool chat_images_add_prompt(chat_images *images, const buffer *text, chat_request *request,
                            baton_error *error)
{
    images->order = calloc(images->count + 1, sizeof *images->order);
    if (!images->order || text->failed)
        return error_no_memory(error);
    for (; images->met < images->count; images->met++)
        images->order[images->met] = images->met;
    baton_text whole = {buffer_string(text), text->length, .add_special = true,
                        .parse_special = true};
    return chat_request_add_text(request, &whole, error) &&
           chat_images_attach(images, request, error);
}

bool chat_images_attach(const chat_images *images, chat_request *request, baton_error *error)
{
    if (images->count == 0)
        return true;
    chat_prompt *prompt = &request->prompts[request->prompt_count - 1];
    baton_token placeholder = request->model->info->image_token;
    size_t written = 0, most = prompt->count;
    for (size_t i = 0; i < prompt->count; i++)
        written += prompt->tokens[i] == placeholder;
    if (written != images->met)
        return error_invalid(error, "messages",
                             "'messages' holds %zu images, but the chat template shows %zu",
                             images->met, written);
    for (size_t i = 0; i < images->count; i++)
        most += images->items[i].token_count;
    baton_token *tokens = arena_alloc(&request->memory, most, sizeof *tokens);
    baton_image *files = arena_alloc(&request->memory, images->count, sizeof *files);
    if (!tokens || !files)
        return error_no_memory(error);
    size_t count = 0;
    for (size_t i = 0, next = 0; i < prompt->count; i++) {
        if (prompt->tokens[i] != placeholder) {
            tokens[count++] = prompt->tokens[i];
            continue;
        }
        const chat_image *item = &images->items[images->order[next]];
        memcpy(tokens + count, item->tokens, item->token_count * sizeof *tokens);
        count += item->token_count;
        files[next] =
            (baton_image){arena_copy(&request->memory, item->file.bytes, item->file.length),
                          item->file.length, item->low_detail};
        if (!files[next++].bytes)
            return error_no_memory(error);
    }
    prompt->tokens = tokens;
    prompt->count = count;
    prompt->images = files;
    prompt->image_count = images->met;
    return true;
}
