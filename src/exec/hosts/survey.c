#include "exec/hosts/survey.h"

#include <math.h>
#include <poll.h>
#include <stdio.h>

#include "base/clock.h"
#include "exec/hosts/workers.h"

#define DISMISS_MS 1000
#define DEVICE_PATIENCE_MS 120000 /* A driver may take long to wake a card, and to compile. */

/* The first of the entries that share is asked for them all. */
static bool speaks_for_others(const host_list *hosts, const host *entry)
{
    const host *first = hosts->hosts;
    while (!hosts_share(first, entry))
        first++;
    return first == entry;
}

static bool speed_is_wanted(const host_list *hosts, const host *first)
{
    if (hosts->fitted || (hosts->has_cuts && !hosts->over_mpi))
        return false;
    bool unstated = false;
    /* Stages that share are alike, unless some have a speed of their own. */
    bool unlike = false;
    for (const host *entry = hosts->hosts; entry < hosts->hosts + hosts->count; entry++) {
        unstated |= hosts_share(entry, first) && entry->speed == 0;
        unlike |=
            !hosts_share(entry, first) || entry->speed > 0 || entry->threads != first->threads;
    }
    return unstated && unlike && first->facts.speed == 0;
}

/* `facts` is NULL for a machine that did not answer. */
static void machine_note(host_list *hosts, host *first, const host_facts *facts,
                         const baton_error *problem)
{
    for (host *entry = first; entry < hosts->hosts + hosts->count; entry++) {
        if (!hosts_share(entry, first))
            continue;
        double speed = entry->facts.speed;
        entry->answered = facts != NULL;
        if (facts)
            entry->facts = *facts;
        else
            entry->problem = *problem;
        if (facts && first->threads && entry->threads && !entry->offloads)
            entry->facts.speed *= (double)entry->threads / first->threads;
        if (speed > 0)
            entry->facts.speed = speed;
    }
}

static void probe_start(survey *self, host_list *hosts, host *first, const launcher *means)
{
    host_facts facts;
    baton_error problem;
    bool timed = speed_is_wanted(hosts, first);
    if (first->is_local && !first->offloads) {
        bool found = probe_here(first->device, first->threads, timed, &facts, &problem);
        machine_note(hosts, first, found ? &facts : NULL, &problem);
        return;
    }
    char threads[16];
    snprintf(threads, sizeof threads, "%u", first->threads);
    const char *const arguments[] = {"probe", first->device, threads, timed ? "speed" : "quick",
                                     NULL};
    child *probe = &self->probes[first - hosts->hosts];
    const host *asked = first;
    if (first->is_local ? !worker_start(probe, arguments, NULL, 0, &problem)
                        : !launcher_start(means, &asked, 1, arguments, probe, &problem))
        machine_note(hosts, first, NULL, &problem);
}

static void stock_renew(survey *self, host_list *hosts)
{
    baton_error problem;
    if (self->gpus.worker.process.id != 0 ||
        gpu_query_start(&self->gpus, &hosts->question, hosts->part_count, &problem))
        return;
    gpu_query_stop(&self->gpus);
    gpu_query_free(&hosts->gpus);
    host_list_note_gpus(hosts, &problem);
}

void survey_start(survey *self, host_list *hosts, const launcher *means, bool everyone,
                  double patience_ms)
{
    for (host *entry = hosts->hosts; entry < hosts->hosts + hosts->count; entry++) {
        if ((entry->answered && !everyone) || !speaks_for_others(hosts, entry) ||
            (!means && !entry->is_local))
            continue;
        if (entry->offloads && hosts->fitted)
            stock_renew(self, hosts);
        else
            probe_start(self, hosts, entry, means);
    }
    self->started_ms = clock_ms();
    self->patience_ms = patience_ms;
    self->running = true;
}

/* A host that has answered before, and is silent now, has most likely been cut off. */
static bool is_late(const survey *self, const host *entry)
{
    bool is_slow = entry->offloads && (entry->is_local || entry->facts.cores == 0);
    return clock_ms() - self->started_ms >=
           fmax(self->patience_ms, is_slow ? DEVICE_PATIENCE_MS : 0);
}

static void answer_note(host_list *hosts, host *first, const child *probe)
{
    host_facts facts;
    baton_error problem;
    bool found = probe_read(buffer_string(&probe->written), &facts, &problem);
    if (!found && problem.status == BATON_ERROR_UNAVAILABLE && first->is_local) {
        worker_explain(probe, &problem);
        problem.status = BATON_ERROR_IO; /* Waiting would not help. */
    } else if (!found && problem.status == BATON_ERROR_UNAVAILABLE) {
        launcher_explain(probe, &problem);
    }
    machine_note(hosts, first, found ? &facts : NULL, &problem);
}

bool survey_advance(survey *self, host_list *hosts)
{
    baton_error problem;
    if (self->gpus.worker.process.id != 0 && gpu_query_advance(&self->gpus, &hosts->gpus, &problem))
        host_list_note_gpus(hosts, &problem);
    bool waiting = self->gpus.worker.process.id != 0;
    for (uint32_t i = 0; i < hosts->count; i++) {
        child *probe = &self->probes[i];
        if (probe->id == 0)
            continue;
        bool runs = child_poll(probe);
        if (runs && !is_late(self, &hosts->hosts[i])) {
            waiting = true;
            continue;
        }
        answer_note(hosts, &hosts->hosts[i], probe);
        if (!runs)
            child_close(probe, 0);
    }
    if (waiting)
        return false;
    survey_stop(self);
    return true;
}

void survey_assume(survey *self, host_list *hosts)
{
    survey_start(self, hosts, NULL, true, 0);
    while (!survey_advance(self, hosts))
        poll(NULL, 0, 10);
    for (host *entry = hosts->hosts; entry < hosts->hosts + hosts->count; entry++) {
        if (entry->is_local)
            continue;
        const host *own = hosts->hosts;
        for (const host *other = own; other->is_local; other++)
            own = own->offloads == entry->offloads ? own : other;
        entry->answered = true;
        entry->assumed = entry->memory_bytes == 0 || entry->speed == 0;
        entry->facts = own->facts;
        entry->facts.speed = own->facts.speed > 0 ? own->facts.speed : host_entry(hosts, own).speed;
    }
}

void survey_stop(survey *self)
{
    double deadline_ms = clock_ms() + DISMISS_MS;
    gpu_query_stop(&self->gpus);
    for (uint32_t i = 0; i < BATON_MAX_STAGES; i++)
        child_dismiss(&self->probes[i]);
    for (uint32_t i = 0; i < BATON_MAX_STAGES; i++)
        child_close(&self->probes[i], deadline_ms);
    self->running = false;
}
