#include "server/api/common/settings/extensions.h"

#include "base/numeric.h"
#include "server/api/common/settings/output.h"
#include "server/api/common/settings/settings.h"

static bool read_reasoning_place(const field *body, chat_request *request)
{
    static const char *const formats[] = {[CHAT_REASONING_DEFAULT] = "auto",
                                          [CHAT_REASONING_APART] = "deepseek",
                                          [CHAT_REASONING_IN_TEXT] = "none"};
    field format = settings_member(body, "reasoning_format");
    field reasoning = field_member(body, "reasoning");
    size_t place = request->reasoning_place;
    bool included = true, excluded = false;
    bool ok = (!format.value || field_one_of(format, formats, COUNT_OF(formats), &place)) &&
              field_bool(field_member(body, "include_reasoning"), &included) &&
              field_bool(field_member(&reasoning, "exclude"), &excluded);
    request->reasoning_place =
        included && !excluded ? (chat_reasoning_place)place : CHAT_REASONING_HIDDEN;
    return ok;
}

static const char *const budget_names[] = {"reasoning_budget_tokens", "thinking_token_budget",
                                           "thinking_budget_tokens", "thinking_budget"};

/* OpenRouter's and OpenAI's `reasoning`, and Anthropic's `thinking`. Either may be a boolean. */
static bool read_reasoning_objects(const field *body, chat_conversation *conversation)
{
    field reasoning = field_member(body, "reasoning");
    field thinking = field_member(body, "thinking");
    field type = field_member(&thinking, "type");
    int64_t *budget = &conversation->thinking_budget;
    if (type.value)
        conversation->thinking =
            field_equals(type, "disabled") ? CHAT_THINKING_OFF : CHAT_THINKING_ON;
    return field_allow(type, json_type_string) &&
           (field_is_bool(thinking) ? settings_read_thinking(thinking, conversation)
                                    : field_allow(thinking, json_type_object)) &&
           (field_is_bool(reasoning) ? settings_read_thinking(reasoning, conversation)
                                     : field_allow(reasoning, json_type_object)) &&
           field_integer(field_member(&reasoning, "max_tokens"), -1, INT64_MAX, budget) &&
           field_integer(field_member(&thinking, "budget_tokens"), -1, INT64_MAX, budget) &&
           settings_read_thinking(field_member(&reasoning, "enabled"), conversation) &&
           settings_read_effort(field_member(&reasoning, "effort"), conversation);
}

/* Ollama's: a boolean or an effort. */
static bool read_think(field think, chat_conversation *conversation)
{
    if (field_is_bool(think))
        return settings_read_thinking(think, conversation);
    if (!field_is(think, json_type_string))
        return !think.value ||
               field_refuse(think, "must be true, false or an effort such as \"low\"");
    conversation->thinking = field_equals(think, "none") ? CHAT_THINKING_OFF : CHAT_THINKING_ON;
    return settings_read_effort(think, conversation);
}

/* Of two names for one setting, the later here wins. */
static bool read_reasoning(const field *body, chat_conversation *conversation)
{
    field options = field_member(body, "options");
    if (!read_think(settings_member(&options, "think"), conversation) ||
        !read_think(settings_member(body, "think"), conversation) ||
        !read_reasoning_objects(body, conversation))
        return false;
    for (size_t i = 0; i < COUNT_OF(budget_names); i++) {
        if (!field_integer(field_member(body, budget_names[i]), -1, INT64_MAX,
                           &conversation->thinking_budget))
            return false;
    }
    return settings_read_thinking(settings_member(body, "enable_thinking"), conversation) &&
           settings_read_effort(field_member(body, "reasoning_effort"), conversation);
}

bool extensions_name_an_effort(const field *body)
{
    return json_member(body->value, "reasoning_effort") ||
           json_member(json_member(body->value, "reasoning"), "effort");
}

bool extensions_refuse_reasoning(const field *body)
{
    static const char advice[] = " with a raw prompt, which no template shapes; send a chat";
    static const unsupported_field switches[] = {
        {"reasoning", "{}", advice},
        {"thinking", "{}", advice},
        {"enable_thinking", NULL, advice},
        {"reasoning_effort", NULL, advice},
    };
    for (size_t i = 0; i < COUNT_OF(budget_names); i++) {
        if (!settings_refuse(body, &(unsupported_field){budget_names[i], "-1", advice}, 1))
            return false;
    }
    return settings_refuse(body, switches, COUNT_OF(switches));
}

static bool read_documents(field documents, chat_conversation *conversation)
{
    const char *source = conversation->model->info->chat_template;
    if (field_length(documents) == 0)
        return field_allow(documents, json_type_array);
    if (!source || !strstr(source, "documents"))
        return field_refuse(documents,
                            "has no place in this model's template; put them in a message");
    return field_require(documents, json_type_array) &&
           chat_set_variable(conversation, "documents", documents.value, documents.error);
}

bool extensions_read_conversation(const field *body, chat_conversation *conversation,
                                  chat_request *request)
{
    return read_reasoning(body, conversation) && read_reasoning_place(body, request) &&
           read_documents(field_member(body, "documents"), conversation) &&
           output_read(body, &conversation->output);
}
