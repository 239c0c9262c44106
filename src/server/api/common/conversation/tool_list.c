#include "server/api/common/conversation/tool_list.h"

#include <string.h>

#include "base/numeric.h"
#include "base/os/search.h"
#include "server/api/common/conversation/claude_tools.h"

field tool_list_unwrap(const field *item)
{
    field function = field_member(item, "function");
    field custom = field_member(item, "custom");
    if (field_is(function, json_type_object))
        return function;
    return field_is(custom, json_type_object) ? custom : *item;
}

/* Gemini's have no type, and are an object under their kind. */
static const char *kind_of(field item)
{
    const char *type = json_member_string(item.value, "type");
    if (type || !field_is(item, json_type_object) || json_object_object_length(item.value) != 1)
        return type ? type : "";
    return lh_entry_k(lh_table_head(json_object_get_object(item.value)));
}

bool tool_list_is_hosted(field item)
{
    static const char *const starts[] = {
        "advisor_",      "browser_search", "builtin_function",  "clock",
        "codeExecution", "code_execution", "code_interpreter",  "file_search",
        "googleSearch",  "google_search",  "image_generation",  "mcp",
        "openrouter:",   "retrieval",      "tool_search_tool_", "programmatic_tool_calling",
        "urlContext",    "url_context",    "web_fetch",         "web_search",
        "x_search"};
    const char *kind = kind_of(item);
    for (size_t i = 0; i < COUNT_OF(starts); i++) {
        if (strncmp(kind, starts[i], strlen(starts[i])) == 0)
            return true;
    }
    if (strcmp(kind, "tool_search") == 0 || strcmp(kind, "video_read") == 0)
        return !field_equals(field_member(&item, "execution"), "client");
    const char *place = json_member_string(json_member(item.value, "environment"), "type");
    return strcmp(kind, "shell") == 0 && place && strcmp(place, "local") != 0;
}

static field schema_of(const field *holder)
{
    static const char *const keys[] = {"input_schema", "inputSchema", "parameters"};
    field schema = field_member(holder, "parameters");
    for (size_t i = 0; i < COUNT_OF(keys) && !schema.value; i++)
        schema = field_member(holder, keys[i]);
    return schema;
}

bool tool_list_is_plain(field item)
{
    field type = field_member(&item, "type");
    return field_length(type) == 0 || field_equals(type, "function") ||
           field_equals(type, "custom") || tool_list_unwrap(&item).value != item.value;
}

bool tool_list_refuse(field item)
{
    field type = field_member(&item, "type");
    return field_require(type, json_type_string) &&
           field_refuse(type,
                        "is \"%.60s\", a kind of tool that is not supported here: offer it as a "
                        "function",
                        json_object_get_string(type.value));
}

bool tool_list_check_callers(field item)
{
    field callers = field_member(&item, "allowed_callers");
    if (!field_allow(callers, json_type_array))
        return false;
    for (size_t i = 0; i < field_length(callers); i++) {
        if (field_equals(field_item(&callers, i), "direct"))
            return true;
    }
    return field_length(callers) == 0 ||
           field_refuse(callers, "must hold \"direct\": baton runs no programs");
}

static bool keep_place(field at, arena *memory, chat_tool *tool)
{
    tool->place = field_place(at, memory);
    return tool->place != NULL;
}

/* A chat has the grammar one level further down than Responses does. */
static bool read_text_shape(field format, arena *memory, chat_tool *tool)
{
    static const char *const syntaxes[] = {"lark", "regex"};
    field inner = field_member(&format, "grammar");
    const field *grammar = field_is(inner, json_type_object) ? &inner : &format;
    field type = field_member(&format, "type");
    field syntax = field_member(grammar, "syntax");
    field definition = field_member(grammar, "definition");
    size_t is_regex;
    if (field_equals(type, "text") || !(definition.value || field_equals(type, "grammar")))
        return true;
    if (!field_one_of(syntax, syntaxes, COUNT_OF(syntaxes), &is_regex) ||
        !field_require(definition, json_type_string))
        return false;
    tool->text_shape = (chat_output){.kind = is_regex ? CHAT_OUTPUT_REGEX : CHAT_OUTPUT_LARK,
                                     .source = definition.value};
    return keep_place(definition, memory, tool);
}

static bool is_strict(const field *holder)
{
    field strict = field_member(holder, "strict");
    return field_equals(strict, "true") || field_is_true(strict);
}

bool tool_list_read_tool(field item, bool free_text, arena *memory, chat_tool *tool)
{
    field holder = tool_list_unwrap(&item);
    field name = field_member(&holder, "name");
    field schema = schema_of(&holder);
    const char *spelt;
    *tool = (chat_tool){.name = name.value,
                        .description = json_member(holder.value, "description"),
                        .parameters = schema.value,
                        .examples = json_member(holder.value, "input_examples"),
                        .free_text = free_text,
                        .strict = is_strict(&holder) || is_strict(&item)};
    if (!field_require(name, json_type_string) || !field_name(name, SIZE_MAX, &spelt) ||
        !(*spelt || field_refuse(name, "is empty, so the tool could not be called")) ||
        !tool_list_check_callers(item) ||
        !keep_place(holder.value == item.value ? item : schema, memory, tool))
        return false;
    if (free_text)
        return read_text_shape(field_member(&holder, "format"), memory, tool);
    return !tool->strict || field_allow(schema, json_type_object);
}

static bool read_item(field item, bool is_chat, chat_conversation *conversation)
{
    field holder = tool_list_unwrap(&item);
    bool has_schema = schema_of(&holder).value != NULL;
    bool is_plain = has_schema || tool_list_is_plain(item);
    const claude_tool *typed = is_plain ? NULL : claude_tool_find(kind_of(item));
    bool free_text = is_chat && !has_schema && field_equals(field_member(&item, "type"), "custom");
    chat_tool tool;
    if (!is_plain && !typed)
        return tool_list_refuse(item);
    if (!tool_list_read_tool(item, free_text, &conversation->memory, &tool))
        return false;
    if (typed)
        return claude_tool_offer(typed, item, tool, conversation);
    tool.spelling = is_chat ? item.value : NULL;
    return chat_add_tool(conversation, &tool, item.error);
}

bool tool_list_read_item(field item, bool is_chat, chat_conversation *conversation)
{
    return field_allow(item, json_type_object) &&
           (!item.value || tool_list_is_hosted(item) || read_item(item, is_chat, conversation));
}

static bool is_deferred(field item)
{
    field holder = tool_list_unwrap(&item);
    return field_is_true(field_member(&item, "defer_loading")) ||
           field_is_true(field_member(&holder, "defer_loading"));
}

/* Only its name tells: ToolSearch, tool_search, search_tools. */
static bool is_client_search(field item)
{
    const char *name = json_member_string(tool_list_unwrap(&item).value, "name");
    return name && tool_list_is_plain(item) && !tool_list_is_hosted(item) && !is_deferred(item) &&
           (pattern_matches_any_case("*toolsearch", name) ||
            pattern_matches_any_case("*tool[-_]search", name) ||
            pattern_matches_any_case("*search[-_]tools", name));
}

bool tool_list_defer(field list, chat_conversation *conversation)
{
    size_t count = field_is(list, json_type_array) ? field_length(list) : 0;
    bool can_be_found = false, ok = true;
    for (size_t i = 0; i < count; i++)
        can_be_found |= is_client_search(field_item(&list, i));
    for (size_t i = 0; can_be_found && ok && i < count; i++) {
        field item = field_item(&list, i), holder = tool_list_unwrap(&item);
        chat_tool tool;
        if (is_deferred(item) && schema_of(&holder).value && !tool_list_is_hosted(item))
            ok = tool_list_read_tool(item, false, &conversation->memory, &tool) &&
                 chat_defer_tool(conversation, &tool, item.error);
    }
    return ok;
}

bool tool_list_read(field list, bool is_chat, chat_conversation *conversation)
{
    bool ok = field_allow(list, json_type_array);
    for (size_t i = 0; ok && i < field_length(list); i++)
        ok = tool_list_read_item(field_item(&list, i), is_chat, conversation);
    return ok;
}
