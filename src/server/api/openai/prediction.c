/* The `prediction` field: text that the reply is expected to repeat. */
#include <string.h>

#include "base/numeric.h"
#include "server/api/common/settings/output.h"
#include "server/api/openai/openai.h"

/* The engine looks at a context's worth of tokens, and no usual text has more bytes to a token. */
#define TOKEN_BYTES 16

static bool append_string(field at, buffer *text)
{
    if (!field_require(at, json_type_string))
        return false;
    buffer_append(text, json_object_get_string(at.value), field_length(at));
    return true;
}

static bool read_content(field content, buffer *text)
{
    if (field_is(content, json_type_string))
        return append_string(content, text);
    if (!field_is(content, json_type_array))
        return field_refuse(content, "must be a string or an array of text parts");
    for (size_t i = 0; i < field_length(content); i++) {
        field part = field_item(&content, i);
        if (!field_require(part, json_type_object))
            return false;
        if (!field_equals(field_member(&part, "type"), "text"))
            return field_refuse(field_member(&part, "type"), "must be \"text\"");
        if (!append_string(field_member(&part, "text"), text))
            return false;
    }
    return true;
}

static bool tokens_keep(const buffer *text, chat_request *request, baton_error *error)
{
    if (text->failed)
        return error_no_memory(error);
    baton_text input = {.bytes = buffer_string(text),
                        .length =
                            MIN(text->length, (size_t)request->model->info->context * TOKEN_BYTES),
                        .monitor = request->params.monitor};
    baton_token *tokens;
    size_t count;
    if (baton_tokenize(request->model->engine, &input, &tokens, &count, error) != BATON_OK)
        return false;
    baton_token *kept = arena_alloc(&request->memory, count, sizeof *tokens);
    if (kept) {
        request->params.prediction = memcpy(kept, tokens, count * sizeof *tokens);
        request->params.prediction_count = count;
    }
    baton_free(tokens);
    return kept || error_no_memory(error);
}

bool openai_read_prediction(field prediction, chat_request *request)
{
    if (output_is_blank(prediction))
        return true;
    if (!field_require(prediction, json_type_object))
        return false;
    field type = field_member(&prediction, "type");
    if (!field_equals(type, "content"))
        return field_refuse(type, "must be \"content\"");
    buffer text = {0};
    bool read = read_content(field_member(&prediction, "content"), &text) &&
                tokens_keep(&text, request, prediction.error);
    buffer_free(&text);
    return read;
}
