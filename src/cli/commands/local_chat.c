#include "cli/commands/local_chat.h"

#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/log.h"
#include "base/utf8.h"
#include "chat/stream.h"
#include "cli/commands/commands.h"

#define DIM "\033[2m"
#define PLAIN "\033[0m"

/* A model's text must not be able to drive the terminal. */
static void print_text(const char *text, size_t length, FILE *out)
{
    bool is_terminal = isatty(fileno(out));
    for (size_t i = 0; i < length; i++) {
        unsigned char byte = (unsigned char)text[i];
        bool is_c1 = byte == 0xC2 && i + 1 < length && (unsigned char)text[i + 1] < 0xA0;
        bool is_control = is_c1 || byte == 0x7F || (byte < ' ' && byte != '\n' && byte != '\t');
        if (!is_terminal || !is_control)
            fputc(byte, out);
        i += is_terminal && is_c1;
    }
}

static void show_reasoning(local_chat_message *reply, const chat_event *event)
{
    buffer_append(&reply->reasoning, event->text, event->text_length);
    if (!isatty(STDERR_FILENO))
        return;
    fputs(DIM, stderr);
    print_text(event->text, event->text_length, stderr);
    fputs(PLAIN, stderr);
}

static bool show_answer(local_chat_message *reply, const chat_event *event, baton_error *error)
{
    if (reply->content.length == 0 && reply->reasoning.length > 0 && isatty(STDERR_FILENO))
        fputs("\n\n", stderr);
    buffer_append(&reply->content, event->text, event->text_length);
    print_text(event->text, event->text_length, stdout);
    return command_flush(error);
}

static bool follow(const local_chat *self, chat_stream *stream, local_chat_message *reply,
                   baton_error *error)
{
    bool ok = true, ended = false, cut = false;
    chat_event event = {0};
    while (ok && !ended &&
           chat_stream_next(stream, self->interrupt, INFINITY, &event) == CHAT_WAIT_EVENT) {
        ended = event.kind == CHAT_EVENT_DONE;
        cut |= event.kind == CHAT_EVENT_CHOICE_END && event.finish == BATON_FINISH_LENGTH;
        if (event.kind == CHAT_EVENT_REASONING)
            show_reasoning(reply, &event);
        else if (event.kind == CHAT_EVENT_TEXT)
            ok = show_answer(reply, &event, error);
        else if (event.kind == CHAT_EVENT_FAILED)
            ok = error_set(error, event.error->status, "%s", event.error->message);
    }
    if (ok || reply->content.length > 0)
        putchar('\n');
    ok = ok && command_flush(error);
    if (cut)
        log_line(LOG_WARNING, "the reply was cut off by --max-tokens or by the end of the context");
    if (ended)
        log_line(LOG_DEBUG, "prompt %u (%u cached) in %.0f ms, generated %u at %.1f tokens/s",
                 event.usage.prompt_tokens, event.usage.cached_tokens, event.usage.prefill_ms,
                 event.usage.generated_tokens, event.decode_rate);
    return ok;
}

static bool add_image(chat_images *images, const chat_model *model, const buffer *file,
                      baton_error *error)
{
    buffer copy = {0};
    buffer_append(&copy, file->bytes, file->length);
    bool ok = (!copy.failed || error_no_memory(error)) && chat_images_admit(images, model, error) &&
              chat_images_add(images, model, &copy, false, error);
    buffer_free(&copy);
    return ok;
}

static bool add_message(chat_conversation *conversation, const local_chat_message *said,
                        baton_error *error)
{
    const buffer *content = &said->content, *reasoning = &said->reasoning;
    if (content->failed)
        return error_no_memory(error);
    if (utf8_valid_length(buffer_string(content), content->length) != content->length)
        return error_invalid(error, NULL, "the %s message is not UTF-8 text",
                             chat_role_names[said->role]);
    chat_part parts[] = {{.kind = CHAT_PART_IMAGE, .image = conversation->images.count},
                         {.bytes = buffer_string(content), .length = content->length}};
    bool has_image = said->image.length > 0;
    if (has_image && !add_image(&conversation->images, conversation->model, &said->image, error))
        return false;
    chat_message message = {
        .role = said->role, .parts = parts + !has_image, .part_count = 1 + has_image};
    if (reasoning->length > 0)
        message.reasoning = json_object_new_string_len(reasoning->bytes, (int)reasoning->length);
    bool ok = chat_add_message(conversation, &message, error);
    json_object_put(message.reasoning);
    return ok;
}

static bool render(const local_chat *self, const buffer *text, chat_request *request,
                   baton_error *error)
{
    local_chat_message system = {.role = CHAT_ROLE_SYSTEM, .content = self->system};
    local_chat_message question = {.role = CHAT_ROLE_USER, .content = *text, .image = self->image};
    chat_conversation conversation;
    bool ok = chat_conversation_init(&conversation, &self->loaded->model, error) &&
              (self->system.length == 0 || add_message(&conversation, &system, error));
    for (size_t i = 0; ok && i < self->count; i++)
        ok = add_message(&conversation, &self->messages[i], error);
    ok = ok && add_message(&conversation, &question, error) &&
         chat_render(&conversation, request, error);
    chat_conversation_free(&conversation);
    return ok;
}

static void message_free(local_chat_message *message)
{
    buffer_free(&message->content);
    buffer_free(&message->reasoning);
    buffer_free(&message->image);
}

bool local_chat_say(local_chat *self, const buffer *text, baton_error *error)
{
    if (!array_reserve(&self->messages, &self->capacity, self->count + 2, sizeof *self->messages))
        return error_no_memory(error);
    chat_request request;
    loaded_model_init_request(self->loaded, &request);
    request.streamed = true;
    request.prompt_field = "messages";
    request.params.max_tokens = self->max_tokens;
    local_chat_message reply = {.role = CHAT_ROLE_ASSISTANT};
    chat_stream *stream =
        render(self, text, &request, error) ? chat_stream_open(&request, error) : NULL;
    bool ok = stream && follow(self, stream, &reply, error);
    chat_stream_close(stream);
    chat_request_free(&request);
    if (!ok || reply.content.length == 0) {
        message_free(&reply);
        return ok;
    }
    local_chat_message *question = &self->messages[self->count++];
    *question = (local_chat_message){.role = CHAT_ROLE_USER, .image = self->image};
    self->image = (buffer){0};
    buffer_append(&question->content, text->bytes, text->length);
    self->messages[self->count++] = reply;
    return true;
}

bool local_chat_attach(local_chat *self, const char *path, baton_error *error)
{
    chat_images trial = {0};
    buffer_free(&self->image);
    bool ok = file_read(path, &self->image, error) &&
              (add_image(&trial, &self->loaded->model, &self->image, error) ||
               error_context(error, "%s", path));
    chat_images_free(&trial);
    if (!ok)
        buffer_free(&self->image);
    return ok;
}

void local_chat_clear(local_chat *self)
{
    buffer_free(&self->image);
    while (self->count > 0)
        message_free(&self->messages[--self->count]);
}

void local_chat_free(local_chat *self)
{
    local_chat_clear(self);
    free(self->messages);
    buffer_free(&self->system);
}
