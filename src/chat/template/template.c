#include "chat/template/template.h"

#include <string.h>

#include "base/json_reader.h"
#include "chat/formats/marked.h"
#include "chat/template/go/gotemplate.h"
#include "chat/template/named_templates.h"
#include "chat/template/probe.h"

#define TEMPLATE_ADVICE "give one with --chat-template-file, or send a raw prompt"

static bool find_reasoning(chat_template *template, const char *source, const baton_engine *engine,
                           arena *memory)
{
    const reasoning_format *row = reasoning_formats;
    while (row->clue && !strstr(source, row->clue))
        row++;
    template->reasoning = *row;
    template->reasoning_end = row->clue ? marked_token(engine, row->close) : -1;
    if (!marked_reasoning_format(engine, memory, &template->reasoning))
        return false;
    /* Where a token closes reasoning, the same characters written out are only a quotation. */
    if (template->reasoning_end >= 0)
        template->reasoning.close =
            arena_printf(memory, "%c%s%c", MARK_OPEN, row->close, MARK_CLOSE);
    return !row->clue || template->reasoning.close;
}

/* Whether it reads the variable, and never tests it with `is` or gives it a `default`. */
static bool lacks_default(const char *source, const char *variable)
{
    const char *at = strstr(source, variable);
    bool reads = at != NULL;
    for (; at; at = strstr(at, variable)) {
        at += strlen(variable);
        at += strspn(at, BLANKS);
        if (*at == '|' || strncmp(at, "is ", strlen("is ")) == 0)
            return false;
    }
    return reads;
}

bool chat_check_purpose(const baton_info *info, baton_error *error)
{
    if (info->purpose != BATON_PURPOSE_GENERATE)
        error_fill(error, BATON_ERROR_UNSUPPORTED, "model",
                   "The model %s %s, and cannot generate text.", info->name,
                   info->purpose == BATON_PURPOSE_EMBED    ? "makes embeddings"
                   : info->purpose == BATON_PURPOSE_RERANK ? "reranks documents"
                                                           : "transcribes speech");
    return info->purpose == BATON_PURPOSE_GENERATE;
}

/* Sets `compiled` and `is_go`, and leaves the Jinja in `jinja`. */
static bool compile(chat_template *template, const char *source, buffer *jinja, baton_error *error)
{
    const char *named = named_template_find(source);
    template->leaves_bos = named != NULL;
    buffer_append_string(jinja, named ? named : source);
    template->compiled = jinja_compile(buffer_string(jinja), jinja->length, error);
    /* Some Go parses as Jinja too: `range .Messages` is an attribute there. */
    template->is_go =
        gotemplate_is_one(source) && !(template->compiled && strstr(source, "messages"));
    if (template->is_go) {
        chat_template_close(template);
        buffer_truncate(jinja, 0);
        if (gotemplate_translate(source, jinja, error))
            template->compiled = jinja_compile(jinja->bytes, jinja->length, error);
    }
    if (jinja->failed)
        return error_no_memory(error);
    return template->compiled ||
           error_set(error, BATON_ERROR_MODEL, "does not parse as %s (%.800s)",
                     template->is_go ? "one of Ollama's templates" : "Jinja", error->message);
}

static bool shows_message(const chat_template *template, const char *variables, baton_error *error)
{
    json_object *inputs = NULL;
    if (variables)
        json_parse(variables, strlen(variables), &inputs, NULL);
    if (!json_object_is_type(inputs, json_type_object)) {
        json_object_put(inputs);
        inputs = json_object_new_object();
    }
    bool shows =
        inputs ? probe_shows_message(template->compiled, inputs, error) : error_no_memory(error);
    json_object_put(inputs);
    return shows;
}

bool chat_template_check(const char *source, const char *variables, baton_error *error)
{
    chat_template trial = {0};
    buffer jinja = {0};
    bool ok = compile(&trial, source, &jinja, error) && shows_message(&trial, variables, error);
    if (!ok && error->status == BATON_ERROR_INVALID)
        error_fill(error, BATON_ERROR_INVALID, NULL,
                   "%.100s: it must be Jinja that loops over 'messages', a Go template with "
                   "{{ .Prompt }} or .Messages, or a name such as chatml",
                   error->message);
    chat_template_close(&trial);
    buffer_free(&jinja);
    return ok;
}

static bool study(chat_template *template, const char *jinja, bool tools,
                  const baton_engine *engine, arena *memory)
{
    template->needs_functions = lacks_default(jinja, "functions");
    const tool_format *calls = probe_template(template, jinja, tools);
    template->leaves_bos |= template->is_go || strcmp(baton_get_info(engine)->format, "gguf") == 0;
    template->needs_switch = lacks_default(jinja, "enable_thinking");
    if (calls)
        template->calls = *calls;
    return marked_tool_format(engine, memory, &template->calls) &&
           find_reasoning(template, jinja, engine, memory);
}

void chat_template_open(chat_template *template, const char *source, bool tools,
                        const baton_engine *engine, arena *memory)
{
    baton_error *problem = &template->problem;
    if (!chat_check_purpose(baton_get_info(engine), problem))
        return;
    if (!source) {
        error_fill(problem, BATON_ERROR_INVALID, "messages",
                   "'messages' needs a chat template, and this model has none: " TEMPLATE_ADVICE);
        return;
    }
    buffer jinja = {0};
    /* One that fails on the probe may still suit some requests, and tells the others why not. */
    bool ok = compile(template, source, &jinja, problem) &&
              (shows_message(template, NULL, problem) || problem->status == BATON_ERROR_MODEL);
    if (!ok)
        error_fill(problem, BATON_ERROR_INVALID, "messages",
                   "'messages' needs a chat template, and this model's %.850s: " TEMPLATE_ADVICE,
                   problem->message);
    if (!ok || !(study(template, jinja.bytes, tools, engine, memory) || error_no_memory(problem)))
        chat_template_close(template);
    buffer_free(&jinja);
}

void chat_template_close(chat_template *template)
{
    jinja_free(template->compiled);
    template->compiled = NULL;
}
