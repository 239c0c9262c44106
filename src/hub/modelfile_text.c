/* A Modelfile as it is written. Its parameters and messages become the JSON that Ollama's store
 * would hold for them. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json_reader.h"
#include "base/numeric.h"
#include "base/os/search.h"
#include "chat/formats/marked.h"
#include "hub/modelfile.h"

#define SPACES " \t"
#define FENCE "```"

typedef enum {
    SAYS_FROM,
    SAYS_TEMPLATE,
    SAYS_SYSTEM,
    SAYS_PARAMETER,
    SAYS_MESSAGE,
    SAYS_RENDERER,
    SAYS_ADAPTER,
    SAYS_NOTHING_OF_USE,
    SAYS_NO_INSTRUCTION,
} instruction;

typedef struct {
    const char *at;
    modelfile *file;
    json_object *parameters;
    json_object *messages;
    arena *memory;
    baton_error *error;
} reader;

/* A quote may follow the name at once. */
static const char *skip_name(const char *line)
{
    return line + strcspn(line, BLANKS "\"");
}

/* The one at the start of a line. `TEMPLATE = ` is a program's, and none. */
static instruction instruction_at(const char *line)
{
    static const char *const names[] = {"from",    "template", "system",  "parameter",
                                        "message", "renderer", "adapter", "license",
                                        "parser",  "requires", "draft"};
    const char *rest = skip_name(line);
    size_t length = (size_t)(rest - line);
    if (strspn(rest, SPACES "\"") == 0 || strncmp(rest + strspn(rest, SPACES), "= ", 2) == 0)
        return SAYS_NO_INSTRUCTION;
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (length == strlen(names[i]) && strncasecmp(line, names[i], length) == 0)
            return (instruction)MIN(i, SAYS_NOTHING_OF_USE);
    }
    return SAYS_NO_INSTRUCTION;
}

/* And the lines of a fence around the file. */
static const char *skip_comments(const char *at)
{
    for (at += strspn(at, BLANKS); *at == '#' || strncmp(at, FENCE, strlen(FENCE)) == 0;
         at += strspn(at, BLANKS))
        at += strcspn(at, "\n");
    return at;
}

static size_t count_opening_quotes(const char *value)
{
    return strspn(value, "\"") >= 3 ? 3 : *value == '"';
}

/* Where the value of the instruction on this line starts; "" if it is none. */
static const char *find_value(const char *line)
{
    instruction kind = instruction_at(line);
    const char *at = skip_name(line);
    if (kind == SAYS_PARAMETER || kind == SAYS_MESSAGE)
        at = skip_name(at + strspn(at, SPACES));
    return kind == SAYS_NO_INSTRUCTION ? "" : at + strspn(at, SPACES);
}

/* Whether the line is an instruction with text after as many opening quotes. */
static bool opens_another(const char *line, size_t quotes)
{
    const char *value = find_value(line + strspn(line, SPACES));
    return count_opening_quotes(value) >= quotes &&
           strcspn(value + strspn(value, "\"" SPACES), "\n") > 0;
}

/* Whether it could not be a template's own text. */
static bool is_template_line(const char *line)
{
    if (instruction_at(line) != SAYS_TEMPLATE)
        return false;
    size_t quotes = count_opening_quotes(find_value(line));
    return quotes == 3 || (strncmp(line, "TEMPLATE", strlen("TEMPLATE")) == 0 &&
                           (quotes > 0 || bytes_find(line, strcspn(line, "\n"), "{{", 2)));
}

bool modelfile_is_text(const char *text)
{
    for (const char *at = text; *(at = skip_comments(at)); at += strcspn(at, "\n")) {
        if (is_template_line(at))
            return true;
    }
    const char *line = skip_comments(text);
    if (instruction_at(line) == SAYS_NO_INSTRUCTION)
        return false;
    while (*line && instruction_at(line) > SAYS_TEMPLATE)
        line = skip_comments(line + strcspn(line, "\n"));
    return *line != '\0';
}

static char *keep(reader *self, const char *text, size_t length)
{
    char *copy = arena_copy(self->memory, text, length);
    if (!copy)
        (void)error_no_memory(self->error);
    return copy;
}

static char *read_word(reader *self)
{
    const char *word = self->at + strspn(self->at, SPACES);
    self->at = skip_name(word);
    return keep(self, word, (size_t)(self->at - word));
}

/* Where the value ends, if a comment follows its first closing quotes; otherwise NULL. */
static const char *find_end_before_comment(const char *start, size_t quotes)
{
    const char *close = quotes > 0 ? strstr(start, quotes == 3 ? "\"\"\"" : "\"") : NULL;
    if (!close)
        return NULL;
    close += strspn(close, "\"");
    size_t gap = strspn(close, SPACES);
    return gap > 0 && close[gap] == '#' ? close - quotes : NULL;
}

/* The rest of the line; or after one or three quotes, up to the line that ends with them. */
static char *read_value(reader *self)
{
    const char *start = self->at + strspn(self->at, SPACES);
    size_t quotes = count_opening_quotes(start);
    start += quotes;
    const char *end = find_end_before_comment(start, quotes);
    for (const char *line = start;; line = self->at + 1) {
        slice text = {line, strcspn(line, "\n")};
        self->at = line + text.length;
        text.length -= slice_span_back(text, SPACES);
        if (line != start && opens_another(line, quotes))
            break;
        if (end && end < self->at)
            return keep(self, start, (size_t)(end - start));
        if (slice_span_back(text, "\"") >= quotes)
            return keep(self, start, (size_t)(line - start) + text.length - quotes);
        if (!*self->at)
            break;
    }
    error_fill(self->error, BATON_ERROR_MODEL, NULL, "no line ends with the closing quote");
    return NULL;
}

/* Ollama would take a comment, a list or single quotes for part of the stop. */
static bool is_miswritten_stop(const char *line)
{
    slice text = {line + strspn(line, SPACES), 0};
    text.length = strcspn(text.bytes, "\n");
    text.length -= slice_span_back(text, SPACES);
    return *text.bytes != '"' &&
           (bytes_find(text.bytes, text.length, " # ", 3) || strncmp(text.bytes, "[\"", 2) == 0 ||
            (text.length > 2 && slice_span(text, "'") == 1 && slice_span_back(text, "'") == 1));
}

static bool add_parameter(reader *self, const char *name, const char *value)
{
    json_object *parameters = self->parameters;
    if (strcmp(name, "stop") == 0)
        return (json_member(parameters, name) ||
                json_adopt(parameters, name, json_object_new_array(), self->error)) &&
               json_adopt(json_member(parameters, name), NULL, json_object_new_string(value),
                          self->error);
    char *end;
    double number = strtod(value, &end);
    return json_adopt(parameters, name,
                      *value && !*end ? json_object_new_double(number)
                                      : json_object_new_string(value),
                      self->error);
}

static bool add_message(reader *self, const char *role, const char *content)
{
    json_object *message = json_object_new_object();
    return json_adopt(self->messages, NULL, message, self->error) &&
           json_adopt(message, "role", json_object_new_string(role), self->error) &&
           json_adopt(message, "content", json_object_new_string(content), self->error);
}

static bool read_instruction(reader *self)
{
    modelfile *file = self->file;
    instruction kind = instruction_at(self->at);
    if (kind == SAYS_NO_INSTRUCTION)
        return error_set(self->error, BATON_ERROR_MODEL, "it is no instruction of a Modelfile");
    self->at = skip_name(self->at);
    const char *name = kind == SAYS_PARAMETER || kind == SAYS_MESSAGE ? read_word(self) : "";
    if (name && strcmp(name, "stop") == 0 && is_miswritten_stop(self->at))
        return error_set(self->error, BATON_ERROR_MODEL,
                         "give each stop a line of its own, and put it in double quotes");
    const char *value = name ? read_value(self) : NULL;
    if (!value)
        return false;
    switch (kind) {
    case SAYS_PARAMETER:
        return add_parameter(self, name, value);
    case SAYS_MESSAGE:
        return add_message(self, name, value);
    case SAYS_TEMPLATE:
        file->template = value;
        return true;
    case SAYS_SYSTEM:
        file->preamble.system = *value ? value : file->preamble.system;
        return true;
    case SAYS_ADAPTER:
        if (file->adapter)
            return error_set(self->error, BATON_ERROR_UNSUPPORTED,
                             "it is a second ADAPTER; give the others with --lora");
        file->adapter = value;
        return true;
    case SAYS_RENDERER:
        file->renderer = value;
        return true;
    default:
        return true;
    }
}

static size_t line_number(const char *text, const char *at)
{
    size_t line = 1;
    for (; text < at; text++)
        line += *text == '\n';
    return line;
}

bool modelfile_read_text(modelfile *file, const char *text, arena *memory, baton_error *error)
{
    reader self = {text, file, json_object_new_object(), json_object_new_array(), memory, error};
    bool ok = (self.parameters && self.messages) || error_no_memory(error);
    while (ok && *(self.at = skip_comments(self.at))) {
        const char *start = self.at;
        ok = read_instruction(&self) || error_context(error, "line %zu", line_number(text, start));
    }
    ok = ok && modelfile_read_parameters(file, self.parameters, memory, error) &&
         modelfile_read_messages(file, self.messages, memory, error);
    json_object_put(self.parameters);
    json_object_put(self.messages);
    return ok;
}
