#include "cli/settings/reply_flags.h"

#include <ctype.h>
#include <stdlib.h>

#include "base/file.h"
#include "base/json_reader.h"
#include "base/numeric.h"
#include "base/utf8.h"

bool reply_flags_read_file(const char *flag_name, const char *path, const char **text,
                           arena *memory, baton_error *error)
{
    buffer file = {0};
    bool ok = file_read_text(path, &file, error);
    while (file.length > 0 && file.bytes[file.length - 1] == '\n')
        buffer_truncate(&file, file.length - 1);
    if (ok && (file.length == 0 || utf8_valid_length(file.bytes, file.length) != file.length))
        ok = error_invalid(error, NULL, "%s: is empty, or is not UTF-8 text", path);
    ok = ok && ((*text = arena_copy(memory, file.bytes, file.length)) || error_no_memory(error));
    buffer_free(&file);
    return ok || error_invalid(error, flag_name, "%s", error->message);
}

/* As llama.cpp does: a backslash before anything else stays. */
static size_t unescape(const char *text, char *out)
{
    static const char letters[] = "nrt'\"\\", meanings[] = "\n\r\t'\"\\";
    size_t length = 0;
    while (*text) {
        const char *letter = text[0] == '\\' && text[1] ? strchr(letters, text[1]) : NULL;
        if (letter) {
            out[length++] = meanings[letter - letters];
            text += 2;
        } else if (strncmp(text, "\\x", 2) == 0 && isxdigit((unsigned char)text[2]) &&
                   isxdigit((unsigned char)text[3])) {
            out[length++] = (char)strtoul((char[]){text[2], text[3], '\0'}, NULL, 16);
            text += 4;
        } else {
            out[length++] = *text++;
        }
    }
    return length;
}

char *reply_flags_unescape(cli_settings *settings, const char *text, size_t *length)
{
    char *bytes = arena_printf(&settings->memory, "%s", text);
    if (!bytes)
        return NULL;
    *length = settings->no_escape ? strlen(text) : unescape(text, bytes);
    bytes[*length] = '\0';
    return bytes;
}

static bool settle_stops(cli_settings *settings, baton_error *error)
{
    const text_list *texts = &settings->stops;
    baton_stop *stops = arena_alloc(&settings->memory, texts->count + 1, sizeof *stops);
    if (!stops)
        return error_no_memory(error);
    for (size_t i = 0; i < texts->count; i++) {
        stops[i].bytes = reply_flags_unescape(settings, texts->items[i], &stops[i].length);
        if (!stops[i].bytes)
            return error_no_memory(error);
    }
    settings->http.stops = stops;
    settings->http.stop_count = texts->count;
    return true;
}

static bool check_schema(const char *flag_name, const char *text, baton_error *error)
{
    json_object *schema = NULL;
    if (!json_parse(text, strlen(text), &schema, error))
        return error_invalid(error, flag_name, "is not JSON: %.900s", error->message);
    bool is_object = json_object_is_type(schema, json_type_object);
    json_object_put(schema);
    return is_object || error_invalid(error, flag_name, "must be a JSON object");
}

static bool settle_output(cli_settings *settings, baton_error *error)
{
    chat_default_output *output = &settings->http.chat.output;
    const struct {
        const char *flag;
        const char *value;
        bool is_schema;
        bool is_file;
    } uses[] = {
        {"--grammar", settings->grammar, false, false},
        {"--grammar-file", settings->grammar_file, false, true},
        {"--json-schema", settings->schema, true, false},
        {"--json-schema-file", settings->schema_file, true, true},
    };
    for (size_t i = 0; i < COUNT_OF(uses); i++) {
        const char *name = uses[i].flag + strlen("--");
        if (!uses[i].value)
            continue;
        if (output->text)
            return error_invalid(error, name, "cannot be combined with %s", output->field);
        *output = (chat_default_output){uses[i].value, uses[i].is_schema, uses[i].flag};
        if ((uses[i].is_file && !reply_flags_read_file(name, uses[i].value, &output->text,
                                                       &settings->memory, error)) ||
            (output->is_schema && !check_schema(name, output->text, error)))
            return false;
    }
    return true;
}

/* It is one of the template's inputs, as in llama-server. */
static bool settle_effort(cli_settings *settings, baton_error *error)
{
    chat_options *chat = &settings->http.chat;
    const char *effort = settings->reasoning_effort,
               *given = chat->variables ? chat->variables : "{}";
    if (!effort || strcmp(effort, "default") == 0)
        return true;
    if (strcmp(effort, "none") == 0) {
        chat->thinking = CHAT_THINKING_OFF;
        return true;
    }
    json_object *variables = NULL;
    bool ok = chat_options_check(chat, error) &&
              json_parse(given, strlen(given), &variables, error) &&
              json_adopt(variables, "reasoning_effort", json_object_new_string(effort), error);
    const char *text = ok ? json_object_to_json_string(variables) : NULL;
    ok = ok && ((text && (chat->variables = arena_printf(&settings->memory, "%s", text))) ||
                error_no_memory(error));
    json_object_put(variables);
    return ok;
}

bool reply_flags_settle(cli_settings *settings, baton_error *error)
{
    return settle_stops(settings, error) && settle_output(settings, error) &&
           settle_effort(settings, error);
}
