#include "chat/tool_view.h"

#include "base/json_reader.h"

static bool complete(json_object *function, baton_error *error)
{
    return (json_member(function, "description") ||
            json_adopt(function, "description", json_object_new_string(""), error)) &&
           (json_member(function, "parameters") ||
            json_adopt(function, "parameters", json_object_new_object(), error)) &&
           (json_member(json_member(function, "parameters"), "properties") ||
            json_adopt(json_member(function, "parameters"), "properties", json_object_new_object(),
                       error));
}

json_object *tool_view_make(json_object *tools, const template_quirks *quirks, baton_error *error)
{
    if (!quirks->full_tools)
        return json_object_get(tools);
    json_object *view = NULL;
    bool ok = json_object_deep_copy(tools, &view, NULL) == 0 || error_no_memory(error);
    for (size_t i = 0; ok && i < json_object_array_length(view); i++)
        ok = complete(json_member(json_object_array_get_idx(view, i), "function"), error);
    if (!ok)
        json_object_put(view);
    return ok ? view : NULL;
}
