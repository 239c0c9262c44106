/* The program's commands. main.c runs one, and reports its error. */
#pragma once

#include <stdio.h>

#include "cli/settings/settings.h"

typedef struct {
    const char *name;
    const char *words; /* As its usage shows them. */
    const char *summary;
    flag_audience audience;
    bool (*run)(const cli_settings *settings, baton_error *error);
    size_t least_words;
    size_t most_words;
    const char *first_words; /* What the first may be, with spaces between. NULL is anything. */
} command;

/* It ends with a NULL name. */
extern const command commands[];

/* Fails if anything that was printed on standard output has not been written. */
bool command_flush(baton_error *error);
bool command_print(const buffer *text, baton_error *error);

bool command_run(const cli_settings *settings, baton_error *error);
bool command_list(const cli_settings *settings, baton_error *error);
bool command_inspect(const cli_settings *settings, baton_error *error);
bool command_remove(const cli_settings *settings, baton_error *error);
/* Returns after SIGINT or SIGTERM, once the running requests have finished. */
bool command_serve(const cli_settings *settings, baton_error *error);
/* Prints the model's path on standard output. */
bool command_pull(const cli_settings *settings, baton_error *error);
/* Prints the figures on standard output. */
bool command_bench(const cli_settings *settings, baton_error *error);
/* Prints what the disk cache holds, or held, on standard output. */
bool command_cache(const cli_settings *settings, baton_error *error);
/* Prints a client's settings on standard output, and where they go on standard error. */
bool command_connect(const cli_settings *settings, baton_error *error);
/* Prints each stage's layers on standard output. */
bool command_plan(const cli_settings *settings, baton_error *error);
/* For --list-devices, which stands in for any command that takes it. */
bool command_list_devices(const cli_settings *settings, baton_error *error);
/* These two print what a package installs. */
bool command_completions(const cli_settings *settings, baton_error *error);
bool command_manual(const cli_settings *settings, baton_error *error);
