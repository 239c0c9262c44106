/* baton run: chats in the terminal, or answers one prompt from its arguments and standard input. */
#include <pthread.h>
#include <signal.h>
#include <unistd.h>

#include "base/utf8.h"
#include "cli/commands/commands.h"
#include "cli/commands/terminal.h"
#include "cli/settings/model_args.h"
#include "cli/settings/reply_flags.h"

enum {
    LARGEST_INPUT_MIB = 64
};

static bool read_input(buffer *input, baton_error *error)
{
    char block[1 << 16];
    for (size_t length; (length = fread(block, 1, sizeof block, stdin)) > 0;) {
        buffer_append(input, block, length);
        if (input->length > (size_t)LARGEST_INPUT_MIB << 20)
            return error_invalid(error, NULL, "standard input is over %d MiB", LARGEST_INPUT_MIB);
    }
    if (utf8_looks_wide(input->bytes, input->length))
        return error_invalid(error, NULL, "standard input is UTF-16 or UTF-32; send it as UTF-8");
    while (input->length > 0 && strchr("\r\n", input->bytes[input->length - 1]))
        buffer_truncate(input, input->length - 1);
    return !input->failed || error_no_memory(error);
}

static void add_paragraph(buffer *prompt, const char *text)
{
    if (text)
        buffer_printf(prompt, "%s%s", prompt->length ? "\n\n" : "", text);
}

/* What is piped in, then the file, and then --prompt and the words after MODEL. */
static bool read_prompt(const cli_settings *settings, buffer *prompt, arena *memory,
                        baton_error *error)
{
    buffer input = {0};
    const char *path = settings->prompt_file, *saved = NULL;
    bool ok = (!path || reply_flags_read_file("file", path, &saved, memory, error)) &&
              (isatty(STDIN_FILENO) || read_input(&input, error));
    size_t start = utf8_bom_length(buffer_string(&input), input.length);
    buffer_append(prompt, buffer_string(&input) + start, input.length - start);
    buffer_free(&input);
    add_paragraph(prompt, saved);
    add_paragraph(prompt, settings->prompt);
    add_paragraph(prompt, settings->word_count > 1 ? settings->words[1] : NULL);
    for (size_t i = 2; i < settings->word_count; i++)
        buffer_printf(prompt, " %s", settings->words[i]);
    return ok && (prompt->length > 0 || error_invalid(error, NULL, "the prompt is empty"));
}

/* The engine's threads start with SIGINT blocked, so that it always reaches this one. */
static bool load(const cli_settings *settings, loaded_model *loaded, arena *memory,
                 baton_error *error)
{
    listed_model item;
    if (!model_args_first(settings, &item, memory, error))
        return false;
    /* No request names a model here, so every adapter applies. */
    listed_adapter adapters[BATON_MAX_ADAPTERS];
    for (size_t id = 0; id < item.adapters.count; id++) {
        adapters[id] = item.adapters.items[id];
        adapters[id].name = NULL;
    }
    item.adapters.items = adapters;
    if (!settings->verbose)
        log_set_level(LOG_WARNING);
    sigset_t interrupt, before;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    pthread_sigmask(SIG_BLOCK, &interrupt, &before);
    bool ok = loaded_model_open(loaded, &item, &settings->http, error);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return ok;
}

static bool run_model(const cli_settings *settings, const loaded_model *loaded,
                      const buffer *prompt, baton_error *error)
{
    if (loaded->model.info->purpose != BATON_PURPOSE_GENERATE)
        return error_invalid(error, NULL, "%s does not generate text; 'baton serve' can serve it",
                             loaded->model_name);
    if (!loaded->model.plain.compiled)
        return error_set(error, BATON_ERROR_MODEL, "%s", loaded->model.plain.problem.message);
    local_chat conversation = {.loaded = loaded,
                               .max_tokens = settings->max_tokens ? (int64_t)settings->max_tokens
                                                                  : loaded->max_tokens,
                               .interrupt = -1};
    if (settings->system_message)
        buffer_append_string(&conversation.system, settings->system_message);
    /* As with any filter, a reader that has had enough ends it quietly. */
    signal(SIGPIPE, prompt ? SIG_DFL : SIG_IGN);
    bool ok =
        (!settings->image_path || local_chat_attach(&conversation, settings->image_path, error)) &&
        (prompt ? local_chat_say(&conversation, prompt, error)
                : terminal_converse(&conversation, error));
    local_chat_free(&conversation);
    return ok;
}

bool command_run(const cli_settings *settings, baton_error *error)
{
    bool once = settings->word_count > 1 || settings->prompt || settings->prompt_file ||
                !isatty(STDIN_FILENO);
    buffer prompt = {0};
    arena memory = {0};
    loaded_model loaded;
    bool ok = (!once || read_prompt(settings, &prompt, &memory, error)) &&
              load(settings, &loaded, &memory, error);
    if (ok) {
        ok = run_model(settings, &loaded, once ? &prompt : NULL, error);
        loaded_model_close(&loaded);
    }
    buffer_free(&prompt);
    arena_free(&memory);
    return ok;
}
