/* What a MODEL on the command line stands for: a path, or else a model in the Hugging Face cache,
 * in Ollama's store, on the Hub or at another URL, in that order. */
#pragma once

#include "cli/settings/settings.h"
#include "hub/hub.h"

typedef struct {
    hub_model loaded;
    hub_model draft;
    hub_model projector;
    const char *adapter_paths[BATON_MAX_ADAPTERS];
    char downloaded_paths[4 * PATH_MAX]; /* Of the adapters from the Hub, one after another. */
    char stored_adapter[PATH_MAX];
    const char *name; /* What to call it when its path does not say, or NULL. */
} found_models;

/* Finds any draft model, projector and adapters too. `options` then points into `name` or `found`.
 */
bool model_find(const cli_settings *settings, const char *name, hub_fetch_mode mode,
                found_models *found, baton_options *options, baton_error *error);
/* That part of it alone. */
bool model_find_adapters(const cli_settings *settings, hub_fetch_mode mode, found_models *found,
                         baton_options *options, baton_error *error);
/* Adds the adapter that is part of the model, after those that were found. `path` may be NULL. */
bool model_add_own_adapter(const char *path, found_models *found, baton_options *options,
                           baton_error *error);
/* The same for the one in Ollama's store, if the model was found there and has one. */
bool model_add_stored_adapter(found_models *found, baton_options *options, baton_error *error);
/* Whether it is a URL, and none of the Hub's. */
bool model_is_elsewhere(const char *name);
/* For a name on the Hub or a URL. */
bool model_download(const char *name, const hub_fetch_options *fetching, hub_model *found,
                    baton_error *error);
/* What the flags ask of a download. */
hub_fetch_options model_fetch_options(const cli_settings *settings, hub_fetch_mode mode);
/* The MODEL of a word that may be NAME=MODEL. */
const char *model_in_word(const char *word);
/* Works --hf-file and --revision into the first word. */
bool model_settle_word(cli_settings *settings, baton_error *error);
