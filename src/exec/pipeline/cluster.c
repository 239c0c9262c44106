/* Opening a cluster, choosing among its hosts, and showing the result. */
#include <math.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/numeric.h"
#include "exec/pipeline/internal.h"
#include "exec/placement/forecast.h"

#define LEAST_PATIENCE_MS 5000
#define ASK_AGAIN_MS 1000
#define STRIKE_LIMIT 2
#define STRIKE_TIMEOUTS 30 /* A failure is held against a host for this many stage timeouts. */
#define LEAST_SPARE_SHARE 0.25

double cluster_patience_ms(const cluster *self)
{
    return fmax(self->options.stage_timeout_ms, LEAST_PATIENCE_MS);
}

/* ---- Choosing hosts ---- */

static bool strikes_stand(const cluster *self, const host *entry, double at_ms)
{
    /* Each try of a GPU that keeps failing reloads the model, so the tries grow rarer. */
    int doublings = entry->dismissals > 0 ? (int)entry->dismissals - 1 : 0;
    return at_ms - entry->struck_ms <
           ldexp(STRIKE_TIMEOUTS * self->options.stage_timeout_ms, doublings);
}

bool cluster_trusts(const cluster *self, const host *entry)
{
    /* Leaving out a child on this machine's CPU would only give its layers to another like it. */
    bool is_needed = entry == self->hosts.hosts || (!self->hosts.over_mpi && !entry->offloads);
    return entry->answered &&
           (is_needed || entry->strikes < STRIKE_LIMIT || !strikes_stand(self, entry, clock_ms()));
}

void cluster_blame(cluster *self, host *entry, const baton_error *cause, bool certain)
{
    /* A GPU may have hung long before it is blamed. */
    double failed_ms = clock_ms() - (entry->offloads ? self->options.stall_timeout_ms : 0);
    entry->strikes =
        (strikes_stand(self, entry, failed_ms) ? entry->strikes : 0) + (certain ? STRIKE_LIMIT : 1);
    entry->struck_ms = clock_ms();
    entry->problem = *cause;
}

/* A stage that has lost a rank goes on with the others. */
static uint32_t rank_next(const cluster *self, const host *entry)
{
    uint32_t count = self->layout.count;
    const host *first = self->hosts.hosts;
    bool goes_on = count > 0 && (self->members[count - 1] - first) / self->hosts.ranks ==
                                    (entry - first) / self->hosts.ranks;
    return goes_on ? self->layout.stages[count - 1].rank + 1 : 0;
}

static bool layout_try(cluster *self, bool trusted_only, baton_error *error)
{
    placement *layout = &self->layout;
    layout->count = 0;
    for (host *entry = self->hosts.hosts; entry < self->hosts.hosts + self->hosts.count; entry++) {
        if (trusted_only ? !cluster_trusts(self, entry) : !entry->answered)
            continue;
        self->members[layout->count] = entry;
        layout->stages[layout->count] = host_entry(&self->hosts, entry);
        layout->stages[layout->count].rank = rank_next(self, entry);
        layout->host_bytes[layout->count++] = host_list_host_bytes(&self->hosts, entry);
        layout->ends_together = entry->is_local && !entry->offloads && !self->members[0]->offloads;
    }
    /* The user's cuts were for all the hosts. */
    const char *ranges = layout->count == self->hosts.count ? self->options.layers : NULL;
    if (placement_make_ranked(layout, &self->whole, ranges, error))
        return true;
    layout->count = 0;
    return false;
}

/* Where the stages are given, -ngl moves no layer, but it is still a limit. */
static bool gpu_layers_check(const cluster *self, baton_error *error)
{
    uint32_t count = placement_offloaded_layers(&self->layout);
    return self->options.gpu_layers < 0 || count <= self->options.gpu_layers ||
           error_invalid(error, "gpu-layers",
                         "the stages would put %u layers on GPUs; divide them with --layers",
                         count);
}

bool cluster_place(cluster *self, baton_error *error)
{
    if (!self->hosts.hosts[0].answered) {
        *error = self->hosts.hosts[0].problem;
        return false;
    }
    if (self->hosts.fitted)
        gpus_place(self);
    else if ((!layout_try(self, true, error) && !layout_try(self, false, error)) ||
             !gpu_layers_check(self, error))
        return false;
    if (self->hosts.fitted && self->layout.weights_in_place)
        log_line(LOG_WARNING, "the CPU's layers do not fit in memory, so they run from their "
                              "files, slowly; use a smaller model or quantisation");
    if (self->layout.crowded)
        log_line(LOG_WARNING, "a stage has no room for its part of a full KV pool; use a smaller "
                              "-c, or more hosts");
    return true;
}

stage_bytes cluster_try(cluster *self, const backend_options *whole, step_limits pools)
{
    placement *layout = &self->layout;
    self->whole = *whole;
    layout->pools = pools;
    stage_bytes sum = {0};
    layout_try(self, false, &(baton_error){0});
    for (const baton_stage *place = layout->stages; place < layout->stages + layout->count;
         place++) {
        sum.held += (double)(place->weight_bytes + place->kv_bytes + place->cpu_expert_bytes);
        sum.left +=
            place->offloaded ? (double)(place->cpu_expert_bytes + place->streamed_bytes) : 0;
    }
    layout->count = 0;
    return sum;
}

bool cluster_offloads(const cluster *self)
{
    return host_list_offloads(&self->hosts);
}

bool cluster_is_fitted(const cluster *self)
{
    return self->hosts.fitted;
}

static double host_memory(const host_list *hosts, const host *entry)
{
    return (double)host_entry(hosts, entry).memory_bytes - STAGE_WORKING_BYTES;
}

double cluster_memory(const cluster *self)
{
    double total = 0;
    for (uint32_t i = 0; i < self->hosts.count; i++)
        total += host_memory(&self->hosts, &self->hosts.hosts[i]);
    return fmax(total, 0);
}

double cluster_spare_bytes(const cluster *self, double weight_bytes)
{
    const host_list *hosts = &self->hosts;
    if (hosts->fitted)
        return gpus_spare_bytes(self);
    double largest = 0;
    double machine = 0;
    for (const host *entry = hosts->hosts; entry < hosts->hosts + hosts->count; entry++) {
        if (entry->is_local)
            continue;
        machine =
            (strcmp(entry->name, entry[-1].name) == 0 ? machine : 0) + host_memory(hosts, entry);
        largest = fmax(largest, machine);
    }
    double spare_bytes = cluster_memory(self) - weight_bytes;
    return fmax(spare_bytes - largest, LEAST_SPARE_SHARE * spare_bytes);
}

/* ---- Showing it ---- */

static bool is_member(const cluster *self, const host *entry)
{
    for (uint32_t i = 0; i < self->layout.count; i++) {
        if (self->members[i] == entry)
            return true;
    }
    return false;
}

void cluster_publish(cluster *self, baton_pipeline_state state, const char *awaiting)
{
    baton_topology *shown = &self->topology;
    const host_list *hosts = &self->hosts;
    pthread_mutex_lock(&self->lock);
    shown->state = state;
    snprintf(shown->awaiting, sizeof shown->awaiting, "%s", awaiting ? awaiting : "");
    shown->layer_count = self->whole.tower ? self->whole.tower->layer_count : 0;
    shown->stage_count = self->layout.count;
    memcpy(shown->stages, self->layout.stages, self->layout.count * sizeof *shown->stages);
    for (const host *entry = hosts->hosts;
         entry < hosts->hosts + hosts->count && shown->stage_count < BATON_MAX_STAGES; entry++) {
        if (is_member(self, entry) || (hosts->fitted && cluster_trusts(self, entry)))
            continue;
        baton_stage *place = &shown->stages[shown->stage_count++];
        *place = host_entry(hosts, entry);
        if (!cluster_trusts(self, entry))
            snprintf(place->problem, sizeof place->problem, "%.*s", (int)sizeof place->problem - 1,
                     entry->problem.status ? entry->problem.message : "it has not answered yet");
    }
    pthread_cond_broadcast(&self->started);
    pthread_mutex_unlock(&self->lock);
    if (state == BATON_PIPELINE_STARTING && self->options.on_starting)
        self->options.on_starting(self->options.starting_context, shown);
}

void cluster_topology(cluster *self, baton_topology *topology)
{
    pthread_mutex_lock(&self->lock);
    *topology = self->topology;
    pthread_mutex_unlock(&self->lock);
}

/* ---- Opening ---- */

/* One that waiting cannot bring, or else the first that has not answered, or else NULL. */
static const host *host_missing(const host_list *hosts, bool *hopeless)
{
    const host *missing = NULL;
    for (const host *entry = hosts->hosts; entry < hosts->hosts + hosts->count; entry++) {
        *hopeless = !entry->answered && entry->problem.status != BATON_ERROR_UNAVAILABLE;
        if (*hopeless)
            return entry;
        missing = missing || entry->answered ? missing : entry;
    }
    return missing;
}

static bool hosts_await(cluster *self, baton_error *error)
{
    double until_ms = clock_ms() + self->options.join_timeout_ms;
    cluster_publish(self, BATON_PIPELINE_STARTING, "an answer from every host");
    for (const host *warned = NULL;; poll(NULL, 0, ASK_AGAIN_MS)) {
        survey_start(&self->asking, &self->hosts, &self->means, false, cluster_patience_ms(self));
        while (!survey_advance(&self->asking, &self->hosts))
            poll(NULL, 0, 10);
        bool hopeless = false;
        const host *missing = host_missing(&self->hosts, &hopeless);
        if (!missing)
            return true;
        *error = missing->problem;
        error_prepend(error, "host %s", missing->name);
        if (hopeless || clock_ms() >= until_ms)
            return false;
        if (missing != warned)
            log_line(LOG_WARNING, "waiting for %s", error->message);
        warned = missing;
        cluster_publish(self, BATON_PIPELINE_STARTING, error->message);
    }
}

static bool hosts_assume(cluster *self, baton_error *error)
{
    bool hopeless;
    survey_assume(&self->asking, &self->hosts);
    const host *missing = host_missing(&self->hosts, &hopeless);
    if (missing)
        *error = missing->problem;
    return !missing;
}

cluster *cluster_open(const baton_options *options, host_knowledge knowledge, baton_error *error)
{
    cluster *self = calloc(1, sizeof *self);
    if (!self) {
        error_no_memory(error);
        return NULL;
    }
    pthread_mutex_init(&self->lock, NULL);
    pthread_cond_init(&self->started, NULL);
    self->options = *options;
    self->topology.state = BATON_PIPELINE_STARTING;
    if (options->layers)
        self->options.layers = arena_printf(&self->hosts.memory, "%s", options->layers);
    const char *overrides = options->metadata_overrides;
    self->options.metadata_overrides =
        arena_printf(&self->hosts.memory, "%s", overrides ? overrides : "");
    bool copied = (self->options.layers || !options->layers) && self->options.metadata_overrides;
    bool ok = (copied || error_no_memory(error)) && host_list_read(&self->hosts, options, error);
    if (ok && self->hosts.over_mpi && knowledge != HOSTS_ASSUMED)
        log_line(LOG_WARNING,
                 "stages on hosts talk over MPI, which listens on every interface, and "
                 "neither authenticates nor encrypts; the network must be trusted");
    if (ok && knowledge == HOSTS_ASSUMED)
        ok = hosts_assume(self, error);
    else if (ok)
        ok = (!self->hosts.over_mpi || launcher_open(&self->means, &self->hosts, error)) &&
             hosts_await(self, error);
    if (ok)
        return self;
    cluster_close(self);
    return NULL;
}

bool cluster_open_gpus(const baton_options *options, const model *source,
                       const backend_options *least, uint32_t most_pages, cluster **opened,
                       baton_error *error)
{
    cluster *self = cluster_open(options, HOSTS_ASSUMED, error);
    if (self)
        self->whole = *least;
    bool ok = self && gpus_enlist(self, options, source, most_pages, error);
    bool has_gpus = ok && self->hosts.fitted;
    bool is_useful = has_gpus && cluster_fit(self, least).layers > 0;
    if (has_gpus && !is_useful)
        log_line(LOG_WARNING, "all layers run on the CPU: %s", self->layout.stages[0].reason);
    *opened = is_useful ? self : NULL;
    if (!is_useful)
        cluster_close(self);
    return ok;
}

void cluster_close(cluster *self)
{
    if (!self)
        return;
    pipeline_executor_free(&self->steps);
    launcher_close(&self->means);
    host_list_free(&self->hosts);
    buffer_free(&self->devices);
    buffer_free(&self->page_format);
    free(self->hashes.items);
    pthread_cond_destroy(&self->started);
    pthread_mutex_destroy(&self->lock);
    free(self);
}

bool cluster_plan(cluster *self, const backend_options *whole, step_limits pools,
                  baton_topology *topology, baton_error *error)
{
    self->whole = *whole;
    self->layout.pools = pools;
    self->options.on_starting = NULL;
    if (!cluster_place(self, error))
        return false;
    cluster_publish(self, BATON_PIPELINE_STARTING, NULL);
    cluster_topology(self, topology);
    return true;
}

bool cluster_forecast(cluster *self, baton_topology *topology, baton_error *error)
{
    rehearsal times;
    return cluster_offloads(self) ||
           (rehearsal_run(&times, &self->hosts, &self->means,
                          forecast_weight_type(self->whole.tower), cluster_patience_ms(self),
                          error) &&
            forecast_make(&self->layout, &self->whole, &times, topology, error));
}

static void supervisor_stop(executor *base)
{
    cluster *self = (cluster *)base;
    self->closing = true;
    wakeup_raise(&self->steps.supervisor);
    pthread_join(self->thread, NULL);
    /* Taking the news of the loss clears the steps in flight, so that it can start again. */
    pipeline_executor_set_state(&self->steps, EXECUTOR_RECOVERING, NULL);
    base->poll(base, &(step_result){0});
    self->options.on_starting = NULL;
}

static bool executor_prepare(cluster *self, const wakeup *owner, baton_error *error)
{
    if (!pipeline_executor_init(&self->steps, self->whole.tower,
                                self->hosts.count / self->hosts.ranks, owner, error))
        return false;
    self->steps.base.close = supervisor_stop;
    if (!self->hosts.over_mpi)
        pipeline_executor_share_logits(&self->steps, self->whole.limits);
    return true;
}

executor *cluster_start(cluster *self, const model *source, const backend_options *whole,
                        step_limits pools, const wakeup *owner, baton_info *info,
                        baton_error *error)
{
    self->source = source;
    self->whole = *whole;
    self->layout.pools = pools;
    if (!self->has_formed && !executor_prepare(self, owner, error))
        return NULL;
    self->closing = false;
    self->failure = (baton_error){0};
    pthread_mutex_lock(&self->lock);
    self->topology.state = BATON_PIPELINE_STARTING;
    pthread_mutex_unlock(&self->lock);
    if (pthread_create(&self->thread, NULL, cluster_supervise, self) != 0) {
        error_set(error, BATON_ERROR_MEMORY, "cannot start the supervisor's thread");
        return NULL;
    }
    pthread_mutex_lock(&self->lock);
    while (self->topology.state == BATON_PIPELINE_STARTING)
        pthread_cond_wait(&self->started, &self->lock);
    info->device = buffer_string(&self->devices);
    info->threads = self->topology.stages[0].threads;
    info->weights_in_place = self->weights_in_place;
    uint64_t weight_bytes = 0;
    uint64_t kv_bytes = 0;
    for (uint32_t i = 0; i < self->topology.stage_count; i++) {
        const baton_stage *place = &self->topology.stages[i];
        weight_bytes += place->weight_bytes + place->cpu_expert_bytes;
        kv_bytes += place->kv_bytes;
        info->experts_streamed |= place->streamed_bytes > 0;
        info->device_bytes += place->offloaded ? place->weight_bytes + place->kv_bytes : 0;
    }
    info->kv_bytes = info->device_bytes > 0 ? kv_bytes : info->kv_bytes;
    info->weight_bytes = self->weights_in_place ? info->weight_bytes : weight_bytes;
    pthread_mutex_unlock(&self->lock);
    if (self->failure.status == BATON_OK)
        return &self->steps.base;
    *error = self->failure;
    supervisor_stop(&self->steps.base);
    return NULL;
}
