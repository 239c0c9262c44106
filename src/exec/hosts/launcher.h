/* Starts baton-stage on hosts, through another program. This is all that the front end knows of
 * MPI or Slurm: their command lines. */
#pragma once

#include "base/os/child_process.h"
#include "exec/hosts/host_list.h"

/* A rank that aborts writes this and its number, just after the words that say why. */
#define LAUNCHER_ABORTED "baton-stage: aborted as rank "

/* Start from {0}. */
typedef struct {
    const struct launcher_kind *kind;
    const char *own_name; /* This machine's, in the host list. */
    buffer stage_path;
    buffer path;
} launcher;

/* Finds baton-stage, checks its build, and asks it which launcher it needs. Close it either way. */
bool launcher_open(launcher *self, const host_list *hosts, baton_error *error);
void launcher_close(launcher *self);

/* Runs "baton-stage ARGUMENTS" once for each host, ranked in their order. `arguments` ends in
 * NULL. */
bool launcher_start(const launcher *self, const host *const *hosts, uint32_t count,
                    const char *const *arguments, child *job, baton_error *error);

/* Adds the gist of what a launcher wrote, if anything, to an error's message. */
void launcher_explain(const child *job, baton_error *error);
