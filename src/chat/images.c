#include "chat/images.h"

#include <stdlib.h>
#include <string.h>

#include "base/slice.h"

bool chat_images_admit(chat_images *images, const chat_model *model, baton_error *error)
{
    if (!model->info->reads_images)
        return error_invalid(
            error, NULL,
            "the model %s does not read images; SmolVLM, Qwen3-VL, Qwen3.5 and Gemma 3 and 4 do, "
            "and as GGUF they need --mmproj. If it should, the log of its loading says why not",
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
    images->text = model->info->image_text;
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

static bool append_line_ends(const chat_model *model, baton_token token, buffer *out)
{
    size_t length;
    const char *bytes = baton_token_bytes(model->engine, token, &length);
    bool are_line_ends = bytes && length > 0 && slice_span((slice){bytes, length}, "\n") == length;
    if (are_line_ends)
        buffer_append(out, bytes, length);
    return are_line_ends;
}

/* Gemma 3 puts line ends around an image, which make one token with any beside them. This joins the
 * token at `at` to the one before it if they are such, and returns the new count. */
static size_t join_line_ends(const chat_model *model, baton_token *tokens, size_t count, size_t at)
{
    buffer both = {0};
    baton_token *joined = NULL;
    size_t joined_count = 0;
    if (at > 0 && at < count && append_line_ends(model, tokens[at - 1], &both) &&
        append_line_ends(model, tokens[at], &both))
        baton_tokenize(model->engine, &(baton_text){.bytes = both.bytes, .length = both.length},
                       &joined, &joined_count, NULL);
    if (joined_count == 1) {
        tokens[at - 1] = *joined;
        memmove(tokens + at, tokens + at + 1, (--count - at) * sizeof *tokens);
    }
    baton_free(joined);
    buffer_free(&both);
    return count;
}

bool chat_images_attach(const chat_images *images, chat_request *request, baton_error *error)
{
    if (images->count == 0)
        return true;
    chat_prompt *prompt = &request->prompts[request->prompt_count - 1];
    baton_token placeholder = request->model->info->image_marker;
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
            if (i > 0 && prompt->tokens[i - 1] == placeholder)
                count = join_line_ends(request->model, tokens, count, count - 1);
            continue;
        }
        const chat_image *item = &images->items[images->order[next]];
        memcpy(tokens + count, item->tokens, item->token_count * sizeof *tokens);
        count = join_line_ends(request->model, tokens, count + item->token_count, count);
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
