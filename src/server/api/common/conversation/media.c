#include "server/api/common/conversation/media.h"

#include <string.h>

#include "base/log.h"
#include "base/numeric.h"
#include "chat/formats/marked.h"
#include "chat/images.h"
#include "server/api/common/conversation/attachment.h"

#define LONGEST_NAME 255
#define LONGEST_WORD 32 /* Base64 is wrapped in longer lines. */

/* `what` is "An image" or the like. `name` may be absent. */
static bool add_note(message_builder *self, const char *what, field name, const char *why)
{
    if (self->is_latest && !self->has_warned)
        log_line(LOG_WARNING, "%s in the last message was not read; the model is told so", what);
    self->has_warned |= self->is_latest;
    buffer note = {0};
    buffer_printf(&note, "[%s", what);
    if (field_is(name, json_type_string) && field_length(name) > 0)
        buffer_printf(&note, " named \"%.*s\"", LONGEST_NAME, json_object_get_string(name.value));
    buffer_printf(&note, " was attached here, but %s.]", why);
    bool ok = message_add_words(self, &note);
    buffer_free(&note);
    return ok;
}

bool media_add_image(message_builder *self, image_source source)
{
    chat_conversation *conversation = self->conversation;
    const chat_model *model = conversation->model;
    bool may_refuse = self->is_latest && !self->has_history && self->message.role == CHAT_ROLE_USER;
    chat_part part;
    baton_error cause = {0};
    source.checks_whole = !may_refuse;
    bool admitted = chat_images_admit(&conversation->images, model, &cause);
    if (admitted && image_read(&source, conversation, &part, &cause))
        return message_add_part(self, part);
    if (cause.status != BATON_ERROR_INVALID) {
        *self->error = cause;
        return false;
    }
    bool is_one_too_many = !admitted && model->info->reads_images;
    if (may_refuse || is_one_too_many)
        return field_refuse(source.data, "cannot be used: %s", cause.message);
    return add_note(self, "An image", (field){0},
                    model->info->reads_images ? "it could not be read"
                                              : "this model cannot see images");
}

/* ---- Parts ---- */

/* The first of the members that is a string; or else the first, whatever it is. */
static field find_string(const field *holder, const char *const *keys)
{
    for (const char *const *key = keys; *key; key++) {
        if (json_member_string(holder->value, *key))
            return field_member(holder, *key);
    }
    return field_member(holder, keys[0]);
}

/* The object inside a part that holds its payload, or the part itself. */
static field find_holder(const field *part)
{
    static const char *const keys[] = {"image_url", "source",      "file",
                                       "resource",  "inline_data", "inlineData"};
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        if (field_is(field_member(part, keys[i]), json_type_object))
            return field_member(part, keys[i]);
    }
    return *part;
}

static bool add_file_text(message_builder *self, field name, slice text)
{
    buffer words = {0};
    if (field_is(name, json_type_string) && field_length(name) > 0)
        buffer_printf(&words, "File \"%.*s\":\n", LONGEST_NAME, json_object_get_string(name.value));
    buffer_append(&words, text.bytes, text.length);
    bool ok = message_add_words(self, &words);
    buffer_free(&words);
    return ok;
}

/* Words with no punctuation pass for base64, once their blanks are taken out. */
static bool opens_with_words(slice text)
{
    const char *first = text.bytes + slice_span(text, BLANKS);
    size_t length = strcspn(first, BLANKS);
    return length <= LONGEST_WORD && first[length + strspn(first + length, BLANKS)];
}

static bool add_file(message_builder *self, field name, field data, bool low_detail)
{
    slice text = {json_object_get_string(data.value), field_length(data)};
    buffer file = {0};
    baton_error cause = {0};
    bool decoded = attachment_decode(text, &file, &cause);
    attachment_kind kind = decoded ? attachment_classify(&file) : ATTACHMENT_OTHER;
    bool ok;
    if (cause.status == BATON_ERROR_MEMORY || file.failed)
        ok = error_no_memory(self->error);
    else if ((!decoded || opens_with_words(text)) && !attachment_has_scheme(text.bytes, "data:"))
        ok = add_file_text(self, name, text); /* Some clients send a text file as it is. */
    else if (kind == ATTACHMENT_TEXT)
        ok = add_file_text(self, name, slice_of(&file));
    else if (kind == ATTACHMENT_IMAGE)
        ok = media_add_image(self, (image_source){data, IMAGE_BASE64, low_detail, false});
    else
        ok = add_note(self, "A file", name, "this model reads only files of UTF-8 text");
    buffer_free(&file);
    return ok;
}

/* LiteLLM and LangChain send PDFs and other files in an image's part. A web page there is what a
 * failed download leaves, and counts as a damaged image. */
static bool is_labelled_as_other_file(field data)
{
    static const char *const kinds[] = {"data:application/", "data:text/", "data:audio/",
                                        "data:video/"};
    const char *text = field_is(data, json_type_string) ? json_object_get_string(data.value) : "";
    bool found = false;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        found |= attachment_has_scheme(text, kinds[i]);
    return found && !attachment_has_scheme(text, "data:application/octet-stream") &&
           !attachment_has_scheme(text, "data:text/html");
}

bool media_read_image(message_builder *self, field part)
{
    static const char *const keys[] = {"url", "image_url", "image", "data", "base64", NULL};
    field holder = find_holder(&part);
    field data = find_string(&holder, keys);
    field detail = field_member(&holder, "detail");
    bool low = field_equals(detail, "low");
    if (field_length(detail) > 0 && !low && !field_equals(detail, "auto") &&
        !field_equals(detail, "high") && !field_equals(detail, "original"))
        return field_refuse(detail, "must be \"auto\", \"low\", \"high\" or \"original\"");
    if (!data.value && holder.value == part.value)
        data = field_member(&part, "image_url");
    if (is_labelled_as_other_file(data))
        return add_file(self, (field){0}, data, low);
    image_spelling spelling = strstr(data.key, "url") ? IMAGE_URL : IMAGE_BASE64;
    return media_add_image(self, (image_source){data, spelling, low, false});
}

bool media_read_file(message_builder *self, field part)
{
    static const char *const names[] = {"filename", "file_name", "document_name",
                                        "name",     "uri",       NULL};
    static const char *const payloads[] = {"file_data", "data",     "base64",       "blob",
                                           "url",       "file_url", "document_url", NULL};
    field holder = find_holder(&part);
    field name = find_string(&holder, names);
    field data = find_string(&holder, payloads);
    field text = field_member(&holder, "text");
    if (field_is(text, json_type_string))
        return add_file_text(self, name,
                             (slice){json_object_get_string(text.value), field_length(text)});
    if (!field_is(data, json_type_string) || attachment_is_link(json_object_get_string(data.value)))
        return add_note(self, "A file", name, "only a reference to it was sent");
    return add_file(self, name, data, false);
}

bool media_read_audio(message_builder *self, field part)
{
    field transcript = field_member(&part, "transcript");
    return field_is(transcript, json_type_string)
               ? message_add_text(self, transcript)
               : add_note(self, "A recording", (field){0}, "this model cannot hear");
}

bool media_read_video(message_builder *self, field part)
{
    (void)part;
    return add_note(self, "A video", (field){0}, "this model cannot watch it");
}
