/* Operands, commands and pipelines. */
#include "base/numeric.h"
#include "chat/template/go/translator.h"

#define DIGITS "0123456789"

enum {
    MAX_ARGUMENTS = 32,
    MAX_DIGITS = 18,
};

static const go_value nothing = {.code = ""};

go_value go_find_variable(translator *self, slice name)
{
    if (name.length == 0)
        return (go_value){.code = "root", .type = GO_ROOT};
    for (const go_variable *at = self->variables; at; at = at->outer) {
        if (at->name.length == name.length && memcmp(at->name.bytes, name.bytes, name.length) == 0)
            return at->value;
    }
    go_fail(self, "the variable $%.*s is not declared", (int)MIN(name.length, 40), name.bytes);
    return nothing;
}

/* Jinja reads these escapes as Go does. */
static go_value read_string(translator *self)
{
    const char *start = self->at;
    size_t length = 1;
    for (; start[length] != '"'; length++) {
        if (!start[length] || start[length] == '\n') {
            go_fail(self, "a string is not closed");
            return nothing;
        }
        if (start[length] == '\\' && !(start[++length] && strchr("abfnrtvuU\\\"", start[length]))) {
            go_fail(self, "a string has an escape that is not supported; write it as \\uXXXX");
            return nothing;
        }
    }
    go_advance(self, ++length);
    return (go_value){.code = go_code(self, "%.*s", (int)length, start)};
}

static go_value read_raw_string(translator *self)
{
    slice text = {self->at + 1, strcspn(self->at + 1, "`")};
    if (!text.bytes[text.length])
        go_fail(self, "a string is not closed");
    go_advance(self, text.length + 2);
    return (go_value){.code = go_quote(self, text)};
}

static go_value read_integer(translator *self)
{
    const char *sign = go_take(self, "-") ? "-" : "";
    slice digits = go_read_name(self);
    if (digits.length == 0 || digits.length > MAX_DIGITS || *self->at == '.' ||
        slice_span(digits, DIGITS) < digits.length || (digits.length > 1 && digits.bytes[0] == '0'))
        go_fail(self, "only whole decimal numbers are supported");
    return (go_value){.code = go_code(self, "(%s%.*s)", sign, (int)digits.length, digits.bytes)};
}

static bool is_at_name(const translator *self)
{
    char next = *self->at;
    return (next >= 'a' && next <= 'z') || (next >= 'A' && next <= 'Z') || next == '_';
}

/* A bare name that is no constant. It is empty if something else comes next. */
static slice read_function_name(translator *self)
{
    static const char *const constants[] = {"true", "false", "nil"};
    go_skip_spaces(self);
    const char *start = self->at;
    slice name = is_at_name(self) ? go_read_name(self) : (slice){start, 0};
    for (size_t i = 0; i < COUNT_OF(constants); i++) {
        if (slice_is(name, constants[i])) {
            self->at = start;
            name.length = 0;
        }
    }
    return name;
}

static go_value read_term(translator *self)
{
    slice function = read_function_name(self);
    if (function.length > 0)
        return go_call(self, function, NULL, 0);
    if (go_take_word(self, "nil"))
        return (go_value){.code = "none"};
    if (is_at_name(self))
        return (go_value){.code = slice_is(go_read_name(self), "true") ? "true" : "false"};
    if (go_take(self, "$"))
        return go_find_variable(self, go_read_name(self));
    if (go_take(self, ".")) {
        slice name = go_read_name(self);
        return name.length > 0 ? go_field(self, self->dot, name) : self->dot;
    }
    if (go_take(self, "(")) {
        go_value inner = go_read_pipeline(self);
        if (!go_take(self, ")"))
            go_fail(self, "a '(' is not closed");
        return inner;
    }
    if (*self->at == '"')
        return read_string(self);
    if (*self->at == '`')
        return read_raw_string(self);
    if (*self->at && strchr("-" DIGITS, *self->at) && !go_at_action_end(self))
        return read_integer(self);
    go_fail(self, "a value is missing, or is of a kind that is not supported");
    return nothing;
}

static go_value read_operand(translator *self)
{
    go_value value = read_term(self);
    while (*self->at == '.') {
        go_advance(self, 1);
        value = go_field(self, value, go_read_name(self));
    }
    return value;
}

static bool at_command_end(translator *self)
{
    return go_at_action_end(self) || !*self->at || strchr("|)", *self->at);
}

/* `piped` is the result of the command before, or NULL. */
static go_value read_command(translator *self, const go_value *piped)
{
    slice function = read_function_name(self);
    if (function.length == 0) {
        go_value value = read_operand(self);
        if (piped || !at_command_end(self))
            go_fail(self, "arguments follow something that is no function");
        return value;
    }
    go_value arguments[MAX_ARGUMENTS + 1];
    size_t count = 0;
    while (count < MAX_ARGUMENTS && !at_command_end(self))
        arguments[count++] = read_operand(self);
    if (!at_command_end(self))
        go_fail(self, "a function has more than %d arguments", MAX_ARGUMENTS);
    if (piped)
        arguments[count++] = *piped;
    return go_call(self, function, arguments, count);
}

go_value go_read_pipeline(translator *self)
{
    go_value value = go_descend(self) ? read_command(self, NULL) : nothing;
    while (go_take(self, "|"))
        value = read_command(self, &value);
    self->depth--;
    return value;
}
