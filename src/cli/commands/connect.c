/* baton connect: asks a running server what it serves, and prints a client's settings for it. */
#include <curl/curl.h>
#include <stdlib.h>
#include <string.h>

#include "base/json_reader.h"
#include "base/log.h"
#include "cli/commands/client_settings.h"
#include "cli/commands/commands.h"

enum {
    PATIENCE_S = 10,
    LARGEST_REPLY = 1 << 20,
    AGENT_CONTEXT = 64000, /* An agent's opening prompt alone takes 15,000 to 20,000 tokens. */
};

static void drop_ending(buffer *text, const char *ending)
{
    size_t length = strlen(ending);
    if (text->length >= length && strcmp(text->bytes + text->length - length, ending) == 0)
        buffer_truncate(text, text->length - length);
}

/* A server that listens on every address is reached on loopback. */
static void write_root(const cli_settings *settings, buffer *root)
{
    char first[256];
    snprintf(first, sizeof first, "%.*s", (int)strcspn(settings->http.host, ","),
             settings->http.host);
    const char *host = first;
    if (settings->word_count > 1) {
        const char *url = settings->words[1];
        buffer_printf(root, "%s%s", strstr(url, "://") ? "" : "http://", url);
        drop_ending(root, "/");
        drop_ending(root, "/v1");
        return;
    }
    if (strcmp(host, "0.0.0.0") == 0 || strcmp(host, "::") == 0)
        host = host[0] == ':' ? "::1" : "127.0.0.1";
    buffer_printf(root, strchr(host, ':') ? "http://[%s]:%u" : "http://%s:%u", host,
                  settings->http.port);
}

static size_t on_bytes(char *bytes, size_t one, size_t length, void *context)
{
    buffer *body = context;
    buffer_append(body, bytes, one * length);
    return body->failed || body->length > LARGEST_REPLY ? 0 : length;
}

static bool fetch(const char *url, const char *key, buffer *body, long *status, baton_error *error)
{
    CURL *curl = curl_easy_init();
    if (!curl)
        return error_set(error, BATON_ERROR_INTERNAL, "cannot start libcurl");
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, key);
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)PATIENCE_S);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "baton/" BATON_VERSION);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_bytes);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, body);
    CURLcode result = curl_easy_perform(curl);
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, status);
    curl_easy_cleanup(curl);
    return result == CURLE_OK ||
           error_set(error, BATON_ERROR_IO,
                     "%s: %s; start 'baton serve' first, or give its URL or --port", url,
                     curl_easy_strerror(result));
}

/* Clients insist on a key, even for a server that has none. */
static void write_key(const cli_settings *settings, buffer *key)
{
    const char *keys = settings->http.api_keys ? settings->http.api_keys : getenv("BATON_API_KEY");
    keys = keys && *keys ? keys : "baton";
    keys += strspn(keys, " ,");
    const char *close = *keys && strchr("\"'`", *keys) ? strchr(keys + 1, *keys) : NULL;
    if (close)
        buffer_append(key, keys + 1, (size_t)(close - keys - 1));
    else
        buffer_append(key, keys, strcspn(keys, ", "));
}

static json_object *first_generator(json_object *models)
{
    size_t count =
        json_object_is_type(models, json_type_array) ? json_object_array_length(models) : 0;
    for (size_t i = 0; i < count; i++) {
        json_object *model = json_object_array_get_idx(models, i);
        const char *purpose = json_member_string(json_member(model, "meta"), "purpose");
        if (!purpose || strcmp(purpose, "generate") == 0)
            return model;
    }
    return NULL;
}

/* The facts point into `listing`. */
static bool read_listing(const json_object *listing, long status, client_setup_facts *facts,
                         baton_error *error)
{
    const char *refusal = json_member_string(json_member(listing, "error"), "message");
    json_object *first = first_generator(json_member(listing, "data"));
    int context = json_object_get_int(json_member(first, "max_model_len"));
    facts->model = json_member_string(first, "id");
    facts->context = (uint32_t)context;
    if (refusal)
        return error_set(error, BATON_ERROR_IO, "%s: %s", facts->url, refusal);
    return (facts->model && context > 0) ||
           error_set(error, BATON_ERROR_IO, "%s: is no baton server: /v1/models gave HTTP %ld%s",
                     facts->url, status, status == 200 ? ", but no chat model" : "");
}

static bool print_settings(const client_setup *client, const client_setup_facts *facts,
                           baton_error *error)
{
    buffer text = {0};
    client_setup_write(client, facts, &text);
    bool ok = !text.failed || error_no_memory(error);
    if (ok) {
        if (client->is_agent && facts->context < AGENT_CONTEXT)
            log_line(LOG_WARNING,
                     "a request may hold %u tokens, and agents want %d or more: raise -c, or "
                     "serve a model with a longer context",
                     facts->context, AGENT_CONTEXT);
        log_line(LOG_INFO, "%s", client->usage);
        fputs(text.bytes, stdout);
    }
    buffer_free(&text);
    return ok;
}

bool command_connect(const cli_settings *settings, baton_error *error)
{
    buffer root = {0}, url = {0}, key = {0}, body = {0};
    write_root(settings, &root);
    write_key(settings, &key);
    buffer_printf(&url, "%s/v1/models", buffer_string(&root));
    client_setup_facts facts = {.url = root.bytes, .key = buffer_string(&key)};
    json_object *listing = NULL;
    long status = 0;
    bool ok = (!(root.failed || url.failed) || error_no_memory(error)) &&
              fetch(url.bytes, facts.key, &body, &status, error);
    if (ok)
        json_parse(buffer_string(&body), body.length, &listing, NULL);
    ok = ok && read_listing(listing, status, &facts, error) &&
         print_settings(client_setup_find(settings->words[0]), &facts, error);
    json_object_put(listing);
    buffer_free(&root);
    buffer_free(&url);
    buffer_free(&key);
    buffer_free(&body);
    return ok;
}
