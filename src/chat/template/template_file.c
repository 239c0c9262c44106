#include "chat/template/template_file.h"

#include <string.h>

#include "base/json_reader.h"
#include "chat/formats/marked.h"
#include "chat/template/template_wrapper.h"

#define KEY "chat_template"
#define FENCE "```"

static bool starts_with(slice text, const char *start)
{
    return marked_starts(text, start) == MATCH_YES;
}

/* ---- JSON ---- */

static const char *find_named(json_object *list, const char *wanted)
{
    for (size_t i = 0; i < json_object_array_length(list); i++) {
        json_object *entry = json_object_array_get_idx(list, i);
        const char *name = json_member_string(entry, "name");
        if (name && strcmp(name, wanted) == 0)
            return json_member_string(entry, "template");
    }
    return NULL;
}

/* Renders as it would alone: Jinja drops a template's last newline, and trims beside a block. */
static void append_branch(buffer *source, const char *branch)
{
    size_t length = strlen(branch);
    buffer_append_string(source, "{{ '' }}");
    buffer_append(source, branch, length - (length > 0 && branch[length - 1] == '\n'));
    buffer_append_string(source, "{{ '' }}");
}

/* transformers keeps a string there, or a list of named templates. */
static bool read_json(json_object *file, buffer *source, baton_error *error)
{
    json_object *value =
        json_object_is_type(file, json_type_object) ? json_member(file, KEY) : file;
    if (json_object_is_type(value, json_type_string)) {
        buffer_append_string(source, json_object_get_string(value));
        return true;
    }
    const char *plain =
        json_object_is_type(value, json_type_array) ? find_named(value, "default") : NULL;
    if (!plain)
        return error_invalid(error, NULL,
                             "is JSON, but has no \"" KEY "\" that is a string or lists a "
                             "\"default\"; look for chat_template.jinja beside it");
    const char *with_tools = find_named(value, "tool_use");
    if (!with_tools) {
        buffer_append_string(source, plain);
        return true;
    }
    buffer_append_string(source, "{% if not tools %}");
    append_branch(source, plain);
    buffer_append_string(source, "{% else %}");
    append_branch(source, with_tools);
    buffer_append_string(source, "{% endif %}");
    return true;
}

/* Whether it is one line whose escapes are JSON's, and not those of the template's own strings. */
static bool is_escaped(slice text)
{
    bool in_tag = false, bare_quote = false, escaped_quote = false, single = false, twice = false;
    if (memchr(text.bytes, '\n', text.length))
        return false;
    for (slice rest = text; rest.length > 0; rest = slice_from(rest, 1)) {
        in_tag |= starts_with(rest, "{{") || starts_with(rest, "{%");
        in_tag &= !starts_with(rest, "}}") && !starts_with(rest, "%}");
        if (!in_tag && starts_with(rest, "\\n"))
            return true;
        single |= starts_with(rest, "\\n");
        twice |= starts_with(rest, "\\\\n");
        bare_quote |= starts_with(rest, "\"");
        escaped_quote |= starts_with(rest, "\\\"");
        if (rest.length > 1 && starts_with(rest, "\\"))
            rest = slice_from(rest, 1);
    }
    return !bare_quote && (escaped_quote || (twice && !single));
}

static void quote(slice text, buffer *json)
{
    buffer_append_byte(json, '"');
    for (size_t i = 0; i < text.length; i++) {
        if (text.bytes[i] == '"')
            buffer_append_byte(json, '\\');
        else if (text.bytes[i] == '\\' && i + 1 < text.length)
            buffer_append_byte(json, text.bytes[i++]);
        buffer_append_byte(json, text.bytes[i]);
    }
    buffer_append_byte(json, '"');
}

/* ---- The whole ---- */

/* On each side, when it was copied out of a program or a shell script with them. */
static size_t count_quotes(slice text)
{
    const char *mark = starts_with(text, "'") ? "'" : "\"";
    size_t before = slice_span(text, mark);
    slice rest = slice_from(text, before);
    bool opens = before == 3 || (before == 1 && starts_with(rest, "{"));
    return opens && slice_span_back(rest, mark) >= before ? before : 0;
}

bool template_file_unwrap(const char *text, buffer *source, baton_error *error)
{
    slice whole = {text, strlen(text)};
    slice inner = slice_from(whole, slice_span(whole, BLANKS));
    inner.length -= slice_span_back(inner, BLANKS);
    const char *line_end = memchr(inner.bytes, '\n', inner.length);
    if (starts_with(inner, FENCE) && line_end && slice_span_back(inner, "`") == strlen(FENCE)) {
        size_t length = (size_t)(inner.bytes + inner.length - line_end) - 1 - strlen(FENCE);
        whole = inner = (slice){line_end + 1, length};
    }

    /* A line that was copied out of a JSON file may have its key and its comma. */
    bool has_key = starts_with(inner, "\"" KEY "\"");
    bool names_key = strstr(text, "\"" KEY "\":") && !starts_with(inner, "{%") &&
                     !starts_with(inner, "{{") && !starts_with(inner, "{#") &&
                     !starts_with(inner, "<");
    buffer json = {0};
    buffer_printf(&json, has_key ? "{%.*s}" : "%.*s",
                  (int)(inner.length - slice_span_back(inner, ",")), inner.bytes);
    json_object *file = NULL;
    bool is_json = json_parse(buffer_string(&json), json.length, &file, error);
    if (!is_json && !names_key && count_quotes(inner) > 0) {
        size_t quotes = count_quotes(inner);
        whole = inner = (slice){inner.bytes + quotes, inner.length - 2 * quotes};
    }
    buffer bare = {0};
    buffer_append(&bare, inner.bytes, inner.length);
    const char *wrapper = template_wrapper_name(buffer_string(&bare));
    if (!is_json && !names_key && !wrapper && is_escaped(inner)) {
        buffer_truncate(&json, 0);
        quote(inner, &json);
        is_json = json_parse(buffer_string(&json), json.length, &file, error);
    }
    bool ok = true;
    if (is_json)
        ok = read_json(file, source, error);
    else if (names_key)
        ok = error_invalid(error, NULL, "is not valid JSON: %.900s", error->message);
    else if (!wrapper)
        buffer_append(source, whole.bytes, whole.length);
    else if (!template_wrapper_read_assignment(buffer_string(&bare), source))
        ok = error_invalid(error, NULL,
                           "looks like %s; keep only the template, or if all of it is meant for "
                           "the model, start it with {{ '' }}",
                           wrapper);
    ok = ok && (!(json.failed || bare.failed || source->failed) || error_no_memory(error));
    buffer_free(&bare);
    json_object_put(file);
    buffer_free(&json);
    return ok;
}
