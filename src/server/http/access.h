/* Who may use the server: API keys, and the Host and Origin checks that keep web pages from
 * reaching a local server through its user's browser. The rules never change once open. */
#pragma once

#include "catalog/server_options.h"
#include "server/http/keys.h"

typedef struct {
    key_set keys;
    key_set admin_keys;
    const server_options *options;
    bool checks_host;
    char machine[256]; /* Its name. */
} access_rules;

/* A request's headers. Each may be NULL. */
typedef struct {
    const char *host;
    const char *origin;
    const char *agent;
    const char *accept;
    const char *authorization;
    const char *api_key;
    const char *azure_key;
} caller;

typedef struct {
    char tenant[BATON_MAX_TENANT + 1]; /* Its key's hash. Empty on a server that needs no key. */
    bool is_admin;                     /* Everybody is, on a server with no key of either kind. */
    bool sees_totals; /* The server's counters, which would show it another client's requests. */
} caller_identity;

/* `options` must outlive the rules. Close them even after a failure. */
bool access_open(access_rules *rules, const server_options *options, bool on_loopback,
                 baton_error *error);
void access_close(access_rules *rules);

bool access_check_site(const access_rules *rules, const caller *from, baton_error *error);
bool access_check_key(const access_rules *rules, const caller *from, caller_identity *who,
                      baton_error *error);
