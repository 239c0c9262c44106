#include "server/api/responses/builtins.h"

#include <string.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "server/api/responses/listing.h"

/* ---- Outputs ---- */

/* On a line of its own, if there is any. */
static bool tell_text(field text, const char *label, buffer *out)
{
    if (!field_allow(text, json_type_string))
        return false;
    if (field_length(text) == 0)
        return true;
    if (out->length > 0 && out->bytes[out->length - 1] != '\n')
        buffer_append_byte(out, '\n');
    buffer_append_string(out, label);
    buffer_append(out, json_object_get_string(text.value), field_length(text));
    return true;
}

static bool tell_output(field item, buffer *out)
{
    return tell_text(field_member(&item, "output"), "", out);
}

static bool tell_patch(field item, buffer *out)
{
    bool failed = field_equals(field_member(&item, "status"), "failed");
    buffer_append_string(out, failed ? "The patch failed." : "The patch was applied.");
    return tell_output(item, out);
}

static bool tell_commands(field item, buffer *out)
{
    field list = field_member(&item, "output");
    if (!field_is(list, json_type_array))
        return tell_output(item, out);
    for (size_t i = 0; i < field_length(list); i++) {
        field result = field_item(&list, i);
        field outcome = field_member(&result, "outcome");
        field code = field_member(&outcome, "exit_code");
        if (!field_require(result, json_type_object) || !field_allow(code, json_type_int))
            return false;
        buffer_printf(out, "%sCommand %zu ", i > 0 ? "\n" : "", i + 1);
        if (field_equals(field_member(&outcome, "type"), "timeout"))
            buffer_append_string(out, "timed out.");
        else if (code.value)
            buffer_printf(out, "exited with code %s.", json_object_get_string(code.value));
        else
            buffer_append_string(out, "ended.");
        if (!tell_text(field_member(&result, "stdout"), "stdout:\n", out) ||
            !tell_text(field_member(&result, "stderr"), "stderr:\n", out))
            return false;
    }
    return true;
}

/* The tools themselves join those that the model is shown. */
static bool tell_search(field item, buffer *out)
{
    if (!responses_list_tools(field_member(&item, "tools"), "You can now call: ", out))
        return false;
    buffer_append_string(out, out->length > 0 ? "" : "No tool was found.");
    return true;
}

/* ---- The tools ---- */

#define TEXT "{\"type\":\"string\"}"
#define TEXTS "{\"type\":\"array\",\"items\":" TEXT ",\"minItems\":1}"
#define COUNT "{\"type\":\"integer\",\"minimum\":1,\"maximum\":2147483647}"
#define LINE "[^\\\\n]*"
#define EDIT(action, diff) "{\"properties\":{\"action\":{\"const\":\"" action "\"},\"diff\":" diff
#define DIFF(pattern) "{\"pattern\":\"^" pattern "\\\\n?$\"}},\"required\":[\"diff\"]}"
#define CREATION DIFF("(\\\\+" LINE "\\\\n)*\\\\+" LINE)
#define UPDATE \
    DIFF("((@@|@@ " LINE "|[ +-]" LINE "|)\\\\n)*[ +-]" LINE "(\\\\n\\\\*{3} End of File)?")

/* The kind of edit is not called "type", which some templates take for the keyword. */
static const builtin_tool apply_patch = {
    .name = "apply_patch",
    .call_type = "apply_patch_call",
    .output_type = "apply_patch_call_output",
    .id_prefix = "apc",
    .description =
        "Creates, updates or deletes one file. To create, give every line of the file after a +. "
        "To update, start each change with a line of @@; then give lines to remove after a -, "
        "lines to add after a +, and three unchanged lines around them after a space. Give no "
        "line numbers and no file headers. To delete, give no diff.",
    .schema = "{\"type\":\"object\",\"properties\":{\"action\":{\"type\":\"string\",\"enum\":["
              "\"create_file\",\"update_file\",\"delete_file\"]},\"path\":{\"type\":\"string\","
              "\"minLength\":1},\"diff\":" TEXT "},\"required\":[\"action\",\"path\"],"
              "\"anyOf\":[" EDIT("create_file", CREATION) "," EDIT("update_file", UPDATE) "," EDIT(
                  "delete_file", "false}}") "]}",
    .key = "operation",
    .members = {{"type", "action", NULL}, {"path", "path", NULL}, {"diff", "diff", NULL}},
    .tell = tell_patch,
};

const builtin_tool builtin_shell = {
    .name = "shell",
    .call_type = "shell_call",
    .output_type = "shell_call_output",
    .id_prefix = "sh",
    .description = "Runs command lines in a shell, one after another, and returns their output.",
    .schema = "{\"type\":\"object\",\"properties\":{\"commands\":" TEXTS ",\"timeout_ms\":" COUNT
              ",\"max_output_length\":" COUNT "},\"required\":[\"commands\"]}",
    .key = "action",
    .members = {{"commands", "commands", "[]"},
                {"timeout_ms", "timeout_ms", "null"},
                {"max_output_length", "max_output_length", "null"}},
    .tell = tell_commands,
};

static const builtin_tool local_shell = {
    .name = "local_shell",
    .call_type = "local_shell_call",
    .output_type = "local_shell_call_output",
    .id_prefix = "lsh",
    .description = "Runs a program and returns its output. The command is the program and then "
                   "its arguments, such as [\"bash\", \"-c\", \"ls | wc\"].",
    .schema =
        "{\"type\":\"object\",\"properties\":{\"command\":" TEXTS ",\"working_directory\":" TEXT
        ",\"env\":{\"type\":\"object\",\"additionalProperties\":" TEXT "},\"timeout_ms\":" COUNT
        ",\"user\":" TEXT "},\"required\":[\"command\"]}",
    .key = "action",
    .members = {{"type", NULL, "\"exec\""},
                {"command", "command", "[]"},
                {"working_directory", "working_directory", "null"},
                {"env", "env", "{}"},
                {"timeout_ms", "timeout_ms", "null"},
                {"user", "user", "null"}},
    .tell = tell_output,
};

/* A client may give its own description and schema. */
const builtin_tool builtin_tool_search = {
    .name = "tool_search",
    .call_type = "tool_search_call",
    .output_type = "tool_search_output",
    .id_prefix = "tsc",
    .description = "Finds more tools, which you can then call.",
    .schema = "{\"type\":\"object\",\"properties\":{\"query\":" TEXT "},\"required\":[\"query\"]}",
    .key = "arguments",
    .tell = tell_search,
};

static const builtin_tool *find(field type, size_t offset)
{
    static const builtin_tool *const tools[] = {&apply_patch, &builtin_shell, &local_shell,
                                                &builtin_tool_search};
    for (size_t i = 0; i < COUNT_OF(tools); i++) {
        if (field_equals(type, *(const char *const *)((const char *)tools[i] + offset)))
            return tools[i];
    }
    return NULL;
}

const builtin_tool *builtin_of_tool(field type)
{
    return find(type, offsetof(builtin_tool, name));
}

const builtin_tool *builtin_of_call(field type)
{
    return find(type, offsetof(builtin_tool, call_type));
}

const builtin_tool *builtin_of_output(field type)
{
    return find(type, offsetof(builtin_tool, output_type));
}

/* ---- Calls ---- */

void builtin_write_call(const builtin_tool *tool, json_object *arguments, buffer *out)
{
    if (tool == &builtin_tool_search) {
        json_write_string(out, "execution", "client");
        field_echo((field){arguments, .key = tool->key}, "{}", out);
        return;
    }
    json_open_object(out, tool->key);
    for (size_t i = 0; i < BUILTIN_MOST_MEMBERS && tool->members[i].key; i++) {
        const builtin_member *member = &tool->members[i];
        json_object *value = member->argument ? json_member(arguments, member->argument) : NULL;
        if (value || member->absent)
            field_echo((field){value, .key = member->key}, member->absent, out);
    }
    json_close_object(out);
}

json_object *builtin_read_call(const builtin_tool *tool, field item)
{
    field given = field_member(&item, tool->key);
    if (tool == &builtin_tool_search && field_is(given, json_type_string))
        return json_object_get(given.value);
    if (!field_require(given, json_type_object))
        return NULL;
    if (tool == &builtin_tool_search)
        return json_object_get(given.value);
    json_object *arguments = json_object_new_object();
    bool ok = arguments || error_no_memory(item.error);
    for (size_t i = 0; ok && i < BUILTIN_MOST_MEMBERS; i++) {
        const builtin_member *member = &tool->members[i];
        json_object *value = member->argument ? json_member(given.value, member->key) : NULL;
        bool is_empty =
            json_object_is_type(value, json_type_object) && json_object_object_length(value) == 0;
        if (value && !is_empty)
            ok = json_adopt(arguments, member->argument, json_object_get(value), item.error);
    }
    if (!ok)
        json_object_put(arguments);
    return ok ? arguments : NULL;
}
