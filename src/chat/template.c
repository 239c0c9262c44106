#include "chat/template.h"

#include <string.h>

#include "chat/marked.h"
#include "chat/probe.h"

#define SAMPLE_TEXT "Xyzzy"
#define TEMPLATE_ADVICE "start the server with --chat-template-file, or send a raw prompt"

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
                   info->purpose == BATON_PURPOSE_EMBED ? "makes embeddings" : "reranks documents");
    return info->purpose == BATON_PURPOSE_GENERATE;
}

/* Whether the template shows a user's text when the content is given so, as JSON. */
static bool shows_content(const jinja_template *compiled, const char *content)
{
    buffer text = {0};
    buffer_printf(&text, "{\"messages\": [{\"role\": \"user\", \"content\": %s}]}", content);
    json_object *variables = json_tokener_parse(buffer_string(&text));
    jinja_output prompt = {0};
    bool shows = variables && jinja_render(compiled, variables, NULL, &prompt, &(baton_error){0}) &&
                 strstr(buffer_string(&prompt.text), SAMPLE_TEXT);
    jinja_output_free(&prompt);
    json_object_put(variables);
    buffer_free(&text);
    return shows;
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
    template->compiled = jinja_compile(source, strlen(source), problem);
    if (!template->compiled) {
        error_fill(problem, BATON_ERROR_INVALID, "messages",
                   "'messages' needs a chat template, and this model's does not parse "
                   "(%.800s): " TEMPLATE_ADVICE,
                   problem->message);
        return;
    }
    const tool_format *calls = probe_template(template->compiled, source, tools, &template->quirks);
    template->quirks.only_parts =
        !shows_content(template->compiled, "\"" SAMPLE_TEXT "\"") &&
        shows_content(template->compiled, "[{\"type\": \"text\", \"text\": \"" SAMPLE_TEXT "\"}]");
    template->leaves_bos = strcmp(baton_get_info(engine)->format, "gguf") == 0;
    template->needs_switch = lacks_default(source, "enable_thinking");
    if (calls)
        template->calls = *calls;
    if (!marked_tool_format(engine, memory, &template->calls) ||
        !find_reasoning(template, source, engine, memory)) {
        error_no_memory(problem);
        chat_template_close(template);
    }
}

void chat_template_close(chat_template *template)
{
    jinja_free(template->compiled);
    template->compiled = NULL;
}
