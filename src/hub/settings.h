/* The environment variables that huggingface_hub reads, with the meaning that it gives them. */
#pragma once

#include "base/arena.h"
#include "base/buffer.h"

typedef struct {
    const char *endpoint; /* With no slash at its end. */
    const char *cache;
    const char *downloads; /* For files from elsewhere. */
    const char *token_path;
    const char *ca_file; /* These three may be NULL. */
    const char *ca_folder;
    bool skips_headers;  /* It takes a GGUF file whatever its header says. */
    const char *offline; /* The variable that forbids the network. */
} hub_settings;

/* The strings live in `memory` or in the environment. */
bool hub_settings_read(hub_settings *settings, arena *memory, baton_error *error);
/* The endpoint alone, which is the first `length` bytes of the result. */
const char *hub_settings_endpoint(size_t *length);
/* Appends the token, if there is one. `source` is set to the variable or file that it is from. */
bool hub_settings_token(const hub_settings *settings, buffer *token, const char **source,
                        baton_error *error);
/* The folder for what baton itself caches, found by the same rules. NULL without memory. */
const char *settings_own_cache(arena *memory);
/* Where Ollama keeps models: OLLAMA_MODELS, or else the user's store and its service's. Either may
 * be NULL. */
void settings_ollama_stores(arena *memory, const char *roots[2]);
