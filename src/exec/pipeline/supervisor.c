/* The thread that keeps a pipeline alive.
 *
 *     form -> serve -> report the state lost -> end the job -> survey -> place -> form ...
 *
 * One dead rank ends an MPI job, so a pipeline is never mended, only formed again. */
#include <math.h>
#include <stdio.h>

#include "base/clock.h"
#include "base/log.h"
#include "base/units.h"
#include "exec/pipeline/internal.h"

#define ATTEMPTS 3        /* After this many, requests fail. The attempts go on. */
#define REJOIN_TIMEOUTS 3 /* Between two looks for missing hosts. */
#define SURVEY_POLL_MS 10
#define RETREATS 6 /* For each GPU: more than it takes to be left out. */

/* False if it is closing. */
static bool pause_until(cluster *self, double until_ms)
{
    while (!self->closing && wakeup_wait(&self->steps.supervisor, until_ms))
        wakeup_clear(&self->steps.supervisor);
    return !self->closing;
}

/* ---- Serving ---- */

static void times_add(cluster *self, const stage_times *times)
{
    pthread_mutex_lock(&self->lock);
    for (uint32_t i = 0; i < self->layout.count; i++) {
        baton_stage *place = &self->layout.stages[i];
        place->steps++;
        place->compute_ms += times[i].compute_ms;
        place->gather_ms += times[i].gather_ms;
        place->write_ms += times[i].write_ms;
        place->wait_ms += times[i].wait_ms;
        place->longest_wait_ms = fmax(place->longest_wait_ms, times[i].wait_ms);
        self->topology.stages[i] = *place;
    }
    pthread_mutex_unlock(&self->lock);
}

static bool result_take(cluster *self, message *item, baton_error *error)
{
    stage_times times[BATON_MAX_STAGES];
    if (message_frame(item)->kind != MESSAGE_RESULT) {
        message_release(&self->steps.pool, item);
        return wire_refuse(error, "a step's result was expected");
    }
    if (!pipeline_executor_answer(&self->steps, item, times, error))
        return false;
    /* Counted first, so that a client who has its reply finds the steps in the topology. */
    times_add(self, times);
    pipeline_executor_deliver(&self->steps);
    return true;
}

/* Looks for the missing hosts now and then. True while one of them is back. */
static bool host_has_returned(cluster *self, double *look_ms)
{
    bool complete = true;
    for (uint32_t i = 0; i < self->hosts.count; i++)
        complete &= self->hosts.hosts[i].has_served;
    if (complete)
        return false;
    if (!self->asking.running && clock_ms() >= *look_ms)
        survey_start(&self->asking, &self->hosts, &self->means, false, cluster_patience_ms(self));
    if (self->asking.running && survey_advance(&self->asking, &self->hosts)) {
        *look_ms = clock_ms() + REJOIN_TIMEOUTS * self->options.stage_timeout_ms;
        cluster_publish(self, BATON_PIPELINE_READY, NULL);
    }
    for (const host *entry = self->hosts.hosts; entry < self->hosts.hosts + self->hosts.count;
         entry++) {
        if (!entry->has_served && cluster_trusts(self, entry))
            return true;
    }
    return false;
}

/* False when the pipeline has failed. True when it is closing, or should take a host back. */
static bool serve(cluster *self, baton_error *error)
{
    double timeout_ms = self->options.stage_timeout_ms;
    double look_ms = clock_ms() + timeout_ms;
    double answered_ms = clock_ms();
    double progress_ms = answered_ms;
    while (!self->closing) {
        message *item;
        if (!pipeline_executor_has_in_flight(&self->steps))
            progress_ms = clock_ms();
        if (!pipeline_executor_send(&self->steps, &self->job.first.outgoing, error) ||
            !stage_job_next(&self->job, &item, error) || (item && !result_take(self, item, error)))
            return false;
        double now_ms = clock_ms();
        if (item) {
            progress_ms = answered_ms = now_ms;
            continue;
        }
        if (now_ms - progress_ms > self->options.stall_timeout_ms + timeout_ms)
            return error_set(error, BATON_ERROR_UNAVAILABLE, "a step has not come back in %.0f s",
                             (now_ms - progress_ms) / 1000);
        /* Forming it again costs the cache and a pause, so it waits for a lull. */
        if (!pipeline_executor_has_in_flight(&self->steps) && now_ms - answered_ms > timeout_ms &&
            host_has_returned(self, &look_ms))
            return true;
        stage_job_wait(&self->job, &self->steps.supervisor);
    }
    return true;
}

/* ---- Forming it ---- */

typedef struct {
    char text[40];
} entry_name;

static entry_name entry_name_of(const placement *layout, uint32_t entry)
{
    uint32_t rank = layout->stages[entry].rank;
    uint32_t stage = 0;
    for (uint32_t i = 1; i <= entry; i++)
        stage += layout->stages[i].rank == 0;
    entry_name name;
    if (placement_ranks(layout, entry - rank) > 1)
        snprintf(name.text, sizeof name.text, "stage %u, rank %u", stage, rank);
    else
        snprintf(name.text, sizeof name.text, "stage %u", stage);
    return name;
}

/* It is not to blame for the model's files, nor for experts that the CPU could not read. */
static bool is_a_gpus_failure(const cluster *self, const host *entry, const baton_error *cause)
{
    return entry->offloads && cause->status != BATON_ERROR_MODEL &&
           sequence_set_is_empty(&self->job.unserved);
}

static void entry_blame(cluster *self, host *entry, const baton_error *cause, bool certain)
{
    if (!self->hosts.fitted)
        cluster_blame(self, entry, cause, certain);
    else if (is_a_gpus_failure(self, entry, cause))
        gpus_blame(self, entry, cause);
}

static bool is_first_stage_of_its_host(const cluster *self, uint32_t stage)
{
    uint32_t first = 0;
    while (self->members[first] != self->members[stage])
        first++;
    return first == stage;
}

/* Says whether a GPU was to blame, in which case another layout may well work. */
static bool failure_settle(cluster *self, baton_error *cause)
{
    stage_job_end(&self->job, cause);
    uint32_t culprit = self->job.culprit;
    bool by_gpu = false;
    if (culprit != STAGE_UNKNOWN) {
        host *entry = self->members[culprit];
        entry_blame(self, entry, cause, cause->status != BATON_ERROR_UNAVAILABLE);
        error_prepend(cause, "%s on %s%s%s", entry_name_of(&self->layout, culprit).text,
                      entry->name, entry->offloads ? ", " : "",
                      entry->offloads ? entry->device : "");
        by_gpu = is_a_gpus_failure(self, entry, cause);
    }
    /* With nobody else to blame, it is the newcomers', or the GPUs'. */
    for (uint32_t i = 0; culprit == STAGE_UNKNOWN && i < self->layout.count; i++) {
        host *entry = self->members[i];
        if (self->hosts.fitted ? entry->offloads && is_first_stage_of_its_host(self, i)
                               : !entry->has_served)
            entry_blame(self, entry, cause, true);
    }
    self->layout.count = 0;
    return by_gpu && self->hosts.fitted;
}

static bool layout_choose(cluster *self, baton_error *error)
{
    if (cluster_place(self, error))
        return true;
    for (uint32_t i = self->hosts.count; i-- > 0;) {
        if (!self->hosts.hosts[i].answered)
            error_prepend(error, "without %s", self->hosts.hosts[i].name);
    }
    return false;
}

static void stage_announce(const placement *layout, uint32_t entry)
{
    const baton_stage *place = &layout->stages[entry];
    entry_name name = entry_name_of(layout, entry);
    char part[32] = "the head";
    if (place->end_layer > 0)
        snprintf(part, sizeof part, "layers %u-%u", place->first_layer, place->end_layer);
    log_line(LOG_INFO, "%s  %s on %s, %s, %u thread%s%s%s", name.text, part, place->host,
             place->device, place->threads, place->threads == 1 ? "" : "s",
             place->reason[0] ? "; not on a GPU: " : "", place->reason);
    if (place->cpu_experts_end > 0)
        log_line(LOG_INFO, "%s  the experts of layers %u-%u on the CPU, %s", name.text,
                 place->first_layer, place->cpu_experts_end,
                 format_bytes(place->cpu_expert_bytes).text);
    if (place->streamed_bytes > 0)
        log_line(LOG_INFO, "%s  reads up to %s of experts from disk", name.text,
                 format_bytes(place->streamed_bytes).text);
}

static bool attempt(cluster *self, baton_error *error)
{
    for (uint32_t retreats = 0;; retreats++) {
        if (!layout_choose(self, error))
            return false;
        if (cluster_form(self, error))
            break;
        if (!failure_settle(self, error) || self->closing ||
            retreats >= RETREATS * (self->hosts.count - 1))
            return false;
        log_line(LOG_WARNING, "placing the layers again: %s", error->message);
    }
    for (host *entry = self->hosts.hosts; entry < self->hosts.hosts + self->hosts.count; entry++)
        entry->has_served = self->hosts.fitted && cluster_trusts(self, entry);
    for (uint32_t i = 0; i < self->layout.count; i++) {
        self->members[i]->has_served = true;
        stage_announce(&self->layout, i);
    }
    cluster_publish(self, BATON_PIPELINE_READY, NULL);
    pipeline_executor_set_state(&self->steps, EXECUTOR_READY, NULL);
    return true;
}

/* False if it is closing. */
static bool hosts_survey(cluster *self)
{
    survey_start(&self->asking, &self->hosts, &self->means, true, cluster_patience_ms(self));
    while (!survey_advance(&self->asking, &self->hosts)) {
        if (!pause_until(self, clock_ms() + SURVEY_POLL_MS))
            return false;
    }
    return !self->closing;
}

/* False if it is closing. */
static bool recover(cluster *self)
{
    for (uint64_t attempts = 1; hosts_survey(self); attempts++) {
        baton_error cause = {0};
        if (attempt(self, &cause))
            return true;
        log_line(attempts <= ATTEMPTS && !self->closing ? LOG_WARNING : LOG_DEBUG,
                 "cannot form the pipeline: %s", cause.message);
        if (attempts == ATTEMPTS && !self->auxiliary)
            log_line(LOG_ERROR, "requests will fail until the pipeline can be formed");
        bool down = attempts >= ATTEMPTS;
        cluster_publish(self, down ? BATON_PIPELINE_DOWN : BATON_PIPELINE_RECOVERING,
                        cause.message);
        pipeline_executor_set_state(&self->steps, down ? EXECUTOR_DOWN : EXECUTOR_RECOVERING,
                                    &cause);
        pause_until(self, clock_ms() + self->options.stage_timeout_ms / 2);
    }
    return false;
}

/* Returns once the pipeline is gone. */
static void pipeline_run(cluster *self)
{
    baton_error cause = {0};
    bool sound = serve(self, &cause);
    if (sound)
        error_fill(&cause, BATON_ERROR_UNAVAILABLE, NULL, "a host has returned");
    if (!self->closing)
        cluster_publish(self, BATON_PIPELINE_RECOVERING, "the end of the old stages");
    /* The engine hears of a failure only with its whole cause, which it may pass to a client. */
    if (sound && !self->closing)
        pipeline_executor_set_state(&self->steps, EXECUTOR_RECOVERING, &cause);
    survey_stop(&self->asking);
    if (sound)
        stage_job_end(&self->job, NULL);
    else
        failure_settle(self, &cause);
    self->layout.count = 0;
    if (self->closing)
        return;
    log_line(sound ? LOG_INFO : LOG_WARNING, "forming the pipeline again: %s", cause.message);
    cluster_publish(self, BATON_PIPELINE_RECOVERING, "an answer from every host");
    pipeline_executor_note_unserved(&self->steps, &self->job.unserved);
    pipeline_executor_set_state(&self->steps, EXECUTOR_RECOVERING, &cause);
}

void *cluster_supervise(void *argument)
{
    cluster *self = argument;
    baton_error failure = {0};
    log_set_subject(self->auxiliary);
    if (!attempt(self, &failure)) {
        self->failure = failure;
        cluster_publish(self, BATON_PIPELINE_DOWN, failure.message);
        return NULL;
    }
    do
        pipeline_run(self);
    while (!self->closing && recover(self));
    survey_stop(&self->asking);
    return NULL;
}
