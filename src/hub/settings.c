#include "hub/settings.h"

#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/file.h"
#include "base/numeric.h"

#define SPACES " \t\r\n"

/* An empty variable counts as unset. */
static const char *variable(const char *name, const char *otherwise)
{
    const char *value = getenv(name);
    return value && *value ? value : otherwise;
}

static bool is_true(const char *value)
{
    static const char *const spellings[] = {"1", "on", "yes", "true"};
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        if (strcasecmp(value, spellings[i]) == 0)
            return true;
    }
    return false;
}

/* The variable's value or else `folder` + `tail`, with "~/" expanded. NULL without memory. */
static const char *path_variable(arena *memory, const char *name, const char *folder,
                                 const char *tail)
{
    const char *start = variable(name, folder);
    if (!start)
        return NULL;
    const char *home = "";
    if (start[0] == '~' && (start[1] == '/' || !start[1])) {
        const struct passwd *user = getpwuid(getuid());
        home = variable("HOME", user ? user->pw_dir : ".");
    }
    return arena_printf(memory, "%s%s%s", home, start + (*home != '\0'),
                        start == folder ? tail : "");
}

static const char *user_caches(arena *memory)
{
    return path_variable(memory, "XDG_CACHE_HOME", "~", "/.cache");
}

const char *settings_own_cache(arena *memory)
{
    return path_variable(memory, "BATON_CACHE_DIR", user_caches(memory), "/baton");
}

void settings_ollama_stores(arena *memory, const char *roots[2])
{
    roots[0] = path_variable(memory, "OLLAMA_MODELS", "~", "/.ollama/models");
    roots[1] = variable("OLLAMA_MODELS", NULL) ? NULL : "/usr/share/ollama/.ollama/models";
}

bool hub_settings_token(const hub_settings *settings, buffer *token, const char **source,
                        baton_error *error)
{
    *source = variable("HF_TOKEN", NULL) ? "HF_TOKEN" : "HUGGING_FACE_HUB_TOKEN";
    if (is_true(variable("HF_HUB_DISABLE_IMPLICIT_TOKEN", "")))
        return true;
    buffer file = {0};
    const char *text = variable(*source, NULL);
    baton_error cause = {0};
    if (!text) {
        *source = settings->token_path;
        text = file_read_text(*source, &file, &cause) ? buffer_string(&file) : "";
    }
    text += strspn(text, SPACES);
    size_t length = strcspn(text, SPACES);
    bool one_word = text[length + strspn(text + length, SPACES)] == '\0';
    buffer_append(token, text, length);
    buffer_free(&file);
    if (cause.status == BATON_ERROR_INVALID)
        return error_invalid(error, NULL, "%s", cause.message);
    if (!one_word)
        return error_set(error, BATON_ERROR_INVALID, "%s: a token has no spaces or line breaks",
                         *source);
    return !token->failed || error_no_memory(error);
}

const char *hub_settings_endpoint(size_t *length)
{
    const char *endpoint = variable("HF_ENDPOINT", "https://huggingface.co");
    *length = strlen(endpoint);
    while (*length > 0 && endpoint[*length - 1] == '/')
        --*length;
    return endpoint;
}

bool hub_settings_read(hub_settings *settings, arena *memory, baton_error *error)
{
    size_t length;
    const char *endpoint = hub_settings_endpoint(&length);
    const char *home = path_variable(memory, "HF_HOME", user_caches(memory), "/huggingface");
    const char *cache = path_variable(memory, "HUGGINGFACE_HUB_CACHE", home, "/hub");
    const char *assets = path_variable(memory, "HF_ASSETS_CACHE", home, "/assets");
    const char *offline =
        variable("HF_HUB_OFFLINE", NULL) ? "HF_HUB_OFFLINE" : "TRANSFORMERS_OFFLINE";
    *settings = (hub_settings){
        .endpoint = arena_copy(memory, endpoint, length),
        .cache = path_variable(memory, "HF_HUB_CACHE", cache, ""),
        .downloads = assets ? arena_printf(memory, "%s/baton", assets) : NULL,
        .token_path = path_variable(memory, "HF_TOKEN_PATH", home, "/token"),
        .ca_file = variable("REQUESTS_CA_BUNDLE",
                            variable("CURL_CA_BUNDLE", variable("SSL_CERT_FILE", NULL))),
        .ca_folder = variable("SSL_CERT_DIR", NULL),
        .offline = is_true(variable(offline, "")) ? offline : NULL,
    };
    return (settings->endpoint && settings->cache && settings->downloads && settings->token_path) ||
           error_no_memory(error);
}
