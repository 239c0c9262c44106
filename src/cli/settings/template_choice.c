#include "cli/settings/template_choice.h"

#include "base/file.h"
#include "base/utf8.h"
#include "chat/template/named_templates.h"
#include "chat/template/template.h"
#include "chat/template/template_file.h"
#include "hub/ollama.h"

#define ADVICE "give a template with --chat-template-file"

static bool read_text(const cli_settings *settings, const buffer *text, modelfile *file,
                      arena *memory, baton_error *error)
{
    const char *bytes = buffer_string(text);
    if (text->length == 0 || utf8_valid_length(bytes, text->length) != text->length)
        return error_invalid(error, NULL, "is empty, or is not UTF-8 text");
    bool ok;
    if (modelfile_is_text(bytes)) {
        ok = modelfile_read_text(file, bytes, memory, error);
        /* A renderer's Modelfile has only a stand-in for a template. */
        file->template = file->renderer ? NULL : file->template;
    } else {
        buffer source = {0};
        ok = template_file_unwrap(bytes, &source, error) &&
             ((file->template = arena_copy(memory, buffer_string(&source), source.length)) ||
              error_no_memory(error));
        buffer_free(&source);
    }
    return ok && (!file->template ||
                  chat_template_check(file->template, settings->http.chat.variables, error));
}

/* As in Ollama, a relative path starts from the Modelfile's folder. */
static bool adapter_locate(const char *modelfile_path, modelfile *file, arena *memory,
                           baton_error *error)
{
    const char *slash = modelfile_path ? strrchr(modelfile_path, '/') : NULL;
    if (!slash || !file->adapter || file->adapter[0] == '/')
        return true;
    file->adapter = arena_printf(memory, "%.*s/%s", (int)(slash - modelfile_path), modelfile_path,
                                 file->adapter);
    return file->adapter || error_no_memory(error);
}

bool template_choice_read_flags(const cli_settings *settings, modelfile *file, arena *memory,
                                baton_error *error)
{
    const char *path = settings->chat_template_file;
    if (!path && !settings->chat_template)
        return true;
    buffer text = {0};
    const char *stored_adapter = file->adapter;
    if (!path)
        buffer_append_string(&text, settings->chat_template);
    bool ok = (!path || file_read_text(path, &text, error)) &&
              (read_text(settings, &text, file, memory, error) ||
               error_context(error, "%s", path ? path : "--chat-template")) &&
              (file->adapter == stored_adapter || adapter_locate(path, file, memory, error));
    buffer_free(&text);
    return ok || error_invalid(error, path ? "chat-template-file" : NULL, "%s", error->message);
}

/* A GGUF file's own template is its publisher's, and comes before Ollama's if it works and is more
 * than a name. */
static bool adopt_stored_template(const modelfile *stored, listed_model *item, arena *memory,
                                  baton_error *error)
{
    const chat_preamble *preamble = &item->modelfile.preamble;
    const char *own;
    if (!ollama_read_own_template(item->options.model_path, &own, memory, error))
        return false;
    if (own &&
        (!stored->template || (!named_template_find(own) && chat_template_check(own, NULL, error))))
        return true;
    if (stored->renderer)
        return error_set(error, BATON_ERROR_UNSUPPORTED,
                         "its prompts come from RENDERER %.60s, which is code in Ollama; " ADVICE,
                         stored->renderer);
    if (!stored->template)
        return (!preamble->system && preamble->example_count == 0) ||
               error_set(error, BATON_ERROR_UNSUPPORTED,
                         "it has no template to show its SYSTEM or MESSAGE lines; " ADVICE);
    item->options.chat_template = stored->template;
    return chat_template_check(stored->template, NULL, error) ||
           error_set(error, BATON_ERROR_UNSUPPORTED, "its TEMPLATE %.900s; " ADVICE,
                     error->message);
}

bool template_choice_settle(const cli_settings *settings, const char *stored_name, bool flagged,
                            listed_model *item, arena *memory, baton_error *error)
{
    modelfile stored = {0}, *file = &item->modelfile;
    baton_options *options = &item->options;
    if (stored_name && !ollama_read_modelfile(stored_name, &stored, memory, error))
        return false;
    *file = stored;
    file->template = file->renderer = NULL;
    if (flagged && !template_choice_read_flags(settings, file, memory, error))
        return false;
    options->chat_template = file->template;
    return !stored_name || options->chat_template ||
           adopt_stored_template(&stored, item, memory, error) ||
           error_context(error, "Ollama's %s", stored_name);
}
