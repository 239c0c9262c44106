/* Reads the tools of a chat request and the choice among them, under their older names too. */
#include "server/api/common/conversation/tool_choice.h"
#include "server/api/common/conversation/tool_list.h"
#include "server/api/openai/openai.h"

bool openai_uses_functions(const field *body)
{
    return field_length(field_member(body, "functions")) > 0 &&
           field_length(field_member(body, "tools")) == 0;
}

bool openai_read_tools(const field *body, chat_conversation *conversation)
{
    field choice = field_member(body, "tool_choice");
    field older = field_member(body, "function_call");
    bool is_older = openai_uses_functions(body);
    /* The older reply has room for one call. */
    if (is_older)
        conversation->max_calls = 1;
    /* Beside `tools`, a `function_call` of "none" is only what some clients always send. */
    if (is_older ? older.value != NULL : !choice.value && !field_equals(older, "none"))
        choice = older;
    return tool_list_read(field_member(body, "tools"), true, conversation) &&
           tool_list_read(field_member(body, "functions"), false, conversation) &&
           tool_choice_read(body, choice, conversation);
}
