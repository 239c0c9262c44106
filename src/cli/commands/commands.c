#include "cli/commands/commands.h"

#include <errno.h>
#include <string.h>

#include "cli/commands/client_settings.h"

/* clang-format off */
const command commands[] = {
    {"serve", "[MODEL...]", "Serve models over HTTP: GGUF files, safetensors folders, owner/repo[:quant] or URLs",
     FOR_SERVE, command_serve, .most_words = SIZE_MAX},
    {"run", "[MODEL [PROMPT]]", "Chat in the terminal, or answer one prompt from the arguments or a pipe",
     FOR_RUN, command_run, .most_words = SIZE_MAX},
    {"pull", "[MODEL]", "Download or update owner/repo[:quant] from the Hugging Face Hub, or a GGUF at a URL",
     FOR_PULL, command_pull, .most_words = 1},
    {"list", "", "List the models that were downloaded, here or by Ollama",
     FOR_LIST, command_list, .most_words = 0},
    {"inspect", "[MODEL]", "Show what a model is, and the memory that it needs",
     FOR_INSPECT, command_inspect, .most_words = 1},
    {"rm", "MODEL...", "Remove downloaded models",
     FOR_REMOVE, command_remove, .least_words = 1, .most_words = SIZE_MAX},
    {"connect", "CLIENT [URL]", "Print the settings for a client of a running server: " RECIPE_NAMES,
     FOR_CONNECT, command_connect, 1, 2, RECIPE_NAMES},
    {"plan", "[MODEL]", "Show which layers each stage or host would get, without starting them",
     FOR_PLAN, command_plan, .most_words = 1},
    {"bench", "[MODEL|URL]", "Measure the speed of a model, or of an OpenAI-compatible server",
     FOR_BENCH, command_bench, .most_words = 1},
    {"cache", "[clear]", "Show the KV that is cached on disk, or clear it",
     FOR_OTHERS, command_cache, 0, 1, "clear"},
    {"completions", "bash|zsh|fish", "Print a shell's completions",
     FOR_OTHERS, command_completions, 1, 1, "bash zsh fish"},
    {"manual", "", "Print the man page",
     FOR_OTHERS, command_manual, .most_words = 0},
    {0},
};
/* clang-format on */

bool command_flush(baton_error *error)
{
    return (fflush(stdout) == 0 && !ferror(stdout)) ||
           error_set(error, BATON_ERROR_IO, "cannot write the output: %s", strerror(errno));
}

bool command_print(const buffer *text, baton_error *error)
{
    if (text->failed)
        return error_no_memory(error);
    fputs(buffer_string(text), stdout);
    return command_flush(error);
}
