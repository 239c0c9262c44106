#include "server/responses/tools.h"

#include <string.h>

#include "base/numeric.h"
#include "chat/tool_text.h"
#include "server/responses/listing.h"
#include "server/settings.h"
#include "server/tool_list.h"

typedef struct {
    chat_conversation *conversation;
    arena *memory;
    json_object *allowed; /* Its keys are flat names. NULL allows all. */
    json_object *owners;  /* By flat name: the namespace, or the type of a built-in tool. */
    bool searches;        /* The model can ask the client for more tools. */
    buffer deferred;      /* The names of those that it is not shown at first. */
    name_list deferring;
    json_object *described_space;
    size_t made_bytes; /* Of names and descriptions. */
} offer;

static bool count_made(offer *self, json_object *string, field tool)
{
    self->made_bytes += (size_t)json_object_get_string_len(string);
    return listing_check_size(self->made_bytes, tool);
}

static bool is_allowed(const offer *self, const char *name)
{
    return !self->allowed || json_member(self->allowed, name);
}

static bool is_deferred(const listed_tool *tool)
{
    return !tool->loaded && json_object_get_boolean(json_member(tool->item.value, "defer_loading"));
}

static bool survey_tool(void *context, const listed_tool *tool)
{
    offer *self = context;
    self->searches |=
        tool->builtin == &builtin_tool_search && is_allowed(self, tool->builtin->name);
    return !is_deferred(tool) || listing_add_name(&self->deferring, tool);
}

/* Two tools that the client tells apart must not be one to the model. */
static bool claim_name(offer *self, const listed_tool *tool, const char *name)
{
    json_object *owner = json_member(tool->space.value, "name"), *known;
    if (tool->builtin)
        owner = json_member(tool->item.value, "type");
    if (!json_object_object_get_ex(self->owners, name, &known))
        return json_adopt(self->owners, name,
                          owner ? json_object_get(owner) : json_object_new_boolean(true),
                          tool->item.error);
    return (owner ? json_object_equal(known, owner)
                  : !json_object_is_type(known, json_type_string)) ||
           field_refuse(tool->item, "would be called \"%.100s\", as an earlier tool is: rename one",
                        name);
}

static void add_paragraph(buffer *text, const char *label, const char *words)
{
    if (words && *words)
        buffer_printf(text, "%s%s%s", text->length > 0 ? "\n\n" : "", label, words);
}

static void describe_skills(field tool, buffer *text)
{
    field environment = field_member(&tool, "environment");
    field skills = field_member(&environment, "skills");
    if (field_length(skills) == 0)
        return;
    add_paragraph(text, "", "Before you use one of these skills, read SKILL.md in its path: ");
    tool_text_json(text, skills.value);
}

/* A namespace speaks before its first tool, and for any that is silent. */
static json_object *describe(offer *self, const listed_tool *listed, const chat_tool *tool)
{
    const char *words = json_member_string(listed->item.value, "description");
    bool silent = !words || !*words;
    buffer text = {0};
    if (silent || listed->space.value != self->described_space)
        add_paragraph(&text, "", json_member_string(listed->space.value, "description"));
    self->described_space = listed->space.value;
    add_paragraph(&text, "", silent && listed->builtin ? listed->builtin->description : words);
    if (listed->builtin == &builtin_shell)
        describe_skills(listed->item, &text);
    if (listed->builtin == &builtin_tool_search)
        add_paragraph(&text, "", buffer_string(&self->deferred));
    add_paragraph(&text,
                  tool->text_shape.kind == CHAT_OUTPUT_LARK
                      ? "The input must match this Lark grammar:\n"
                      : "The input must match this regular expression:\n",
                  json_object_get_string(tool->text_shape.source));
    text.failed |= self->deferred.failed;
    return listing_string_from(&text, listed->item.error);
}

static bool read_text_shape(field format, chat_tool *tool, arena *memory)
{
    static const char *const types[] = {"text", "grammar"}, *const syntaxes[] = {"lark", "regex"};
    field type = field_member(&format, "type");
    field definition = field_member(&format, "definition");
    size_t is_grammar = definition.value != NULL, is_regex;
    if (!field_allow(format, json_type_object) ||
        (type.value && !field_one_of(type, types, COUNT_OF(types), &is_grammar)))
        return false;
    if (!is_grammar)
        return true;
    if (!field_one_of(field_member(&format, "syntax"), syntaxes, COUNT_OF(syntaxes), &is_regex) ||
        !field_require(definition, json_type_string))
        return false;
    tool->text_shape = (chat_output){.kind = is_regex ? CHAT_OUTPUT_REGEX : CHAT_OUTPUT_LARK,
                                     .source = definition.value};
    tool->place = field_place(definition, memory);
    return tool->place != NULL;
}

/* All but the name and the description. `*made` gets what must be freed. */
static bool read_tool(offer *self, const listed_tool *listed, chat_tool *tool, json_object **made)
{
    field item = listed->item;
    field schema = field_member(&item, "parameters");
    if (!listed->builtin && !tool_list_read_function(item, "parameters", tool))
        return false;
    tool->place = field_place(item, self->memory);
    if (!tool->place || !tool_list_check_callers(item))
        return false;
    if (field_equals(field_member(&item, "type"), "custom")) {
        tool->free_text = true;
        tool->parameters = NULL;
        return read_text_shape(field_member(&item, "format"), tool, self->memory);
    }
    if (!listed->builtin)
        return true;
    if (listed->builtin == &builtin_tool_search && schema.value) {
        tool->parameters = schema.value;
        return field_require(schema, json_type_object);
    }
    const char *text = listed->builtin->schema;
    bool ok = json_parse(text, strlen(text), made, item.error);
    tool->parameters = *made;
    return ok;
}

/* With no search that the client runs, deferring could only hide a tool for good. */
static bool is_shown(const offer *self, const listed_tool *tool, const char *name)
{
    const chat_conversation *conversation = self->conversation;
    bool forced = conversation->named_tool && strcmp(conversation->named_tool, name) == 0;
    return is_allowed(self, name) && !json_member(conversation->tool_names, name) &&
           (forced || !self->searches || !is_deferred(tool));
}

static bool offer_tool(void *context, const listed_tool *listed)
{
    offer *self = context;
    chat_tool tool = {0};
    json_object *schema = NULL, *name = NULL, *description = NULL;
    bool ok = read_tool(self, listed, &tool, &schema);
    if (ok)
        tool.name = name = listing_flat_name(listed);
    ok = name && count_made(self, name, listed->item) &&
         claim_name(self, listed, json_object_get_string(name));
    if (ok && is_shown(self, listed, json_object_get_string(name))) {
        description = describe(self, listed, &tool);
        if (listed->space.value || listed->builtin || tool.free_text)
            tool.description = description;
        ok = description && count_made(self, description, listed->item) &&
             chat_add_tool(self->conversation, &tool, listed->item.error);
    }
    json_object_put(schema);
    json_object_put(name);
    json_object_put(description);
    return ok;
}

/* ---- The choice ---- */

static bool allow_tool(void *context, const listed_tool *tool)
{
    offer *self = context;
    json_object *name = tool->builtin || tool->space.value ? listing_flat_name(tool)
                                                           : responses_flat_name(tool->item);
    return name &&
           json_adopt(self->allowed, json_object_get_string(name), name, tool->item.error) &&
           count_made(self, name, tool->item);
}

/* A search is named by its type alone, whoever runs it. */
static bool allow_tools(offer *self, field list)
{
    const char *search = builtin_tool_search.name;
    bool ok = listing_visit(list, (listed_tool){0}, allow_tool, self);
    for (size_t i = 0; ok && i < field_length(list); i++) {
        field item = field_item(&list, i);
        if (field_equals(field_member(&item, "type"), search))
            ok = json_adopt(self->allowed, search, json_object_new_boolean(true), list.error);
    }
    return ok;
}

static bool read_named_choice(field choice, chat_conversation *conversation, arena *memory)
{
    json_object *name = responses_flat_name(choice);
    if (!name)
        return false;
    conversation->tool_choice = CHAT_TOOLS_NAMED;
    conversation->named_tool = arena_printf(memory, "%s", json_object_get_string(name));
    json_object_put(name);
    return conversation->named_tool || error_no_memory(choice.error);
}

static bool read_choice(field choice, offer *self)
{
    chat_conversation *conversation = self->conversation;
    field type = field_member(&choice, "type");
    const builtin_tool *builtin = builtin_of_tool(type);
    if (!field_is(choice, json_type_object))
        return tool_list_read_mode(choice, conversation);
    if (field_equals(type, "function") || field_equals(type, "custom"))
        return read_named_choice(choice, conversation, self->memory);
    if (builtin) {
        conversation->tool_choice = CHAT_TOOLS_NAMED;
        conversation->named_tool = builtin->name;
        return true;
    }
    if (!field_equals(type, "allowed_tools"))
        return field_require(type, json_type_string) &&
               field_refuse(type, "is \"%.60s\", a tool that the model cannot call here",
                            json_object_get_string(type.value));
    self->allowed = json_object_new_object();
    return (self->allowed || error_no_memory(choice.error)) &&
           tool_list_read_mode(field_member(&choice, "mode"), conversation) &&
           allow_tools(self, field_member(&choice, "tools"));
}

bool responses_read_tools(const field *body, chat_conversation *conversation, arena *memory)
{
    offer self = {.conversation = conversation,
                  .memory = memory,
                  .owners = json_object_new_object(),
                  .deferring = {"It can load: ", &self.deferred}};
    bool ok = (self.owners || error_no_memory(body->error)) &&
              read_choice(field_member(body, "tool_choice"), &self) &&
              listing_visit_all(body, survey_tool, &self) &&
              listing_visit_all(body, offer_tool, &self) &&
              field_bool(field_member(body, "parallel_tool_calls"), &conversation->parallel_calls);
    json_object_put(self.allowed);
    json_object_put(self.owners);
    buffer_free(&self.deferred);
    return ok;
}
