#include "server/server.h"

#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/log.h"
#include "base/numeric.h"
#include "base/os/socket.h"
#include "server/api/common/slot_store.h"
#include "server/http/acceptor.h"
#include "server/http/tls.h"
#include "server/routes.h"

enum {
    STACK_BYTES = 4 << 20,      /* Templates and JSON recurse. Only what is touched is committed. */
    HEADER_BYTES = 64 << 10,    /* For one request's line and headers. */
    FLUSH_MS = 2000,            /* For last events to reach their clients when the grace is over. */
    DESCRIPTORS_EACH = 3,       /* A connection's socket, and its request's pipe. */
    OVERFLOW_CONNECTIONS = 256, /* Accepted beyond the limit, so that they can be told of it. */
    LONGEST_PREFIX = 200,
    DESCRIPTORS_SPARE = OVERFLOW_CONNECTIONS + 64,
};

struct server {
    connection_context context;
    slot_store slots;
    tls_identity identity;
    listener entrances[SERVER_MAX_PORTS];
    size_t entrance_count;
    acceptor door;
    char prefix[LONGEST_PREFIX + 1];
    char url[sizeof((listener *)0)->url + LONGEST_PREFIX];
};

/* Raises the limit on descriptors, which usually starts at 1,024, and returns how many of the
 * connections it then leaves room for. */
static unsigned make_room(uint32_t connections)
{
    rlim_t wanted = (rlim_t)connections * DESCRIPTORS_EACH + DESCRIPTORS_SPARE;
    struct rlimit limit;
    if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= wanted)
        return connections;
    struct rlimit raised = {MIN(wanted, limit.rlim_max), limit.rlim_max};
    rlim_t allowed = setrlimit(RLIMIT_NOFILE, &raised) == 0 ? raised.rlim_cur : limit.rlim_cur;
    unsigned room = (allowed - MIN(allowed / 2, DESCRIPTORS_SPARE)) / DESCRIPTORS_EACH;
    if (room < connections)
        log_line(LOG_INFO, "the limit on open files leaves room for %u connections", room);
    return MIN(room, connections);
}

/* One for each host. With 0, they all get the port that the first gets. */
static bool add_entrances(server *http, uint32_t port, baton_error *error)
{
    const char *hosts = http->context.options.host;
    listener_place place = {
        .secure = http->context.secure, .port = port, .has_company = strchr(hosts, ',')};
    size_t length, before = http->entrance_count;
    for (const char *item; (item = list_next(&hosts, &length)); http->entrance_count++) {
        if (http->entrance_count == SERVER_MAX_PORTS)
            return error_invalid(error, "host", "baton listens at up to %d addresses and ports",
                                 SERVER_MAX_PORTS);
        char host[SOCKET_HOST_BYTES];
        snprintf(host, sizeof host, "%.*s", (int)length, item);
        place.host = host;
        if (!listener_open(&http->entrances[http->entrance_count], &place, error))
            return false;
        place.port = http->entrances[http->entrance_count].port;
    }
    return http->entrance_count > before || error_invalid(error, "host", "names no address");
}

/* The first that other machines can reach, or NULL. */
static const listener *find_exposed(const server *http)
{
    for (size_t i = 0; i < http->entrance_count; i++) {
        if (!http->entrances[i].on_loopback)
            return &http->entrances[i];
    }
    return NULL;
}

static bool open_entrances(server *http, baton_error *error)
{
    const server_options *options = &http->context.options;
    if (!add_entrances(http, options->port, error))
        return false;
    for (const char *at = options->extra_ports; at && *at;) {
        size_t digits = strspn(at, "0123456789");
        if (digits == 0 || digits > 5 || (at[digits] && at[digits] != ',') ||
            http->entrance_count == SERVER_MAX_PORTS)
            return error_invalid(error, "extra-ports", "'%s' is not a list of up to %d ports",
                                 options->extra_ports, SERVER_MAX_PORTS - 1);
        if (!add_entrances(http, (uint32_t)strtoul(at, NULL, 10), error))
            return error_invalid(error, "extra-ports", "%s", error->message);
        at += digits + (at[digits] == ',');
    }
    return true;
}

static bool start_daemon(server *http, baton_error *error)
{
    connection_context *context = &http->context;
    unsigned flags = MHD_USE_THREAD_PER_CONNECTION | MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC |
                     MHD_USE_NO_LISTEN_SOCKET | (context->secure ? MHD_USE_TLS : 0);
    struct MHD_OptionItem tls[] = {
        {MHD_OPTION_HTTPS_MEM_CERT, 0, http->identity.certificates.bytes},
        {MHD_OPTION_HTTPS_MEM_KEY, 0, http->identity.key.bytes},
        {MHD_OPTION_HTTPS_PRIORITIES, 0, "NORMAL:-VERS-TLS1.0:-VERS-TLS1.1"},
        {MHD_OPTION_END, 0, NULL},
    };
    // clang-format off
    http->door.daemon = MHD_start_daemon(flags, 0, NULL, NULL, connection_receive, context,
        MHD_OPTION_CONNECTION_LIMIT, UINT_MAX,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)HEADER_BYTES,
        MHD_OPTION_THREAD_STACK_SIZE, (size_t)STACK_BYTES,
        MHD_OPTION_NOTIFY_CONNECTION, connection_changed, context,
        MHD_OPTION_URI_LOG_CALLBACK, connection_request_began, context,
        MHD_OPTION_NOTIFY_COMPLETED, connection_request_ended, context,
        MHD_OPTION_ARRAY, context->secure ? tls : &tls[COUNT_OF(tls) - 1],
        MHD_OPTION_END);
    // clang-format on
    return http->door.daemon ||
           error_set(error, BATON_ERROR_INTERNAL, "cannot start the HTTP server");
}

/* It gets one slash at its start, and none at its end. */
static bool settle_prefix(server *http, baton_error *error)
{
    server_options *options = &http->context.options;
    const char *given = options->path_prefix;
    given += strspn(given, "/");
    size_t length = strlen(given);
    while (length > 0 && given[length - 1] == '/')
        length--;
    if (length >= LONGEST_PREFIX || strpbrk(given, "?#%:\\ \t\r\n"))
        return error_invalid(error, "api-prefix", "'%.200s' is not a plain path, such as /llm",
                             options->path_prefix);
    snprintf(http->prefix, sizeof http->prefix, "%s%.*s", length ? "/" : "", (int)length, given);
    options->path_prefix = http->prefix;
    return true;
}

static bool server_open(server *http, baton_error *error)
{
    connection_context *context = &http->context;
    const server_options *options = &context->options;
    context->secure = options->tls_certificate_file != NULL;
    if (!settle_prefix(http, error) || !tls_identity_read(&http->identity, options, error) ||
        !open_entrances(http, error) ||
        !access_open(&context->access, options, !find_exposed(http), error))
        return false;
    snprintf(http->url, sizeof http->url, "%s%s", http->entrances[0].url, http->prefix);
    if (find_exposed(http) && context->access.keys.count == 0)
        log_line(LOG_WARNING,
                 "anyone who can reach %s may use this server; set --api-key or BATON_API_KEY",
                 find_exposed(http)->url);
    double shortest_s = fmin(options->header_timeout_s, options->body_timeout_s);
    context->dog = watchdog_start(fmin(shortest_s, options->client_timeout_s), error);
    http->door = (acceptor){http->entrances, http->entrance_count, .context = context,
                            .most_connections = options->max_connections + OVERFLOW_CONNECTIONS};
    return context->dog && start_daemon(http, error) && acceptor_start(&http->door, error);
}

static void server_free(server *http)
{
    acceptor_stop(&http->door);
    for (size_t i = 0; i < http->entrance_count; i++)
        close(http->entrances[i].socket);
    if (http->door.daemon)
        MHD_stop_daemon(http->door.daemon);
    catalog_close(http->context.models);
    slot_store_free(&http->slots);
    watchdog_stop(http->context.dog);
    access_close(&http->context.access);
    tls_identity_free(&http->identity);
    pthread_cond_destroy(&http->context.all_sent);
    free(http);
}

server *server_start(const server_options *options, baton_error *error)
{
    server *http = malloc(sizeof *http);
    if (!http) {
        (void)error_no_memory(error);
        return NULL;
    }
    *http = (server){.context = {.options = *options, .lock = PTHREAD_MUTEX_INITIALIZER}};
    http->context.options.max_connections = make_room(options->max_connections);
    http->context.totals.request_memory.limit_bytes = (uint64_t)options->request_memory_mib << 20;
    condition_init(&http->context.all_sent);
    slot_store_init(&http->slots);
    http->context.slots = &http->slots;
    http->context.router = &server_routes;
    topology_notice_init(&http->context.starting);
    if (server_open(http, error))
        return http;
    server_free(http);
    return NULL;
}

const char *server_url(const server *http)
{
    return http->url;
}

void server_note_starting(void *http, const baton_topology *topology)
{
    topology_notice_post(&((server *)http)->context.starting, topology);
}

bool server_load(server *http, const model_list *models, baton_error *error)
{
    http->context.models = catalog_open(models, &http->context.options, error);
    for (size_t i = 1; http->context.models && i < http->entrance_count; i++)
        log_line(LOG_INFO, "also at  %s%s", http->entrances[i].url, http->prefix);
    return http->context.models != NULL;
}

void server_stop(server *http)
{
    connection_context *context = &http->context;
    double grace_ms = context->options.grace_s * 1e3;
    double deadline_ms = clock_ms() + grace_ms;
    if (context->models)
        catalog_drain(context->models, grace_ms);
    deadline_ms = fmax(deadline_ms, clock_ms() + FLUSH_MS);
    pthread_mutex_lock(&context->lock);
    while (context->replies_in_flight > 0 &&
           condition_wait_until(&context->all_sent, &context->lock, deadline_ms))
        continue;
    pthread_mutex_unlock(&context->lock);
    server_free(http);
}
