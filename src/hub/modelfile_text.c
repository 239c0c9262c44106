/* A Modelfile as it is written. Its parameters and messages become the JSON that Ollama's store
 * would hold for them. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/json_reader.h"
#include "base/numeric.h"
#include "chat/marked.h"
#include "hub/modelfile.h"

#define SPACES " \t"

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

/* The one at the start of a line. */
static instruction instruction_at(const char *line)
{
    static const char *const names[] = {"from",    "template", "system",  "parameter",
                                        "message", "renderer", "adapter", "license",
                                        "parser",  "requires", "draft"};
    size_t length = strcspn(line, BLANKS);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (length == strlen(names[i]) && strncasecmp(line, names[i], length) == 0 &&
            strspn(line + length, SPACES) > 0)
            return (instruction)MIN(i, SAYS_NOTHING_OF_USE);
    }
    return SAYS_NO_INSTRUCTION;
}

static const char *skip_comments(const char *at)
{
    for (at += strspn(at, BLANKS); *at == '#'; at += strspn(at, BLANKS))
        at += strcspn(at, "\n");
    return at;
}

bool modelfile_is_text(const char *text)
{
    if (strstr(text, "\nTEMPLATE \""))
        return true;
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
    self->at = word + strcspn(word, BLANKS);
    return keep(self, word, (size_t)(self->at - word));
}

/* The rest of the line; or after one or three quotes, up to the line that ends with them. */
static char *read_value(reader *self)
{
    const char *start = self->at + strspn(self->at, SPACES);
    size_t quotes = strspn(start, "\"") >= 3 ? 3 : *start == '"';
    start += quotes;
    for (const char *line = start;; line = self->at + 1) {
        slice text = {line, strcspn(line, "\n")};
        self->at = line + text.length;
        text.length -= slice_span_back(text, SPACES);
        if (slice_span_back(text, "\"") >= quotes)
            return keep(self, start, (size_t)(line - start) + text.length - quotes);
        if (!*self->at) {
            error_fill(self->error, BATON_ERROR_MODEL, NULL, "no line ends with the closing quote");
            return NULL;
        }
    }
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
    if (kind == SAYS_ADAPTER)
        return error_set(self->error, BATON_ERROR_UNSUPPORTED, MODELFILE_ADAPTER_REFUSAL);
    self->at += strcspn(self->at, BLANKS);
    const char *name = kind == SAYS_PARAMETER || kind == SAYS_MESSAGE ? read_word(self) : "";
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
