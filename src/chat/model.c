#include "chat/model.h"

#include <string.h>

#include "chat/formats/marked.h"

static bool wants_bos(const baton_engine *engine)
{
    baton_token *added = NULL;
    size_t count = 0;
    baton_tokenize(engine, &(baton_text){"", .add_special = true}, &added, &count, NULL);
    bool wants = count > 0 && added[0] == baton_get_info(engine)->bos_token;
    baton_free(added);
    return wants;
}

void chat_model_open(chat_model *model, baton_engine *engine)
{
    const baton_info *info = baton_get_info(engine);
    const char *source = info->chat_template;
    *model = (chat_model){
        .engine = engine,
        .info = info,
        .options = CHAT_DEFAULT_OPTIONS,
        .generic_calls = generic_format,
        .wants_bos = wants_bos(engine),
    };
    chat_template_open(&model->plain, source, false, engine, &model->memory);
    chat_template_open(&model->with_tools, info->tool_template ? info->tool_template : source, true,
                       engine, &model->memory);
    if (!marked_tool_format(engine, &model->memory, &model->generic_calls))
        model->generic_calls = generic_format;
}

void chat_model_close(chat_model *model)
{
    chat_template_close(&model->plain);
    chat_template_close(&model->with_tools);
    arena_free(&model->memory);
}

bool chat_model_tokenize(const chat_model *model, const baton_text *text, baton_token **tokens,
                         size_t *count, baton_error *error)
{
    if (baton_tokenize(model->engine, text, tokens, count, error) != BATON_OK)
        return false;
    baton_token *all = *tokens;
    if (text->add_special && model->wants_bos && text->length > 0 && *count > 1 && all[1] == all[0])
        memmove(all, all + 1, --*count * sizeof *all);
    return true;
}

bool chat_model_thinks(const chat_model *model)
{
    return model->plain.reasoning.clue != NULL;
}

const tool_format *chat_model_calls(const chat_model *model)
{
    const chat_template *template = &model->with_tools;
    /* baton explains a format that the template does not, and can only do so with JSON in it. */
    bool explained = !template->quirks.hides_tools || template->calls.syntax == ARGUMENTS_JSON;
    return template->calls.name && explained && model->options.call_format == CHAT_CALLS_NATIVE
               ? &template->calls
               : &model->generic_calls;
}
