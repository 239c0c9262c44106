#include "chat/reply/constraint.h"

#include <inttypes.h>
#include <string.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "chat/formats/tool_text.h"

#define MAX_MARKERS (MAX_OPENINGS + 2)

/* Characters alone, whatever they spell. */
static void write_literal(buffer *out, slice text)
{
    buffer_append_byte(out, '"');
    for (size_t i = 0; i < text.length; i++) {
        char byte = text.bytes[i];
        if ((uint8_t)byte < ' ' || byte == '"' || byte == '\\')
            buffer_printf(out, "\\x%02x", byte);
        else
            buffer_append_byte(out, byte);
    }
    buffer_append_byte(out, '"');
}

/* A JSON string, in which the grammar finds the control tokens again. */
static void write_spelling(buffer *out, const char *key, slice marked)
{
    buffer spelt = {0};
    marked_spell(&spelt, marked);
    json_write_bytes(out, key, buffer_string(&spelt), spelt.length);
    out->failed |= spelt.failed;
    buffer_free(&spelt);
}

static void write_option(buffer *out, const char *key, const char *marked)
{
    if (marked)
        write_spelling(out, key, slice_of_string(marked));
}

/* One of the grammar's functions, on those of the markers that are not NULL. */
static void write_function(buffer *out, const char *name, const char *const *markers, size_t count)
{
    buffer_printf(out, " @%s( ", name);
    for (size_t i = 0; i < count; i++)
        write_option(out, NULL, markers[i]);
    buffer_append_byte(out, ')');
}

/* Returns what follows the name's slot, or NULL when there is none. */
static const char *write_pattern(buffer *out, const char *pattern)
{
    static const char *const slots[] = {[SLOT_GAP] = " gap",
                                        [SLOT_ID] = " [a-zA-Z0-9]{1,9}",
                                        [SLOT_MAYBE] = " (",
                                        [SLOT_MAYBE_END] = " )?"};
    while (pattern && *pattern) {
        size_t length = strcspn(pattern, SLOTS);
        if (length > 0) {
            buffer_append_string(out, " @text( ");
            write_spelling(out, NULL, (slice){pattern, length});
            buffer_append_byte(out, ')');
            pattern += length;
        } else if (*pattern == SLOT_NAME) {
            return pattern + 1;
        } else {
            buffer_append_string(out, slots[(size_t)*pattern++]);
        }
    }
    return NULL;
}

/* ---- Calls ---- */

static void write_syntax(buffer *out, const tool_format *format)
{
    bool quoted = format->syntax == ARGUMENTS_QUOTED;
    if (!format->free_spacing) {
        json_write_string(out, "comma", quoted ? "," : ", ");
        json_write_string(out, "colon", quoted ? ":" : ": ");
    }
    if (format->sorts_keys)
        json_write_bool(out, "sort_keys", true);
    if (quoted) {
        write_option(out, "quote", format->quote);
        json_write_bool(out, "bare_keys", true);
    } else if (format->syntax == ARGUMENTS_TAGGED) {
        json_open_object(out, "tags");
        write_option(out, "before_key", format->before_key);
        write_option(out, "after_key", format->after_key);
        write_option(out, "after_string_key", format->after_string_key);
        write_option(out, "after_value", format->after_value);
        json_write_bool(out, "python", format->python_words);
        json_close_object(out);
    } else if (format->syntax == ARGUMENTS_PYTHON) {
        json_open_object(out, "tags");
        json_write_string(out, "after_key", "=");
        json_write_string(out, "between", ", ");
        json_write_bool(out, "literals", true);
        json_close_object(out);
    }
}

static const char *const shape_functions[] = {
    [CHAT_OUTPUT_JSON_OBJECT] = " @json({\"type\": \"object\"}",
    [CHAT_OUTPUT_JSON_SCHEMA] = " @json(",
    [CHAT_OUTPUT_REGEX] = " @regex(",
    [CHAT_OUTPUT_GBNF] = " @gbnf(",
    [CHAT_OUTPUT_LARK] = " @lark(",
};

/* Leaves them open. */
static void write_tool_options(buffer *out, const chat_callable *tool)
{
    buffer_append_string(out, ", {");
    json_write_string(out, "name", tool->place);
    json_write_bool(out, "lenient", !tool->strict);
}

static void write_schema(buffer *out, const tool_format *format, const chat_callable *tool)
{
    buffer_append_string(out, " @json(");
    if (tool->no_arguments)
        buffer_append_string(out, "{\"additionalProperties\": false}");
    else if (tool->parameters)
        tool_text_json(out, tool->parameters);
    else
        buffer_append_string(out, "{}");
    write_tool_options(out, tool);
    json_write_bool(out, "object", true);
    json_write_bool(out, "any_order", !tool->keeps_order);
    write_syntax(out, format);
    buffer_append_string(out, "})");
}

/* The one argument, `input`, with a string that has the tool's shape once it is read back. */
static void write_shaped_text(buffer *out, const tool_format *format, const chat_callable *tool)
{
    const char *space = format->free_spacing ? GAP : "";
    const char *after_key = format->after_string_key ? format->after_string_key : format->after_key;
    const struct {
        const char *before[5], *closer, *after[3];
    } frames[] =
        {
            [ARGUMENTS_JSON] = {{"{", space, "\"input\":", *space ? space : " ", "\""},
                                NULL,
                                {"\"", space, "}"}},
            [ARGUMENTS_QUOTED] = {{"{input:", format->quote}, format->quote, {"}"}},
            [ARGUMENTS_TAGGED] = {{format->before_key, "input", after_key},
                                  format->after_value,
                                  {0}},
            [ARGUMENTS_PYTHON] = {{"input=\""}, NULL, {"\""}},
        },
      *frame = &frames[format->syntax];
    for (size_t i = 0; i < COUNT_OF(frame->before); i++)
        write_pattern(out, frame->before[i]);
    buffer_append_string(out, shape_functions[tool->text_shape.kind]);
    tool_text_json(out, tool->text_shape.source);
    write_tool_options(out, tool);
    write_option(out, "closer", frame->closer);
    json_write_bool(out, "escaped", !frame->closer);
    buffer_append_string(out, "})");
    write_pattern(out, frame->closer);
    for (size_t i = 0; i < COUNT_OF(frame->after); i++)
        write_pattern(out, frame->after[i]);
}

static void write_arguments_rule(buffer *out, const chat_reading *reading, size_t index)
{
    const chat_callable *tool = &reading->tools[index];
    buffer_printf(out, "arguments-%zu ::=", index);
    if (tool->text_shape.kind == CHAT_OUTPUT_TEXT)
        write_schema(out, reading->calls, tool);
    else
        write_shaped_text(out, reading->calls, tool);
    buffer_append_byte(out, '\n');
}

static void write_call(buffer *out, const chat_reading *reading, const char *head)
{
    const char *after_name = write_pattern(out, head);
    for (size_t i = 0; i < reading->tool_count; i++) {
        buffer_append_string(out, i > 0 ? " | " : " ( ");
        for (const char *rest = after_name; rest; rest = write_pattern(out, rest))
            write_literal(out, slice_of_string(reading->tools[i].name));
        if (reading->tools[i].parameters)
            buffer_printf(out, " arguments-%zu", i);
        else
            buffer_append_string(out, " any-arguments");
    }
    buffer_append_string(out, " )");
    write_pattern(out, reading->calls->tail);
}

static void write_call_rules(buffer *out, const chat_reading *reading, uint32_t max_calls)
{
    const tool_format *format = reading->calls;
    buffer_append_string(out, "calls ::=");
    for (size_t i = 0; i < MAX_OPENINGS && format->openings[i].trigger; i++) {
        buffer_append_string(out, i > 0 ? " |" : " (");
        write_pattern(out, format->openings[i].trigger);
        write_call(out, reading, format->openings[i].head);
    }
    buffer_append_string(out, " )");
    if (format->next && max_calls > 1) {
        buffer_append_string(out, " (");
        write_call(out, reading, format->next);
        if (max_calls < INT32_MAX)
            buffer_printf(out, " ){0,%" PRIu32 "}", max_calls - 1);
        else
            buffer_append_string(out, " )*");
        buffer_append_string(out, format->close || *format->next != SLOT_GAP ? "" : " gap");
        if (format->ends_at_talk)
            buffer_append_string(out,
                                 " ( \"\\n\" @budget(1, talk) )?\ntalk ::= ( [^<] @without() )?");
    }
    write_pattern(out, format->close);
    buffer_append_byte(out, '\n');
    for (size_t i = 0; i < reading->tool_count; i++) {
        if (reading->tools[i].parameters)
            continue;
        buffer_append_string(out, "any-arguments ::=");
        write_schema(out, format, &reading->tools[i]);
        buffer_append_byte(out, '\n');
        break;
    }
    /* The strict go first, since the others can do with what is left of the compiler's limits. */
    for (int strict = 1; strict >= 0; strict--) {
        for (size_t i = 0; i < reading->tool_count; i++) {
            if (reading->tools[i].strict == strict && reading->tools[i].parameters)
                write_arguments_rule(out, reading, i);
        }
    }
}

/* ---- The answer ---- */

static void write_choices(buffer *out, json_object *strings)
{
    for (size_t i = 0; i < json_object_array_length(strings); i++) {
        json_object *string = json_object_array_get_idx(strings, i);
        buffer_append_string(out, i > 0 ? " | " : " ( ");
        write_literal(out, (slice){json_object_get_string(string),
                                   (size_t)json_object_get_string_len(string)});
    }
    buffer_append_string(out, " )");
}

static void write_output(buffer *out, const chat_output *output)
{
    if (output->kind == CHAT_OUTPUT_CHOICE) {
        write_choices(out, output->source);
        return;
    }
    buffer_append_string(out, shape_functions[output->kind]);
    if (output->kind != CHAT_OUTPUT_JSON_OBJECT)
        tool_text_json(out, output->source);
    buffer_append_string(out, ", {");
    json_write_string(out, "name", output->field ? output->field : "response_format");
    buffer_append_string(out, "})");
}

/* The parser would take an answer that starts as a call does for one, though no schema has bound
 * its arguments. JSON may start with a trigger that is JSON, so there only a tool's name tells. */
static void write_output_beside_calls(buffer *out, const chat_reading *reading,
                                      const chat_output *output)
{
    buffer_append_string(out, " @unless([ \\t\\n]*");
    for (size_t i = 0; i < MAX_OPENINGS && reading->calls->openings[i].trigger; i++) {
        const call_opening *opening = &reading->calls->openings[i];
        buffer_append_string(out, i > 0 ? " |" : " (");
        write_pattern(out, opening->trigger);
        if (opening->trigger[0] != '{')
            continue;
        const char *after_name = write_pattern(out, opening->head);
        for (size_t at = 0; at < reading->tool_count; at++) {
            buffer_append_string(out, at > 0 ? " | " : " ( ");
            write_literal(out, (slice){reading->tools[at].name, strlen(reading->tools[at].name)});
        }
        buffer_append_string(out, " )");
        write_pattern(out, after_name);
    }
    buffer_append_string(out, " ),");
    write_output(out, output);
    buffer_append_byte(out, ')');
}

/* Any text that starts with none of the markers, which agree in their first `depth` bytes. Only
 * their ASCII start is looked at: what follows that is a token, which no text holds. */
static void write_other_start(buffer *out, const char *const *markers, size_t count, size_t depth)
{
    buffer_append_string(out, depth > 0 ? " ( [^" : " [ \\t\\n]* ( [^ \\t\\n");
    for (size_t i = 0; i < count; i++)
        buffer_printf(out, "\\x%02x", markers[i][depth] & 0x7F);
    buffer_append_string(out, "] @without()");
    for (size_t i = 0; i < count; i++) {
        const char *same[MAX_MARKERS];
        size_t same_count = 0;
        bool goes_on = markers[i][depth] != MARK_OPEN;
        for (size_t other = 0; other < count; other++) {
            if (markers[other][depth] != markers[i][depth])
                continue;
            same[same_count++] = markers[other];
            goes_on = goes_on && other >= i && markers[other][depth + 1];
        }
        if (goes_on) {
            buffer_printf(out, " | \"\\x%02x\"", markers[i][depth]);
            write_other_start(out, same, same_count, depth + 1);
        }
    }
    buffer_append_string(out, " )?");
}

/* It holds none of the triggers of `calls`, which may be NULL. */
static void write_free_text(buffer *out, const chat_reading *reading, const tool_format *calls)
{
    const reasoning_format *frame = reading->reasoning;
    bool framed = frame && frame->answer_open;
    bool anchored = calls && calls->anchored;
    bool at_start = !framed && reading->start != READING_IN_ANSWER;
    const char *markers[MAX_MARKERS];
    size_t count = 0;
    for (size_t i = 0; calls && (!anchored || at_start) && i < MAX_OPENINGS; i++) {
        if (calls->openings[i].trigger)
            markers[count++] = calls->openings[i].trigger;
    }
    if (frame && at_start && reading->start == READING_FRESH)
        markers[count++] = frame->open;
    if (framed)
        markers[count++] = frame->answer_close;
    if (anchored && at_start)
        write_other_start(out, markers, count, 0);
    else
        write_function(out, "without", markers, count);
}

static void write_answer(buffer *out, const chat_reading *reading, const chat_demands *demands)
{
    const chat_output *output = demands->output;
    const reasoning_format *frame = reading->reasoning;
    bool at_start = reading->start != READING_IN_ANSWER;
    if (frame && at_start)
        write_pattern(out, frame->answer_open);
    if (output->kind != CHAT_OUTPUT_TEXT && reading->calls && !(frame && frame->answer_open)) {
        write_output_beside_calls(out, reading, output);
    } else if (output->kind != CHAT_OUTPUT_TEXT) {
        write_output(out, output);
    } else {
        write_free_text(out, reading, reading->calls ? reading->calls : demands->banned_calls);
        buffer_append_string(out, reading->calls && !reading->calls->anchored ? " calls?" : "");
    }
    if (frame && frame->answer_close) {
        buffer_append_string(out, " (");
        write_pattern(out, frame->answer_close);
        buffer_append_string(out, " )?");
    }
}

/* ---- The whole ---- */

static void write_reasoning(buffer *out, const chat_reading *reading, const chat_demands *demands)
{
    int64_t budget = demands->thinking_budget;
    chat_output_kind shape = demands->output->kind;
    const reasoning_format *frame = reading->reasoning;
    bool optional = reading->start == READING_FRESH;
    if (optional) {
        buffer_append_string(out, " (");
        write_pattern(out, frame->open);
    }
    if (budget < 0)
        buffer_append_string(out, " thought");
    else
        buffer_printf(out, " @budget(%" PRId64 ", thought)", MIN(budget, INT32_MAX));
    write_function(out, "token", &frame->close, 1);
    write_pattern(out, frame->resume);
    /* Where the answer's own line breaks matter, they must be told from these. */
    bool loose = shape == CHAT_OUTPUT_TEXT || shape == CHAT_OUTPUT_JSON_OBJECT ||
                 shape == CHAT_OUTPUT_JSON_SCHEMA;
    if (!frame->answer_open)
        buffer_printf(out, " \"\\n\"{%d,%d}", loose ? 0 : READING_LAYOUT_LINES,
                      READING_LAYOUT_LINES);
    buffer_append_string(out, optional ? " )?" : "");
}

static void write_opening_calls(buffer *out, const chat_reading *reading, bool may_remark)
{
    const reasoning_format *frame = reading->reasoning;
    if (frame && frame->remark_open && may_remark) {
        buffer_append_string(out, " (");
        write_pattern(out, frame->remark_open);
        write_function(out, "without", &frame->answer_close, 1);
        write_pattern(out, frame->answer_close);
        write_pattern(out, frame->resume);
        buffer_append_string(out, " )?");
    }
    /* Some prompts end in a word. */
    buffer_append_string(out, " \" \"? calls");
}

void constraint_write(const chat_reading *reading, const chat_demands *demands, buffer *out)
{
    reading_start start = reading->start;
    bool reasons = reading->reasoning && start != READING_REASONED && start != READING_IN_ANSWER;
    bool shaped = demands->output->kind != CHAT_OUTPUT_TEXT;
    if (!reading->calls && !demands->banned_calls && !shaped &&
        !(reasons && demands->thinking_budget >= 0))
        return;
    buffer_append_string(out, "root ::=");
    if (reasons)
        write_reasoning(out, reading, demands);
    else if (start == READING_REASONED && reading->reasoning && !reading->reasoning->answer_open &&
             !shaped)
        buffer_printf(out, " \"\\n\"{0,%d}", READING_LAYOUT_LINES);
    buffer_append_string(out, " (");
    bool opens_with_calls = reading->calls && start != READING_IN_ANSWER &&
                            (demands->must_call || shaped || reading->calls->anchored);
    if (opens_with_calls)
        write_opening_calls(out, reading, !demands->must_call && !shaped);
    if (!demands->must_call) {
        buffer_append_string(out, opens_with_calls ? " |" : "");
        write_answer(out, reading, demands);
    }
    buffer_append_string(out, " )\ngap ::= [ \\t\\n]{0,2}\n");
    if (reasons) {
        buffer_append_string(out, "thought ::=");
        write_function(out, "without", &reading->reasoning->close, 1);
        buffer_append_byte(out, '\n');
    }
    if (reading->calls)
        write_call_rules(out, reading, demands->max_calls);
}
