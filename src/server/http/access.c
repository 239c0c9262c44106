#include "server/http/access.h"

#include <arpa/inet.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "base/base64.h"
#include "base/os/search.h"
#include "base/text_list.h"

/* Programs on this machine whose windows are pages. No site can have one of these origins. */
#define DESKTOP_ORIGINS \
    "app://obsidian.md,vscode-file://vscode-app,vscode-webview://*,tauri://localhost"

enum {
    LONGEST_NAME = 300
};

/* ---- Keys ---- */

static bool key_identify(const access_rules *rules, const char *offered, caller_identity *who)
{
    if (!offered)
        return false;
    digest hash = key_hash(offered, strlen(offered));
    bool is_admin = key_set_has(&rules->admin_keys, hash);
    if (!is_admin && !key_set_has(&rules->keys, hash))
        return false;
    who->is_admin = is_admin;
    who->sees_totals |= is_admin;
    for (size_t i = 0; rules->keys.count > 0 && i < sizeof hash.bytes; i++)
        snprintf(who->tenant + 2 * i, 3, "%02x", hash.bytes[i]);
    return true;
}

/* NULL unless the header is of this scheme. */
static const char *credentials_of(const char *authorization, const char *scheme)
{
    size_t length = strlen(scheme);
    bool matches = authorization && strncasecmp(authorization, scheme, length) == 0;
    return matches ? authorization + length + strspn(authorization + length, " ") : NULL;
}

/* Many of Ollama's clients can send a key only as the password in their URL. */
static bool password_identify(const access_rules *rules, const char *encoded, caller_identity *who)
{
    buffer pair = {0};
    bool decoded = encoded && base64_decode(&pair, encoded, strlen(encoded)) && !pair.failed;
    const char *text = buffer_string(&pair);
    const char *colon = decoded && strlen(text) == pair.length ? strchr(text, ':') : NULL;
    bool known = colon && key_identify(rules, colon + 1, who);
    buffer_free(&pair);
    return known;
}

bool access_check_key(const access_rules *rules, const caller *from, caller_identity *who,
                      baton_error *error)
{
    const char *bearer = credentials_of(from->authorization, "Bearer ");
    const char *basic = credentials_of(from->authorization, "Basic ");
    *who = (caller_identity){.is_admin = rules->keys.count + rules->admin_keys.count == 0,
                             .sees_totals = !key_set_has_several(&rules->keys)};
    if (key_identify(rules, bearer, who) || key_identify(rules, from->api_key, who) ||
        key_identify(rules, from->azure_key, who) || password_identify(rules, basic, who) ||
        rules->keys.count == 0)
        return true;
    return error_invalid(error, NULL, "%s; send one as 'Authorization: Bearer KEY' or 'x-api-key'",
                         bearer || basic || from->api_key || from->azure_key
                             ? "the API key is not valid"
                             : "this server needs an API key");
}

/* ---- Hosts and origins ---- */

static bool list_matches(const char *patterns, const char *text)
{
    size_t length;
    for (const char *item; (item = list_next(&patterns, &length));) {
        char pattern[LONGEST_NAME];
        snprintf(pattern, sizeof pattern, "%.*s", (int)length - (item[length - 1] == '/'), item);
        if (strcasecmp(pattern, text) == 0 || pattern_matches_any_case(pattern, text))
            return true;
    }
    return false;
}

/* The name in "name:port" or "[address]:port". Empty if there is anything else in it. */
static void name_of(const char *authority, char name[LONGEST_NAME])
{
    bool bracketed = authority[0] == '[';
    const char *start = authority + bracketed;
    size_t length = strcspn(start, bracketed ? "]" : ":");
    const char *port = start + length + (bracketed && start[length]);
    port += *port == ':';
    if (length >= LONGEST_NAME || port[strspn(port, "0123456789")])
        length = 0;
    length -= length > 0 && start[length - 1] == '.';
    snprintf(name, LONGEST_NAME, "%.*s", (int)length, start);
}

static bool is_address(const char *name)
{
    struct in6_addr address;
    return inet_pton(AF_INET, name, &address) == 1 || inet_pton(AF_INET6, name, &address) == 1;
}

static bool is_localhost(const char *name)
{
    return list_matches(is_address(name) ? "127.*,::1" : "localhost,*.localhost", name);
}

/* An attacker can point a name of theirs at this machine. They cannot do that with an address, nor
 * with the names by which containers know their host. */
static bool host_is_allowed(const access_rules *rules, const char *host)
{
    char name[LONGEST_NAME];
    name_of(host, name);
    return is_address(name) || is_localhost(name) || list_matches(rules->options->host, name) ||
           list_matches("host.docker.internal,host.containers.internal", name) ||
           list_matches(rules->machine, name) ||
           list_matches(rules->options->allowed_hosts, name) ||
           list_matches(rules->options->allowed_hosts, host);
}

static bool origin_is_allowed(const access_rules *rules, const caller *from)
{
    if (list_matches(rules->options->allowed_origins, from->origin) ||
        list_matches(DESKTOP_ORIGINS, from->origin))
        return true;
    if (!list_matches("http://*,https://*", from->origin))
        return false;
    const char *authority = strchr(from->origin, ':') + strlen("://");
    char name[LONGEST_NAME];
    name_of(authority, name);
    return is_localhost(name) || (from->host && strcasecmp(authority, from->host) == 0);
}

/* A foreign origin is refused, and not just left without CORS headers: a browser sends a plain
 * POST before it looks for those. */
bool access_check_site(const access_rules *rules, const caller *from, baton_error *error)
{
    if (rules->checks_host && from->host && !host_is_allowed(rules, from->host))
        return error_invalid(error, NULL,
                             "this server does not answer to the host '%.200s'; start it with "
                             "--allow-host to change that",
                             from->host);
    if (from->origin && !origin_is_allowed(rules, from))
        return error_invalid(error, NULL,
                             "pages from '%.200s' may not use this server; start it with "
                             "--allow-origin to change that",
                             from->origin);
    return true;
}

bool access_open(access_rules *rules, const server_options *options, bool on_loopback,
                 baton_error *error)
{
    *rules =
        (access_rules){.options = options, .checks_host = on_loopback || options->allowed_hosts};
    if (gethostname(rules->machine, sizeof rules->machine - 1) != 0)
        rules->machine[0] = '\0';
    return key_set_add_list(&rules->keys, options->api_keys, "api-key", error) &&
           key_set_add_file(&rules->keys, options->api_key_file, "api-key-file", error) &&
           key_set_add_list(&rules->admin_keys, options->admin_keys, "admin-key", error) &&
           key_set_add_file(&rules->admin_keys, options->admin_key_file, "admin-key-file", error);
}

void access_close(access_rules *rules)
{
    key_set_free(&rules->keys);
    key_set_free(&rules->admin_keys);
}
