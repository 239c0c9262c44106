/* Reads the body of a Messages request into a chat_request. */
#include "base/numeric.h"
#include "chat/tool_text.h"
#include "server/anthropic/anthropic.h"
#include "server/anthropic/blocks.h"
#include "server/settings.h"
#include "server/tool_list.h"

static const unsupported_field unsupported[] = {
    {"stop", "[]", " here: use 'stop_sequences'"},
    {"thread", NULL, ": nothing is stored, so send the whole conversation"},
    {"container", NULL, ": nothing is stored, and no code is run"},
    {"mcp_servers", "[]", ": connect to them from the client, and send their tools"},
    {"compaction", NULL, ": ask for a summary in a message"},
    {"resumption", "{\"type\": \"disabled\"}", ": send the reply so far as the last message"},
};

/* Anthropic would run these, and clients offer them unasked. A client would miss any other. */
static bool is_hosted(const char *type)
{
    static const char *const prefixes[] = {"web_search_",       "web_fetch_", "code_execution_",
                                           "tool_search_tool_", "advisor_",   "mcp_toolset"};
    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (strncmp(type, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    }
    return false;
}

/* No template has a place for a tool's examples, so they follow its description. */
static bool add_tool(chat_tool tool, field examples, chat_conversation *conversation)
{
    if (field_length(examples) == 0)
        return chat_add_tool(conversation, &tool, examples.error);
    buffer text = {0};
    buffer_printf(&text, "%s%sExamples of its input: ",
                  tool.description ? json_object_get_string(tool.description) : "",
                  tool.description ? "\n\n" : "");
    tool_text_json(&text, examples.value);
    tool.description = json_string_of(&text);
    bool ok = (tool.description || error_no_memory(examples.error)) &&
              chat_add_tool(conversation, &tool, examples.error);
    json_object_put(tool.description);
    buffer_free(&text);
    return ok;
}

static bool read_tool(field item, chat_conversation *conversation)
{
    field type = field_member(&item, "type");
    field examples = field_member(&item, "input_examples");
    chat_tool tool;
    if (!field_require(item, json_type_object) || !field_allow(type, json_type_string))
        return false;
    if (!type.value || field_equals(type, "custom"))
        return tool_list_read_function(item, "input_schema", &tool) &&
               tool_list_check_callers(item) && field_allow(examples, json_type_array) &&
               add_tool(tool, examples, conversation);
    return is_hosted(json_object_get_string(type.value)) ||
           field_refuse(type, "names a tool with no schema; send it as a custom tool");
}

static bool read_tools(field tools, chat_conversation *conversation)
{
    if (!field_allow(tools, json_type_array))
        return false;
    for (size_t i = 0; i < field_length(tools); i++) {
        if (!read_tool(field_item(&tools, i), conversation))
            return false;
    }
    return true;
}

static bool read_tool_choice(field choice, chat_conversation *conversation)
{
    static const char *const types[] = {
        [CHAT_TOOLS_AUTO] = "auto",
        [CHAT_TOOLS_NONE] = "none",
        [CHAT_TOOLS_REQUIRED] = "any",
        [CHAT_TOOLS_NAMED] = "tool",
    };
    field name = field_member(&choice, "name");
    size_t type;
    bool single = false;
    if (!choice.value)
        return true;
    if (!field_allow(choice, json_type_object) ||
        !field_one_of(field_member(&choice, "type"), types, COUNT_OF(types), &type) ||
        !field_bool(field_member(&choice, "disable_parallel_tool_use"), &single) ||
        (type == CHAT_TOOLS_NAMED && !field_require(name, json_type_string)))
        return false;
    conversation->tool_choice = (chat_tool_choice)type;
    conversation->named_tool = json_object_get_string(name.value);
    conversation->parallel_calls = !single;
    return true;
}

/* Thinking is off until it is asked for: clients that do not ask read the first block as text.
 * What `thinking` says is read with the extensions. */
static bool check_thinking(const field *body, chat_conversation *conversation)
{
    field thinking = field_member(body, "thinking");
    int64_t budget = 0;
    if (!extensions_name_an_effort(body))
        conversation->thinking = conversation->model->options.thinking == CHAT_THINKING_ON
                                     ? CHAT_THINKING_ON
                                     : CHAT_THINKING_OFF;
    return !thinking.value ||
           (field_allow(thinking, json_type_object) &&
            field_require(field_member(&thinking, "type"), json_type_string) &&
            field_integer(field_member(&thinking, "budget_tokens"), 0, INT64_MAX, &budget));
}

static bool read_format(field format, const char *place, chat_conversation *conversation)
{
    field type = field_member(&format, "type");
    field schema = field_member(&format, "schema");
    if (!format.value)
        return true;
    conversation->output = (chat_output){CHAT_OUTPUT_JSON_SCHEMA, schema.value, place};
    return field_allow(format, json_type_object) &&
           (field_equals(type, "json_schema") || field_refuse(type, "must be \"json_schema\"")) &&
           field_require(schema, json_type_object);
}

static bool read_output(const field *body, chat_conversation *conversation)
{
    static const unsupported_field budget = {"task_budget", NULL, "; see 'max_tokens'"};
    field config = field_member(body, "output_config");
    return field_allow(config, json_type_object) && settings_refuse(&config, &budget, 1) &&
           settings_read_effort(field_member(&config, "effort"), conversation) &&
           read_format(field_member(body, "output_format"), "output_format.schema", conversation) &&
           read_format(field_member(&config, "format"), "output_config.format.schema",
                       conversation);
}

static bool read_edit(field edit, chat_conversation *conversation)
{
    const char *type = json_member_string(edit.value, "type");
    field keep = field_member(&edit, "keep");
    int64_t turns = 1;
    if (!type || strncmp(type, "clear_thinking_", strlen("clear_thinking_")) != 0)
        return field_refuse(edit, "is not supported: only thinking is ever cleared");
    if (field_equals(keep, "all") || field_equals(field_member(&keep, "type"), "all"))
        return true;
    if (!field_integer(field_member(&keep, "value"), 1, INT32_MAX, &turns))
        return false;
    chat_forget_reasoning(conversation, (size_t)turns);
    return true;
}

static bool read_edits(field management, chat_conversation *conversation)
{
    field edits = field_member(&management, "edits");
    bool ok = field_allow(management, json_type_object) && field_allow(edits, json_type_array);
    for (size_t i = 0; ok && i < field_length(edits); i++)
        ok = read_edit(field_item(&edits, i), conversation);
    return ok;
}

static bool read_conversation(exchange *call, chat_conversation *conversation)
{
    conversation->joins_systems = true;
    const field *body = &call->body;
    conversation->prefill = true;
    return read_output(body, conversation) && anthropic_read_messages(body, conversation) &&
           read_edits(field_member(body, "context_management"), conversation) &&
           read_tools(field_member(body, "tools"), conversation) &&
           read_tool_choice(field_member(body, "tool_choice"), conversation) &&
           check_thinking(body, conversation);
}

bool anthropic_read_request(exchange *call)
{
    const field *body = &call->body;
    chat_request *request = &call->request;
    return settings_refuse(body, unsupported, COUNT_OF(unsupported)) &&
           settings_read_common(body, request) &&
           settings_read_sampling(body, API_ANTHROPIC, request) &&
           settings_read_length(field_member(body, "max_tokens"), &request->params) &&
           settings_read_stops(field_member(body, "stop_sequences"), request) &&
           settings_render(call, read_conversation);
}
