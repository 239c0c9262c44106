#include "cli/settings/model_args.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

#include "base/file.h"
#include "cli/settings/model_path.h"
#include "cli/settings/template_choice.h"
#include "hub/quants.h"
#include "hub/settings.h"

/* Those of the flags, and then the Modelfile's, which is part of the model. */
static bool adapters_list(const cli_settings *settings, found_models *found, listed_model *item,
                          arena *memory, baton_error *error)
{
    size_t *count = &item->options.adapter_count;
    listed_adapter *adapters = arena_alloc(memory, *count + 1, sizeof *adapters);
    if (!adapters)
        return error_no_memory(error);
    memcpy(adapters, settings->adapters, *count * sizeof *adapters);
    adapters[*count] = (listed_adapter){.label = "ADAPTER", .scale = 1};
    if (!model_add_own_adapter(item->modelfile.adapter, found, &item->options, error))
        return false;
    item->adapters = (adapter_list){adapters, *count};
    return true;
}

/* `word` is MODEL or NAME=MODEL. */
static bool resolve(const cli_settings *settings, const char *word, bool is_first,
                    listed_model *item, arena *memory, baton_error *error)
{
    item->origin = model_in_word(word);
    if (item->origin != word)
        item->name = arena_copy(memory, word, (size_t)(item->origin - word - 1));
    found_models *found = arena_alloc(memory, 1, sizeof *found);
    if (!found)
        return error_no_memory(error);
    item->options.disk_cache_path = settings->no_disk_cache ? NULL : settings_own_cache(memory);
    if (!model_find(settings, item->origin, HUB_MISSING, found, &item->options, error))
        return false;
    item->name = item->name ? item->name : found->name;
    return template_choice_settle(settings, found->name, is_first, item, memory, error) &&
           adapters_list(settings, found, item, memory, error);
}

bool model_args_first(const cli_settings *settings, listed_model *item, arena *memory,
                      baton_error *error)
{
    *item = (listed_model){.options = settings->engine};
    if (!text_list_split(&item->aliases, settings->alias, memory) ||
        !text_list_split(&item->tags, settings->tags, memory))
        return error_no_memory(error);
    /* The one that llama-server would list. */
    for (size_t i = 0; i < item->aliases.count; i++) {
        if (!item->name || strcmp(item->aliases.items[i], item->name) < 0)
            item->name = item->aliases.items[i];
    }
    /* A fault in the flags is found before a long download. */
    return template_choice_read_flags(settings, &(modelfile){0}, memory, error) &&
           resolve(settings, settings->model, true, item, memory, error);
}

static bool offer_another(const cli_settings *settings, const char *word, bool optional,
                          model_list *models, arena *memory, baton_error *error)
{
    listed_model item = {.options = settings->engine, .optional = optional};
    baton_options *options = &item.options;
    options->draft_model_path = options->spec_plugin = NULL;
    options->hosts = options->hostfile = options->layers = NULL;
    options->projector_path = options->metadata_overrides = NULL;
    options->pooling = BATON_POOLING_AUTO;
    options->stages = options->tensor_parallel = 0;
    options->adapter_count = 0;
    if (options->spec && strcmp(options->spec, "off") != 0)
        options->spec = NULL;
    return resolve(settings, word, false, &item, memory, error) &&
           model_list_add(models, &item, error);
}

/* Its GGUF files and its folders of safetensors; and with `descend`, its folders' GGUF files. */
static bool offer_folder(const cli_settings *settings, const char *folder, bool descend,
                         model_list *models, arena *memory, baton_error *error)
{
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    if (count < 0)
        return !descend || error_invalid(error, "models-dir", "%s: %s", folder, strerror(errno));
    bool ok = true;
    for (int i = 0; i < count; i++) {
        const char *name = entries[i]->d_name;
        const char *path = arena_printf(memory, "%s/%s", folder, name);
        const char *config = arena_printf(memory, "%s/%s/config.json", folder, name);
        ok = ok && ((path && config) || error_no_memory(error));
        if (ok && name[0] != '.') {
            if (quants_is_model(name) || (descend && file_exists(config)))
                ok = offer_another(settings, path, true, models, memory, error);
            else if (descend)
                ok = offer_folder(settings, path, false, models, memory, error);
        }
        free(entries[i]);
    }
    free(entries);
    return ok;
}

bool model_args_all(const cli_settings *settings, model_list *models, arena *memory,
                    baton_error *error)
{
    listed_model first;
    const char *folder = settings->models_folder;
    if (folder && settings->word_count == 0 &&
        (settings->chat_template_file || settings->chat_template))
        return error_invalid(error, "chat-template-file",
                             "is for the first MODEL, and --models-dir alone names none");
    bool ok = (folder && settings->word_count == 0) ||
              (model_args_first(settings, &first, memory, error) &&
               model_list_add(models, &first, error));
    for (size_t i = 1; ok && i < settings->word_count; i++)
        ok = offer_another(settings, settings->words[i], false, models, memory, error);
    if (!ok || (folder && !offer_folder(settings, folder, true, models, memory, error)))
        return false;
    return models->count > 0 || error_invalid(error, "models-dir", "%s: holds no model", folder);
}
