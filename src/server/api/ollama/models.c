/* Ollama's routes that describe models, and its version. */
#include <inttypes.h>
#include <stdio.h>
#include <strings.h>

#include "base/clock.h"
#include "base/digest.h"
#include "base/json_writer.h"
#include "server/api/common/model_choice.h"
#include "server/api/common/reply_json.h"
#include "server/api/ollama/ollama.h"

/* Clients turn features on by this number, so it is one of Ollama's and not baton's own. */
#define OLLAMA_VERSION "0.14.0"
#define OLLAMA_PORT "11434"
/* No time is fixed for unloading. Ollama too says so with a distant date. */
#define NEVER "2262-01-01T00:00:00Z"

static void write_details(const baton_info *info, const char *parent, buffer *out)
{
    char size[32];
    double millions = (double)info->parameters / 1e6;
    snprintf(size, sizeof size, millions < 1000 ? "%.2fM" : "%.1fB",
             millions < 1000 ? millions : millions / 1e3);
    json_open_object(out, "details");
    json_write_string(out, "parent_model", parent);
    json_write_string(out, "format", info->format);
    json_write_string(out, "family", info->family);
    json_open_array(out, "families");
    json_write_string(out, NULL, info->family);
    json_close_array(out);
    json_write_string(out, "parameter_size", size);
    json_write_string(out, "quantization_level", info->weight_type);
    json_close_object(out);
}

/* Clients use it as a key. It is made from what describes the model, not from its weights. */
static void write_digest(const baton_info *info, const char *name, buffer *out)
{
    const uint64_t sizes[] = {info->parameters, info->weight_bytes};
    digest hash = digest_extend(digest_start(name), sizes, sizeof sizes);
    char text[2 * sizeof hash.bytes + 1];
    for (size_t i = 0; i < sizeof hash.bytes; i++)
        snprintf(text + 2 * i, 3, "%02x", hash.bytes[i]);
    json_write_string(out, "digest", text);
}

/* `served` is NULL unless the model is loaded. */
static void write_capabilities(const baton_info *info, const loaded_model *loaded, buffer *out)
{
    json_open_array(out, "capabilities");
    if (info->purpose == BATON_PURPOSE_GENERATE || info->purpose == BATON_PURPOSE_EMBED)
        json_write_string(out, NULL,
                          info->purpose == BATON_PURPOSE_EMBED ? "embedding" : "completion");
    if (info->reads_images)
        json_write_string(out, NULL, "vision");
    if (loaded && loaded->model.with_tools.compiled)
        json_write_string(out, NULL, "tools");
    if (loaded && chat_model_thinks(&loaded->model))
        json_write_string(out, NULL, "thinking");
    if (loaded && infill_is_supported(&loaded->infill))
        json_write_string(out, NULL, "insert");
    json_close_array(out);
}

static void write_listed(const model_walk *at, const loaded_model *loaded, bool as_running,
                         buffer *out)
{
    const catalog_entry *entry = at->entry;
    const baton_info *info = as_running && loaded ? loaded->model.info : entry->info;
    json_open_object(out, NULL);
    json_write_string(out, "name", at->name);
    json_write_string(out, "model", at->name);
    reply_write_date(out, "modified_at", entry->listed_at * SECOND_NS);
    json_write_integer(out, "size",
                       (int64_t)(info->weight_bytes + (as_running ? info->kv_bytes : 0)));
    write_digest(entry->info, at->name, out);
    write_details(info, at->name == entry->name ? "" : entry->name, out);
    write_capabilities(info, loaded, out);
    if (as_running) {
        json_write_string(out, "expires_at", NEVER);
        json_write_integer(out, "size_vram", (int64_t)info->device_bytes);
        json_write_integer(out, "context_length", info->context);
    }
    json_close_object(out);
}

static bool list(exchange *call, bool as_running)
{
    json_open_object(&call->out, NULL);
    json_open_array(&call->out, "models");
    for (model_walk walk = {.models = call->models}; model_walk_next(&walk);) {
        catalog_entry *entry = walk.entry;
        const loaded_model *loaded = catalog_peek(entry);
        if (!as_running || (loaded && !catalog_is_sleeping(entry)))
            write_listed(&walk, loaded, as_running, &call->out);
        if (loaded)
            catalog_release(entry, false);
    }
    json_close_array(&call->out);
    json_close_object(&call->out);
    return true;
}

bool ollama_list_models(exchange *call)
{
    return list(call, false);
}

bool ollama_list_running(exchange *call)
{
    return list(call, true);
}

/* Frees `text`. */
static void write_buffer(buffer *out, const char *key, buffer *text)
{
    json_write_bytes(out, key, text->bytes, text->length);
    out->failed |= text->failed;
    buffer_free(text);
}

/* Clients look for these names of Ollama's in a template, to learn what the model can do. */
static buffer template_shown(const loaded_model *loaded)
{
    const char *source = loaded->model.info->chat_template;
    bool fills = infill_is_supported(&loaded->infill);
    buffer text = {0};
    if (loaded->model.plain.is_go)
        buffer_append_string(&text,
                             fills && !loaded->infill.templated ? "{{/* Takes .Suffix */}}" : "");
    else
        buffer_printf(&text, "{#- Takes .Prompt%s%s #}",
                      loaded->model.with_tools.compiled ? " .Tools" : "", fills ? " .Suffix" : "");
    buffer_append_string(&text, source ? source : "");
    return text;
}

bool ollama_is_own_template(const loaded_model *loaded, field template)
{
    buffer text = template_shown(loaded);
    bool same = field_equals(template, buffer_string(&text));
    buffer_free(&text);
    return same;
}

static void write_parameters(const loaded_model *loaded, buffer *out)
{
    const baton_info *info = loaded->model.info;
    const baton_sampling *sampling = &loaded->sampling;
    buffer text = {0};
    buffer_printf(&text, "num_ctx %u\ntemperature %g\ntop_k %d\ntop_p %g\nmin_p %g\n",
                  info->context, sampling->temperature, sampling->top_k, sampling->top_p,
                  sampling->min_p);
    buffer_printf(&text, "repeat_penalty %g", sampling->repeat_penalty);
    buffer_printf(&text, "\nrepeat_last_n %d\npresence_penalty %g\nfrequency_penalty %g",
                  sampling->repeat_last_n, sampling->presence_penalty, sampling->frequency_penalty);
    if (sampling->typical_p < 1)
        buffer_printf(&text, "\ntypical_p %g", sampling->typical_p);
    if (loaded->seed >= 0)
        buffer_printf(&text, "\nseed %" PRId64, loaded->seed);
    if (loaded->max_tokens >= 0)
        buffer_printf(&text, "\nnum_predict %" PRId64, loaded->max_tokens);
    for (size_t i = 0; i < loaded->stop_count; i++) {
        buffer_append_string(&text, "\nstop ");
        json_write_bytes(&text, NULL, loaded->stops[i].bytes, loaded->stops[i].length);
    }
    write_buffer(out, "parameters", &text);
}

static void write_preamble(const chat_preamble *preamble, buffer *out)
{
    if (preamble->system)
        json_write_string(out, "system", preamble->system);
    if (preamble->example_count == 0)
        return;
    json_open_array(out, "messages");
    for (size_t i = 0; i < preamble->example_count; i++) {
        json_open_object(out, NULL);
        json_write_string(out, "role", preamble->examples[i].role);
        json_write_string(out, "content", preamble->examples[i].content);
        json_close_object(out);
    }
    json_close_array(out);
}

/* Clients take `context_length` for the window, so it is the served one, not the trained one. */
static void write_model_info(const loaded_model *loaded, buffer *out)
{
    const baton_info *info = loaded->model.info;
    char key[96];
    json_open_object(out, "model_info");
    json_write_string(out, "general.architecture", info->family);
    json_write_string(out, "general.basename", loaded->model_name);
    json_write_integer(out, "general.parameter_count", (int64_t)info->parameters);
    snprintf(key, sizeof key, "%s.context_length", info->family);
    json_write_integer(out, key, info->context);
    snprintf(key, sizeof key, "%s.vocab_size", info->family);
    json_write_integer(out, key, info->vocabulary_size);
    snprintf(key, sizeof key, "%s.embedding_length", info->family);
    if (info->purpose == BATON_PURPOSE_EMBED)
        json_write_integer(out, key, info->dimensions);
    json_close_object(out);
}

/* Older clients say `name`. */
static field model_named(const field *body)
{
    field model = field_member(body, "model"), name = field_member(body, "name");
    return name.value && field_length(model) == 0 ? name : model;
}

bool ollama_show_model(exchange *call)
{
    const loaded_model *loaded = call->loaded;
    buffer *out = &call->out;
    if (!field_allow(model_named(&call->body), json_type_string))
        return false;
    json_open_object(out, NULL);
    json_write_string(out, "license", "");
    json_write_string(out, "modelfile", "");
    write_parameters(loaded, out);
    buffer template = template_shown(loaded);
    write_buffer(out, "template", &template);
    write_preamble(&loaded->model.options.preamble, out);
    write_details(loaded->model.info, call->adapter ? loaded->model_name : "", out);
    write_model_info(loaded, out);
    write_capabilities(loaded->model.info, loaded, out);
    reply_write_date(out, "modified_at", loaded->loaded_at * SECOND_NS);
    json_close_object(out);
    return true;
}

/* Clients pull to be sure that a model is there. No request starts a download. */
bool ollama_pull_model(exchange *call)
{
    field model = model_named(&call->body);
    bool streamed = true;
    if (!field_require(model, json_type_string) ||
        !field_bool(field_member(&call->body, "stream"), &streamed))
        return false;
    if (!model_by_name(call, json_object_get_string(model.value)))
        return false;
    buffer_printf(&call->out, "{\"status\":\"success\"}%s", streamed ? "\n" : "");
    call->stream_type = streamed ? OLLAMA_STREAM : NULL;
    return true;
}

bool ollama_is_expected(const caller *from)
{
    const char *port = from->host ? strrchr(from->host, ':') : NULL;
    if (from->accept && strstr(from->accept, "text/html"))
        return false;
    return (port && strcmp(port + 1, OLLAMA_PORT) == 0) ||
           (from->agent && strncasecmp(from->agent, "ollama", strlen("ollama")) == 0);
}

/* Clients compare the whole text. */
bool ollama_greet(exchange *call)
{
    call->routine = true;
    call->content_type = "text/plain; charset=utf-8";
    buffer_append_string(&call->out, "Ollama is running");
    return true;
}

bool ollama_version(exchange *call)
{
    call->routine = true;
    buffer_append_string(&call->out, "{\"version\":\"" OLLAMA_VERSION "\"}");
    return true;
}
