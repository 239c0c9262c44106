#include "chat/tools.h"

#include <string.h>

#include "base/json_reader.h"

/* Leaves the member out when `value` is NULL, since templates ask whether it is defined. */
static bool share(json_object *object, const char *key, json_object *value, baton_error *error)
{
    return !value || json_adopt(object, key, json_object_get(value), error);
}

static json_object *parameters_of(const chat_tool *tool)
{
    if (tool->parameters)
        return json_object_get(tool->parameters);
    const char *schema = tool->free_text ? "{\"type\":\"object\",\"properties\":{\"input\":"
                                           "{\"type\":\"string\"}},\"required\":[\"input\"]}"
                                         : "{\"type\":\"object\",\"properties\":{}}";
    json_object *parsed;
    json_parse(schema, strlen(schema), &parsed, NULL);
    return parsed;
}

static bool show_tool(chat_conversation *conversation, const chat_tool *tool, baton_error *error)
{
    if (tool->spelling)
        return json_adopt(conversation->tools, NULL, json_object_get(tool->spelling), error);
    json_object *added = json_object_new_object();
    if (!json_adopt(conversation->tools, NULL, added, error) ||
        !json_adopt(added, "type", json_object_new_string("function"), error))
        return false;
    json_object *function = json_object_new_object();
    return json_adopt(added, "function", function, error) &&
           share(function, "name", tool->name, error) &&
           share(function, "description", tool->description, error) &&
           json_adopt(function, "parameters", parameters_of(tool), error);
}

static bool is_name(json_object *name)
{
    const char *bytes = json_object_get_string(name);
    int length = json_object_get_string_len(name);
    for (int i = 0; i < length; i++) {
        if ((uint8_t)bytes[i] < ' ')
            return false;
    }
    return length > 0;
}

bool chat_add_tool(chat_conversation *conversation, const chat_tool *tool, baton_error *error)
{
    if (!conversation->tools)
        conversation->tools = json_object_new_array();
    if (!conversation->tools ||
        !array_reserve(&conversation->callables, &conversation->callable_capacity,
                       conversation->callable_count + 1, sizeof *conversation->callables))
        return error_no_memory(error);
    size_t position = json_object_array_length(conversation->tools);
    if (!is_name(tool->name))
        return error_invalid(error, "tools", "'tools[%zu]' needs a name, with no control character",
                             position);
    if (!show_tool(conversation, tool, error))
        return false;
    json_object *function =
        json_member(json_object_array_get_idx(conversation->tools, position), "function");
    const char *name = json_member_string(function, "name");
    if (json_member(conversation->tool_names, name))
        return true;
    conversation->callables[conversation->callable_count++] = (chat_callable){
        .name = name,
        .parameters = json_member(function, "parameters"),
        .free_text = tool->free_text,
        .text_shape = tool->text_shape,
        .place = tool->place,
        .lenient = tool->lenient || conversation->model->options.lenient_tools,
        .position = position,
        .schema_place = tool->spelling ? ".function.parameters" : "",
    };
    return json_adopt(conversation->tool_names, name, json_object_new_boolean(true), error);
}

static bool has_calls(json_object *messages)
{
    for (size_t i = 0; i < json_object_array_length(messages); i++) {
        if (json_member(json_object_array_get_idx(messages, i), "tool_calls"))
            return true;
    }
    return false;
}

bool tools_choose(const chat_conversation *conversation, chat_request *request, json_object **shown,
                  baton_error *error)
{
    chat_reading *reading = &request->reading;
    chat_tool_choice choice = conversation->tool_choice;
    size_t count = choice == CHAT_TOOLS_NONE ? 0 : conversation->callable_count;
    chat_callable *tools = arena_alloc(&request->memory, count + 1, sizeof *tools);
    if (!tools)
        return error_no_memory(error);
    reading->tools = tools;
    for (size_t i = 0; i < count; i++) {
        const chat_callable *tool = &conversation->callables[i];
        if (choice != CHAT_TOOLS_NAMED || strcmp(tool->name, conversation->named_tool) == 0)
            tools[reading->tool_count++] = *tool;
    }
    /* An agent that ends its loop with "none" must still find its prompt in the cache. */
    if (reading->tool_count > 0 || (choice == CHAT_TOOLS_NONE && has_calls(conversation->messages)))
        *shown = conversation->tools;
    else if (choice == CHAT_TOOLS_REQUIRED)
        return error_invalid(error, "tool_choice",
                             "'tool_choice' demands a call, but 'tools' offers none");
    else if (choice == CHAT_TOOLS_NAMED)
        return error_invalid(error, "tool_choice",
                             "'tool_choice' names \"%.100s\", which is not among 'tools'",
                             conversation->named_tool);
    return true;
}
