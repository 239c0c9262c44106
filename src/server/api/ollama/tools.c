/* Reads the tools of an /api/chat request. */
#include "server/api/common/conversation/tool_choice.h"
#include "server/api/common/conversation/tool_list.h"
#include "server/api/ollama/ollama.h"

enum {
    LONGEST_UNION = 64 /* Bytes: all seven types fit. */
};

/* Ollama's Python client describes a function's union as "integer, string", and None as "". */
static bool mend_type(json_object *property, baton_error *error)
{
    const char *names = json_member_string(property, "type");
    if (!names || (*names && !strchr(names, ',')) || strlen(names) > LONGEST_UNION)
        return true;
    json_object *list = json_object_new_array();
    bool ok = list || error_no_memory(error);
    for (size_t length; ok && *names; names += length + strspn(names + length, ", ")) {
        length = strcspn(names, ", ");
        ok = json_adopt(list, NULL, json_object_new_string_len(names, (int)length), error);
    }
    json_object_object_del(property, "type");
    if (ok && json_object_array_length(list) > 0)
        return json_adopt(property, "type", list, error);
    json_object_put(list);
    return ok;
}

static bool mend_types(json_object *schema, baton_error *error)
{
    json_object *properties = json_member(schema, "properties");
    if (!json_object_is_type(properties, json_type_object))
        return true;
    struct json_object_iter at;
    json_object_object_foreachC(properties, at)
    {
        if (!mend_type(at.val, error))
            return false;
    }
    return true;
}

/* Ollama has no `tool_choice`. Its clients pass on `options` unread, so it may stand there too. */
bool ollama_read_tools(const field *body, chat_conversation *conversation)
{
    field tools = field_member(body, "tools");
    field options = field_member(body, "options");
    field choice = field_member(body, "tool_choice");
    if (!field_allow(tools, json_type_array))
        return false;
    for (size_t i = 0; i < field_length(tools); i++) {
        field item = field_item(&tools, i);
        json_object *schema = json_member(tool_list_unwrap(&item).value, "parameters");
        if (!mend_types(schema, body->error))
            return false;
    }
    return tool_list_read(tools, false, conversation) &&
           tool_choice_read(body, choice.value ? choice : field_member(&options, "tool_choice"),
                            conversation);
}
