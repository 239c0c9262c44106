#include "server/api/responses/listing.h"

#include <string.h>

#include "base/numeric.h"
#include "server/api/common/conversation/tool_list.h"

#define MOST_MADE_MIB 64

static bool visit_item(field item, listed_tool tool, tool_visitor *visit, void *context)
{
    field type = field_member(&item, "type");
    tool.item = item;
    tool.builtin = builtin_of_tool(type);
    if (tool.builtin ? !tool.space.value : tool_list_is_plain(item))
        return visit(context, &tool);
    if (!field_equals(type, "namespace"))
        return tool_list_refuse(item);
    return (!tool.space.value || field_refuse(item, "is a namespace inside a namespace")) &&
           field_require(field_member(&item, "name"), json_type_string) &&
           listing_visit(field_member(&item, "tools"),
                         (listed_tool){.space = item, .loaded = tool.loaded}, visit, context);
}

bool listing_visit(field list, listed_tool tool, tool_visitor *visit, void *context)
{
    bool ok = field_allow(list, json_type_array);
    for (size_t i = 0; ok && i < field_length(list); i++) {
        field item = field_item(&list, i);
        ok = field_allow(item, json_type_object) &&
             (!item.value || tool_list_is_hosted(item) || visit_item(item, tool, visit, context));
    }
    return ok;
}

bool listing_is_update(field item)
{
    return field_equals(field_member(&item, "type"), "configuration_update");
}

bool listing_visit_definition(field entry, tool_visitor *visit, void *context)
{
    field item = field_member(&entry, "definition");
    return field_allow(item, json_type_object) &&
           (!item.value || tool_list_is_hosted(item) ||
            visit_item(item, (listed_tool){.loaded = true}, visit, context));
}

/* The latest first, since the first tool of a name counts. */
static bool visit_updates(field input, tool_visitor *visit, void *context)
{
    bool ok = true;
    for (size_t i = field_is(input, json_type_array) ? field_length(input) : 0; ok && i-- > 0;) {
        field item = field_item(&input, i);
        field tools = field_member(&item, "tools");
        field entries = FIELD_FIRST(&tools, "replace", "add");
        ok = field_allow(entries, json_type_array);
        for (size_t j = 0; ok && listing_is_update(item) && j < field_length(entries); j++)
            ok = listing_visit_definition(field_item(&entries, j), visit, context);
    }
    return ok;
}

bool listing_visit_all(const field *body, tool_visitor *visit, void *context)
{
    field input = field_member(body, "input");
    bool ok = visit_updates(input, visit, context) &&
              listing_visit(field_member(body, "tools"), (listed_tool){0}, visit, context);
    for (size_t i = 0; ok && field_is(input, json_type_array) && i < field_length(input); i++) {
        field item = field_item(&input, i);
        field type = field_member(&item, "type");
        bool loaded = builtin_of_output(type) == &builtin_tool_search;
        if (loaded || field_equals(type, "additional_tools"))
            ok = listing_visit(field_member(&item, "tools"), (listed_tool){.loaded = loaded}, visit,
                               context);
    }
    return ok;
}

/* ---- Names ---- */

/* Codex's namespaces may end in the separator already. */
static const char *separator_after(const char *space)
{
    size_t length = strlen(space);
    return length == 0 || (length >= 2 && strcmp(space + length - 2, "__") == 0) ? "" : "__";
}

static bool is_flat_name(const char *flat, const char *space, const char *name)
{
    const char *const pieces[] = {space ? space : "", space ? separator_after(space) : ""};
    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        if (strncmp(flat, pieces[i], strlen(pieces[i])) != 0)
            return false;
        flat += strlen(pieces[i]);
    }
    return name && strcmp(flat, name) == 0;
}

json_object *listing_string_from(buffer *text, baton_error *error)
{
    json_object *string = json_string_of(text);
    buffer_free(text);
    if (!string)
        (void)error_no_memory(error);
    return string;
}

static json_object *join_names(field space, field name)
{
    if (!field_allow(space, json_type_string) || !field_require(name, json_type_string))
        return NULL;
    const char *prefix = space.value ? json_object_get_string(space.value) : "";
    buffer flat = {0};
    buffer_printf(&flat, "%s%s", prefix, separator_after(prefix));
    buffer_append(&flat, json_object_get_string(name.value), field_length(name));
    return listing_string_from(&flat, name.error);
}

json_object *responses_flat_name(field holder)
{
    return join_names(field_member(&holder, "namespace"), field_member(&holder, "name"));
}

json_object *listing_flat_name(const listed_tool *tool)
{
    if (tool->builtin)
        return json_object_get(json_member(tool->item.value, "type"));
    field holder = tool_list_unwrap(&tool->item);
    return join_names(field_member(&tool->space, "name"), field_member(&holder, "name"));
}

static responses_name client_name_of(const listed_tool *tool)
{
    if (tool->builtin)
        return (responses_name){NULL, tool->builtin->name, tool->builtin};
    return (responses_name){json_member_string(tool->space.value, "name"),
                            json_member_string(tool_list_unwrap(&tool->item).value, "name"), NULL};
}

static bool look_up(void *context, const listed_tool *tool)
{
    responses_name *wanted = context, seen = client_name_of(tool);
    if (!is_flat_name(wanted->name, seen.space, seen.name))
        return true;
    *wanted = seen;
    return false;
}

responses_name responses_client_name(const field *body, const char *flat_name)
{
    responses_name wanted = {.name = flat_name};
    listing_visit_all(body, look_up, &wanted);
    return wanted;
}

bool listing_check_size(size_t bytes, field tool)
{
    return bytes >> 20 < MOST_MADE_MIB ||
           field_refuse(tool, "takes the tools' names and descriptions past %d MiB", MOST_MADE_MIB);
}

bool listing_add_name(void *context, const listed_tool *tool)
{
    name_list *list = context;
    json_object *name = listing_flat_name(tool);
    if (!name)
        return false;
    buffer_printf(list->out, "%s%s", list->label, json_object_get_string(name));
    list->label = ", ";
    json_object_put(name);
    return listing_check_size(list->out->length, tool->item);
}

bool responses_list_tools(field list, const char *label, buffer *out)
{
    return listing_visit(list, (listed_tool){0}, listing_add_name, &(name_list){label, out});
}
