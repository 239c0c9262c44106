#include "chat/model.h"

#include <string.h>

#define TEMPLATE_ADVICE "start the server with --chat-template-file, or send a raw prompt"

static void template_open(chat_template *template, const char *source)
{
    baton_error *problem = &template->problem;
    if (!source) {
        error_fill(problem, BATON_ERROR_INVALID, "messages",
                   "'messages' needs a chat template, and this model has none: " TEMPLATE_ADVICE);
        return;
    }
    template->reads_tools = strstr(source, "tools") != NULL;
    template->compiled = jinja_compile(source, strlen(source), problem);
    if (!template->compiled)
        error_fill(problem, BATON_ERROR_INVALID, "messages",
                   "'messages' needs a chat template, and this model's does not parse "
                   "(%.800s): " TEMPLATE_ADVICE,
                   problem->message);
}

void chat_model_open(chat_model *model, baton_engine *engine)
{
    const baton_info *info = baton_get_info(engine);
    const char *source = info->chat_template;
    *model = (chat_model){
        .engine = engine,
        .info = info,
        .knows_developer_role =
            source && (strstr(source, "'developer'") || strstr(source, "\"developer\"")),
    };
    template_open(&model->plain, source);
    template_open(&model->with_tools, info->tool_template ? info->tool_template : source);
}

void chat_model_close(chat_model *model)
{
    jinja_free(model->plain.compiled);
    jinja_free(model->with_tools.compiled);
}
