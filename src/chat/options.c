#include "chat/options.h"

#include <string.h>

#include "base/json_reader.h"
#include "chat/conversation.h"

#define FLAG "chat-template-kwargs"

bool chat_check_thinking_switch(json_object *variables, const char *field, baton_error *error)
{
    json_object *value = json_member(variables, "enable_thinking");
    return !value || json_object_is_type(value, json_type_boolean) ||
           error_invalid(error, field, "'enable_thinking' must be true or false, without quotes");
}

static bool check_variables(json_object *variables, baton_error *error)
{
    if (!json_object_is_type(variables, json_type_object))
        return error_invalid(error, FLAG, "must be a JSON object");
    struct json_object_iter at;
    json_object_object_foreachC(variables, at)
    {
        if (chat_variable_is_reserved(at.key))
            return error_invalid(error, FLAG, "'%s' is set by the server", at.key);
    }
    return chat_check_thinking_switch(variables, FLAG, error);
}

bool chat_options_check(const chat_options *options, baton_error *error)
{
    if (!options->variables)
        return true;
    json_object *variables;
    if (!json_parse(options->variables, strlen(options->variables), &variables, error))
        return error_invalid(error, FLAG, "is not JSON: %.900s", error->message);
    bool ok = check_variables(variables, error);
    json_object_put(variables);
    return ok;
}
