#include "chat/images.h"

#include <stdlib.h>
#include <string.h>

bool chat_images_admit(chat_images *images, const chat_model *model, baton_error *error)
{
    if (!model->info->reads_images)
        return error_invalid(
            error, NULL,
            "the model %s does not read images; SmolVLM and Qwen3.5 do, and as "
            "GGUF they need --mmproj. If it should, the log of its loading says why not",
            model->info->name);
    return images->offered++ < model->options.max_images ||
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
