/* The baton-stage program, which baton starts through MPI's launcher. The only code that links MPI.
 *
 *     baton-stage describe                          its build, its kind of MPI, and the launcher
 *     baton-stage probe DEVICE THREADS speed|quick  what this host has; see exec/hosts/probe.h
 *     baton-stage run SOCKET                        be a stage; rank 0 finds baton at SOCKET
 */
#include <mpi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/os/map_guard.h"
#include "exec/hosts/launcher.h"
#include "exec/hosts/probe.h"
#include "exec/stage/stage.h"
#include "exec/transport/wire.h"
#include "programs/stage/mpi_link.h"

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

static _Noreturn void run(const char *socket_path)
{
    int threading;
    int rank;
    int size;
    baton_error error;
    alarm(INIT_SECONDS);
    MPI_Init_thread(NULL, NULL, MPI_THREAD_FUNNELED, &threading);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    alarm(0);
    snprintf(last_words, sizeof last_words, LAUNCHER_ABORTED "%d\n", rank);
    signal(SIGABRT, abort_announce);
    map_guard_install();

    stage_link *ring = size > 1 ? mpi_link_open(rank, size) : NULL;
    if (size > 1 && !ring && !error_no_memory(&error))
        fail(&error);
    int descriptor = rank == 0 ? link_connect(socket_path, &error) : -1;
    if (rank == 0 && descriptor < 0)
        fail(&error);
    stage_link front = rank == 0 ? link_over_socket(descriptor) : (stage_link){0};
    stage *self = stage_open((uint32_t)rank, (uint32_t)size, ring, rank ? NULL : &front,
                             (shared_logits){0}, &error);
    if (!self || !stage_run(self, &error))
        fail(&error);

    alarm(FINALIZE_SECONDS);
    if (ring)
        mpi_link_close(ring);
    MPI_Finalize();
    _exit(0);
}

int main(int count, char **arguments)
{
    const char *command = count > 1 ? arguments[1] : "";
    stage_prepare_process();
    if (count == 2 && strcmp(command, "describe") == 0)
        return printf("baton-stage %s " MPI_KIND " " MPI_LAUNCHER "\n", build_name) < 0;
    if (count == 5 && strcmp(command, "probe") == 0)
        return probe_command(arguments + 2);
    if (count == 3 && strcmp(command, "run") == 0)
        run(arguments[2]);
    fputs("baton-stage is started by 'baton serve' with --hosts or --hostfile.\n", stderr);
    return EXIT_USAGE;
}
