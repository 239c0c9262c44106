/* baton bench: runs workloads on a model in this process, or on a server, and prints the figures.
 */
#include <time.h>
#include <unistd.h>

#include "base/numeric.h"
#include "base/os/cores.h"
#include "cli/commands/commands.h"
#include "cli/settings/model_path.h"

static bool is_server(const char *word)
{
    return model_is_elsewhere(word) && !strstr(word, ".gguf");
}

/* A server's cache outlives us, so no two invocations may send the same prompts. */
static uint64_t fresh_seed(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return mix64(mix64((uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec) + getpid());
}

static bench_client *open_model(const cli_settings *settings, const bench_plan *plan,
                                baton_error *error)
{
    baton_options options = settings->engine;
    options.spec = options.spec ? options.spec : "off"; /* Replies to random prompts repeat. */
    options.threads = plan->threads;
    options.slots = options.slots ? options.slots : plan->most_streams;
    options.queue_limit = plan->most_streams;
    found_models found;
    if (!model_find(settings, settings->model, HUB_MISSING, &found, &options, error) ||
        !model_add_stored_adapter(&found, &options, error))
        return NULL;
    return engine_client_open(&options, options.adapter_count > settings->engine.adapter_count,
                              error);
}

static bool print_report(bench_report *report, const char *subject, bool json, baton_error *error)
{
    buffer text = {0};
    (json ? report_write_json : report_write_table)(report, subject, &text);
    bool ok = command_print(&text, error);
    buffer_free(&text);
    return ok;
}

bool command_bench(const cli_settings *settings, baton_error *error)
{
    bool remote = is_server(settings->model);
    bench_options options = settings->bench;
    if (!options.workloads)
        options.workloads = remote ? BENCH_SERVER_WORKLOADS : BENCH_MODEL_WORKLOADS;
    bench_plan plan;
    if (!bench_plan_make(&plan, &options, error))
        return false;
    plan.threads = settings->engine.threads ? settings->engine.threads : cores_usable();
    plan.seed = fresh_seed();

    bench_client *client = remote ? http_client_open(settings->model, settings->alias, error)
                                  : open_model(settings, &plan, error);
    if (!client)
        return false;
    bench_report report = {0};
    bool ok = bench_plan_run(&plan, client, &report, error) &&
              print_report(&report, client->description, settings->json, error);
    report_free(&report);
    client->close(client);
    return ok;
}
