#include "exec/pipeline/stage_job.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "base/os/wait.h"
#include "exec/hosts/workers.h"

#define WAIT_MS 100
#define ENDING_MS 3000    /* For the stages to stop by themselves. */
#define REPORTING_MS 1000 /* For a launcher to say why a job has ended. */
#define DISMISS_MS 2000

void stage_job_init(stage_job *self, const ring_shape *shape, message_pool *pool, double timeout_ms)
{
    *self = (stage_job){.first = {.pool = pool},
                        .shape = *shape,
                        .count = ring_shape_processes(shape),
                        .timeout_ms = timeout_ms,
                        .culprit = STAGE_UNKNOWN};
}

static void connection_take(stage_job *self, int descriptor)
{
    self->link = link_over_socket(descriptor);
    self->first.link = &self->link;
    self->first.listened_ms = clock_ms();
}

bool stage_job_start_here(stage_job *self, const shared_logits *logits, baton_error *error)
{
    self->process_count = self->count;
    int descriptor = workers_start(self->processes, &self->shape, logits, error);
    if (descriptor >= 0)
        connection_take(self, descriptor);
    return descriptor >= 0;
}

bool stage_job_launch(stage_job *self, const launcher *means, const host *const *hosts,
                      double launch_ms, baton_error *error)
{
    self->process_count = 1;
    self->over_mpi = true;
    self->connect_by_ms = clock_ms() + launch_ms;
    char shape[RING_SHAPE_BYTES];
    ring_shape_write(&self->shape, shape);
    const char *const arguments[] = {"run", self->entrance.path, shape, NULL};
    return link_listen(&self->entrance, error) &&
           launcher_start(means, hosts, self->count, arguments, self->processes, error);
}

/* ---- Running ---- */

static uint32_t running_count(stage_job *self)
{
    uint32_t count = 0;
    for (uint32_t i = 0; i < self->process_count; i++)
        count += child_poll(&self->processes[i]);
    return count;
}

/* A step should not pay for this, so it is done only now and then. */
static bool all_run(stage_job *self)
{
    if (clock_ms() < self->look_ms)
        return true;
    bool all = running_count(self) == self->process_count;
    self->look_ms = all ? clock_ms() + WAIT_MS : 0;
    return all;
}

static bool connection_await(stage_job *self, bool runs, baton_error *error)
{
    int descriptor = link_accept(&self->entrance);
    if (descriptor >= 0) {
        link_listener_close(&self->entrance);
        connection_take(self, descriptor);
        return true;
    }
    return (runs && clock_ms() < self->connect_by_ms) ||
           error_set(error, BATON_ERROR_UNAVAILABLE, "%s",
                     runs ? "the stages did not find each other in time"
                          : "the stages could not be started");
}

static bool fault_take(stage_job *self, message *item, baton_error *error)
{
    const wire_fault *fault = wire_fault_read(item, self->count, error);
    if (fault) {
        *error = fault->error;
        self->culprit = fault->stage;
        self->unserved = fault->unserved;
    }
    message_release(self->first.pool, item);
    return false;
}

static bool message_next(stage_job *self, message **item, baton_error *error)
{
    while (channel_flush(&self->first, error) && channel_receive(&self->first, item, error)) {
        if (!*item)
            return true;
        if (message_frame(*item)->kind == MESSAGE_FAULT)
            return fault_take(self, *item, error);
        if (message_frame(*item)->kind != MESSAGE_BEAT)
            return true;
        message_release(self->first.pool, *item);
    }
    if (error->status == BATON_ERROR_UNAVAILABLE)
        error_set(error, BATON_ERROR_UNAVAILABLE, "a stage has ended");
    return false;
}

bool stage_job_next(stage_job *self, message **item, baton_error *error)
{
    *item = NULL;
    bool runs = all_run(self);
    if (!self->first.link && !connection_await(self, runs, error))
        return false;
    if (!self->first.link)
        return true;
    if (!message_next(self, item, error))
        return false;
    if (*item)
        return true;
    if (!runs)
        return error_set(error, BATON_ERROR_UNAVAILABLE, "%s has ended",
                         self->over_mpi ? "the stages' launcher" : "a stage");
    if (self->first.silent_ms <= channel_patience_ms(&self->first, self->timeout_ms))
        return true;
    self->culprit = 0;
    return error_set(error, BATON_ERROR_UNAVAILABLE, "it has been silent for %g s",
                     channel_patience_ms(&self->first, self->timeout_ms) / 1000);
}

void stage_job_wait(stage_job *self, const wakeup *flag)
{
    struct pollfd watched[BATON_MAX_STAGES + 1 + CHANNEL_WATCHES];
    uint32_t count = 0;
    for (; count < self->process_count; count++)
        watched[count] = (struct pollfd){.fd = self->processes[count].output, .events = POLLIN};
    watched[count] = (struct pollfd){.fd = flag->read_end, .events = POLLIN};
    channel_watch(&self->first, &watched[count + 1]);
    if (!self->first.link)
        watched[count + 1].fd = self->entrance.descriptor;
    descriptors_wait(watched, count + 1 + CHANNEL_WATCHES, WAIT_MS);
    if (watched[count].revents)
        wakeup_clear(flag);
    for (uint32_t i = 0; i < count; i++)
        self->look_ms = watched[i].revents ? 0 : self->look_ms;
}

void stage_job_pass_on_output(stage_job *self)
{
    running_count(self);
    for (uint32_t i = 0; i < self->process_count; i++) {
        buffer *written = &self->processes[i].written;
        if (written->length == 0)
            continue;
        if (self->over_mpi)
            log_line(LOG_DEBUG, "the stages' launcher wrote: %s", written->bytes);
        else
            log_line(LOG_DEBUG, "stage %u wrote: %s", i, written->bytes);
        buffer_truncate(written, 0);
    }
}

/* ---- Ending ---- */

static void processes_await(stage_job *self, double patience_ms)
{
    for (double until_ms = clock_ms() + patience_ms; running_count(self) && clock_ms() < until_ms;)
        poll(NULL, 0, 2);
}

static void ranks_explain(stage_job *self, baton_error *failure)
{
    buffer *written = &self->processes->written;
    const char *mark = strstr(buffer_string(written), LAUNCHER_ABORTED);
    unsigned long rank = mark ? strtoul(mark + strlen(LAUNCHER_ABORTED), NULL, 10) : self->count;
    if (rank >= self->count) {
        launcher_explain(self->processes, failure);
        return;
    }
    self->culprit = (uint32_t)rank;
    buffer_truncate(written, (size_t)(mark - written->bytes));
    worker_explain(&(child){.written = *written, .signal = SIGABRT}, failure);
}

static void failure_explain(stage_job *self, bool connected, baton_error *failure)
{
    if (self->over_mpi) {
        processes_await(self, connected ? REPORTING_MS : 0);
        ranks_explain(self, failure);
        return;
    }
    const child *culprit = connected ? workers_find_culprit(self->processes, self->count) : NULL;
    if (!culprit)
        return;
    self->culprit = (uint32_t)(culprit - self->processes);
    worker_explain(culprit, failure);
}

void stage_job_end(stage_job *self, baton_error *failure)
{
    bool connected = self->first.link != NULL;
    if (connected)
        close(self->link.descriptor);
    link_listener_close(&self->entrance);
    channel_clear(&self->first);
    self->first.link = NULL;

    if (failure && self->culprit == STAGE_UNKNOWN)
        failure_explain(self, connected, failure);
    else if (failure && !self->over_mpi)
        worker_quote_ggml(&self->processes[self->culprit], failure);
    else if (!failure && connected)
        processes_await(self, ENDING_MS);
    stage_job_pass_on_output(self);
    double deadline_ms = clock_ms() + DISMISS_MS;
    for (uint32_t i = 0; i < self->process_count; i++)
        child_dismiss(&self->processes[i]);
    for (uint32_t i = 0; i < self->process_count; i++)
        child_close(&self->processes[i], deadline_ms);
}
