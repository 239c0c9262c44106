/* baton list and baton rm: the models that are on this machine. */
#include <time.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "base/units.h"
#include "cli/commands/commands.h"
#include "cli/settings/model_path.h"
#include "hub/cache_models.h"
#include "hub/ollama.h"
#include "hub/removal.h"
#include "hub/url_models.h"

static void write_table(const local_models *models, buffer *out)
{
    int width = (int)strlen("NAME");
    for (size_t i = 0; i < models->count; i++)
        width = MAX(width, (int)strlen(models->items[i].name));
    buffer_printf(out, "%-*s  %9s  %-10s  STORE\n", width, "NAME", "SIZE", "DATE");
    for (const local_model *item = models->items; item < models->items + models->count; item++) {
        char date[16];
        struct tm local;
        strftime(date, sizeof date, "%Y-%m-%d", localtime_r(&(time_t){item->modified_at}, &local));
        buffer_printf(out, "%-*s  %9s  %s  %s%s\n", width, item->name,
                      format_bytes(item->bytes).text, date, item->store,
                      item->unsupported  ? " (baton cannot run it)"
                      : item->incomplete ? " (incomplete)"
                                         : "");
    }
}

static void write_json(const local_models *models, buffer *out)
{
    json_open_array(out, NULL);
    for (size_t i = 0; i < models->count; i++) {
        const local_model *item = &models->items[i];
        json_open_object(out, NULL);
        json_write_string(out, "name", item->name);
        json_write_string(out, "store", item->store);
        json_write_integer(out, "bytes", (int64_t)item->bytes);
        json_write_integer(out, "modified_at", item->modified_at);
        json_write_bool(out, "unsupported", item->unsupported);
        json_write_bool(out, "incomplete", item->incomplete);
        json_close_object(out);
    }
    json_close_array(out);
    buffer_append_byte(out, '\n');
}

static void write_names(const local_models *models, buffer *out)
{
    for (size_t i = 0; i < models->count; i++) {
        if (!models->items[i].unsupported && !models->items[i].incomplete)
            buffer_printf(out, "%s\n", models->items[i].name);
    }
}

bool command_list(const cli_settings *settings, baton_error *error)
{
    local_models models = {0};
    buffer text = {0};
    bool ok = cache_models_list(&models, error) && url_model_list(&models, error) &&
              ollama_list(&models, error);
    local_models_sort(&models);
    if (settings->json || settings->names_only)
        (settings->json ? write_json : write_names)(&models, &text);
    else if (models.count > 0)
        write_table(&models, &text);
    else
        buffer_append_string(&text, "No models yet. 'baton pull owner/repo' downloads one.\n");
    local_models_free(&models);
    ok = ok && command_print(&text, error);
    buffer_free(&text);
    return ok;
}

bool command_remove(const cli_settings *settings, baton_error *error)
{
    for (size_t i = 0; i < settings->word_count; i++) {
        const char *name = settings->words[i];
        removal_report report = {0};
        bool ok = model_is_elsewhere(name)
                      ? url_model_remove(name, &report, error)
                      : removal_run(name, settings->all_revisions, &report, error);
        if (ok || report.details.length > 0)
            printf("removed %s%s, freeing %s\n%s", ok ? "" : "part of ", name,
                   format_bytes(report.freed_bytes).text, buffer_string(&report.details));
        buffer_free(&report.details);
        if (!ok && ollama_has(name))
            return error_invalid(error, NULL, "%s: is Ollama's; remove it with 'ollama rm'", name);
        if (!ok)
            return false;
    }
    return command_flush(error);
}
