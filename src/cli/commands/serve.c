/* baton serve: listens, gets the models, loads the first, and serves until a signal comes.
 *
 * The first SIGINT or SIGTERM drains, or exits at once if there is nothing to drain yet. A second
 * one kills the process. */
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/settings/model_args.h"

static atomic_bool serving;

static sigset_t stop_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    return signals;
}

static void *await_signal(void *unused)
{
    sigset_t signals = stop_signals();
    int received;
    sigwait(&signals, &received);
    if (!serving)
        _exit(0);
    return unused;
}

static bool load(const cli_settings *settings, server *http, model_list *models, arena *memory,
                 baton_error *error)
{
    if (!model_args_all(settings, models, memory, error))
        return false;
    models->items[0].options.on_starting = server_note_starting;
    models->items[0].options.starting_context = http;
    bool is_fixed =
        models->count == 1 && settings->max_memory_mib == 0 && settings->http.idle_unload_s == 0;
    if ((!is_fixed && !model_list_settle(models, settings->max_memory_mib, error)) ||
        (settings->also_embeds && !model_list_add_embedder(models, error)) ||
        !server_load(http, models, error))
        return false;
    serving = true;
    for (const listed_model *item = models->items + 1; item < models->items + models->count; item++)
        log_line(LOG_INFO, "also     %s%s, loaded on demand in up to %s",
                 item->name ? item->name : item->info->name, item->is_twin ? " as an embedder" : "",
                 format_bytes(listed_model_bytes(item)).text);
    return true;
}

bool command_serve(const cli_settings *settings, baton_error *error)
{
    /* Every thread inherits this mask, which leaves the signals to the watcher. */
    sigset_t signals = stop_signals();
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    pthread_t watcher;
    if (pthread_create(&watcher, NULL, await_signal, NULL) != 0)
        return error_set(error, BATON_ERROR_INTERNAL, "cannot start a thread");

    /* Listening comes first, so that a port in use is found before a long download. */
    server *http = server_start(&settings->http, error);
    model_list models = {0};
    arena memory = {0};
    bool ok = http && load(settings, http, &models, &memory, error);
    if (ok) {
        log_line(LOG_INFO, "listening on %s", server_url(http));
        pthread_join(watcher, NULL);
        pthread_sigmask(SIG_UNBLOCK, &signals, NULL);
        log_line(LOG_INFO, "stopping; running requests get up to %g s", settings->http.grace_s);
    } else {
        pthread_detach(watcher);
    }
    if (http)
        server_stop(http);
    model_list_free(&models);
    arena_free(&memory);
    return ok;
}
