#include "server/api/common/conversation/content.h"

#include <string.h>

#include "base/base64.h"
#include "base/numeric.h"
#include "base/utf8.h"
#include "chat/formats/tool_text.h"
#include "server/api/common/conversation/attachment.h"
#include "server/api/common/conversation/media.h"

/* ---- What has no better form ---- */

static bool is_blob(const char *text)
{
    return attachment_has_scheme(text, "data:") && strstr(text, ";base64,");
}

static bool is_opaque(const char *key, json_object *value)
{
    return strncmp(key, "encrypted_", strlen("encrypted_")) == 0 ||
           strcmp(key, "cache_control") == 0 ||
           (json_object_is_type(value, json_type_string) && is_blob(json_object_get_string(value)));
}

/* Not for a tool's result, where that is more likely a function's. */
static bool is_opaque_or_signature(const char *key, json_object *value)
{
    return is_opaque(key, value) || strcmp(key, "signature") == 0;
}

bool content_add_json(message_builder *self, json_object *value)
{
    buffer text = {0};
    tool_text_json_without(
        &text, value, self->message.role == CHAT_ROLE_TOOL ? is_opaque : is_opaque_or_signature);
    bool ok = message_add_words(self, &text);
    buffer_free(&text);
    return ok;
}

static bool add_json(message_builder *self, json_object *value)
{
    return message_spell(self, &value) &&
           (!value || message_add_text(self, (field){value, .error = self->error}));
}

static bool pass_over(message_builder *self, field part)
{
    (void)self, (void)part;
    return true;
}

/* ---- Text and reasoning ---- */

static bool read_text(message_builder *self, field part)
{
    field text = FIELD_FIRST(&part, "text", "refusal", "value", "content");
    field inner = field_member(&text, "value");
    if (text.value)
        return message_add_text(self, inner.value ? inner : text);
    return json_object_object_get_ex(part.value, "text", NULL) ||
           json_object_object_length(part.value) == 1 || field_require(text, json_type_string);
}

static bool read_omitted_thinking(message_builder *self, field part)
{
    const char *signature = json_member_string(part.value, "signature");
    size_t mark = strlen(OMITTED_THINKING);
    if (!signature || strncmp(signature, OMITTED_THINKING, mark) != 0)
        return true;
    buffer decoded = {0}, mended = {0};
    bool ok = base64_decode(&decoded, signature + mark, strlen(signature + mark)) ||
              field_refuse(field_member(&part, "signature"), "is damaged");
    utf8_append_mended(&mended, buffer_string(&decoded), decoded.length);
    mended.failed |= decoded.failed;
    json_object *text = ok ? message_keep(self, json_string_of(&mended)) : NULL;
    buffer_free(&decoded);
    buffer_free(&mended);
    return text && message_add_reasoning(self, (field){text, .error = self->error});
}

bool content_read_reasoning(message_builder *self, field reasoning)
{
    static const char *const keys[] = {"thinking",         "text",         "reasoning",
                                       "content",          "summary",      "reasoning_content",
                                       "reasoningContent", "reasoningText"};
    if (field_is(reasoning, json_type_string))
        return message_add_reasoning(self, reasoning);
    for (size_t i = 0; i < field_length(reasoning); i++) {
        if (!content_read_reasoning(self, field_item(&reasoning, i)))
            return false;
    }
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        field inner = field_member(&reasoning, keys[i]);
        if (field_length(inner) > 0 || field_is(inner, json_type_object))
            return content_read_reasoning(self, inner);
    }
    return read_omitted_thinking(self, reasoning);
}

/* Templates show reasoning only as the assistant's. */
static bool read_reasoning(message_builder *self, field part)
{
    return self->message.role == CHAT_ROLE_ASSISTANT ? content_read_reasoning(self, part)
                                                     : content_add_json(self, part.value);
}

static bool read_document(message_builder *self, field part)
{
    field source = field_member(&part, "source");
    field type = field_member(&source, "type");
    if (!add_json(self, json_member(part.value, "title")) ||
        !add_json(self, json_member(part.value, "context")))
        return false;
    if (field_equals(type, "text"))
        return message_add_text(self, field_member(&source, "data"));
    return field_equals(type, "content") ? content_read(self, field_member(&source, "content"))
                                         : media_read_file(self, part);
}

/* Something found or fetched: where it is from, and what it holds. */
static bool read_finding(message_builder *self, field part)
{
    return add_json(self, json_member(part.value, "title")) &&
           add_json(self, FIELD_FIRST(&part, "source", "url").value) &&
           content_read(self, field_member(&part, "content"));
}

static bool read_tool_reference(message_builder *self, field part)
{
    field name = FIELD_FIRST(&part, "tool_name", "name");
    buffer definition = {0};
    bool ok =
        chat_reveal_tool(self->conversation, json_member_string(part.value, name.key), &definition,
                         self->error) &&
        (definition.length > 0 ? message_add_words(self, &definition) : add_json(self, name.value));
    buffer_free(&definition);
    return ok;
}

static bool read_wrapped_json(message_builder *self, field part)
{
    return add_json(self, FIELD_FIRST(&part, "value", "json").value);
}

static bool read_wrapped_content(message_builder *self, field part)
{
    return content_read(self, FIELD_FIRST(&part, "content", "value"));
}

static bool read_encrypted(message_builder *self, field part)
{
    static const char note[] = "[Another provider encrypted this part, so it cannot be read.]";
    (void)part;
    return message_add_part(self, (chat_part){.bytes = note, .length = strlen(note)});
}

/* ---- Calls and results ---- */

bool content_read_call(message_builder *self, field call)
{
    field inner = FIELD_FIRST(&call, "function", "custom", "functionCall", "toolUse");
    const field *body = field_is(inner, json_type_object) ? &inner : &call;
    field id = FIELD_FIRST(&call, "call_id", "toolCallId", "id");
    return field_require(call, json_type_object) &&
           message_add_call(
               self, (given_call){
                         .id = id.value ? id.value : FIELD_FIRST(body, "id", "toolUseId").value,
                         .name = FIELD_FIRST(body, "name", "toolName").value,
                         .arguments = FIELD_FIRST(body, "arguments", "input", "args").value,
                         .free_text = json_member(call.value, "custom") ||
                                      field_equals(field_member(&call, "type"), "custom_tool_call"),
                     });
}

static bool read_call(message_builder *self, field part)
{
    return self->message.role == CHAT_ROLE_ASSISTANT ? content_read_call(self, part)
                                                     : content_add_json(self, part.value);
}

/* Templates have no place for a result's state, so its first line says it. */
static const char *state_of(field result)
{
    static const char *const failures[] = {"error-text", "error-json", "execution-denied"};
    field status = field_member(&result, "status");
    field output = field_member(&result, "output");
    json_object *success = json_member(result.value, "success");
    bool failed = json_object_get_boolean(FIELD_FIRST(&result, "is_error", "isError").value) ||
                  field_equals(status, "failed") || field_equals(status, "error") ||
                  (success && !json_object_get_boolean(success));
    for (size_t i = 0; i < COUNT_OF(failures); i++)
        failed |= field_equals(field_member(&output, "type"), failures[i]);
    if (failed)
        return "Error:";
    if (field_equals(status, "incomplete"))
        return "Incomplete:";
    return field_equals(status, "running") || field_equals(status, "in_progress") ? "Still running:"
                                                                                  : NULL;
}

bool content_describe_result(message_builder *self, field holder)
{
    chat_message *result = &self->message;
    field id =
        FIELD_FIRST(&holder, "tool_call_id", "tool_use_id", "call_id", "toolCallId", "toolUseId");
    field name = FIELD_FIRST(&holder, "name", "tool_name", "toolName");
    const char *state = state_of(holder);
    if (state) {
        result->content = state;
        result->content_length = strlen(state);
    }
    if (id.value && !field_equals(id, ""))
        result->tool_call_id = id.value;
    if (field_is(name, json_type_string) && field_length(name) > 0)
        result->name = name.value;
    return field_allow(FIELD_FIRST(&holder, "is_error", "isError"), json_type_boolean) &&
           message_spell(self, &result->tool_call_id);
}

/* A result is a message of its own, and what its sender says after it is another. */
static bool read_result(message_builder *self, field part)
{
    field inner = FIELD_FIRST(&part, "functionResponse", "toolResult");
    field result = inner.value ? inner : part;
    chat_role sender = self->message.role;
    if (message_is_empty(self))
        self->message.role = CHAT_ROLE_TOOL;
    else if (!message_begin(self, CHAT_ROLE_TOOL))
        return false;
    self->begun = true;
    bool ok = content_describe_result(self, result) &&
              content_read(self, FIELD_FIRST(&result, "content", "output", "result", "response")) &&
              message_end(self);
    self->message.role = sender;
    return ok;
}

/* ---- Parts ---- */

typedef bool part_reader(message_builder *self, field part);

static bool is_listed(const char *names, const char *name)
{
    size_t length = strlen(name);
    for (size_t run; *names; names += run + (names[run] == ' ')) {
        run = strcspn(names, " ");
        if (run == length && memcmp(names, name, length) == 0)
            return true;
    }
    return false;
}

static part_reader *reader_of_type(const char *type)
{
    static const struct {
        const char *types;
        part_reader *read;
    } kinds[] = {
        {"text input_text output_text refusal error-text", read_text},
        {"image_url input_image image image-data image-url output_image computer_screenshot",
         media_read_image},
        {"thinking reasoning reasoning_text reasoning_content summary_text think", read_reasoning},
        {"tool_use server_tool_use mcp_tool_use tool_call tool-call invalid_tool_call "
         "server_tool_call function_call custom_tool_call",
         read_call},
        {"tool_result tool-result function_call_output", read_result},
        {"file input_file document_url file_url file-data file-url media text-plain resource "
         "container_upload",
         media_read_file},
        {"input_audio audio audio_url output_audio", media_read_audio},
        {"input_video video video_url", media_read_video},
        {"document", read_document},
        {"search_result web_search_result web_fetch_result", read_finding},
        {"tool_reference", read_tool_reference},
        {"json error-json", read_wrapped_json},
        {"compaction content", read_wrapped_content},
        {"encrypted_content", read_encrypted},
        {"redacted_thinking redacted_reasoning redacted-reasoning fallback step-start "
         "mcp_tool_listing",
         pass_over},
    };
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (is_listed(kinds[i].types, type))
            return kinds[i].read;
    }
    const char *ending = strstr(type, "_tool_result");
    return ending && !ending[strlen("_tool_result")] ? read_result : NULL;
}

/* Gemini's and Bedrock's parts have no type, and are known by a member. */
static part_reader *reader_of_shape(json_object *part)
{
    static const struct {
        const char *keys;
        part_reader *read;
    } kinds[] = {
        {"text", read_text},
        {"image_url", media_read_image},
        {"inline_data inlineData", media_read_file},
        {"reasoningContent", read_reasoning},
        {"functionCall toolUse", read_call},
        {"functionResponse toolResult", read_result},
        {"cachePoint", pass_over},
    };
    if (json_object_get_boolean(json_member(part, "thought")))
        return read_reasoning;
    struct json_object_iter at;
    json_object_object_foreachC(part, at)
    {
        for (size_t i = 0; at.val && i < COUNT_OF(kinds); i++) {
            if (is_listed(kinds[i].keys, at.key))
                return kinds[i].read;
        }
    }
    return NULL;
}

/* Whether any member is among the names, or with `listed` false, is neither that nor a label. */
static bool has_member(json_object *part, const char *names, bool listed)
{
    static const char labels[] = "type annotations cache_control citations _meta logprobs "
                                 "prompt_cache_breakpoint providerOptions id index extras";
    struct json_object_iter at;
    json_object_object_foreachC(part, at)
    {
        if (at.val && is_listed(names, at.key) == listed && !is_listed(labels, at.key))
            return true;
    }
    return false;
}

static bool is_media_address(json_object *part)
{
    const char *url = json_member_string(part, "url");
    return url && (is_blob(url) ||
                   !has_member(part, "url detail filename source_type mime_type mimeType mediaType",
                               false));
}

/* A tool's own JSON may have a `type` or a `text` by chance, and none of it may be lost. */
static bool may_be_data(field part, part_reader *read)
{
    static const char files[] = "image_url image source file resource data base64 file_data "
                                "file_id file_url inlineData inline_data";
    static const struct {
        part_reader *read;
        const char *payloads; /* A real part has one of these members. */
    } kinds[] = {
        {media_read_image, files},
        {media_read_file, files},
        {read_document, files},
        {media_read_audio, "input_audio audio audio_url source data base64 transcript"},
        {media_read_video, "input_video video video_url source data base64"},
        {read_finding, "content encrypted_content"},
        {read_wrapped_json, "value json"},
        {read_wrapped_content, "value content"},
        {pass_over, "cachePoint"},
    };
    if (read == read_text)
        return has_member(part.value, "text value", false) ||
               !field_is(FIELD_FIRST(&part, "text", "value"), json_type_string);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (read == kinds[i].read)
            return !has_member(part.value, kinds[i].payloads, true) &&
                   !(kinds[i].payloads == files && is_media_address(part.value));
    }
    return false;
}

/* NULL for what is no part. */
static part_reader *reader_of(const message_builder *self, field part)
{
    const char *type = json_member_string(part.value, "type");
    bool is_result = self->message.role == CHAT_ROLE_TOOL;
    if (!field_is(part, json_type_object))
        return NULL;
    part_reader *read = type ? reader_of_type(type) : reader_of_shape(part.value);
    return is_result && may_be_data(part, read) ? NULL : read;
}

static bool read_part(message_builder *self, field part)
{
    part_reader *read = reader_of(self, part);
    if (read)
        return read(self, part);
    bool is_scalar = part.value && !field_is(part, json_type_string) &&
                     !field_is(part, json_type_object) && !field_is(part, json_type_array);
    if (is_scalar && self->message.role != CHAT_ROLE_TOOL)
        return field_refuse(part, "must be a string or an array of parts");
    return json_member(part.value, "type") ? content_add_json(self, part.value)
                                           : add_json(self, part.value);
}

static bool holds_parts(const message_builder *self, field list)
{
    bool all_strings = true;
    for (size_t i = 0; i < field_length(list); i++) {
        field item = field_item(&list, i);
        all_strings &= field_is(item, json_type_string);
        if (reader_of(self, item))
            return true;
    }
    return all_strings || self->message.role != CHAT_ROLE_TOOL;
}

bool content_read(message_builder *self, field content)
{
    if (!field_is(content, json_type_array))
        return read_part(self, content);
    if (!holds_parts(self, content))
        return add_json(self, content.value);
    for (size_t i = 0; i < field_length(content); i++) {
        if (!read_part(self, field_item(&content, i)))
            return false;
    }
    return true;
}
