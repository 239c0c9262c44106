#include "server/tool_list.h"

#include "base/numeric.h"

bool tool_list_read_function(field holder, const char *schema_key, chat_tool *tool)
{
    field name = field_member(&holder, "name");
    field description = field_member(&holder, "description");
    field schema = field_member(&holder, schema_key);
    field strict = field_member(&holder, "strict");
    *tool = (chat_tool){.name = name.value,
                        .description = description.value,
                        .parameters = schema.value,
                        .lenient = strict.value && !json_object_get_boolean(strict.value)};
    return field_require(holder, json_type_object) && field_allow(strict, json_type_boolean) &&
           field_require(name, json_type_string) && field_allow(description, json_type_string) &&
           field_allow(schema, json_type_object);
}

bool tool_list_check_callers(field tool)
{
    field callers = field_member(&tool, "allowed_callers");
    if (!field_allow(callers, json_type_array))
        return false;
    for (size_t i = 0; i < field_length(callers); i++) {
        if (field_equals(field_item(&callers, i), "direct"))
            return true;
    }
    return field_length(callers) == 0 ||
           field_refuse(callers, "must hold \"direct\": baton runs no programs");
}

bool tool_list_read_mode(field mode, chat_conversation *conversation)
{
    static const char *const modes[] = {
        [CHAT_TOOLS_AUTO] = "auto",
        [CHAT_TOOLS_NONE] = "none",
        [CHAT_TOOLS_REQUIRED] = "required",
    };
    size_t chosen = CHAT_TOOLS_AUTO;
    if (mode.value && !field_one_of(mode, modes, COUNT_OF(modes), &chosen))
        return false;
    conversation->tool_choice = (chat_tool_choice)chosen;
    return true;
}
