#include "server/api/responses/tools.h"

#include <string.h>

#include "chat/formats/tool_text.h"
#include "server/api/common/conversation/tool_choice.h"
#include "server/api/common/conversation/tool_list.h"
#include "server/api/responses/listing.h"

typedef struct {
    chat_conversation *conversation;
    json_object *owners;    /* By flat name: the namespace, or the type of a built-in tool. */
    json_object *spaces;    /* By a namespace's name, the flat names of its tools. */
    json_object *namesakes; /* The same by a tool's own name, for those in namespaces. */
    bool searches;          /* The model can ask the client for more tools. */
    buffer deferred;        /* The names of those that it is not shown at first. */
    name_list deferring;
    json_object *described_space;
    size_t made_bytes; /* Of names and descriptions. */
} offer;

static bool count_made(offer *self, json_object *string, field tool)
{
    self->made_bytes += (size_t)json_object_get_string_len(string);
    return listing_check_size(self->made_bytes, tool);
}

static bool is_deferred(const listed_tool *tool)
{
    return !tool->loaded && json_object_get_boolean(json_member(tool->item.value, "defer_loading"));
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

static bool file_under(json_object *index, const char *key, json_object *name, baton_error *error)
{
    return (json_member(index, key) || json_adopt(index, key, json_object_new_array(), error)) &&
           json_adopt(json_member(index, key), NULL, json_object_get(name), error);
}

static bool survey_tool(void *context, const listed_tool *tool)
{
    offer *self = context;
    baton_error *error = tool->item.error;
    const char *space = json_member_string(tool->space.value, "name");
    const char *own_name = json_member_string(tool_list_unwrap(&tool->item).value, "name");
    json_object *name = listing_flat_name(tool);
    self->searches |= tool->builtin == &builtin_tool_search;
    bool ok = name && count_made(self, name, tool->item) &&
              claim_name(self, tool, json_object_get_string(name)) &&
              (!space || (file_under(self->spaces, space, name, error) &&
                          file_under(self->namesakes, own_name, name, error))) &&
              (!is_deferred(tool) || listing_add_name(&self->deferring, tool));
    json_object_put(name);
    return ok;
}

static void add_paragraph(buffer *text, const char *words)
{
    if (words && *words)
        buffer_printf(text, "%s%s", text->length > 0 ? "\n\n" : "", words);
}

static void describe_skills(field tool, buffer *text)
{
    field environment = field_member(&tool, "environment");
    field skills = field_member(&environment, "skills");
    if (field_length(skills) == 0)
        return;
    add_paragraph(text, "Before you use one of these skills, read SKILL.md in its path: ");
    tool_text_json(text, skills.value);
}

/* A namespace speaks before its first tool, and for any that is silent. */
static json_object *describe(offer *self, const listed_tool *listed, const chat_tool *tool)
{
    const char *words = json_object_get_string(tool->description);
    bool silent = !words || !*words;
    buffer text = {0};
    if (silent || listed->space.value != self->described_space)
        add_paragraph(&text, json_member_string(listed->space.value, "description"));
    self->described_space = listed->space.value;
    add_paragraph(&text, silent && listed->builtin ? listed->builtin->description : words);
    if (listed->builtin == &builtin_shell)
        describe_skills(listed->item, &text);
    if (listed->builtin == &builtin_tool_search)
        add_paragraph(&text, buffer_string(&self->deferred));
    text.failed |= self->deferred.failed;
    return listing_string_from(&text, listed->item.error);
}

/* `*made` gets what must be freed. */
static bool read_tool(offer *self, const listed_tool *listed, chat_tool *tool, json_object **made)
{
    field item = listed->item;
    arena *memory = &self->conversation->memory;
    if (!listed->builtin)
        return tool_list_read_tool(item, field_equals(field_member(&item, "type"), "custom"),
                                   memory, tool);
    *tool = (chat_tool){.description = json_member(item.value, "description"),
                        .place = field_place(item, memory),
                        .keeps_order = listed->builtin->members[0].key != NULL};
    if (!tool->place || !tool_list_check_callers(item))
        return false;
    if (listed->builtin == &builtin_tool_search)
        tool->parameters = json_member(item.value, "parameters");
    if (tool->parameters)
        return true;
    const char *text = listed->builtin->schema;
    bool ok = json_parse(text, strlen(text), made, item.error);
    tool->parameters = *made;
    return ok;
}

/* With no search that the client runs and allows, deferring could only hide a tool for good. */
static bool is_shown(const offer *self, const listed_tool *tool, const char *name)
{
    json_object *allowed = self->conversation->allowed_tools;
    bool chosen = json_member(allowed, name) && !json_member(allowed, builtin_tool_search.name);
    return !json_member(self->conversation->tool_names, name) &&
           (chosen || !self->searches || !is_deferred(tool));
}

static bool offer_tool(void *context, const listed_tool *listed)
{
    offer *self = context;
    chat_tool tool;
    json_object *schema = NULL, *name = NULL, *description = NULL;
    if (read_tool(self, listed, &tool, &schema))
        tool.name = name = listing_flat_name(listed);
    bool ok = name != NULL;
    if (ok && is_shown(self, listed, json_object_get_string(name))) {
        description = describe(self, listed, &tool);
        if (listed->space.value || listed->builtin)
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

/* Frees the name. */
static bool allow_name(offer *self, json_object *name, baton_error *error)
{
    bool ok = name && chat_allow_tool(self->conversation, json_object_get_string(name), error);
    json_object_put(name);
    return ok;
}

static bool allow_listed(void *context, const listed_tool *tool)
{
    offer *self = context;
    json_object *name = listing_flat_name(tool);
    bool fits = name && count_made(self, name, tool->item);
    return allow_name(self, name, tool->item.error) && fits;
}

/* A group is used up, so that naming it again costs nothing. */
static bool allow_group(offer *self, json_object *names, baton_error *error)
{
    size_t count = json_object_array_length(names);
    for (size_t i = 0; i < count; i++) {
        if (!allow_name(self, json_object_get(json_object_array_get_idx(names, i)), error))
            return false;
    }
    return count == 0 || json_object_array_del_idx(names, 0, count) == 0;
}

/* A tool of a namespace may be named with that, or alone if no other tool has its name. */
static bool allow_entry(void *context, field entry)
{
    offer *self = context;
    field members = field_member(&entry, "tools");
    const char *name = json_member_string(tool_list_unwrap(&entry).value, "name");
    bool is_space = field_equals(field_member(&entry, "type"), "namespace");
    if (name && is_space && field_length(members) > 0)
        return chat_allow_tool(self->conversation, NULL, entry.error) &&
               listing_visit(members, (listed_tool){.space = entry}, allow_listed, self);
    if (json_member(entry.value, "namespace"))
        return allow_name(self, responses_flat_name(entry), entry.error);
    json_object *group = NULL;
    if (name && (is_space || !json_member(self->owners, name)))
        group = json_member(is_space ? self->spaces : self->namesakes, name);
    return group ? allow_group(self, group, entry.error)
                 : tool_choice_allow(self->conversation, entry);
}

/* ---- Updates ---- */

static bool set_offer(offer *self, json_object *name, bool offered, field place)
{
    return name && count_made(self, name, place) &&
           chat_set_offer(self->conversation, json_object_get_string(name), offered, place.error);
}

static bool restore_listed(void *context, const listed_tool *tool)
{
    json_object *name = listing_flat_name(tool);
    bool ok = set_offer(context, name, true, tool->item);
    json_object_put(name);
    return ok;
}

static bool follow_reference(offer *self, field reference, bool offered)
{
    field type = field_member(&reference, "type");
    const char *own_name = json_member_string(reference.value, "name");
    if (!own_name)
        return !type.value || set_offer(self, type.value, offered, reference);
    if (!field_equals(type, "namespace")) {
        json_object *name = responses_flat_name(reference);
        bool ok = set_offer(self, name, offered, reference);
        json_object_put(name);
        return ok;
    }
    json_object *group = json_member(self->spaces, own_name);
    for (size_t i = 0; group && i < json_object_array_length(group); i++) {
        if (!set_offer(self, json_object_array_get_idx(group, i), offered, reference))
            return false;
    }
    return true;
}

static bool follow_update(offer *self, field tools)
{
    field removed = field_member(&tools, "remove");
    field added = FIELD_FIRST(&tools, "replace", "add");
    bool ok = field_allow(removed, json_type_array) &&
              (!json_member(tools.value, "replace") ||
               chat_set_offer(self->conversation, NULL, false, tools.error));
    for (size_t i = 0; ok && i < field_length(removed); i++)
        ok = follow_reference(self, field_item(&removed, i), false);
    for (size_t i = 0; ok && i < field_length(added); i++) {
        field entry = field_item(&added, i);
        ok = listing_visit_definition(entry, restore_listed, self) &&
             follow_reference(self, field_member(&entry, "reference"), true);
    }
    return ok;
}

static bool follow_updates(offer *self, field input)
{
    for (size_t i = 0; field_is(input, json_type_array) && i < field_length(input); i++) {
        field item = field_item(&input, i);
        if (listing_is_update(item) && !follow_update(self, field_member(&item, "tools")))
            return false;
    }
    return true;
}

bool responses_read_tools(const field *body, chat_conversation *conversation)
{
    offer self = {.conversation = conversation,
                  .owners = json_object_new_object(),
                  .spaces = json_object_new_object(),
                  .namesakes = json_object_new_object(),
                  .deferring = {"It can load: ", &self.deferred}};
    bool ok = ((self.owners && self.spaces && self.namesakes) || error_no_memory(body->error)) &&
              listing_visit_all(body, survey_tool, &self) &&
              follow_updates(&self, field_member(body, "input")) &&
              tool_choice_read_with(allow_entry, &self, body, field_member(body, "tool_choice"),
                                    conversation) &&
              listing_visit_all(body, offer_tool, &self);
    json_object_put(self.owners);
    json_object_put(self.spaces);
    json_object_put(self.namesakes);
    buffer_free(&self.deferred);
    return ok;
}
