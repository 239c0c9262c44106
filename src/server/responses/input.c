#include "server/responses/input.h"

#include "base/json_writer.h"
#include "base/numeric.h"
#include "server/responses/listing.h"
#include "server/turn.h"

/* ---- Messages and functions ---- */

static bool read_part(turn *message, field part)
{
    field type = field_member(&part, "type");
    if (field_equals(type, "input_text") || field_equals(type, "output_text") ||
        field_equals(type, "text"))
        return turn_add_text(message, field_member(&part, "text"));
    if (field_equals(type, "refusal"))
        return turn_add_text(message, field_member(&part, "refusal"));
    if (field_equals(type, "input_image"))
        return turn_add_image(message, field_member(&part, "image_url"), IMAGE_URL,
                              field_member(&part, "detail"));
    return field_refuse(type,
                        "must be input_text, output_text or input_image: files are not supported");
}

/* One reply is several items: reasoning, a message and calls. They make one message again. */
static bool read_message(turn *message, field item)
{
    field content = field_member(&item, "content");
    size_t role;
    if (!field_one_of(field_member(&item, "role"), chat_role_names, CHAT_ROLE_TOOL, &role))
        return false;
    if (!content.value && role != CHAT_ROLE_ASSISTANT)
        return field_refuse(content, "is required, and must be a string or an array");
    bool joins =
        role == CHAT_ROLE_ASSISTANT && (message->message.part_count == 0 || message->call_count);
    return (joins ? turn_continue : turn_begin)(message, (chat_role)role) &&
           turn_add_content(message, content, read_part);
}

static bool read_reasoning(turn *message, field item)
{
    field content = field_member(&item, "content");
    field parts = field_length(content) > 0 ? content : field_member(&item, "summary");
    if (!field_allow(parts, json_type_array))
        return false;
    bool joins = message->message.part_count == 0 || message->call_count > 0;
    if (field_length(parts) > 0 &&
        !(joins ? turn_continue : turn_begin)(message, CHAT_ROLE_ASSISTANT))
        return false;
    for (size_t i = 0; i < field_length(parts); i++) {
        field part = field_item(&parts, i);
        if (!turn_add_reasoning(message, field_member(&part, "text")))
            return false;
    }
    return true;
}

static bool read_call(turn *message, field item)
{
    bool free_text = field_equals(field_member(&item, "type"), "custom_tool_call");
    field id = field_member(&item, "call_id");
    field arguments = field_member(&item, free_text ? "input" : "arguments");
    bool well_formed = free_text ? field_require(arguments, json_type_string)
                                 : field_is(arguments, json_type_object) ||
                                       field_allow(arguments, json_type_string);
    if (!well_formed || !field_allow(id, json_type_string) ||
        !turn_continue(message, CHAT_ROLE_ASSISTANT))
        return false;
    json_object *name = responses_flat_name(item);
    bool ok =
        name && turn_add_call(message, (turn_call){id.value, name, arguments.value, free_text});
    json_object_put(name);
    return ok;
}

static bool read_output(turn *message, field item)
{
    field id = field_member(&item, "call_id");
    if (!field_allow(id, json_type_string) || !turn_begin(message, CHAT_ROLE_TOOL))
        return false;
    message->message.tool_call_id = id.value;
    return turn_add_content(message, field_member(&item, "output"), read_part);
}

/* ---- Other tools. What is made for them goes into `kept`, since a turn only borrows. ---- */

/* Takes the arguments, which are NULL after a failure. */
static bool add_call(turn *message, json_object *kept, field id, const char *tool,
                     json_object *arguments)
{
    if (!arguments || !json_adopt(kept, NULL, arguments, id.error))
        return false;
    json_object *name = json_object_new_string(tool);
    return json_adopt(kept, NULL, name, id.error) && field_allow(id, json_type_string) &&
           turn_continue(message, CHAT_ROLE_ASSISTANT) &&
           turn_add_call(message, (turn_call){id.value, name, arguments, false});
}

static bool add_result(turn *message, json_object *kept, field id, const buffer *text)
{
    json_object *string = json_string_of(text);
    if (!json_adopt(kept, NULL, string, id.error) || !field_allow(id, json_type_string) ||
        !turn_begin(message, CHAT_ROLE_TOOL))
        return false;
    message->message.tool_call_id = id.value;
    return turn_add_text(message, (field){string, .error = id.error});
}

static bool read_builtin_output(turn *message, json_object *kept, const builtin_tool *tool,
                                field item)
{
    /* OpenAI's type for a local shell's output has the call's id in `id`. */
    field id = field_member(&item, "call_id");
    if (!id.value && tool != &builtin_tool_search)
        id = field_member(&item, "id");
    buffer text = {0};
    bool ok = tool->tell(item, &text) && add_result(message, kept, id, &text);
    buffer_free(&text);
    return ok;
}

/* An item in which another server has recorded a call of its own tool, and the result. */
typedef struct {
    const char *type, *tool;
    const char *arguments[3], *results[3]; /* Its members. */
} hosted_item;

static bool read_hosted(turn *message, json_object *kept, const hosted_item *kind, field item)
{
    json_object *arguments = json_object_new_object();
    bool ok = json_adopt(kept, NULL, arguments, item.error);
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
        ok = add_call(message, kept, id, kind->tool, json_object_get(arguments)) &&
             add_result(message, kept, id, &text);
    buffer_free(&text);
    return ok;
}

/* ---- The list ---- */

static bool read_item(turn *message, json_object *kept, field item)
{
    static const hosted_item hosted[] = {
        {"web_search_call", "web_search", {"action"}, {"status", "results"}},
        {"file_search_call", "file_search", {"queries"}, {"status", "results"}},
        {"code_interpreter_call", "code_interpreter", {"code"}, {"status", "outputs"}},
        {"mcp_call", "mcp", {"server_label", "name", "arguments"}, {"status", "output", "error"}},
    };
    static const struct {
        const char *type;
        bool (*read)(turn *message, field item); /* NULL: it holds only tools. */
    } kinds[] = {
        {"message", read_message},
        {"reasoning", read_reasoning},
        {"function_call", read_call},
        {"custom_tool_call", read_call},
        {"function_call_output", read_output},
        {"custom_tool_call_output", read_output},
        {"additional_tools", NULL},
    };
    field type = field_member(&item, "type");
    if (!field_require(item, json_type_object))
        return false;
    if (!type.value && json_member(item.value, "role"))
        return read_message(message, item);
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (field_equals(type, kinds[i].type))
            return !kinds[i].read || kinds[i].read(message, item);
    }
    for (size_t i = 0; i < COUNT_OF(hosted); i++) {
        if (field_equals(type, hosted[i].type))
            return read_hosted(message, kept, &hosted[i], item);
    }
    const builtin_tool *called = builtin_of_call(type), *answered = builtin_of_output(type);
    if (called)
        return add_call(message, kept, field_member(&item, "call_id"), called->name,
                        builtin_read_call(called, item));
    if (answered)
        return read_builtin_output(message, kept, answered, item);
    if (json_member(item.value, "id") && (!type.value || field_equals(type, "item_reference")))
        return field_refuse(item, "refers to an earlier item" RESPONSES_STATELESS);
    return field_require(type, json_type_string) &&
           field_refuse(type, "is \"%.60s\", a kind of item that is not supported: leave it out",
                        json_object_get_string(type.value));
}

static bool read_items(turn *message, json_object *kept, const field *body)
{
    field instructions = field_member(body, "instructions");
    field input = field_member(body, "input");
    if (!field_allow(instructions, json_type_string) ||
        (field_length(instructions) > 0 &&
         !(turn_begin(message, CHAT_ROLE_SYSTEM) && turn_add_text(message, instructions))))
        return false;
    if (field_is(input, json_type_string))
        return turn_begin(message, CHAT_ROLE_USER) && turn_add_text(message, input);
    if (!field_is(input, json_type_array))
        return field_refuse(input, "is required, and must be a string or an array of items");
    for (size_t i = 0; i < field_length(input); i++) {
        if (!read_item(message, kept, field_item(&input, i)))
            return false;
    }
    return message->begun || field_refuse(input, "must hold at least one message");
}

bool responses_read_input(const field *body, chat_conversation *conversation)
{
    turn message = {.conversation = conversation, .error = body->error};
    json_object *kept = json_object_new_array();
    bool ok = (kept || error_no_memory(body->error)) && read_items(&message, kept, body) &&
              turn_end(&message);
    turn_free(&message);
    json_object_put(kept);
    return ok;
}
