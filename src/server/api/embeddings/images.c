/* Inputs with images, for a model that reads them: llama-server's `multimodal_data`, or the parts
 * of a message. Each becomes a prompt of the exchange's request, which then owns its tokens and
 * files. */
#include "chat/images.h"
#include "server/api/common/conversation/image.h"
#include "server/api/embeddings/batch.h"
#include "server/api/llama/llama.h"

static bool is_image(field part)
{
    return field_equals(field_member(&part, "type"), "image_url");
}

bool batch_has_images(field at)
{
    field parts = field_member(&at, "content");
    for (size_t i = 0; field_is(parts, json_type_array) && i < field_length(parts); i++) {
        if (is_image(field_item(&parts, i)))
            return true;
    }
    return field_length(field_member(&at, "multimodal_data")) > 0;
}

static bool append_part(field part, chat_conversation *holder, buffer *text)
{
    if (!is_image(part))
        return batch_append_part(part, text);
    field outer = field_member(&part, "image_url");
    bool is_wrapped = field_is(outer, json_type_object);
    image_source source = {is_wrapped ? field_member(&outer, "url") : outer, IMAGE_URL,
                           .low_detail = field_equals(field_member(&outer, "detail"), "low")};
    baton_error cause = {0};
    if (!chat_images_admit(&holder->images, holder->model, &cause) ||
        !image_read(&source, holder, &(chat_part){0}, &cause)) {
        *part.error = cause;
        return cause.status == BATON_ERROR_INVALID &&
               field_refuse(outer, "cannot be used: %.800s", cause.message);
    }
    size_t length;
    const chat_model *model = holder->model;
    const char *token = baton_token_bytes(model->engine, model->info->image_marker, &length);
    buffer_append(text, token, length);
    return true;
}

static bool read_parts(embed_batch *batch, field parts)
{
    chat_request *request = &batch->call->request;
    chat_conversation holder;
    buffer text = {0};
    bool ok = chat_conversation_init(&holder, request->model, parts.error);
    holder.params = &request->params;
    holder.fetched_bytes = batch->fetched_bytes;
    holder.fetching_ms = batch->fetching_ms;
    for (size_t i = 0; ok && i < field_length(parts); i++)
        ok = append_part(field_item(&parts, i), &holder, &text);
    ok = ok && chat_images_add_prompt(&holder.images, &text, request, parts.error);
    batch->fetched_bytes = holder.fetched_bytes;
    batch->fetching_ms = holder.fetching_ms;
    buffer_free(&text);
    chat_conversation_free(&holder);
    return ok;
}

bool batch_read_images(embed_batch *batch, field at, baton_input *input)
{
    chat_request *request = &batch->call->request;
    bool has_files = field_length(field_member(&at, "multimodal_data")) > 0;
    if (!(has_files ? llama_read_prompt_object(request, at, true)
                    : read_parts(batch, field_member(&at, "content"))))
        return false;
    const chat_prompt *prompt = &request->prompts[request->prompt_count - 1];
    *input =
        (baton_input){NULL, prompt->tokens, prompt->count, prompt->images, prompt->image_count};
    batch->image_count += prompt->image_count;
    uint32_t most = request->model->options.max_images;
    return batch->image_count <= most ||
           field_refuse(at, "takes the request past %u images (--max-images)", most);
}
