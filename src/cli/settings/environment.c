#include "cli/settings/environment.h"

#include <fnmatch.h>
#include <stdlib.h>

#include "cli/settings/flag.h"

extern char **environ; /* NOLINT(readability-redundant-declaration): POSIX has it in no header. */

/* A file of settings that was saved on Windows leaves a CR. */
const char *environment_get(const char *name, arena *memory)
{
    const char *value = name ? getenv(name) : NULL;
    size_t length = value ? strlen(value) : 0;
    if (length > 0 && value[length - 1] == '\r') {
        const char *trimmed = arena_copy(memory, value, length - 1);
        value = trimmed ? trimmed : value;
    }
    return value && *value ? value : NULL;
}

static bool fits_any(const char *name, const char *const *patterns)
{
    while (*patterns && fnmatch(*patterns, name, 0) != 0)
        patterns++;
    return *patterns;
}

/* `tail` is what follows the prefix. */
static const compat_flag *find_variable(const char *tail)
{
    size_t prefix = strlen(COMPAT_PREFIX);
    for (const compat_flag *row = compat_flags; compat_exists(row); row++) {
        if (row->variable && strncmp(row->variable, COMPAT_PREFIX, prefix) == 0 &&
            strcmp(row->variable + prefix, tail) == 0)
            return row;
    }
    return NULL;
}

/* One of llama-server's that has no row of its own. Whatever its value, a NO_ turns a switch off.
 */
static bool take_other_variable(const char *name, cli_settings *settings, baton_error *error)
{
    const char *tail = name + strlen(COMPAT_PREFIX),
               *value = environment_get(name, &settings->memory);
    if (!value || find_variable(tail))
        return true;
    bool negates = strncmp(tail, "NO_", strlen("NO_")) == 0;
    const char *subject = negates ? tail + strlen("NO_") : tail;
    const compat_flag *row = find_variable(subject);
    if (row && row->form == COMPAT_SWITCH)
        return compat_turn_off(row, name, settings, error);
    if (fits_any(tail, compat_idle_variables) || fits_any(subject, compat_idle_variables))
        return compat_ignore(name, settings);
    return error_invalid(error, NULL,
                         "%s is not supported, and may change the output or protect something; "
                         "unset it ('man baton' lists the variables that count)",
                         name);
}

static bool take_other_variables(cli_settings *settings, baton_error *error)
{
    for (char **entry = environ; *entry; entry++) {
        if (strncmp(*entry, COMPAT_PREFIX, strlen(COMPAT_PREFIX)) != 0)
            continue;
        const char *name = arena_copy(&settings->memory, *entry, strcspn(*entry, "="));
        if (!name)
            return error_no_memory(error);
        if (!take_other_variable(name, settings, error))
            return false;
    }
    return true;
}

static bool take_rows(bool of_models, cli_settings *settings, baton_error *error)
{
    for (const compat_flag *row = compat_flags; compat_exists(row); row++) {
        const char *value = environment_get(row->variable, &settings->memory);
        bool is_model = row->target && flag_named(row->target)->kind == FLAG_WORD;
        if (value && is_model == of_models && (!is_model || settings->word_count == 0) &&
            !compat_apply(row, row->variable, value, settings, error))
            return false;
    }
    return true;
}

bool environment_take(cli_settings *settings, baton_error *error)
{
    return take_rows(false, settings, error) && take_other_variables(settings, error);
}

bool environment_take_models(cli_settings *settings, baton_error *error)
{
    return take_rows(true, settings, error);
}

/* ---- Slurm ---- */

static long variable_number(const char *name)
{
    const char *value = getenv(name);
    return value ? strtol(value, NULL, 10) : 0;
}

/* Stages on other nodes open ports to the whole cluster, so an allocation alone starts none. */
bool environment_take_allocation(cli_settings *settings, baton_error *error)
{
    baton_options *engine = &settings->engine;
    long nodes = variable_number("SLURM_JOB_NUM_NODES");
    bool is_one_of_many = variable_number("SLURM_STEP_NUM_TASKS") > 1;
    settings->has_idle_nodes = nodes > 1 && !is_one_of_many && !engine->hosts &&
                               !engine->hostfile && !engine->stages && !engine->tensor_parallel;
    if (!engine->hosts || strcmp(engine->hosts, "slurm") != 0)
        return true;
    const char *list = environment_get("SLURM_JOB_NODELIST", &settings->memory);
    if (!list)
        return error_invalid(error, "hosts", "'slurm' needs an allocation, from sbatch or salloc");
    if (is_one_of_many)
        return error_invalid(error, "hosts",
                             "'slurm' starts the stages itself, but this is one of several tasks; "
                             "run baton once, without srun");
    engine->hosts = nodes == 1 ? NULL : list;
    return true;
}
