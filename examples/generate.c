/* Continues a prompt, printing the text as it comes:
 *
 *     generate MODEL "The capital of France is"
 */
#include <stdio.h>
#include <string.h>

#include <baton.h>

static baton_status reply_print(baton_request *request, baton_error *error)
{
    for (const baton_event *event; (event = baton_next_event(request, -1));) {
        if (event->kind == BATON_EVENT_FAILED) {
            *error = *event->error;
            return error->status;
        }
        fwrite(event->text, 1, event->text_length, stdout);
        fflush(stdout);
    }
    putchar('\n');
    return BATON_OK;
}

static baton_status generate(baton_engine *engine, const char *prompt, baton_error *error)
{
    baton_params params;
    baton_params_init(engine, &params);
    baton_text text = {.bytes = prompt, .length = strlen(prompt), .add_special = true};
    baton_token *tokens;
    if (baton_tokenize(engine, &text, &tokens, &params.prompt_count, error) != BATON_OK)
        return error->status;
    params.prompt = tokens;
    params.max_tokens = 64;

    baton_request *request;
    baton_status status = baton_submit(engine, &params, &request, error);
    baton_free(tokens);
    if (status != BATON_OK)
        return status;
    status = reply_print(request, error);
    baton_release(request);
    return status;
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fprintf(stderr, "usage: %s MODEL PROMPT\n", argv[0]);
        return 2;
    }
    baton_options options;
    baton_options_init(&options);
    options.model_path = argv[1];

    baton_engine *engine;
    baton_error error;
    baton_status status = baton_open(&options, &engine, &error);
    if (status == BATON_OK) {
        status = generate(engine, argv[2], &error);
        baton_close(engine);
    }
    if (status != BATON_OK)
        fprintf(stderr, "%s\n", error.message);
    return status != BATON_OK;
}
