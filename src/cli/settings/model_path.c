#include "cli/settings/model_path.h"

#include <stdio.h>

#include "base/file.h"
#include "cli/settings/flag.h"
#include "hub/ollama.h"
#include "hub/url_models.h"

hub_fetch_options model_fetch_options(const cli_settings *settings, hub_fetch_mode mode)
{
    return (hub_fetch_options){.part = settings->no_projector ? HUB_WEIGHTS : HUB_MODEL,
                               .quant = settings->engine.quant,
                               .mode = mode,
                               .offline = settings->offline,
                               .is_altered = settings->overrides.count > 0 ||
                                             settings->engine.pooling != BATON_POOLING_AUTO};
}

bool model_is_elsewhere(const char *name)
{
    return hub_is_url(name) && !hub_name_parse(name, &(hub_name){0});
}

bool model_download(const char *name, const hub_fetch_options *fetching, hub_model *found,
                    baton_error *error)
{
    return (model_is_elsewhere(name) ? url_model_fetch : hub_fetch)(name, fetching, found, error);
}

static bool is_in_ollama_only(const char *name, hub_fetch_options fetching, hub_model *found)
{
    fetching.mode = HUB_CACHED;
    return ollama_has(name) &&
           !(hub_is_name(name) && hub_fetch(name, &fetching, found, &(baton_error){0}));
}

/* `name` becomes a path. */
static bool name_resolve(const char **name, hub_fetch_options *fetching, hub_model *found,
                         const char **called, baton_error *error)
{
    if (!*name || file_exists(*name))
        return true;
    if (fetching->part != HUB_PROJECTOR && is_in_ollama_only(*name, *fetching, found)) {
        *called = found->name;
        bool ok = ollama_find(*name, found, error);
        *name = found->path;
        return ok;
    }
    if (fetching->part != HUB_PROJECTOR && !strchr(*name, '/') && !strstr(*name, ".gguf"))
        return error_set(error, BATON_ERROR_IO,
                         "%s: is no file here, nor a model that Ollama has; a model to download "
                         "is named owner/repo, and 'baton list' shows those that you have",
                         *name);
    if (!hub_is_name(*name) && !hub_is_url(*name))
        return true;
    if (!model_download(*name, fetching, found, error))
        return false;
    *name = found->path;
    fetching->quant = found->quant;
    return true;
}

bool model_find_adapters(const cli_settings *settings, hub_fetch_mode mode, found_models *found,
                         baton_options *options, baton_error *error)
{
    hub_fetch_options fetching = model_fetch_options(settings, mode);
    fetching.part = HUB_ADAPTER;
    size_t used = 0;
    for (size_t id = 0; id < options->adapter_count; id++) {
        const char *name = found->adapter_paths[id] = options->adapter_paths[id];
        hub_model fetched;
        if (file_exists(name) || (!hub_is_name(name) && !hub_is_url(name)))
            continue;
        if (!model_download(name, &fetching, &fetched, error))
            return false;
        size_t size = strlen(fetched.path) + 1;
        if (size > sizeof found->downloaded_paths - used)
            return error_invalid(error, "lora", "the adapters' paths are too long");
        found->adapter_paths[id] = memcpy(found->downloaded_paths + used, fetched.path, size);
        used += size;
    }
    options->adapter_paths = found->adapter_paths;
    return true;
}

bool model_add_own_adapter(const char *path, found_models *found, baton_options *options,
                           baton_error *error)
{
    if (!path)
        return true;
    if (options->adapter_count == BATON_MAX_ADAPTERS)
        return error_invalid(error, "lora", "a model can have at most %d adapters",
                             BATON_MAX_ADAPTERS);
    found->adapter_paths[options->adapter_count++] = path;
    return true;
}

bool model_add_stored_adapter(found_models *found, baton_options *options, baton_error *error)
{
    char *path = found->stored_adapter;
    return !found->name || (ollama_find_adapter(found->name, path, error) &&
                            model_add_own_adapter(*path ? path : NULL, found, options, error));
}

bool model_find(const cli_settings *settings, const char *name, hub_fetch_mode mode,
                found_models *found, baton_options *options, baton_error *error)
{
    const char *unused;
    hub_fetch_options fetching = model_fetch_options(settings, mode), draft = fetching,
                      projector = fetching;
    fetching.part = options->projector_path ? HUB_WEIGHTS : fetching.part;
    draft.part = HUB_WEIGHTS;
    draft.quant = options->draft_quant;
    projector.part = HUB_PROJECTOR;
    options->model_path = name;
    found->name = NULL;
    found->loaded.projector_path[0] = 0;
    if (!model_find_adapters(settings, mode, found, options, error) ||
        !name_resolve(&options->model_path, &fetching, &found->loaded, &found->name, error) ||
        !name_resolve(&options->projector_path, &projector, &found->projector, &unused, error) ||
        !name_resolve(&options->draft_model_path, &draft, &found->draft, &unused, error))
        return false;
    if (fetching.part == HUB_MODEL && found->loaded.projector_path[0])
        options->projector_path = found->loaded.projector_path;
    options->quant = fetching.quant;
    options->draft_quant = draft.quant;
    return true;
}

/* ---- Words ---- */

const char *model_in_word(const char *word)
{
    size_t length = strcspn(word, "=?");
    bool is_named = length > 0 && word[length] == '=' && !hub_is_url(word) && !file_exists(word);
    return is_named ? word + length + 1 : word;
}

bool model_settle_word(cli_settings *settings, baton_error *error)
{
    const char *file = settings->hub_file, *revision = settings->revision;
    if (!file && !revision)
        return true;
    const char *word = settings->word_count > 0 ? settings->words[0] : "",
               *model = model_in_word(word);
    if (!file && file_exists(model))
        return compat_ignore("--revision", settings);
    hub_name name;
    if (!hub_is_name(model) || !hub_name_parse(model, &name))
        return error_invalid(error, file ? "hf-file" : "revision",
                             "needs a model on the Hub, such as owner/repo");
    if (file && (strchr(file, '@') ||
                 snprintf(name.quant, sizeof name.quant, "%s", file) >= (int)sizeof name.quant))
        return error_invalid(error, "hf-file", "'%.200s' is no name that baton can take", file);
    if (revision && name.revision[0] && strcmp(revision, name.revision) != 0)
        return error_invalid(error, "revision", "the model's name gives another, '%s'",
                             name.revision);
    if (revision && !hub_name_set_revision(&name, revision, strlen(revision)))
        return error_invalid(error, "revision", "'%.200s' is no branch, tag or commit", revision);
    buffer whole = {0};
    buffer_append(&whole, word, (size_t)(model - word));
    hub_name_write(&name, &whole);
    settings->words[0] = whole.failed ? NULL : arena_printf(&settings->memory, "%s", whole.bytes);
    buffer_free(&whole);
    return settings->words[0] || error_no_memory(error);
}
