/* The `prompt` of /completion: text, token ids, text with images, or several prompts. */
#include "base/base64.h"
#include "base/os/search.h"
#include "chat/images.h"
#include "server/api/common/model_choice.h"
#include "server/api/llama/llama.h"

static baton_text text_of(field string, bool is_first)
{
    return (baton_text){json_object_get_string(string.value), field_length(string),
                        .add_special = is_first, .parse_special = true};
}

static bool append_piece(field piece, const chat_request *request, buffer *tokens)
{
    const chat_model *model = request->model;
    if (!field_is(piece, json_type_string)) {
        int64_t id = 0;
        bool ok = piece.value ? field_integer(piece, 0, model->info->vocabulary_size - 1, &id)
                              : field_refuse(piece, "must be a string or a token id");
        buffer_append(tokens, &(baton_token){(baton_token)id}, sizeof(baton_token));
        return ok;
    }
    baton_text text = text_of(piece, piece.index == 0);
    text.monitor = request->params.monitor;
    baton_token *more;
    size_t count;
    if (!chat_model_tokenize(model, &text, &more, &count, piece.error))
        return false;
    buffer_append(tokens, more, count * sizeof *more);
    baton_free(more);
    return true;
}

/* ---- Images ---- */

static bool read_image(field source, const chat_model *model, chat_images *images)
{
    buffer file = {0};
    baton_error cause = {0};
    if (!field_require(source, json_type_string))
        return false;
    bool ok = base64_decode(&file, json_object_get_string(source.value), field_length(source))
                  ? (chat_images_admit(images, model, &cause) &&
                     chat_images_add(images, model, &file, false, &cause)) ||
                        field_refuse(source, "cannot be used: %.800s", cause.message)
                  : field_refuse(source, "must be an image file in base64");
    buffer_free(&file);
    return ok;
}

/* Each marker becomes the text of the token that a template would write for an image. */
static size_t replace_markers(const chat_model *model, field string, buffer *out)
{
    const char *at = json_object_get_string(string.value), *end = at + field_length(string);
    size_t count = 0, length, marker_length = strlen(LLAMA_MEDIA_MARKER);
    const char *token = baton_token_bytes(model->engine, model->info->image_marker, &length);
    for (const char *marker;
         (marker = bytes_find(at, (size_t)(end - at), LLAMA_MEDIA_MARKER, marker_length));
         count++) {
        buffer_append(out, at, (size_t)(marker - at));
        buffer_append(out, token, length);
        at = marker + marker_length;
    }
    buffer_append(out, at, (size_t)(end - at));
    return count;
}

static bool add_with_images(chat_request *request, field string, chat_images *images)
{
    buffer marked = {0};
    bool ok = (replace_markers(request->model, string, &marked) == images->count ||
               field_refuse(string, "must hold one " LLAMA_MEDIA_MARKER " for each image")) &&
              chat_images_add_prompt(images, &marked, request, string.error);
    buffer_free(&marked);
    return ok;
}

bool llama_read_prompt_object(chat_request *request, field prompt, bool is_alone)
{
    field string = field_member(&prompt, "prompt_string");
    field files = field_member(&prompt, "multimodal_data");
    if (!field_require(string, json_type_string) || !field_allow(files, json_type_array))
        return false;
    baton_text text = text_of(string, true);
    if (field_length(files) == 0)
        return chat_request_add_text(request, &text, prompt.error);
    chat_images images = {0};
    bool ok = is_alone || field_refuse(files, "needs its prompt to be the only one");
    for (size_t i = 0; ok && i < field_length(files); i++)
        ok = read_image(field_item(&files, i), request->model, &images);
    ok = ok && add_with_images(request, string, &images);
    chat_images_free(&images);
    return ok;
}

/* ---- Prompts ---- */

static bool read_prompt(exchange *call, field prompt, bool is_alone)
{
    chat_request *request = &call->request;
    if (field_is(prompt, json_type_string)) {
        baton_text text = text_of(prompt, true);
        return chat_request_add_text(request, &text, prompt.error);
    }
    if (field_is(prompt, json_type_object))
        return llama_read_prompt_object(request, prompt, is_alone);
    if (!field_is(prompt, json_type_array))
        return field_refuse(prompt, "must be a string, or an array of token ids and strings");
    buffer tokens = {0};
    bool ok = !field_holds_ids(prompt) || model_allows_ids(call, prompt);
    for (size_t i = 0; ok && i < field_length(prompt); i++)
        ok = append_piece(field_item(&prompt, i), request, &tokens);
    ok = ok && (!tokens.failed || error_no_memory(prompt.error)) &&
         chat_request_add_tokens(request, (const void *)tokens.bytes,
                                 tokens.length / sizeof(baton_token), prompt.error);
    buffer_free(&tokens);
    return ok;
}

bool llama_read_prompts(exchange *call, field prompt)
{
    if (!field_is(prompt, json_type_array) || field_length(prompt) == 0 || field_holds_ids(prompt))
        return read_prompt(call, prompt, true);
    if (field_length(prompt) * call->request.params.choices > BATON_MAX_BATCH_CHOICES)
        return field_refuse(prompt, "times 'n_cmpl' must be at most %d", BATON_MAX_BATCH_CHOICES);
    for (size_t i = 0; i < field_length(prompt); i++) {
        if (!read_prompt(call, field_item(&prompt, i), field_length(prompt) == 1))
            return false;
    }
    return true;
}
