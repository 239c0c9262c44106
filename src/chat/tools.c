#include "chat/tools.h"

#include <string.h>

#include "base/json_reader.h"
#include "chat/formats/tool_text.h"
#include "text/json_schema/repair.h"

#define NO_ARGUMENTS "{\"type\":\"object\",\"properties\":{}}"
#define ANY_ARGUMENTS "{\"type\":\"object\"}"
#define ONE_TEXT                                                                           \
    "{\"type\":\"object\",\"properties\":{\"input\":{\"type\":\"string\"}},\"required\":[" \
    "\"input\"]}"

enum {
    /* Even the loosest form of a schema costs steps to compile, so further ones share one. */
    MOST_LENIENT_SCHEMAS = 1024
};

/* ---- Offering ---- */

/* NULL if it is no JSON. */
static json_object *parse(const char *text)
{
    json_object *parsed = NULL;
    json_parse(text, strlen(text), &parsed, NULL);
    return parsed;
}

static bool is_empty(json_object *value)
{
    if (json_object_is_type(value, json_type_array))
        return json_object_array_length(value) == 0;
    if (json_object_is_type(value, json_type_object))
        return json_object_object_length(value) == 0;
    return !json_object_get_boolean(value);
}

static void add_paragraph(buffer *text, const char *label, json_object *value)
{
    if (is_empty(value))
        return;
    buffer_printf(text, "%s%s", text->length > 0 ? "\n\n" : "", label);
    if (json_object_is_type(value, json_type_string))
        buffer_append(text, json_object_get_string(value),
                      (size_t)json_object_get_string_len(value));
    else
        tool_text_json(text, value);
}

/* As Qwen-Agent lists parameters: schemas that each have a name. */
static json_object *schema_of_list(json_object *list)
{
    json_object *schema = parse(ANY_ARGUMENTS);
    json_object *repaired = NULL;
    if (schema && json_adopt(schema, "properties", json_object_get(list), NULL))
        repaired = schema_repair(schema);
    json_object_put(schema);
    return repaired;
}

/* A new reference to an object. What is no schema goes into the description. */
static json_object *parameters_of(const chat_tool *tool, size_t *parsed_bytes, buffer *description)
{
    json_object *given = tool->parameters;
    if (tool->free_text)
        return parse(ONE_TEXT);
    if (json_object_is_type(given, json_type_object))
        return json_object_get(given);
    if (is_empty(given))
        return parse(NO_ARGUMENTS);
    if (json_object_is_type(given, json_type_array) &&
        json_member_string(json_object_array_get_idx(given, 0), "name"))
        return schema_of_list(given);
    const char *text =
        json_object_is_type(given, json_type_string) ? json_object_get_string(given) : "";
    *parsed_bytes += json_measure(text, strlen(text));
    json_object *parsed = *parsed_bytes >> 20 < JSON_MAX_TREE_MIB ? parse(text) : NULL;
    if (json_object_is_type(parsed, json_type_object))
        return parsed;
    json_object_put(parsed);
    if (!json_object_is_type(given, json_type_boolean))
        add_paragraph(description, "Its parameters: ", given);
    return parse(ANY_ARGUMENTS);
}

/* No template has a place for examples or a grammar, so they follow the description. */
static bool fill_function(chat_conversation *conversation, json_object *function,
                          const chat_tool *tool, baton_error *error)
{
    buffer text = {0};
    add_paragraph(&text, "", tool->description);
    json_object *parameters = parameters_of(tool, &conversation->argument_bytes, &text);
    add_paragraph(&text, "Examples of its input: ", tool->examples);
    add_paragraph(&text,
                  tool->text_shape.kind == CHAT_OUTPUT_LARK
                      ? "The input must match this Lark grammar:\n"
                      : "The input must match this regular expression:\n",
                  tool->text_shape.source);
    bool described = tool->description || text.length > 0 || text.failed;
    bool ok = json_adopt(function, "name", json_object_get(tool->name), error) &&
              (!described || json_adopt(function, "description", json_string_of(&text), error)) &&
              json_adopt(function, "parameters", json_object_get(parameters), error);
    json_object_put(parameters);
    buffer_free(&text);
    return ok;
}

static bool holds_as(json_object *function, const char *key, json_object *value, json_type type)
{
    json_object *held;
    if (!json_object_object_get_ex(function, key, &held))
        return !value;
    return held == value && json_object_is_type(value, type);
}

/* Whether the client's own spelling says it all, in the form that templates expect. Which
 * tools are deferred is not left to them, since a reference to one becomes text. */
static bool is_well_spelt(const chat_tool *tool)
{
    json_object *function = json_member(tool->spelling, "function");
    const char *type = json_member_string(tool->spelling, "type");
    return type && strcmp(type, "function") == 0 && !tool->examples &&
           !json_member(function, "defer_loading") &&
           !json_member(tool->spelling, "defer_loading") &&
           holds_as(function, "name", tool->name, json_type_string) &&
           holds_as(function, "description", tool->description, json_type_string) &&
           holds_as(function, "parameters", tool->parameters, json_type_object);
}

static bool show_tool(chat_conversation *conversation, const chat_tool *tool, baton_error *error)
{
    if (is_well_spelt(tool))
        return json_adopt(conversation->tools, NULL, json_object_get(tool->spelling), error);
    json_object *added = json_object_new_object();
    return json_adopt(conversation->tools, NULL, added, error) &&
           json_adopt(added, "type", json_object_new_string("function"), error) &&
           json_adopt(added, "function", json_object_new_object(), error) &&
           fill_function(conversation, json_member(added, "function"), tool, error);
}

bool chat_add_tool(chat_conversation *conversation, const chat_tool *tool, baton_error *error)
{
    if (!conversation->tools)
        conversation->tools = json_object_new_array();
    if (!conversation->tools ||
        !array_reserve(&conversation->callables, &conversation->callable_capacity,
                       conversation->callable_count + 1, sizeof *conversation->callables))
        return error_no_memory(error);
    size_t position = json_object_array_length(conversation->tools);
    if (!show_tool(conversation, tool, error))
        return false;
    json_object *function =
        json_member(json_object_array_get_idx(conversation->tools, position), "function");
    const char *name = json_member_string(function, "name");
    if (json_member(conversation->tool_names, name))
        return true;
    conversation->callables[conversation->callable_count++] = (chat_callable){
        .name = name,
        .parameters = json_member(function, "parameters"),
        .no_arguments = !tool->free_text && !tool->parameters,
        .free_text = tool->free_text,
        .text_shape = tool->text_shape,
        .strict = tool->strict,
        .keeps_order = tool->keeps_order,
        .place = tool->place,
    };
    return json_adopt(conversation->tool_names, name, json_object_new_boolean(true), error);
}

/* ---- Deferring. A definition stands where it was found, so the prompt before it stays. ---- */

bool chat_defer_tool(chat_conversation *conversation, const chat_tool *tool, baton_error *error)
{
    const char *name = json_object_get_string(tool->name);
    if (!conversation->deferred && !(conversation->deferred = json_object_new_object()))
        return error_no_memory(error);
    if (json_member(conversation->deferred, name))
        return true;
    json_object *function = json_object_new_object();
    return json_adopt(conversation->deferred, name, function, error) &&
           fill_function(conversation, function, tool, error);
}

static bool awaits_reference(const chat_conversation *conversation, const char *name)
{
    return json_object_is_type(json_member(conversation->deferred, name), json_type_object);
}

bool chat_reveal_tool(chat_conversation *conversation, const char *name, buffer *text,
                      baton_error *error)
{
    if (!name || !awaits_reference(conversation, name))
        return true;
    buffer_append_string(text, "<additional_tools>\n");
    tool_text_json(text, json_member(conversation->deferred, name));
    buffer_append_string(text, "\n</additional_tools>");
    return json_adopt(conversation->deferred, name, json_object_new_boolean(true), error);
}

static bool is_hidden(const chat_conversation *conversation, const char *name)
{
    return awaits_reference(conversation, name) &&
           !json_member(conversation->allowed_tools, name) &&
           !json_member(conversation->offers, name);
}

static bool tools_list(chat_conversation *conversation, json_object **shown, baton_error *error)
{
    *shown = conversation->tools;
    if (!conversation->deferred || !conversation->tools)
        return true;
    json_object_put(conversation->listed_tools);
    *shown = conversation->listed_tools = json_object_new_array();
    bool ok = *shown || error_no_memory(error);
    for (size_t i = 0; ok && i < json_object_array_length(conversation->tools); i++) {
        json_object *tool = json_object_array_get_idx(conversation->tools, i);
        const char *name = json_member_string(json_member(tool, "function"), "name");
        bool is_revealed =
            json_member(conversation->deferred, name) && !awaits_reference(conversation, name);
        if (!is_revealed && !is_hidden(conversation, name))
            ok = json_adopt(*shown, NULL, json_object_get(tool), error);
    }
    return ok;
}

/* ---- Choosing ---- */

bool chat_allow_tool(chat_conversation *conversation, const char *name, baton_error *error)
{
    if (!conversation->allowed_tools)
        conversation->allowed_tools = json_object_new_object();
    if (!conversation->allowed_tools)
        return error_no_memory(error);
    return !name ||
           json_adopt(conversation->allowed_tools, name, json_object_new_boolean(true), error);
}

bool chat_set_offer(chat_conversation *conversation, const char *name, bool offered,
                    baton_error *error)
{
    if (!name || !conversation->offers) {
        json_object_put(conversation->offers);
        conversation->offers = json_object_new_object();
    }
    if (!conversation->offers)
        return error_no_memory(error);
    if (name)
        return json_adopt(conversation->offers, name, json_object_new_boolean(offered), error);
    conversation->withdraws_rest = !offered;
    return true;
}

static bool may_be_called(const chat_conversation *conversation, const char *name)
{
    json_object *offer = json_member(conversation->offers, name);
    return (offer ? json_object_get_boolean(offer) : !conversation->withdraws_rest) &&
           !is_hidden(conversation, name) &&
           (!conversation->allowed_tools || json_member(conversation->allowed_tools, name));
}

static bool has_calls(json_object *messages)
{
    for (size_t i = 0; i < json_object_array_length(messages); i++) {
        if (json_member(json_object_array_get_idx(messages, i), "tool_calls"))
            return true;
    }
    return false;
}

static bool refuse_demand(const chat_conversation *conversation, baton_error *error)
{
    json_object *allowed = conversation->allowed_tools;
    struct lh_entry *first = allowed ? lh_table_head(json_object_get_object(allowed)) : NULL;
    if (first && conversation->max_calls > 0)
        return error_invalid(error, "tool_choice",
                             "'tool_choice' names \"%.100s\", which is not among 'tools'",
                             (const char *)lh_entry_k(first));
    return error_invalid(error, "tool_choice", "'tool_choice' demands a call, but %s",
                         conversation->callable_count > 0 ? "none is allowed"
                                                          : "'tools' offers none");
}

bool tools_choose(chat_conversation *conversation, chat_request *request, json_object **shown,
                  baton_error *error)
{
    chat_reading *reading = &request->reading;
    chat_tool_choice choice = conversation->tool_choice;
    bool may_call = choice != CHAT_TOOLS_NONE && conversation->max_calls > 0;
    size_t count = may_call ? conversation->callable_count : 0;
    chat_callable *tools = arena_alloc(&request->memory, count + 1, sizeof *tools);
    if (!tools)
        return error_no_memory(error);
    reading->tools = tools;
    for (size_t i = 0, lenient = 0; i < count; i++) {
        chat_callable tool = conversation->callables[i];
        if (!may_be_called(conversation, tool.name))
            continue;
        if (!tool.strict && !tool.free_text && ++lenient > MOST_LENIENT_SCHEMAS)
            tool.parameters = NULL;
        tools[reading->tool_count++] = tool;
    }
    /* An agent that ends its loop with "none" must still find its prompt in the cache. */
    if ((choice != CHAT_TOOLS_NONE || has_calls(conversation->messages)) &&
        !tools_list(conversation, shown, error))
        return false;
    return reading->tool_count > 0 || choice != CHAT_TOOLS_REQUIRED ||
           refuse_demand(conversation, error);
}
