#include "server/api/responses/input.h"

#include <string.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "base/slice.h"
#include "server/api/common/conversation/content.h"
#include "server/api/common/conversation/media.h"
#include "server/api/common/conversation/message.h"
#include "server/api/responses/listing.h"

#define LONGEST_EFFORT 64

/* ---- Messages and functions ---- */

/* One reply is several items: reasoning, a message and calls. They make one message again. */
static bool continue_reply(message_builder *message)
{
    bool joins = message->message.part_count == 0 || message->call_count > 0;
    return (joins ? message_continue : message_begin)(message, CHAT_ROLE_ASSISTANT);
}

static bool read_message(message_builder *message, field item)
{
    chat_role role;
    return message_read_role(item, &role) &&
           (role == CHAT_ROLE_ASSISTANT ? continue_reply(message) : message_begin(message, role)) &&
           message_read(message, item);
}

static bool read_reasoning(message_builder *message, field item)
{
    field content = field_member(&item, "content");
    field parts = field_length(content) > 0 ? content : field_member(&item, "summary");
    return field_length(parts) == 0 ||
           (continue_reply(message) && content_read_reasoning(message, parts));
}

static bool read_call(message_builder *message, field item)
{
    bool free_text = field_equals(field_member(&item, "type"), "custom_tool_call");
    json_object *name = json_member(item.value, "name");
    if (field_length(field_member(&item, "namespace")) > 0 && name) {
        name = responses_flat_name(item);
        if (!name || !message_keep(message, name))
            return false;
    }
    return message_continue(message, CHAT_ROLE_ASSISTANT) &&
           message_add_call(message, (given_call){FIELD_FIRST(&item, "call_id", "id").value, name,
                                                  FIELD_FIRST(&item, "arguments", "input").value,
                                                  free_text});
}

static bool read_output(message_builder *message, field item)
{
    field output = FIELD_FIRST(&item, "output", "result");
    if (!message_begin(message, CHAT_ROLE_TOOL) || !content_describe_result(message, item))
        return false;
    /* Its name lacks its namespace, so that of its call is the better one. */
    message->message.name = NULL;
    return field_equals(field_member(&item, "type"), "video_read_call_output") &&
                   field_is(output, json_type_object)
               ? media_read_video(message, output)
               : content_read(message, output);
}

/* ---- Other tools ---- */

/* Takes the arguments, which are NULL after a failure. */
static bool add_call(message_builder *message, field id, slice tool, json_object *arguments)
{
    if (!arguments || !message_keep(message, arguments))
        return false;
    json_object *name =
        message_keep(message, json_object_new_string_len(tool.bytes, (int)tool.length));
    return name && message_continue(message, CHAT_ROLE_ASSISTANT) &&
           message_add_call(message, (given_call){id.value, name, arguments, false});
}

static bool add_result(message_builder *message, field id, const buffer *text)
{
    if (!message_begin(message, CHAT_ROLE_TOOL))
        return false;
    message->message.tool_call_id = id.value;
    return message_spell(message, &message->message.tool_call_id) &&
           message_add_words(message, text);
}

static bool read_builtin_output(message_builder *message, const builtin_tool *tool, field item)
{
    /* OpenAI's type for a local shell's output has the call's id in `id`. */
    field id = field_member(&item, "call_id");
    if (!id.value && tool != &builtin_tool_search)
        id = field_member(&item, "id");
    buffer text = {0};
    bool ok = tool->tell(item, &text) && add_result(message, id, &text);
    buffer_free(&text);
    return ok;
}

/* An item in which another server has recorded a call of its own tool, and the result. */
typedef struct {
    const char *type, *tool;
    const char *arguments[3], *results[3]; /* Its members. */
} hosted_item;

static bool read_hosted(message_builder *message, const hosted_item *kind, field item)
{
    json_object *arguments = message_keep(message, json_object_new_object());
    bool ok = arguments != NULL;
    buffer text = {0};
    json_open_object(&text, NULL);
    for (size_t i = 0; ok && i < COUNT_OF(kind->arguments); i++) {
        const char *key = kind->arguments[i];
        json_object *value = key ? json_member(item.value, key) : NULL;
        ok = !value || json_adopt(arguments, key, json_object_get(value), item.error);
        if (kind->results[i] && json_member(item.value, kind->results[i]))
            field_echo(field_member(&item, kind->results[i]), NULL, &text);
    }
    json_close_object(&text);
    field id = field_member(&item, "id");
    if (ok && json_object_object_length(arguments) > 0)
        ok = add_call(message, id, slice_of_string(kind->tool), json_object_get(arguments)) &&
             add_result(message, id, &text);
    buffer_free(&text);
    return ok;
}

/* A new object, without what only keeps the items apart. NULL when memory has run out. */
static json_object *substance_of(field item)
{
    static const char *const labels[] = {"id",     "call_id",     "status",   "agent",
                                         "caller", "fingerprint", "metadata", "execution"};
    json_object *rest = json_object_new_object();
    bool ok = rest || error_no_memory(item.error);
    struct json_object_iter at;
    json_object_object_foreachC(item.value, at)
    {
        bool wanted = ok && at.val;
        for (size_t i = 0; wanted && i < COUNT_OF(labels); i++)
            wanted = strcmp(at.key, labels[i]) != 0;
        if (wanted)
            ok = json_adopt(rest, at.key, json_object_get(at.val), item.error);
    }
    if (!ok)
        json_object_put(rest);
    return ok ? rest : NULL;
}

static bool ends_with(slice text, const char *end)
{
    return text.length > strlen(end) && strcmp(text.bytes + text.length - strlen(end), end) == 0;
}

/* New kinds keep coming, and keep to a pattern: `X_call` is answered by `X_call_output`. */
static bool read_unknown(message_builder *message, field item, slice type)
{
    field id = field_member(&item, "call_id");
    if (id.value && ends_with(type, "_output") && FIELD_FIRST(&item, "output", "result").value)
        return read_output(message, item);
    json_object *rest = substance_of(item);
    if (!rest || !id.value || ends_with(type, "_output"))
        return rest && message_keep(message, rest) && message_begin(message, CHAT_ROLE_USER) &&
               content_add_json(message, rest);
    json_object_object_del(rest, "type");
    type.length -= ends_with(type, "_call") ? strlen("_call") : 0;
    return add_call(message, id, type, rest);
}

/* ---- What others say ---- */

static bool add_remark(message_builder *message, chat_role role, const char *words)
{
    return message_begin(message, role) &&
           message_add_part(message, (chat_part){.bytes = words, .length = strlen(words)});
}

static bool read_agent_message(message_builder *message, field item)
{
    const char *author = json_member_string(item.value, "author");
    const char *recipient = json_member_string(item.value, "recipient");
    buffer heading = {0};
    buffer_printf(&heading, "Message from %s%s%s:", author ? author : "another agent",
                  recipient ? " to " : "", recipient ? recipient : "");
    bool ok = message_begin(message, CHAT_ROLE_USER) && message_add_words(message, &heading) &&
              content_read(message, field_member(&item, "content"));
    buffer_free(&heading);
    return ok;
}

static bool read_compaction(message_builder *message, field item)
{
    field summary = FIELD_FIRST(&item, "content", "summary");
    return add_remark(message, CHAT_ROLE_USER,
                      summary.value ? "A summary of the earlier turns:"
                                    : "[Another provider summed up the earlier turns here, in a "
                                      "form that cannot be read.]") &&
           content_read(message, summary);
}

static bool read_time(message_builder *message, field item)
{
    return add_remark(message, CHAT_ROLE_SYSTEM, "The time is now:") &&
           content_read(message, field_member(&item, "current_time"));
}

/* Its format and its tools are read with the request's own. */
static bool read_update(message_builder *message, field item)
{
    field reasoning = field_member(&item, "reasoning");
    json_object *tools = json_member(item.value, "tools");
    return field_name(field_member(&reasoning, "effort"), LONGEST_EFFORT,
                      &message->conversation->updated_effort) &&
           (!tools || (add_remark(message, CHAT_ROLE_SYSTEM, "Your tools change from here on:") &&
                       content_add_json(message, tools)));
}

static bool refuse_reference(message_builder *message, field item)
{
    (void)message;
    return field_refuse(item, "refers to an earlier item" RESPONSES_STATELESS);
}

static bool read_trigger(message_builder *message, field item)
{
    return !message->is_latest ||
           field_refuse(item, "asks to compact the conversation: ask for a summary in a message");
}

/* ---- The list ---- */

static bool read_item(message_builder *message, field item)
{
    static const hosted_item hosted[] = {
        {"web_search_call", "web_search", {"action"}, {"status", "results"}},
        {"file_search_call", "file_search", {"queries"}, {"status", "results"}},
        {"code_interpreter_call", "code_interpreter", {"code"}, {"status", "outputs"}},
        {"mcp_call", "mcp", {"server_label", "name", "arguments"}, {"status", "output", "error"}},
        {"image_generation_call", "image_generation", {"revised_prompt"}, {"status", "error"}},
    };
    static const struct {
        const char *type;
        bool (*read)(message_builder *message,
                     field item); /* NULL: it holds nothing for the model. */
    } kinds[] = {
        {"message", read_message},
        {"reasoning", read_reasoning},
        {"function_call", read_call},
        {"custom_tool_call", read_call},
        {"function_call_output", read_output},
        {"custom_tool_call_output", read_output},
        {"agent_message", read_agent_message},
        {"compaction", read_compaction},
        {"compaction_summary", read_compaction},
        {"context_compaction", read_compaction},
        {"compaction_trigger", read_trigger},
        {"current_time_reminder", read_time},
        {"configuration_update", read_update},
        {"item_reference", refuse_reference},
        {"additional_tools", NULL},
        {"mcp_list_tools", NULL},
        {"ghost_snapshot", NULL},
        {"other", NULL},
    };
    field type = field_member(&item, "type");
    if (field_is(item, json_type_string))
        return message_begin(message, CHAT_ROLE_USER) && message_add_text(message, item);
    if (!field_require(item, json_type_object))
        return false;
    if (!type.value && json_member(item.value, "role"))
        return read_message(message, item);
    if (!type.value && json_member(item.value, "id"))
        return refuse_reference(message, item);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (field_equals(type, kinds[i].type))
            return !kinds[i].read || kinds[i].read(message, item);
    }
    for (size_t i = 0; i < COUNT_OF(hosted); i++) {
        if (field_equals(type, hosted[i].type))
            return read_hosted(message, &hosted[i], item);
    }
    const builtin_tool *called = builtin_of_call(type), *answered = builtin_of_output(type);
    if (called)
        return add_call(message, field_member(&item, "call_id"), slice_of_string(called->name),
                        builtin_read_call(called, item));
    if (answered)
        return read_builtin_output(message, answered, item);
    if (!field_require(type, json_type_string))
        return false;
    const char *name = json_object_get_string(type.value);
    /* A part on its own is the user's. */
    if (strncmp(name, "input_", strlen("input_")) == 0)
        return message_continue(message, CHAT_ROLE_USER) && content_read(message, item);
    return read_unknown(message, item, slice_of_string(name));
}

static bool read_items(message_builder *message, const field *body)
{
    field instructions = field_member(body, "instructions");
    field input = field_member(body, "input");
    if (!field_allow(instructions, json_type_string) ||
        (field_length(instructions) > 0 &&
         !(message_begin(message, CHAT_ROLE_SYSTEM) && message_add_text(message, instructions))))
        return false;
    if (field_is(input, json_type_string))
        return read_item(message, input) && message_end(message);
    if (!field_is(input, json_type_array))
        return field_refuse(input, "is required, and must be a string or an array of items");
    for (size_t i = 0; i < field_length(input); i++) {
        message->is_latest = i + 1 == field_length(input);
        if (!read_item(message, field_item(&input, i)))
            return false;
    }
    return message_end(message) && (json_object_array_length(message->conversation->messages) > 0 ||
                                    field_refuse(input, "must hold at least one message"));
}

bool responses_read_input(const field *body, chat_conversation *conversation)
{
    message_builder message = {.conversation = conversation, .error = body->error};
    bool ok = read_items(&message, body);
    message_free(&message);
    return ok;
}
