#include "cli/settings.h"

#include <ctype.h>
#include <stdlib.h>

void settings_init(cli_settings *settings)
{
    *settings = (cli_settings){.log_level = LOG_INFO};
    baton_options_init(&settings->engine);
    server_options_init(&settings->http);
    bench_options_init(&settings->bench);
}

/* As llama.cpp does: a backslash before anything else stays. */
static size_t unescape(const char *text, char *out)
{
    static const char letters[] = "nrt'\"\\", meanings[] = "\n\r\t'\"\\";
    size_t length = 0;
    while (*text) {
        const char *letter = text[0] == '\\' && text[1] ? strchr(letters, text[1]) : NULL;
        if (letter) {
            out[length++] = meanings[letter - letters];
            text += 2;
        } else if (strncmp(text, "\\x", 2) == 0 && isxdigit((unsigned char)text[2]) &&
                   isxdigit((unsigned char)text[3])) {
            out[length++] = (char)strtoul((char[]){text[2], text[3], '\0'}, NULL, 16);
            text += 4;
        } else {
            out[length++] = *text++;
        }
    }
    return length;
}

static bool settle_stops(cli_settings *settings, baton_error *error)
{
    const text_list *texts = &settings->stops;
    baton_stop *stops = arena_alloc(&settings->memory, texts->count + 1, sizeof *stops);
    if (!stops)
        return error_no_memory(error);
    for (size_t i = 0; i < texts->count; i++) {
        const char *text = texts->items[i];
        char *bytes = arena_printf(&settings->memory, "%s", text);
        if (!bytes)
            return error_no_memory(error);
        stops[i] = (baton_stop){bytes, .length = settings->no_escape ? strlen(text)
                                                                     : unescape(text, bytes)};
    }
    settings->http.stops = stops;
    settings->http.stop_count = texts->count;
    return true;
}

bool settings_settle(cli_settings *settings, baton_error *error)
{
    if (settings->verbose)
        settings->log_level = LOG_DEBUG;
    if (settings->no_projector) {
        settings->engine.projector_path = NULL;
        settings->http.chat.max_images = 0;
    }
    if (settings->hub_file) {
        const char *name = settings->word_count > 0 ? settings->words[0] : "";
        if (!strchr(name, '/'))
            return error_invalid(error, "hf-file", "needs a model that is named owner/repo");
        settings->words[0] = arena_printf(&settings->memory, "%.*s:%s", (int)strcspn(name, ":"),
                                          name, settings->hub_file);
    }
    if (settings->offline)
        setenv("HF_HUB_OFFLINE", "1", 1);
    return settle_stops(settings, error);
}

void settings_free(cli_settings *settings)
{
    arena_free(&settings->memory);
    buffer_free(&settings->ignored);
}
