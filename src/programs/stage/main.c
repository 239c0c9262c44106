/* The baton-stage program, which baton starts through MPI's launcher. The only code that links MPI.
 *
 *     baton-stage describe                          its build, its kind of MPI, and the launcher
 *     baton-stage probe DEVICE THREADS speed|quick  what this host has; see exec/hosts/probe.h
 *     baton-stage rehearse TYPE LIST                see exec/hosts/rehearsal.h
 *     baton-stage run SOCKET SHAPE                  be a stage; the first finds baton at SOCKET
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/os/map_guard.h"
#include "exec/hosts/launcher.h"
#include "exec/hosts/probe.h"
#include "exec/hosts/rehearsal.h"
#include "exec/stage/stage.h"
#include "exec/transport/wire.h"
#include "programs/stage/mpi_gather.h"
#include "programs/stage/mpi_link.h"
#include "programs/stage/mpi_lock.h"

#ifdef OPEN_MPI
#define MPI_KIND "openmpi"
#else
#define MPI_KIND "mpich"
#endif

/* These calls wait for other ranks, and have no deadline but the alarm that ends the process. */
#define INIT_SECONDS 120
#define FINALIZE_SECONDS 5

enum {
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
};

/* The other thread may be computing, so nothing is torn down. */
static _Noreturn void fail(const baton_error *error)
{
    fprintf(stderr, "baton-stage: %s\n", error->message);
    _exit(EXIT_FAILED);
}

static char last_words[64];

/* It replaces MPI's own handler, whose trace would bury ggml's message. */
static void abort_announce(int number)
{
    ssize_t written = write(STDERR_FILENO, last_words, strlen(last_words));
    (void)written;
    signal(number, SIG_DFL);
    raise(number);
}

/* With no shape, all are the ranks of one stage. */
static collective *job_join(const char *shape, ring_place *place)
{
    int threading;
    int number;
    int count;
    baton_error error;
    alarm(INIT_SECONDS);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &number);
    MPI_Comm_size(MPI_COMM_WORLD, &count);
    char all[16];
    snprintf(all, sizeof all, "%d", count);
    if ((!ring_place_read(shape ? shape : all, (uint32_t)number, place) ||
         place->count != (uint32_t)count) &&
        !error_set(&error, BATON_ERROR_UNSUPPORTED,
                   "its job has %d processes, which is not what was asked for; is the launcher of "
                   "another MPI?",
                   count))
        fail(&error);
    if (place->ranks > 1 && threading < MPI_THREAD_SERIALIZED &&
        !error_set(&error, BATON_ERROR_UNSUPPORTED, "ranks need an MPI that supports threads"))
        fail(&error);
    collective *ranks = mpi_gather_open(*place);
    if (!ranks && !error_no_memory(&error))
        fail(&error);
    alarm(0);
    return ranks;
}

/* The lock keeps the other thread out for good. */
static _Noreturn void job_leave(stage_link *ring)
{
    alarm(FINALIZE_SECONDS);
    pthread_mutex_lock(&mpi_lock);
    if (ring)
        mpi_link_close(ring);
    MPI_Finalize();
    _exit(0);
}

static _Noreturn void run(const char *socket_path, const char *shape)
{
    baton_error error;
    ring_place place;
    collective *ranks = job_join(shape, &place);
    snprintf(last_words, sizeof last_words, LAUNCHER_ABORTED "%u\n", place.number);
    signal(SIGABRT, abort_announce);
    map_guard_install();

    stage_link *ring = place.count > 1 ? mpi_link_open((int)place.number, (int)place.count) : NULL;
    if (place.count > 1 && !ring && !error_no_memory(&error))
        fail(&error);
    bool is_first = place.number == 0;
    int descriptor = is_first ? link_connect(socket_path, &error) : -1;
    if (is_first && descriptor < 0)
        fail(&error);
    stage_link front = is_first ? link_over_socket(descriptor) : (stage_link){0};
    stage *self = stage_open(place.number, place.count, ring, is_first ? &front : NULL,
                             place.ranks > 1 ? ranks : NULL, (shared_logits){0}, &error);
    if (!self || !stage_run(self, &error))
        fail(&error);
    job_leave(ring);
}

static _Noreturn void rehearse(char *const *arguments)
{
    baton_error error;
    ring_place place;
    if (!rehearsal_command(job_join(NULL, &place), arguments, &error))
        fail(&error);
    job_leave(NULL);
}

int main(int count, char **arguments)
{
    const char *command = count > 1 ? arguments[1] : "";
    stage_prepare_process();
    if (count == 2 && strcmp(command, "describe") == 0)
        return printf("baton-stage %s " MPI_KIND " " MPI_LAUNCHER "\n", build_name) < 0;
    if (count == 5 && strcmp(command, "probe") == 0)
        return probe_command(arguments + 2);
    if (count == 4 && strcmp(command, "rehearse") == 0)
        rehearse(arguments + 2);
    if (count == 4 && strcmp(command, "run") == 0)
        run(arguments[2], arguments[3]);
    fputs("baton-stage is started by 'baton serve' with --hosts or --hostfile.\n", stderr);
    return EXIT_USAGE;
}
