/* The baton-worker program: a child of the front end, for work on this machine that may die.
 *
 *     run NUMBER SHAPE                  be a stage, on exec/hosts/workers.h's descriptors
 *     devices                           answer a question; see exec/hosts/gpu_query.h
 *     probe DEVICE THREADS speed|quick  what a device has; see exec/hosts/probe.h
 *     rehearse NUMBER TYPE LIST         time products and gathers; see exec/hosts/rehearsal.h
 *     vision                            encode images; see engine/media/image_worker.h
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/os/cores.h"
#include "base/os/map_guard.h"
#include "engine/media/image_worker.h"
#include "exec/hosts/gpu_query.h"
#include "exec/hosts/probe.h"
#include "exec/hosts/rehearsal.h"
#include "exec/hosts/workers.h"
#include "exec/stage/stage.h"
#include "exec/transport/shared_gather.h"

enum {
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
};

/* Another thread may be computing, and a driver may be in any state, so nothing is torn down. */
static _Noreturn void fail(const baton_error *error, int status)
{
    fprintf(stderr, "%s\n", error->message);
    _exit(status);
}

static _Noreturn void run(ring_place place)
{
    baton_error error;
    collective *ranks = place.ranks > 1 ? shared_gather_open(WORKER_GATHERS, place, &error) : NULL;
    if (place.ranks > 1 && !ranks)
        fail(&error, EXIT_FAILED);
    shared_logits logits;
    shared_logits_attach(&logits, WORKER_LOGITS);
    stage_link ring = link_over_sockets(WORKER_RING_IN, WORKER_RING_OUT);
    stage_link front = link_over_socket(WORKER_FRONT);
    stage *self = stage_open(place.number, place.count, place.count > 1 ? &ring : NULL,
                             place.number == 0 ? &front : NULL, ranks, logits, &error);
    if (!self)
        fail(&error, EXIT_FAILED);
    if (!stage_run(self, &error))
        fail(&error, error.status == BATON_ERROR_UNAVAILABLE ? WORKER_EXIT_ABANDONED : EXIT_FAILED);
    _exit(0);
}

static uint32_t number_of(const char *text)
{
    return (uint32_t)strtoul(text, NULL, 10);
}

static _Noreturn void rehearse(uint32_t number, char *const *arguments)
{
    baton_error error = {.message = "there is no such rank"};
    uint32_t count = 1;
    for (const char *at = arguments[1]; *at; at++)
        count += *at == ',';
    collective *ranks =
        number < count && count <= MAX_RANKS
            ? shared_gather_open(WORKER_GATHERS, (ring_place){number, count, number, count}, &error)
            : NULL;
    if (!ranks || !rehearsal_command(ranks, arguments, &error))
        fail(&error, EXIT_FAILED);
    _exit(0);
}

int main(int count, char **arguments)
{
    cores_prepare_process();
    const char *command = count > 1 ? arguments[1] : "";
    baton_error error;
    stage_prepare_process();
    if (count == 5 && strcmp(command, "probe") == 0)
        _exit(probe_command(arguments + 2));
    if (count == 2 && strcmp(command, "devices") == 0) {
        if (!gpu_query_serve(WORKER_FRONT, &error))
            fail(&error, EXIT_FAILED);
        _exit(0);
    }
    if (count == 5 && strcmp(command, "rehearse") == 0)
        rehearse(number_of(arguments[2]), arguments + 3);
    map_guard_install();
    if (count == 2 && strcmp(command, "vision") == 0) {
        if (!image_worker_serve(WORKER_FRONT, &error))
            fail(&error, EXIT_FAILED);
        _exit(0);
    }
    ring_place place;
    if (count == 4 && strcmp(command, "run") == 0 &&
        ring_place_read(arguments[3], number_of(arguments[2]), &place))
        run(place);
    fputs(WORKER_PROGRAM " is started by baton, for stages on this machine and for GPUs.\n",
          stderr);
    return EXIT_USAGE;
}
