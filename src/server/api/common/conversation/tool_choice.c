#include "server/api/common/conversation/tool_choice.h"

#include <strings.h>

#include "base/numeric.h"
#include "server/api/common/conversation/tool_list.h"

typedef struct {
    tool_allower *allow;
    void *context;
    chat_conversation *conversation;
} chooser;

bool tool_choice_allow(void *context, field entry)
{
    field holder = tool_list_unwrap(&entry);
    field name = field_member(&holder, "name");
    if (field_is(entry, json_type_string))
        name = entry;
    else if (!field_require(entry, json_type_object))
        return false;
    else if (!tool_list_is_plain(entry) && (!name.value || tool_list_is_hosted(entry)))
        name = field_member(&entry, "type");
    const char *spelt;
    return field_require(name, json_type_string) && field_name(name, SIZE_MAX, &spelt) &&
           chat_allow_tool(context, spelt, entry.error);
}

/* False if it is no word for a mode. */
static bool find_mode(field word, chat_tool_choice *mode)
{
    static const struct {
        const char *word;
        chat_tool_choice mode;
    } rows[] = {{"", CHAT_TOOLS_AUTO},          {"auto", CHAT_TOOLS_AUTO},
                {"validated", CHAT_TOOLS_AUTO}, {"none", CHAT_TOOLS_NONE},
                {"any", CHAT_TOOLS_REQUIRED},   {"required", CHAT_TOOLS_REQUIRED}};
    for (size_t i = 0; i < COUNT_OF(rows) && field_is(word, json_type_string); i++) {
        if (strcasecmp(json_object_get_string(word.value), rows[i].word) == 0) {
            *mode = rows[i].mode;
            return true;
        }
    }
    return false;
}

/* A chat has the mode and the list one level further down than Responses does. */
static bool read_allowed(const chooser *self, field choice)
{
    field inner = field_member(&choice, "allowed_tools");
    const field *holder = field_is(inner, json_type_object) ? &inner : &choice;
    field mode = field_member(holder, "mode");
    field list = field_member(holder, "tools");
    if (mode.value && !find_mode(mode, &self->conversation->tool_choice))
        return field_refuse(mode, "must be \"auto\" or \"required\"");
    bool ok = field_require(list, json_type_array) &&
              chat_allow_tool(self->conversation, NULL, choice.error);
    for (size_t i = 0; ok && i < field_length(list); i++)
        ok = self->allow(self->context, field_item(&list, i));
    return ok;
}

static bool read_choice(const chooser *self, field choice)
{
    chat_conversation *conversation = self->conversation;
    bool is_word = field_is(choice, json_type_string);
    field type = field_member(&choice, "type");
    field holder = tool_list_unwrap(&choice);
    if (!choice.value || find_mode(is_word ? choice : type, &conversation->tool_choice))
        return true;
    if (!is_word && !field_is(choice, json_type_object))
        return field_refuse(choice, "must be \"auto\", \"none\", \"required\" or an object");
    if (field_equals(type, "allowed_tools"))
        return read_allowed(self, choice);
    if (!is_word && !type.value && holder.value == choice.value &&
        !json_member(choice.value, "name"))
        return json_object_object_length(choice.value) == 0 ||
               json_member(choice.value, "disable_parallel_tool_use") ||
               field_require(type, json_type_string);
    if (type.value && !field_equals(type, "tool_search") && tool_list_is_hosted(choice))
        return field_refuse(type, "is \"%.60s\", a tool that the model cannot call here",
                            json_object_get_string(type.value));
    conversation->tool_choice = CHAT_TOOLS_REQUIRED;
    conversation->max_calls = 1;
    return self->allow(self->context, choice);
}

static bool read_limits(const field *body, field choice, chat_conversation *conversation)
{
    bool parallel = true, single = false;
    int64_t most = CHAT_ANY_CALLS;
    bool ok = field_bool(field_member(body, "parallel_tool_calls"), &parallel) &&
              field_bool(field_member(&choice, "disable_parallel_tool_use"), &single) &&
              field_integer(field_member(body, "max_tool_calls"), 0, INT64_MAX, &most);
    most = parallel && !single ? most : MIN(most, 1);
    conversation->max_calls = (uint32_t)MIN(most, (int64_t)conversation->max_calls);
    return ok;
}

bool tool_choice_read_with(tool_allower *allow, void *context, const field *body, field choice,
                           chat_conversation *conversation)
{
    return read_choice(&(chooser){allow, context, conversation}, choice) &&
           read_limits(body, choice, conversation);
}

bool tool_choice_read(const field *body, field choice, chat_conversation *conversation)
{
    return tool_choice_read_with(tool_choice_allow, conversation, body, choice, conversation);
}
