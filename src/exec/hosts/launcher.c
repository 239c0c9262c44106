#include "exec/hosts/launcher.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/numeric.h"
#include "base/os/locate.h"
#include "exec/transport/wire.h"

#define STAGE_PROGRAM "baton-stage"
#define DESCRIBE_MS 60000
#define MAX_WORDS 40
#define GIST_BYTES 400

/* It has room for all that any launcher adds, and ends in NULL. */
typedef struct {
    const char *items[MAX_WORDS];
    size_t count;
} word_list;

#define WORDS_ADD(list, ...) words_add(list, (const char *const[]){__VA_ARGS__, NULL})

static void words_add(word_list *list, const char *const *words)
{
    for (; *words && list->count + 1 < MAX_WORDS; words++)
        list->items[list->count++] = *words;
}

typedef struct {
    const char *own_name;
    bool is_local;      /* Every rank is on this machine. */
    char ranks[16];     /* Their number. */
    buffer each;        /* "a,a,b" */
    buffer counted;     /* "a:2,b:1" */
    word_list words;    /* The command line. */
    word_list settings; /* Defaults for the environment, so the user's own settings win. */
} launch;

/* ---- Each launcher's way ---- */

static void open_mpi_settle(launch *job)
{
    WORDS_ADD(&job->settings,
              /* A rank's communication thread sleeps by itself. */
              "OMPI_MCA_mpi_yield_when_idle=0",
              /* Containers often forbid reading another process's memory. */
              "OMPI_MCA_btl_vader_single_copy_mechanism=none",
              /* Within a machine too, a piece of a message is to go without a handshake. */
              "OMPI_MCA_btl_vader_eager_limit=65536", "OMPI_MCA_btl_vader_max_send_size=65536",
              "OMPI_MCA_btl_vader_segment_size=16777216",
              /* A failed job is to end at once. */
              "OMPI_MCA_odls_base_sigkill_timeout=0",
              /* Ranks die with the thread that started them, so no passing thread may. */
              "OMPI_MCA_odls_base_cutoff=1000",
              /* Only this machine needs to log in to the others. */
              "OMPI_MCA_plm_rsh_no_tree_spawn=1", "OMPI_MCA_orte_keep_fqdn_hostnames=1",
              /* A daemon that is cut off is to leave within a minute. */
              "OMPI_MCA_oob_tcp_keepalive_time=20", "OMPI_MCA_oob_tcp_keepalive_intvl=5",
              "OMPI_MCA_oob_tcp_keepalive_probes=4");
    if (job->is_local)
        WORDS_ADD(&job->settings, "OMPI_MCA_pml=ob1", "OMPI_MCA_btl=self,vader");
}

static void mpirun_compose(launch *job)
{
    /* The stages get no more rights than baton has been given already. */
    if (geteuid() == 0)
        WORDS_ADD(&job->words, "--allow-run-as-root");
    WORDS_ADD(&job->words, "-n", job->ranks, "--host", buffer_string(&job->counted), "--map-by",
              "slot", "--bind-to", "none", "--wdir", "/");
    open_mpi_settle(job);
}

static void hydra_compose(launch *job)
{
    WORDS_ADD(&job->words, "-n", job->ranks, "-hosts", buffer_string(&job->counted), "-wdir", "/");
    if (job->is_local)
        WORDS_ADD(&job->words, "-launcher", "fork");
    else if (strcmp(job->own_name, "localhost") != 0)
        WORDS_ADD(&job->words, "-localhost", job->own_name);
}

static void srun_compose(launch *job, const char *interface)
{
    WORDS_ADD(&job->words, "--ntasks", job->ranks, "--nodelist", buffer_string(&job->each),
              "--distribution=arbitrary", "--cpu-bind=none", "--overlap", "--kill-on-bad-exit=1",
              "--chdir=/");
    WORDS_ADD(&job->settings, interface);
}

static void srun_open_mpi_compose(launch *job)
{
    srun_compose(job, "SLURM_MPI_TYPE=pmix");
    open_mpi_settle(job);
}

static void srun_mpich_compose(launch *job)
{
    srun_compose(job, "SLURM_MPI_TYPE=pmi2");
}

static const struct launcher_kind {
    const char *mpi; /* As baton-stage names it. */
    bool for_slurm;
    const char *program; /* Looked for on PATH, where baton-stage names no launcher of its own. */
    void (*compose)(launch *job);
} kinds[] = {
    {"openmpi", false, "mpirun", mpirun_compose},
    {"mpich", false, "mpiexec", hydra_compose},
    {"openmpi", true, "srun", srun_open_mpi_compose},
    {"mpich", true, "srun", srun_mpich_compose},
};

bool launcher_start(const launcher *self, const host *const *hosts, uint32_t count,
                    const char *const *arguments, child *job, baton_error *error)
{
    launch parts = {.own_name = self->own_name, .is_local = true};
    snprintf(parts.ranks, sizeof parts.ranks, "%u", count);
    for (uint32_t i = 0, run = 1; i < count; i++, run++) {
        const char *comma = i + 1 < count ? "," : "";
        parts.is_local &= hosts[i]->is_local;
        buffer_printf(&parts.each, "%s%s", hosts[i]->name, comma);
        if (i + 1 < count && strcmp(hosts[i]->name, hosts[i + 1]->name) == 0)
            continue;
        buffer_printf(&parts.counted, "%s:%u%s", hosts[i]->name, run, comma);
        run = 0;
    }
    WORDS_ADD(&parts.words, buffer_string(&self->path));
    self->kind->compose(&parts);
    WORDS_ADD(&parts.words, buffer_string(&self->stage_path));
    words_add(&parts.words, arguments);
    bool ok = parts.each.failed || parts.counted.failed
                  ? error_no_memory(error)
                  : child_start(job, parts.words.items, parts.settings.items, error);
    buffer_free(&parts.each);
    buffer_free(&parts.counted);
    return ok;
}

/* ---- What they say ---- */

void launcher_explain(const child *job, baton_error *error)
{
    const char *text = buffer_string(&job->written);
    const char *own = strstr(text, STAGE_PROGRAM ": ");
    size_t length = own ? strcspn(own, "\n") : strlen(text);
    text = own ? own : text;
    char gist[GIST_BYTES];
    size_t used = 0;
    for (const char *at = text; at < text + length && used + 1 < sizeof gist; at++) {
        size_t rule = strspn(at, "-=");
        bool blank = rule > 3 || (unsigned char)*at <= ' ' || (unsigned char)*at >= 0x7F;
        at += rule > 3 ? rule - 1 : 0;
        if (!blank || (used > 0 && gist[used - 1] != ' '))
            gist[used++] = (char)(blank ? ' ' : *at);
    }
    used -= used > 0 && gist[used - 1] == ' ';
    size_t end = strlen(error->message);
    if (used > 0)
        snprintf(error->message + end, sizeof error->message - end, " (%.*s)", (int)used, gist);
}

/* ---- Opening ---- */

static bool kind_choose(launcher *self, const child *asked, bool for_slurm, baton_error *error)
{
    char build[BUILD_NAME_BYTES];
    char mpi[16];
    char path[WIRE_PATH_BYTES] = "";
    const char *line = strstr(buffer_string(&asked->written), STAGE_PROGRAM " ");
    if (!line || sscanf(line, STAGE_PROGRAM " %63s %15s %4095[^\n]", build, mpi, path) < 2) {
        error_set(error, BATON_ERROR_IO, "%s does not run", buffer_string(&self->stage_path));
        launcher_explain(asked, error);
        return false;
    }
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (strcmp(kinds[i].mpi, mpi) == 0 && kinds[i].for_slurm == for_slurm)
            self->kind = &kinds[i];
    }
    if (!self->kind || strcmp(build, build_name) != 0)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "%s is build %s, but baton is %s; build or install them together",
                         buffer_string(&self->stage_path), build, build_name);
    if (!for_slurm && access(path, X_OK) == 0)
        buffer_append_string(&self->path, path);
    else if (!program_find(self->kind->program, false, &self->path))
        return error_set(error, BATON_ERROR_UNSUPPORTED, "hosts need %s, which is not on PATH",
                         self->kind->program);
    return true;
}

bool launcher_open(launcher *self, const host_list *hosts, baton_error *error)
{
    if (!program_find(STAGE_PROGRAM, true, &self->stage_path))
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "hosts need " STAGE_PROGRAM ", which is neither beside this program nor "
                         "on PATH; it is built when Open MPI or MPICH is installed");
    child asked = {0};
    const char *const arguments[] = {buffer_string(&self->stage_path), "describe", NULL};
    if (!child_start(&asked, arguments, (const char *const[]){NULL}, error))
        return false;
    for (double until_ms = clock_ms() + DESCRIBE_MS; child_poll(&asked) && clock_ms() < until_ms;)
        poll(NULL, 0, 2);
    self->own_name = hosts->hosts[0].name;
    bool for_slurm = getenv("SLURM_JOB_ID") && !hosts->hosts[hosts->count - 1].is_local;
    bool ok = kind_choose(self, &asked, for_slurm, error);
    child_close(&asked, 0);
    return ok;
}

void launcher_close(launcher *self)
{
    buffer_free(&self->stage_path);
    buffer_free(&self->path);
}
