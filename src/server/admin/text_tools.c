#include "server/admin/text_tools.h"

#include "base/json_writer.h"
#include "base/utf8.h"
#include "server/api/openai/openai.h"

static void write_piece(buffer *out, const baton_engine *engine, baton_token token)
{
    size_t length;
    const char *bytes = baton_token_bytes(engine, token, &length);
    json_open_object(out, NULL);
    json_write_integer(out, "id", token);
    if (utf8_valid_length(bytes, length) == length)
        json_write_bytes(out, "piece", bytes, length);
    else
        json_write_byte_values(out, "piece", bytes, length);
    json_close_object(out);
}

bool text_tools_tokenize(exchange *call)
{
    const baton_engine *engine = call->loaded->model.engine;
    field content = field_member(&call->body, "content");
    baton_text text = {.parse_special = true, .monitor = call->request.params.monitor};
    bool with_pieces = false;
    if (!field_require(content, json_type_string) ||
        !field_bool(field_member(&call->body, "add_special"), &text.add_special) ||
        !field_bool(field_member(&call->body, "parse_special"), &text.parse_special) ||
        !field_bool(field_member(&call->body, "with_pieces"), &with_pieces))
        return false;
    text.bytes = json_object_get_string(content.value);
    text.length = field_length(content);
    baton_token *tokens;
    size_t count;
    if (baton_tokenize(engine, &text, &tokens, &count, &call->error) != BATON_OK)
        return false;
    json_open_object(&call->out, NULL);
    json_open_array(&call->out, "tokens");
    for (size_t i = 0; i < count; i++) {
        if (with_pieces)
            write_piece(&call->out, engine, tokens[i]);
        else
            json_write_integer(&call->out, NULL, tokens[i]);
    }
    json_close_array(&call->out);
    json_close_object(&call->out);
    baton_free(tokens);
    return true;
}

static void write_text_object(buffer *out, const char *key, const char *text, size_t length)
{
    json_open_object(out, NULL);
    json_write_bytes(out, key, text, length);
    json_close_object(out);
}

bool text_tools_detokenize(exchange *call)
{
    const chat_model *model = &call->loaded->model;
    field list = field_member(&call->body, "tokens");
    size_t count = field_length(list);
    baton_token *tokens = arena_alloc(&call->request.memory, count, sizeof *tokens);
    if (!tokens)
        return error_no_memory(&call->error);
    char *text;
    size_t length;
    if (!field_tokens(list, model->info->vocabulary_size, tokens) ||
        baton_detokenize(model->engine, tokens, count, &text, &length, &call->error) != BATON_OK)
        return false;
    write_text_object(&call->out, "content", text, length);
    baton_free(text);
    return true;
}

bool text_tools_apply_template(exchange *call)
{
    if (!openai_read_conversation(call))
        return false;
    const chat_prompt *prompt = &call->request.prompts[0];
    write_text_object(&call->out, "prompt", prompt->text, prompt->text_length);
    return true;
}
