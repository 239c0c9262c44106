#include "cli/operands.h"

#include "base/file.h"
#include "base/numeric.h"
#include "cli/settings/environment.h"
#include "cli/settings/flag.h"
#include "hub/ollama.h"

/* `word` is MODEL or NAME=MODEL. */
static bool is_local_model(const char *word)
{
    const char *sign = strchr(word, '=');
    return file_exists(word) || strstr(word, ".gguf") || ollama_has(word) ||
           (sign && sign[1] && is_local_model(sign + 1));
}

static void word_drop(cli_settings *settings, const char *word)
{
    size_t kept = 0;
    for (size_t i = 0; i < settings->word_count; i++) {
        if (settings->words[i] != word)
            settings->words[kept++] = settings->words[i];
    }
    settings->word_count = kept;
}

/* A key that is taken for a model would be logged or sent to the Hub, and a model's name that is
 * taken for a key could be guessed. So what could be either is refused, and is not repeated. */
static bool settle_keys(const spaced_list *list, cli_settings *settings, baton_error *error)
{
    bool has_model = settings->word_count > list->count || settings->models_folder ||
                     environment_get(COMPAT_PREFIX "MODEL", &settings->memory) ||
                     environment_get(COMPAT_PREFIX "HF_REPO", &settings->memory);
    for (char **word = list->words; word < list->words + list->count; word++) {
        bool may_be_fetched = strpbrk(*word, "/:");
        if (is_local_model(*word) || (may_be_fetched && !has_model))
            return true;
        if (may_be_fetched || !has_model)
            return error_invalid(error, "api-key",
                                 "a word after its value could be a key or a model; put commas "
                                 "between keys, and models before the flag");
        settings->http.api_keys =
            arena_printf(&settings->memory, "%s,%s", settings->http.api_keys, *word);
        if (!settings->http.api_keys || !flag_conceal(*word, &settings->memory))
            return error_no_memory(error);
        word_drop(settings, *word);
        settings->spaced_keys++;
    }
    return true;
}

bool operands_settle_lists(const spaced_list *lists, size_t count, cli_settings *settings,
                           baton_error *error)
{
    for (const spaced_list *list = lists; list < lists + count; list++) {
        if (list->is_keys && !settle_keys(list, settings, error))
            return false;
    }
    for (const spaced_list *list = lists; list < lists + count; list++) {
        if (!list->is_keys && list->count > 0 && settings->word_count > list->count)
            return error_invalid(error, NULL,
                                 "--served-model-name: a word after its value could be a name or a "
                                 "model; put commas between names, and models before the flag");
    }
    return true;
}

/* These are for the first model that is named, and a folder's models are all further ones. */
static bool check_first_model(const cli_settings *settings, baton_error *error)
{
    const baton_options *engine = &settings->engine;
    const struct {
        const char *flag;
        bool given;
    } uses[] = {
        {"alias", settings->alias},
        {"tags", settings->tags},
        {"chat-template-file", settings->chat_template_file || engine->chat_template},
        {"pooling", engine->pooling != BATON_POOLING_AUTO},
        {"mmproj", engine->projector_path},
        {"lora", engine->adapter_count > 0},
        {"hosts", engine->hosts},
        {"hostfile", engine->hostfile},
    };
    for (size_t i = 0; settings->models_folder && settings->word_count == 0 && i < COUNT_OF(uses);
         i++) {
        if (uses[i].given)
            return error_invalid(error, uses[i].flag,
                                 "is for a model that is named, and not for those of --models-dir");
    }
    return true;
}

bool operands_check(const command *chosen, const cli_settings *settings, baton_error *error)
{
    if (!check_first_model(settings, error))
        return false;
    if (settings->word_count > chosen->most_words)
        return error_invalid(error, NULL, "'%s' is one word too many; it takes %s",
                             settings->words[chosen->most_words],
                             chosen->most_words ? chosen->words : "none");
    if (settings->word_count < chosen->least_words)
        return error_invalid(error, NULL, "it needs %s%s", chosen->first_words ? "one of: " : "",
                             chosen->first_words ? chosen->first_words : chosen->words);
    if (settings->word_count == 0 || !chosen->first_words ||
        (flag_list_find(chosen->first_words, settings->words[0], " ") &&
         !strchr(settings->words[0], ' ')))
        return true;
    return error_invalid(error, NULL, "'%s' is not one of: %s", settings->words[0],
                         chosen->first_words);
}
