#include "server/api/common/settings/output.h"

#include "base/numeric.h"
#include "server/api/common/settings/settings.h"

bool output_is_blank(field given)
{
    if (field_is(given, json_type_object))
        return json_object_object_length(given.value) == 0;
    return !given.value || field_equals(given, "") ||
           (field_is(given, json_type_array) && field_length(given) == 0);
}

static bool check_choices(field list)
{
    if (!field_require(list, json_type_array))
        return false;
    for (size_t i = 0; i < field_length(list); i++) {
        if (!field_require(field_item(&list, i), json_type_string))
            return false;
    }
    return true;
}

/* `name` is the field's, for errors that come after it is gone. */
static bool choose(field source, chat_output_kind kind, const char *name, chat_output *output)
{
    if (output_is_blank(source) && !field_is(source, json_type_object))
        return true;
    bool narrows = output->kind == CHAT_OUTPUT_JSON_OBJECT && kind == CHAT_OUTPUT_JSON_SCHEMA;
    if (output->kind != CHAT_OUTPUT_TEXT && !narrows)
        return field_refuse(source, "cannot be combined with '%s'", output->field);
    *output = (chat_output){kind, source.value, name};
    if (kind == CHAT_OUTPUT_CHOICE)
        return check_choices(source);
    if (kind == CHAT_OUTPUT_JSON_SCHEMA)
        return field_is(source, json_type_boolean) || field_require(source, json_type_object);
    return kind == CHAT_OUTPUT_JSON_OBJECT || field_require(source, json_type_string);
}

/* Text Generation Inference's clients put an expression, a schema or its wrapper there. */
static bool read_value(field type, field value, chat_output *output)
{
    field wrapped = field_member(&value, "schema");
    if (field_equals(type, "regex"))
        return choose(value, CHAT_OUTPUT_REGEX, "response_format.value", output);
    return wrapped.value
               ? choose(wrapped, CHAT_OUTPUT_JSON_SCHEMA, "response_format.value.schema", output)
               : choose(value, CHAT_OUTPUT_JSON_SCHEMA, "response_format.value", output);
}

static bool read_response_format(field format, chat_output *output)
{
    field type = field_member(&format, "type");
    field wrapper = field_member(&format, "json_schema");
    field wrapped = field_member(&wrapper, "schema");
    field schema = field_member(&format, "schema");
    if (output_is_blank(format) || field_equals(type, "text") || field_equals(type, ""))
        return true;
    if (!field_require(format, json_type_object) || !field_allow(wrapper, json_type_object))
        return false;
    field value = settings_member(&format, "value");
    if (!field_equals(type, "json_object") && !field_equals(type, "json_schema") &&
        !field_equals(type, "json") && !(field_equals(type, "regex") && value.value))
        return field_refuse(type, "must be \"text\", \"json_object\" or \"json_schema\"");
    if (value.value && !wrapped.value && !schema.value)
        return read_value(type, value, output);
    if (!wrapped.value && !schema.value && json_member(wrapper.value, "properties"))
        return choose(wrapper, CHAT_OUTPUT_JSON_SCHEMA, "response_format.json_schema", output);
    if (wrapped.value || (field_equals(type, "json_schema") && !schema.value))
        return (wrapped.value || field_require(wrapped, json_type_object)) &&
               choose(wrapped, CHAT_OUTPUT_JSON_SCHEMA, "response_format.json_schema.schema",
                      output);
    return schema.value ? choose(schema, CHAT_OUTPUT_JSON_SCHEMA, "response_format.schema", output)
                        : choose(format, CHAT_OUTPUT_JSON_OBJECT, "response_format", output);
}

static bool read_structured(field object, chat_output *output)
{
    static const struct {
        const char *key, *name;
        chat_output_kind kind;
    } rows[] = {
        {"json", "structured_outputs.json", CHAT_OUTPUT_JSON_SCHEMA},
        {"regex", "structured_outputs.regex", CHAT_OUTPUT_REGEX},
        {"grammar", "structured_outputs.grammar", CHAT_OUTPUT_GBNF},
        {"choice", "structured_outputs.choice", CHAT_OUTPUT_CHOICE},
    };
    static const unsupported_field unsupported[] = {
        {"disable_any_whitespace", "false", ""},
        {"disable_additional_properties", "false", ""},
        {"whitespace_pattern", NULL, ""},
        {"structural_tag", NULL, ""},
    };
    field any_object = field_member(&object, "json_object");
    bool has_one = false;
    if (!settings_refuse(&object, unsupported, COUNT_OF(unsupported)) ||
        !field_bool(any_object, &has_one) ||
        (has_one &&
         !choose(any_object, CHAT_OUTPUT_JSON_OBJECT, "structured_outputs.json_object", output)))
        return false;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        field source = field_member(&object, rows[i].key);
        has_one |= source.value != NULL;
        if (!choose(source, rows[i].kind, rows[i].name, output))
            return false;
    }
    return has_one || output_is_blank(object) ||
           field_refuse(object, "must hold 'json', 'json_object', 'regex', 'grammar' or 'choice'");
}

bool output_read_format(field format, chat_output *output)
{
    if (field_is(format, json_type_object))
        *output = (chat_output){CHAT_OUTPUT_JSON_SCHEMA, format.value, "format"};
    else if (field_equals(format, "json"))
        *output = (chat_output){CHAT_OUTPUT_JSON_OBJECT, NULL, "format"};
    else
        return false;
    return true;
}

/* Ollama's, Responses' and Anthropic's, which a client may send to any route beside that route's
 * own. So they count only if nothing else has asked for a shape. */
static void read_other_protocols(const field *body, chat_output *output)
{
    static const struct {
        const char *key, *inner, *name;
    } rows[] = {
        {"text", "format", "text.format.schema"},
        {"output_config", "format", "output_config.format.schema"},
        {"output_format", NULL, "output_format.schema"},
    };
    field own = field_member(body, "format");
    if (output->kind == CHAT_OUTPUT_TEXT && !output_is_blank(own))
        output_read_format(own, output);
    for (size_t i = 0; output->kind == CHAT_OUTPUT_TEXT && i < COUNT_OF(rows); i++) {
        field holder = field_member(body, rows[i].key);
        field format = rows[i].inner ? field_member(&holder, rows[i].inner) : holder;
        field type = field_member(&format, "type");
        field schema = field_member(&format, "schema");
        if (field_equals(type, "json_schema") && field_is(schema, json_type_object))
            *output = (chat_output){CHAT_OUTPUT_JSON_SCHEMA, schema.value, rows[i].name};
        else if (field_equals(type, "json_object"))
            *output = (chat_output){CHAT_OUTPUT_JSON_OBJECT, NULL, rows[i].key};
    }
}

bool output_read(const field *body, chat_output *output)
{
    static const struct {
        const char *key;
        chat_output_kind kind;
    } rows[] = {
        {"json_schema", CHAT_OUTPUT_JSON_SCHEMA},
        {"guided_json", CHAT_OUTPUT_JSON_SCHEMA},
        {"grammar", CHAT_OUTPUT_GBNF},
        {"guided_grammar", CHAT_OUTPUT_GBNF},
        {"ebnf", CHAT_OUTPUT_GBNF},
        {"regex", CHAT_OUTPUT_REGEX},
        {"regex_pattern", CHAT_OUTPUT_REGEX},
        {"guided_regex", CHAT_OUTPUT_REGEX},
        {"guided_choice", CHAT_OUTPUT_CHOICE},
    };
    if (!read_response_format(field_member(body, "response_format"), output))
        return false;
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        field source = field_member(body, rows[i].key);
        bool is_empty_schema = rows[i].kind == CHAT_OUTPUT_JSON_SCHEMA && output_is_blank(source);
        if (!is_empty_schema && !choose(source, rows[i].kind, rows[i].key, output))
            return false;
    }
    if (!read_structured(field_member(body, "structured_outputs"), output))
        return false;
    read_other_protocols(body, output);
    /* To llama-server an empty schema is any object, but it gives way even to an empty grammar. */
    field schema = field_member(body, "json_schema");
    bool has_grammar =
        json_member(body->value, "grammar") || json_member(body->value, "grammar_string");
    if (field_is(schema, json_type_object) && output->kind == CHAT_OUTPUT_TEXT && !has_grammar)
        *output = (chat_output){CHAT_OUTPUT_JSON_OBJECT, NULL, "json_schema"};
    return true;
}
