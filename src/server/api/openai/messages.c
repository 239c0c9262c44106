/* Reads the messages, tools and template inputs of a chat request, and renders its prompt. */
#include "server/api/common/conversation/message.h"
#include "server/api/common/conversation/tool_list.h"
#include "server/api/common/settings/settings.h"
#include "server/api/openai/openai.h"

static bool read_prefill(const field *body, chat_conversation *conversation)
{
    field messages = field_member(body, "messages");
    field last = field_item(&messages, field_length(messages) - 1);
    field prefix = field_member(&last, "prefix");
    field continues = field_member(body, "continue_final_message");
    field asks = continues.value ? continues : prefix;
    conversation->prefill = conversation->model->options.prefill;
    if (!field_bool(asks, &conversation->prefill))
        return false;
    field opens = field_member(body, "add_generation_prompt");
    if (field_is_true(continues) && field_is_true(opens))
        return field_refuse(opens, "asks for a new turn, and 'continue_final_message' for none");
    return chat_open_reply(conversation) || !asks.value || !conversation->prefill ||
           field_refuse(asks, "needs a last message that is the assistant's, and has no calls");
}

static bool read_conversation(exchange *call, chat_conversation *conversation)
{
    const field *body = &call->body;
    return tool_list_defer(field_member(body, "tools"), conversation) &&
           message_read_list(body, conversation) && read_prefill(body, conversation) &&
           openai_read_tools(body, conversation) &&
           settings_read_verbosity(field_member(body, "verbosity"), conversation) &&
           field_bool(field_member(body, "add_generation_prompt"),
                      &conversation->add_generation_prompt);
}

bool openai_read_conversation(exchange *call)
{
    return settings_render(call, read_conversation);
}
