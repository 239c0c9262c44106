/* Reads the tools of a chat request, and the choice among them. */
#include "server/openai/openai.h"
#include "server/tool_list.h"

static bool check_function(field holder)
{
    field type = field_member(&holder, "type");
    field function = field_member(&holder, "function");
    if (!field_require(holder, json_type_object))
        return false;
    if (type.value && !field_equals(type, "function"))
        return field_refuse(type, "must be \"function\": no other kind of tool is supported");
    return field_require(function, json_type_object) &&
           field_require(field_member(&function, "name"), json_type_string);
}

static bool read_tool(field item, chat_conversation *conversation)
{
    field function = field_member(&item, "function");
    chat_tool tool;
    if (!check_function(item) || !tool_list_read_function(function, "parameters", &tool))
        return false;
    tool.spelling = item.value;
    return chat_add_tool(conversation, &tool, item.error);
}

static bool read_tool_choice(field choice, chat_conversation *conversation)
{
    if (!field_is(choice, json_type_object))
        return tool_list_read_mode(choice, conversation);
    field function = field_member(&choice, "function");
    conversation->tool_choice = CHAT_TOOLS_NAMED;
    return check_function(choice) &&
           field_name(field_member(&function, "name"), SIZE_MAX, &conversation->named_tool);
}

bool openai_read_tools(const field *body, chat_conversation *conversation)
{
    field tools = field_member(body, "tools");
    if (!field_allow(tools, json_type_array))
        return false;
    for (size_t i = 0; i < field_length(tools); i++) {
        if (!read_tool(field_item(&tools, i), conversation))
            return false;
    }
    return read_tool_choice(field_member(body, "tool_choice"), conversation) &&
           field_bool(field_member(body, "parallel_tool_calls"), &conversation->parallel_calls);
}
