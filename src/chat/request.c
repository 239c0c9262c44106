#include "chat/request.h"

#include <stdlib.h>
#include <string.h>

#include "base/json_reader.h"

void chat_request_init(chat_request *request, const chat_model *model)
{
    *request = (chat_request){.model = model,
                              .prompt_field = "prompt",
                              .reasoning_place = model->options.reasoning_place};
    baton_params_init(model->engine, &request->params);
}

void chat_request_free(chat_request *request)
{
    free(request->prompts);
    json_object_put(request->tools);
    json_object_put(request->output_source);
    arena_free(&request->memory);
}

static bool add_prompt(chat_request *request, const baton_token *tokens, size_t count,
                       const char *text, size_t length, baton_error *error)
{
    if (count == 0)
        return error_invalid(error, request->prompt_field, "'%s' gives a prompt with no tokens",
                             request->prompt_field);
    baton_token *own_tokens = arena_alloc(&request->memory, count, sizeof *tokens);
    char *own_text = arena_copy(&request->memory, text, length);
    if (!own_tokens || !own_text ||
        !array_reserve(&request->prompts, &request->prompt_capacity, request->prompt_count + 1,
                       sizeof *request->prompts))
        return error_no_memory(error);
    memcpy(own_tokens, tokens, count * sizeof *tokens);
    request->prompts[request->prompt_count++] =
        (chat_prompt){own_tokens, count, own_text, .text_length = length};
    return true;
}

bool chat_request_add_text(chat_request *request, const baton_text *text, baton_error *error)
{
    baton_token *tokens = NULL;
    size_t count = 0;
    baton_text monitored = *text;
    monitored.monitor = request->params.monitor;
    bool ok = chat_model_tokenize(request->model, &monitored, &tokens, &count, error) &&
              add_prompt(request, tokens, count, text->bytes, text->length, error);
    baton_free(tokens);
    return ok;
}

bool chat_request_add_tokens(chat_request *request, const baton_token *tokens, size_t count,
                             baton_error *error)
{
    char *text = NULL;
    size_t length = 0;
    baton_engine *engine = request->model->engine;
    bool ok = baton_detokenize(engine, tokens, count, &text, &length, error) == BATON_OK &&
              add_prompt(request, tokens, count, text, length, error);
    baton_free(text);
    return ok;
}

bool chat_request_demand(chat_request *request, const chat_demands *demands, baton_error *error)
{
    buffer text = {0};
    constraint_write(&request->reading, demands, &text);
    char *kept =
        text.failed ? NULL : arena_copy(&request->memory, buffer_string(&text), text.length);
    if (kept && text.length > 0)
        request->params.grammar = (baton_grammar){BATON_GRAMMAR_GBNF, kept, text.length};
    buffer_free(&text);
    return kept || error_no_memory(error);
}

/* Each request has its own JSON, since json-c changes a value to print it. */
bool chat_request_settle_output(chat_request *request, chat_output *output, baton_error *error)
{
    const chat_default_output *given = &request->model->options.output;
    if (output->kind != CHAT_OUTPUT_TEXT || !given->text)
        return true;
    if (!request->output_source && !given->is_schema)
        request->output_source = json_object_new_string(given->text);
    else if (!request->output_source &&
             !json_parse(given->text, strlen(given->text), &request->output_source, error))
        return false;
    *output = (chat_output){given->is_schema ? CHAT_OUTPUT_JSON_SCHEMA : CHAT_OUTPUT_GBNF,
                            request->output_source, given->field};
    return request->output_source || error_no_memory(error);
}

bool chat_request_constrain(chat_request *request, const chat_output *output, baton_error *error)
{
    chat_output settled = *output;
    return chat_request_settle_output(request, &settled, error) &&
           chat_request_demand(request, &(chat_demands){.output = &settled}, error);
}

size_t chat_request_choices(const chat_request *request)
{
    return request->prompt_count * request->params.choices;
}

bool chat_request_is_parsed(const chat_request *request)
{
    return request->reading.reasoning || request->reading.calls;
}

baton_params chat_request_params(const chat_request *request)
{
    baton_params params = request->params;
    params.prompt = request->prompts[0].tokens;
    params.prompt_count = request->prompts[0].count;
    params.images = request->prompts[0].images;
    params.image_count = request->prompts[0].image_count;
    if (chat_request_is_parsed(request))
        params.stop_count = 0;
    return params;
}
