/* Reads the body of a Messages request into a chat_request. */
#include "base/numeric.h"
#include "server/api/anthropic/anthropic.h"
#include "server/api/anthropic/blocks.h"
#include "server/api/common/conversation/tool_choice.h"
#include "server/api/common/conversation/tool_list.h"
#include "server/api/common/settings/output.h"
#include "server/api/common/settings/settings.h"

static const unsupported_field unsupported[] = {
    {"thread", NULL, ": nothing is stored, so send the whole conversation"},
    {"container", NULL, ": nothing is stored, and no code is run"},
    {"mcp_servers", "[]", ": connect to them from the client, and send their tools"},
    {"compaction", NULL, ": ask for a summary in a message"},
    {"resumption", "{\"type\": \"disabled\"}", ": send the reply so far as the last message"},
};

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
    return output_is_blank(thinking) || field_is_bool(thinking) ||
           (field_allow(thinking, json_type_object) &&
            field_require(field_member(&thinking, "type"), json_type_string) &&
            field_integer(field_member(&thinking, "budget_tokens"), 0, INT64_MAX, &budget));
}

static bool read_format(field format, const char *place, chat_conversation *conversation)
{
    field type = field_member(&format, "type");
    field schema = field_member(&format, "schema");
    if (output_is_blank(format))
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
    /* Compaction only allows a summary, so a prompt that fits is served whole. */
    if (clearing_is_asked(edit) || (type && strncmp(type, "compact_", strlen("compact_")) == 0))
        return true;
    if (!type || strncmp(type, "clear_thinking_", strlen("clear_thinking_")) != 0)
        return field_refuse(edit, "is not supported: only thinking and tool uses are ever cleared");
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
    return read_output(body, conversation) &&
           tool_list_defer(field_member(body, "tools"), conversation) &&
           anthropic_read_messages(body, conversation) &&
           read_edits(field_member(body, "context_management"), conversation) &&
           anthropic_read_tool_changes(body, conversation) &&
           tool_list_read(field_member(body, "tools"), false, conversation) &&
           tool_choice_read(body, field_member(body, "tool_choice"), conversation) &&
           check_thinking(body, conversation);
}

static bool render(exchange *call)
{
    return settings_render(call, read_conversation);
}

bool anthropic_read_request(exchange *call, clearing *cleared)
{
    const field *body = &call->body;
    chat_request *request = &call->request;
    return settings_refuse(body, unsupported, COUNT_OF(unsupported)) &&
           settings_read_common(body, request) &&
           settings_read_sampling(body, API_ANTHROPIC, request) &&
           settings_read_length(field_member(body, "max_tokens"), &request->params) &&
           render(call) && clearing_apply(call, render, cleared);
}
