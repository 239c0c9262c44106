/* What Ollama gives a template: each type's fields and elements, and how it prints. */
#include "base/numeric.h"
#include "chat/template/go/translator.h"

static const char *const type_names[] = {
    [GO_VALUE] = "a value",
    [GO_CONDITION] = "the result of 'and' or 'or' on different types",
    [GO_ROOT] = "the template's input",
    [GO_MESSAGES] = ".Messages",
    [GO_MESSAGE] = "a message",
    [GO_TYPE_NAMES] = "a property's .Type",
    [GO_CALLS] = ".ToolCalls",
    [GO_CALL] = "a call",
    [GO_CALLED] = "a call's .Function",
    [GO_ARGUMENTS] = ".Arguments",
    [GO_TOOLS] = ".Tools",
    [GO_TOOL] = "a tool",
    [GO_FUNCTION] = "a tool's .Function",
    [GO_PARAMETERS] = ".Parameters",
    [GO_PROPERTY_LIST] = ".Properties or .AnyOf",
    [GO_PROPERTY] = "a property",
};

/* clang-format off */
static const struct {
    go_type owner;
    go_type type;
    const char *name;
    const char *key;   /* In the object that stands for the owner. */
    const char *unset; /* Go's zero value. */
} fields[] = {
    {GO_ROOT, GO_VALUE, "System", "system", "''"},
    {GO_ROOT, GO_VALUE, "Prompt", "prompt", "''"},
    {GO_ROOT, GO_VALUE, "Response", "response", "''"},
    {GO_ROOT, GO_VALUE, "Think", "think", "false"},
    {GO_ROOT, GO_VALUE, "ThinkLevel", "level", "''"},
    {GO_ROOT, GO_VALUE, "IsThinkSet", "told", "false"},
    {GO_ROOT, GO_MESSAGES, "Messages", "messages", "[]"},
    {GO_ROOT, GO_TOOLS, "Tools", "tools", "[]"},
    /* A chat never has these two. */
    {GO_ROOT, GO_VALUE, "Suffix", "suffix", "''"},
    {GO_ROOT, GO_VALUE, "First", "first", "false"},
    {GO_MESSAGE, GO_VALUE, "Role", "role", "''"},
    {GO_MESSAGE, GO_VALUE, "Content", "content", "''"},
    {GO_MESSAGE, GO_VALUE, "Thinking", "reasoning_content", "''"},
    {GO_MESSAGE, GO_VALUE, "Images", "images", "[]"},
    {GO_MESSAGE, GO_CALLS, "ToolCalls", "tool_calls", "[]"},
    {GO_MESSAGE, GO_VALUE, "ToolName", "name", "''"},
    {GO_MESSAGE, GO_VALUE, "ToolCallID", "tool_call_id", "''"},
    {GO_CALL, GO_VALUE, "ID", "id", "''"},
    {GO_CALL, GO_CALLED, "Function", "function", "{}"},
    {GO_CALLED, GO_VALUE, "Name", "name", "''"},
    {GO_CALLED, GO_ARGUMENTS, "Arguments", "arguments", "{}"},
    {GO_TOOL, GO_VALUE, "Type", "type", "'function'"},
    {GO_TOOL, GO_FUNCTION, "Function", "function", "{}"},
    {GO_FUNCTION, GO_VALUE, "Name", "name", "''"},
    {GO_FUNCTION, GO_VALUE, "Description", "description", "''"},
    {GO_FUNCTION, GO_PARAMETERS, "Parameters", "parameters", "{}"},
    {GO_PARAMETERS, GO_VALUE, "Type", "type", "''"},
    {GO_PARAMETERS, GO_VALUE, "Defs", "$defs", "none"},
    {GO_PARAMETERS, GO_VALUE, "Items", "items", "none"},
    {GO_PARAMETERS, GO_VALUE, "Required", "required", "[]"},
    {GO_PARAMETERS, GO_PROPERTY_LIST, "Properties", "properties", "{}"},
    {GO_PROPERTY, GO_TYPE_NAMES, "Type", "type", "[]"},
    {GO_PROPERTY, GO_VALUE, "Description", "description", "''"},
    {GO_PROPERTY, GO_VALUE, "Enum", "enum", "[]"},
    {GO_PROPERTY, GO_VALUE, "Items", "items", "none"},
    {GO_PROPERTY, GO_VALUE, "Required", "required", "[]"},
    {GO_PROPERTY, GO_PROPERTY_LIST, "Properties", "properties", "{}"},
    {GO_PROPERTY, GO_PROPERTY_LIST, "AnyOf", "anyOf", "[]"},
};
/* clang-format on */

go_value go_field(translator *self, go_value owner, slice name)
{
    self->responses += slice_is(name, "Response");
    self->reads_messages |= slice_is(name, "Messages");
    self->reads_thinking |= slice_is(name, "Thinking");
    if (name.length > 0 && (owner.type == GO_VALUE || owner.type == GO_ARGUMENTS))
        return (go_value){.code = go_code(self, "%s.get(%s)", owner.code, go_quote(self, name))};
    for (size_t i = 0; i < COUNT_OF(fields); i++) {
        if (fields[i].owner != owner.type || !slice_is(name, fields[i].name))
            continue;
        const char *code =
            go_code(self, "(%s.get('%s') or %s)", owner.code, fields[i].key, fields[i].unset);
        if (fields[i].type == GO_TYPE_NAMES)
            code = go_code(self, "([%s] if %s is string else %s)", code, code, code);
        return (go_value){.code = code, .type = fields[i].type};
    }
    go_fail(self, "the field .%.*s of %s is not supported", (int)MIN(name.length, 40), name.bytes,
            type_names[owner.type]);
    return (go_value){.code = ""};
}

go_type go_element_type(translator *self, go_type container)
{
    static const go_type pairs[][2] = {
        {GO_VALUE, GO_VALUE},
        {GO_TYPE_NAMES, GO_VALUE},
        {GO_ARGUMENTS, GO_VALUE},
        {GO_MESSAGES, GO_MESSAGE},
        {GO_CALLS, GO_CALL},
        {GO_TOOLS, GO_TOOL},
        {GO_PROPERTY_LIST, GO_PROPERTY},
    };
    for (size_t i = 0; i < COUNT_OF(pairs); i++) {
        if (pairs[i][0] == container)
            return pairs[i][1];
    }
    go_fail(self, "%s has no elements", type_names[container]);
    return GO_VALUE;
}

const char *go_json(translator *self, go_value value)
{
    if (value.type > GO_VALUE && value.type < GO_TYPE_NAMES)
        go_fail(self, "printing %s is not supported", type_names[value.type]);
    if (value.type == GO_TYPE_NAMES)
        return go_code(self, "as_json(%s[0] if %s | length == 1 else %s)", value.code, value.code,
                       value.code);
    return go_code(self, "as_json(%s)", value.code);
}

const char *go_print(translator *self, go_value value)
{
    if (value.type == GO_VALUE)
        return go_code(self, "show(%s)", value.code);
    if (value.type == GO_TYPE_NAMES)
        return go_code(self, "show_names(%s)", value.code);
    return go_json(self, value);
}
