#include "cli/settings.h"

void settings_init(cli_settings *settings)
{
    *settings = (cli_settings){0};
    baton_options_init(&settings->engine);
    server_options_init(&settings->http);
    bench_options_init(&settings->bench);
}

void settings_free(cli_settings *settings)
{
    arena_free(&settings->memory);
    buffer_free(&settings->ignored);
}
