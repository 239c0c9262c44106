#include "chat/formats/tool_text.h"

#include <string.h>

#include "base/json_reader.h"
#include "base/json_writer.h"

static void write_string(buffer *out, const char *bytes, size_t length)
{
    buffer_append_byte(out, '"');
    json_escape(out, bytes, length, false);
    buffer_append_byte(out, '"');
}

static void write_members(buffer *out, json_object *object, member_test *left_out)
{
    const char *separator = "";
    struct json_object_iter at;
    json_object_object_foreachC(object, at)
    {
        if (left_out && left_out(at.key, at.val))
            continue;
        buffer_append_string(out, separator);
        write_string(out, at.key, strlen(at.key));
        buffer_append_string(out, ": ");
        tool_text_json_without(out, at.val, left_out);
        separator = ", ";
    }
}

void tool_text_json(buffer *out, json_object *value)
{
    tool_text_json_without(out, value, NULL);
}

void tool_text_json_without(buffer *out, json_object *value, member_test *left_out)
{
    if (json_object_is_type(value, json_type_string)) {
        write_string(out, json_object_get_string(value), (size_t)json_object_get_string_len(value));
    } else if (json_object_is_type(value, json_type_object)) {
        buffer_append_byte(out, '{');
        write_members(out, value, left_out);
        buffer_append_byte(out, '}');
    } else if (json_object_is_type(value, json_type_array)) {
        buffer_append_byte(out, '[');
        for (size_t i = 0; i < json_object_array_length(value); i++) {
            buffer_append_string(out, i > 0 ? ", " : "");
            tool_text_json_without(out, json_object_array_get_idx(value, i), left_out);
        }
        buffer_append_byte(out, ']');
    } else {
        const char *spelling = json_object_to_json_string(value);
        buffer_append_string(out, spelling ? spelling : "");
        out->failed |= !spelling;
    }
}

/* Gaps and optional parts are left out. */
static void write_pattern(buffer *out, const char *pattern, const char *name, size_t index)
{
    while (pattern && *pattern) {
        size_t length = strcspn(pattern, SLOTS);
        buffer_append_byte(out, MARK_OPEN);
        marked_spell(out, (slice){pattern, length});
        buffer_append_byte(out, MARK_CLOSE);
        pattern += length;
        if (*pattern == SLOT_NAME)
            buffer_append_string(out, name);
        else if (*pattern == SLOT_ID)
            buffer_printf(out, "%zu", index);
        else if (*pattern == SLOT_MAYBE)
            pattern = strchr(pattern, SLOT_MAYBE_END);
        pattern += *pattern != '\0';
    }
}

static void write_head(buffer *out, const tool_format *format, const char *name, size_t index)
{
    bool follows = index > 0 && format->next;
    write_pattern(out, follows ? NULL : format->openings[0].trigger, name, index);
    write_pattern(out, follows ? format->next : format->openings[0].head, name, index);
}

void tool_text_instructions(buffer *out, const tool_format *format, json_object *tools)
{
    if (tools) {
        buffer_append_string(out, "You have these tools:\n");
        for (size_t i = 0; i < json_object_array_length(tools); i++) {
            tool_text_json(out, json_member(json_object_array_get_idx(tools, i), "function"));
            buffer_append_byte(out, '\n');
        }
        buffer_append_byte(out, '\n');
    }
    buffer_append_string(out, "To call a tool, reply in exactly this form:\n");
    write_head(out, format, "the tool's name", 0);
    buffer_append_string(out, "{\"parameter\": \"value\"}");
    write_pattern(out, format->tail, "", 0);
    write_pattern(out, format->close, "", 0);
    buffer_append_string(out, "\nYou will then be sent its result. When you need no tool, or have "
                              "the results, answer in plain text.");
}

static void write_python(buffer *out, json_object *value)
{
    if (!value || json_object_is_type(value, json_type_boolean)) {
        buffer_append_string(out, !value                           ? "None"
                                  : json_object_get_boolean(value) ? "True"
                                                                   : "False");
    } else if (json_object_is_type(value, json_type_array)) {
        buffer_append_byte(out, '[');
        for (size_t i = 0; i < json_object_array_length(value); i++) {
            buffer_append_string(out, i > 0 ? ", " : "");
            write_python(out, json_object_array_get_idx(value, i));
        }
        buffer_append_byte(out, ']');
    } else {
        tool_text_json(out, value); /* The templates write an object as JSON too. */
    }
}

static void write_arguments(buffer *out, const tool_format *format, json_object *arguments)
{
    if (format->syntax == ARGUMENTS_JSON || !json_object_is_type(arguments, json_type_object)) {
        tool_text_json(out, arguments);
        return;
    }
    const char *separator = "";
    struct json_object_iter at;
    json_object_object_foreachC(arguments, at)
    {
        buffer_printf(out, "%s%s=", separator, at.key);
        write_python(out, at.val);
        separator = ", ";
    }
}

void tool_text_calls(buffer *out, const tool_format *format, json_object *calls)
{
    for (size_t i = 0; i < json_object_array_length(calls); i++) {
        json_object *function = json_member(json_object_array_get_idx(calls, i), "function");
        write_head(out, format, json_member_string(function, "name"), i);
        write_arguments(out, format, json_member(function, "arguments"));
        write_pattern(out, format->tail, "", i);
    }
    write_pattern(out, format->close, "", 0);
}

void tool_text_result(buffer *out, slice content)
{
    buffer_append_string(out, "<tool_response>\n");
    buffer_append(out, content.bytes, content.length);
    buffer_append_string(out, "\n</tool_response>");
}
