#include "chat/variables.h"

#include <string.h>
#include <time.h>

#include "base/json_reader.h"
#include "base/numeric.h"

/* The names that templates have for the switch. */
static const char *const thinking_switches[] = {"enable_thinking", "thinking", NULL};

static chat_thinking thinking_in(json_object *variables)
{
    for (const char *const *name = thinking_switches; *name; name++) {
        json_object *value = json_member(variables, *name);
        if (json_object_is_type(value, json_type_boolean))
            return json_object_get_boolean(value) ? CHAT_THINKING_ON : CHAT_THINKING_OFF;
    }
    return CHAT_THINKING_DEFAULT;
}

/* NULL if the request names none. */
static const char *effort_of(const chat_conversation *conversation)
{
    const char *effort = conversation->updated_effort ? conversation->updated_effort
                                                      : conversation->reasoning_effort;
    return effort_is_default(effort) ? NULL : effort;
}

/* The request's word comes before the server's, and a template's own input before a setting. */
static chat_thinking choose_thinking(const chat_conversation *conversation, json_object *defaults)
{
    const char *effort = effort_of(conversation);
    chat_thinking by_effort = CHAT_THINKING_DEFAULT;
    if (effort)
        by_effort = effort_is_none(effort) ? CHAT_THINKING_OFF : CHAT_THINKING_ON;
    const chat_thinking wishes[] = {thinking_in(conversation->variables), conversation->thinking,
                                    by_effort, thinking_in(defaults)};
    for (size_t i = 0; i < COUNT_OF(wishes); i++) {
        if (wishes[i] != CHAT_THINKING_DEFAULT)
            return wishes[i];
    }
    return conversation->model->options.thinking;
}

/* Takes the value, and sets it unless the variable has one. */
static bool suggest(json_object *variables, const char *name, json_object *value,
                    baton_error *error)
{
    if (!json_member(variables, name))
        return json_adopt(variables, name, value, error);
    json_object_put(value);
    return true;
}

static bool suggest_thinking(const chat_conversation *conversation, chat_thinking thinking,
                             baton_error *error)
{
    json_object *variables = conversation->variables;
    /* Such a template counts on llama-server, which always says. Unset, it would read as off. */
    const chat_model *model = conversation->model;
    if (thinking == CHAT_THINKING_DEFAULT)
        return !(model->plain.needs_switch || model->with_tools.needs_switch) ||
               suggest(variables, "enable_thinking", json_object_new_boolean(true), error);
    for (const char *const *name = thinking_switches; *name; name++) {
        if (!suggest(variables, *name, json_object_new_boolean(thinking == CHAT_THINKING_ON),
                     error))
            return false;
    }
    return true;
}

/* The request's own input for the template is changed only if it would be refused. */
static bool set_effort(const chat_conversation *conversation, const effort_map *efforts,
                       chat_thinking thinking, json_object *defaults, baton_error *error)
{
    json_object *variables = conversation->variables;
    json_object *input = json_member(variables, EFFORT_INPUT);
    const char *effort = input ? json_object_get_string(input) : effort_of(conversation);
    if (input && !effort_map_refuses(efforts, effort))
        return true;
    /* For some templates that is the only switch. */
    const char *least = effort_map_find(efforts, "none");
    if (thinking == CHAT_THINKING_OFF && least && effort_is_none(least))
        effort = least;
    if (!effort && !(effort = json_member_string(defaults, EFFORT_INPUT)))
        return !json_member(defaults, EFFORT_INPUT) ||
               json_adopt(variables, EFFORT_INPUT,
                          json_object_get(json_member(defaults, EFFORT_INPUT)), error);
    effort = effort_map_find(efforts, effort);
    json_object_object_del(variables, EFFORT_INPUT);
    return !effort || json_adopt(variables, EFFORT_INPUT, json_object_new_string(effort), error);
}

static bool suggest_other_effort(json_object *variables, baton_error *error)
{
    json_object *effort = json_member(variables, EFFORT_INPUT);
    return !effort || suggest(variables, EFFORT_OTHER_INPUT, json_object_get(effort), error);
}

static bool suggest_defaults(json_object *variables, json_object *defaults, baton_error *error)
{
    if (!defaults)
        return true;
    struct json_object_iter at;
    json_object_object_foreachC(defaults, at)
    {
        if (at.val && strcmp(at.key, EFFORT_INPUT) != 0 &&
            !suggest(variables, at.key, json_object_get(at.val), error))
            return false;
    }
    return true;
}

/* Without these, a template that does not read the clock falls back on the day of its release. */
static bool suggest_date(json_object *variables, baton_error *error)
{
    static const struct {
        const char *name;
        const char *format;
    } dates[] = {
        {"date_string", "%d %b %Y"}, {"datetime", "%b %d %Y"}, {"current_date", "%Y-%m-%d"}};
    struct tm now;
    localtime_r(&(time_t){time(NULL)}, &now);
    for (size_t i = 0; i < COUNT_OF(dates); i++) {
        char text[32] = "";
        strftime(text, sizeof text, dates[i].format, &now);
        if (!suggest(variables, dates[i].name, json_object_new_string(text), error))
            return false;
    }
    return true;
}

static bool set_token(const chat_conversation *conversation, const char *name, baton_token token,
                      baton_error *error)
{
    size_t length = 0;
    const char *text = baton_token_bytes(conversation->model->engine, token, &length);
    json_object *value = json_object_new_string_len(text ? text : "", text ? (int)length : 0);
    return json_adopt(conversation->variables, name, jinja_trust(value), error);
}

bool variables_fill(chat_conversation *conversation, const chat_template *template,
                    bool opens_reply, chat_thinking *thinking, baton_error *error)
{
    const chat_model *model = conversation->model;
    json_object *variables = conversation->variables;
    /* Parsed anew each time, since threads cannot share json-c's values. */
    const char *text = model->options.variables;
    json_object *defaults = NULL;
    if (text && !json_parse(text, strlen(text), &defaults, error))
        return false;
    *thinking = choose_thinking(conversation, defaults);
    bool ok = chat_check_thinking_switch(variables, "chat_template_kwargs", error) &&
              suggest_thinking(conversation, *thinking, error) &&
              set_effort(conversation, &template->efforts, *thinking, defaults, error) &&
              suggest_other_effort(variables, error) &&
              suggest_defaults(variables, defaults, error) && suggest_date(variables, error) &&
              (!template->needs_functions ||
               suggest(variables, "functions", json_object_new_string(""), error)) &&
              json_adopt(variables, "add_generation_prompt", json_object_new_boolean(opens_reply),
                         error) &&
              set_token(conversation, "bos_token", model->info->bos_token, error) &&
              set_token(conversation, "eos_token", model->info->eos_token, error);
    json_object_put(defaults);
    return ok;
}
