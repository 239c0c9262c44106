/* The baton program: picks a command, parses its flags and runs it. */
#include <signal.h>

#include "base/os/cores.h"
#include "cli/commands/usage.h"
#include "cli/parse.h"

enum {
    EXIT_FAILED = 1,
    EXIT_USAGE = 2,
};

static int print_version(void)
{
    puts("baton " BATON_VERSION);
    return 0;
}

static int run(const command *chosen, const cli_settings *settings)
{
    if (settings->help) {
        usage_print_command(chosen, stdout);
        return 0;
    }
    if (settings->version)
        return print_version();
    log_set_level(settings->log_level);
    log_set_format(settings->log_format);
    baton_error error = {0};
    if (settings->log_file && !log_set_file(settings->log_file, &error)) {
        log_line(LOG_ERROR, "--log-file: %s", error.message);
        return EXIT_FAILED;
    }
    if (settings->ignored.length > 0)
        log_line(LOG_INFO, "ignored, since baton needs no such setting: %s",
                 settings->ignored.bytes);
    if (settings->spaced_keys > 0)
        log_line(LOG_INFO, "the %u words after --api-key are all keys", settings->spaced_keys + 1);
    if (settings->has_idle_nodes && (chosen->audience & (FOR_RUNNERS | FOR_PLAN)))
        log_line(LOG_INFO,
                 "only this node of the Slurm allocation is used; --hosts slurm takes all");
    signal(SIGPIPE, SIG_IGN);
    baton_catch_bus_errors();
    cores_prepare_process();
    if ((settings->list_devices ? command_list_devices : chosen->run)(settings, &error))
        return 0;
    parse_name_flag_in_error(&error);
    log_line(LOG_ERROR, "%s", error.message);
    return EXIT_FAILED;
}

static int parse_and_run(const command *chosen, char **arguments)
{
    cli_settings settings;
    baton_error error = {0};
    int status = EXIT_USAGE;
    if (parse_arguments(chosen, arguments, &settings, &error)) {
        status = run(chosen, &settings);
    } else {
        parse_name_flag_in_error(&error);
        fprintf(stderr, "baton: %s\nSee 'baton %s --help'.\n", error.message, chosen->name);
    }
    settings_free(&settings);
    return status;
}

static int refuse_unknown(const char *name)
{
    const command *nearest = commands;
    for (const command *row = commands; row->name; row++) {
        if (parse_slip_distance(name, row->name) < parse_slip_distance(name, nearest->name))
            nearest = row;
    }
    fprintf(stderr, "baton: unknown command %s", name);
    if (parse_slip_distance(name, nearest->name) != UINT32_MAX)
        fprintf(stderr, "; did you mean %s?", nearest->name);
    fputs("\n\n", stderr);
    usage_print_commands(stderr);
    return EXIT_USAGE;
}

int main(int count, char **arguments)
{
    const char *name = count > 1 ? arguments[1] : "";
    const char *topic = count > 2 && strcmp(name, "help") == 0 ? arguments[2] : "";
    for (const command *row = commands; row->name; row++) {
        if (strcmp(topic, row->name) == 0)
            return parse_and_run(row, (char *[]){"--help", NULL});
        if (strcmp(name, row->name) == 0)
            return parse_and_run(row, arguments + 2);
    }
    if (strcmp(name, "--version") == 0)
        return print_version();
    if (strcmp(name, "--list-devices") == 0)
        return parse_and_run(commands, arguments + 1);
    bool asked =
        strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0;
    if (!asked && count > 1)
        return refuse_unknown(name);
    usage_print_commands(asked ? stdout : stderr);
    return asked ? 0 : EXIT_USAGE;
}
