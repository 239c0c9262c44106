#include "base/os/child_process.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <limits.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/prctl.h>
#include <sys/syscall.h>
#endif

#include "base/clock.h"
#include "base/numeric.h"

#define KEPT_BYTES (16 << 10)
#define POLL_MS 5
#define DYING_MS 30000
#define EXIT_NOT_STARTED 127

extern char **environ; /* NOLINT(readability-redundant-declaration): POSIX has it in no header. */

/* ---- Starting ---- */

/* Launchers pass their environment on to other hosts, where Slurm may also record it. */
static bool may_be_secret(const char *entry)
{
    static const char *const patterns[] = {"*API_KEY*", "*ADMIN_KEY*", "HF_*", "HUGGING_FACE_*",
                                           "BATON_ARGUMENTS"};
    char name[NAME_MAX];
    snprintf(name, sizeof name, "%.*s", (int)strcspn(entry, "="), entry);
    bool matches = false;
    for (size_t i = 0; i < COUNT_OF(patterns); i++)
        matches |= fnmatch(patterns[i], name, 0) == 0;
    return matches;
}

static const char **environment_make(const char *const *settings)
{
    size_t own = 0;
    size_t added = 0;
    while (environ && environ[own])
        own++;
    while (settings[added])
        added++;
    const char **all = calloc(own + added + 1, sizeof *all);
    if (!all)
        return NULL;
    size_t count = 0;
    for (size_t i = 0; i < own; i++) {
        if (!may_be_secret(environ[i]))
            all[count++] = environ[i];
    }
    for (const char *const *setting = settings; *setting; setting++) {
        size_t same = 0;
        while (same < own && strncmp(environ[same], *setting, strcspn(*setting, "=") + 1) != 0)
            same++;
        if (same == own)
            all[count++] = *setting;
    }
    return all;
}

static void descriptors_close_from(int first, long limit)
{
#ifdef SYS_close_range
    if (syscall(SYS_close_range, first, ~0U, 0) == 0)
        return;
#endif
    for (int descriptor = first; descriptor < limit; descriptor++)
        close(descriptor);
}

/* A source may have the number that another is to get, so all are first moved out of the way. */
static bool descriptors_place(int *sources, int count)
{
    for (int i = 0; i < count; i++) {
        if (sources[i] >= 0 && (sources[i] = fcntl(sources[i], F_DUPFD, count)) < 0)
            return false;
    }
    for (int i = 0; i < count; i++) {
        if (sources[i] < 0)
            close(i);
        else if (dup2(sources[i], i) < 0)
            return false;
    }
    return true;
}

/* Between fork and exec, so it calls only what a signal handler may. */
static _Noreturn void child_become(const char *const *arguments, const char *const *environment,
                                   int *descriptors, int count, pid_t parent, long descriptor_limit)
{
    sigset_t none;
    sigemptyset(&none);
    setsid();
    signal(SIGTERM, SIG_DFL);
    signal(SIGPIPE, SIG_DFL);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_SETMASK, &none, NULL);
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGTERM);
#endif
    if (getppid() == parent && (descriptors[STDIN_FILENO] = open("/dev/null", O_RDONLY)) >= 0 &&
        descriptors_place(descriptors, count)) {
        descriptors_close_from(count, descriptor_limit);
        execve(arguments[0], (char *const *)arguments, (char *const *)environment);
    }
    _exit(EXIT_NOT_STARTED);
}

bool child_start(child *self, const char *const *arguments, const char *const *settings,
                 baton_error *error)
{
    return child_start_with(self, arguments, settings, NULL, 0, error);
}

bool child_start_with(child *self, const char *const *arguments, const char *const *settings,
                      const int *descriptors, int count, baton_error *error)
{
    assert(count <= CHILD_MAX_DESCRIPTORS);
    int ends[2] = {-1, -1};
    const char **environment = environment_make(settings);
    if (!environment)
        return error_no_memory(error);
    pid_t parent = getpid();
    long descriptor_limit = sysconf(_SC_OPEN_MAX);
    bool piped = pipe(ends) == 0;
    int given[CHILD_FIRST_DESCRIPTOR + CHILD_MAX_DESCRIPTORS] = {-1, ends[1], ends[1]};
    for (int i = 0; i < count; i++)
        given[CHILD_FIRST_DESCRIPTOR + i] = descriptors[i];
    pid_t id = piped ? fork() : -1;
    if (id == 0)
        child_become(arguments, environment, given, CHILD_FIRST_DESCRIPTOR + count, parent,
                     descriptor_limit);
    int problem = errno;
    free(environment);
    if (piped)
        close(ends[1]);
    if (id < 0) {
        if (piped)
            close(ends[0]);
        return error_set(error, BATON_ERROR_IO, "cannot start %s: %s", arguments[0],
                         strerror(problem));
    }
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    *self = (child){.id = id, .output = ends[0]};
    return true;
}

/* ---- Watching and ending ---- */

static void output_keep(buffer *written, const char *bytes, size_t count)
{
    if (written->length + count > KEPT_BYTES) {
        char *middle = written->bytes + KEPT_BYTES / 2;
        memmove(middle, middle + count, written->length - KEPT_BYTES / 2 - count);
        buffer_truncate(written, written->length - count);
    }
    buffer_append(written, bytes, count);
}

bool child_poll(child *self)
{
    /* It stays a zombie, so that its id, which is its session's too, cannot be given to another. */
    siginfo_t ending = {0};
    bool runs = self->id > 0 &&
                waitid(P_PID, (id_t)self->id, &ending, WEXITED | WNOHANG | WNOWAIT) == 0 &&
                ending.si_pid == 0;
    if (ending.si_pid != 0)
        *(ending.si_code == CLD_EXITED ? &self->exit_status : &self->signal) = ending.si_status;
    while (self->id > 0 && self->output >= 0) {
        char bytes[KEPT_BYTES / 4];
        ssize_t count = read(self->output, bytes, sizeof bytes);
        if (count < 0)
            break;
        output_keep(&self->written, bytes, (size_t)count);
        if (count == 0) {
            close(self->output);
            self->output = -1;
        }
    }
    return runs;
}

void child_dismiss(const child *self)
{
    if (self->id <= 0)
        return;
    kill(self->id, SIGTERM);
    kill(self->id, SIGCONT);
}

/* Launchers put what they start into process groups of its own. */
static void session_kill(pid_t leader)
{
    kill(leader, SIGKILL);
    kill(-leader, SIGKILL);
    DIR *processes = opendir("/proc");
    if (!processes)
        return;
    for (const struct dirent *entry; (entry = readdir(processes));) {
        pid_t id = (pid_t)strtol(entry->d_name, NULL, 10);
        if (id > 0 && getsid(id) == leader)
            kill(id, SIGKILL);
    }
    closedir(processes);
}

void child_close(child *self, double deadline_ms)
{
    if (self->id <= 0)
        return;
    while (child_poll(self) && clock_ms() < deadline_ms)
        poll(NULL, 0, POLL_MS);
    session_kill(self->id);
    /* One that is stuck inside a GPU's driver may never die, and must not take us with it. */
    for (double until_ms = clock_ms() + DYING_MS;
         waitpid(self->id, NULL, WNOHANG) == 0 && clock_ms() < until_ms;)
        poll(NULL, 0, 1);
    if (self->output >= 0)
        close(self->output);
    buffer_free(&self->written);
    *self = (child){0};
}

void child_follow_parent(void)
{
#ifdef __linux__
    prctl(PR_SET_PDEATHSIG, SIGKILL);
#endif
}
