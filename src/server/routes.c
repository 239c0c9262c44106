#include "server/routes.h"

#include <stdio.h>

#include "base/numeric.h"
#include "base/os/socket.h"
#include "base/utf8.h"
#include "server/admin/capacity.h"
#include "server/admin/health.h"
#include "server/admin/metrics.h"
#include "server/admin/model_events.h"
#include "server/admin/page.h"
#include "server/admin/text_tools.h"
#include "server/admin/topology.h"
#include "server/api/anthropic/anthropic.h"
#include "server/api/audio/audio.h"
#include "server/api/common/adapter_choice.h"
#include "server/api/common/body.h"
#include "server/api/common/model_choice.h"
#include "server/api/common/openai_error.h"
#include "server/api/embeddings/embeddings.h"
#include "server/api/llama/llama.h"
#include "server/api/ollama/ollama.h"
#include "server/api/openai/openai.h"
#include "server/api/responses/responses.h"
#include "server/http/multipart.h"
#include "server/http/path.h"

/* Rendering and tokenizing take up to about this many bytes for each one of a body, and this many
 * copies of its JSON's objects and arrays. */
#define WORK_FACTOR 32
#define JSON_COPIES 3
#define MOST_BASE_PIECES 4
#define REPLACEMENT_BYTES 3 /* U+FFFD in UTF-8. */

typedef struct {
    const char *method;
    const char *path; /* A pattern, as path_match takes it. */
    route_handler *handler;
    route_need need;
    bool for_admins;
    bool shows_totals;
    bool may_lack_body;
    bool takes_form; /* In place of JSON. */
    bool takes_list; /* Its body is an array. */
    bool may_unload; /* Its body may ask for that alone. */
} route;

static const route routes[] = {
    {"POST", "/chat/completions", openai_chat, .need = NEEDS_GENERATOR},
    {"POST", "/chat/completions/input_tokens", openai_count_tokens, .need = NEEDS_GENERATOR},
    {"POST", "/completions", openai_completion, .need = NEEDS_GENERATOR},
    {"POST", "/v1/embeddings", openai_embeddings, .need = NEEDS_EMBEDDER},
    {"POST", "/embeddings", openai_or_llama_embeddings, .need = NEEDS_EMBEDDER},
    {"POST", "/embedding", llama_embedding, .need = NEEDS_EMBEDDER},
    {"POST", "/embed", cohere_or_tei_embed, .need = NEEDS_EMBEDDER},
    {"POST", "/v2/embed", cohere_embed, .need = NEEDS_EMBEDDER},
    {"POST", "/embed_all", tei_embed_all, .need = NEEDS_EMBEDDER},
    {"GET", "/info", tei_info, .need = NEEDS_EMBEDDER},
    {"POST", "/rerank", rerank_documents, .need = NEEDS_RERANKER},
    {"POST", "/reranking", llama_reranking, .need = NEEDS_RERANKER},
    {"POST", "/v2/rerank", rerank_documents, .need = NEEDS_RERANKER},
    {"POST", "/api/embed", ollama_embed, .need = NEEDS_EMBEDDER},
    {"POST", "/api/embeddings", ollama_embeddings, .need = NEEDS_EMBEDDER},
    {"POST", "/audio/transcriptions", audio_transcribe, NEEDS_TRANSCRIBER, .takes_form = true},
    {"POST", "/audio/translations", audio_translate, NEEDS_TRANSCRIBER, .takes_form = true},
    {"GET", "/models", openai_list_models, .need = NEEDS_CATALOG},
    {"GET", "/models/sse", model_events_serve, .need = NEEDS_CATALOG},
    {"GET", "/models/*", openai_show_model, .need = NEEDS_CATALOG},
    {"POST", "/responses", responses_create, .need = NEEDS_GENERATOR},
    {"POST", "/responses/input_tokens", responses_count_tokens, .need = NEEDS_GENERATOR},
    {"POST", "/messages", anthropic_messages, .need = NEEDS_GENERATOR},
    {"POST", "/messages/count_tokens", anthropic_count_tokens, .need = NEEDS_GENERATOR},
    {"POST", "/api/chat", ollama_chat, .need = NEEDS_GENERATOR, .may_unload = true},
    {"POST", "/api/generate", ollama_generate, .need = NEEDS_GENERATOR, .may_unload = true},
    {"GET", "/api/tags", ollama_list_models, .need = NEEDS_CATALOG},
    {"GET", "/api/ps", ollama_list_running, .need = NEEDS_CATALOG},
    {"POST", "/api/show", ollama_show_model, .need = NEEDS_ANY_MODEL},
    {"POST", "/api/pull", ollama_pull_model, .need = NEEDS_CATALOG},
    {"GET", "/api/version", ollama_version, .need = NEEDS_CATALOG},
    {"POST", "/completion", llama_completion, .need = NEEDS_GENERATOR},
    {"POST", "/infill", llama_infill, .need = NEEDS_GENERATOR},
    {"GET", "/props", llama_properties, .need = NEEDS_FACTS},
    {"GET", "/lora-adapters", llama_list_adapters, .need = NEEDS_CATALOG},
    {"POST", "/lora-adapters", llama_set_adapters, .need = NEEDS_CATALOG, .for_admins = true,
     .takes_list = true},
    {"GET", "/", ollama_greet, .need = NEEDS_NOTHING},
    {"GET", "/", page_serve, .need = NEEDS_NOTHING},
    {"GET", "/web/*", page_serve, .need = NEEDS_NOTHING},
    {"GET", "/openapi.json", page_serve_openapi, .need = NEEDS_NOTHING},
    {"GET", "/metrics", metrics_serve, .need = NEEDS_CATALOG, .shows_totals = true},
    {"GET", "/health", health_serve, .need = NEEDS_CATALOG},
    {"GET", "/topology", topology_show, .need = NEEDS_NOTHING},
    {"GET", "/slots", capacity_list_slots, .need = NEEDS_A_LOOK},
    {"POST", "/slots", capacity_resize_slots, .need = NEEDS_ANY_MODEL, .for_admins = true},
    {"POST", "/slots/*", llama_slot_action, .need = NEEDS_GENERATOR, .may_lack_body = true},
    {"POST", "/fit", capacity_fit, .need = NEEDS_GENERATOR},
    {"POST", "/tokenize", text_tools_tokenize, .need = NEEDS_ANY_MODEL},
    {"POST", "/detokenize", text_tools_detokenize, .need = NEEDS_ANY_MODEL},
    {"POST", "/apply-template", text_tools_apply_template, .need = NEEDS_GENERATOR},
};

static bool is_routed(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        if (path_match(routes[i].path, path))
            return true;
    }
    return false;
}

/* What follows the server's prefix, and any pieces of a base URL that are in a route's way. Where
 * there is no route, it only lacks the prefix; outside that it is empty. */
static const char *path_within(const server_options *options, const char *path,
                               char model[EXCHANGE_NAME_BYTES])
{
    size_t length = strlen(options->path_prefix);
    if (strncmp(path, options->path_prefix, length) != 0)
        return "";
    const char *rest = path + length;
    for (int skipped = 0; rest && skipped <= MOST_BASE_PIECES; skipped++) {
        if (is_routed(rest))
            return rest;
        rest = path_skip_base(rest, model, EXCHANGE_NAME_BYTES);
    }
    return path + length;
}

static error_writer *find_error_writer(const server_options *options, const char *path)
{
    static const struct {
        const char *path;
        error_writer *writer;
    } protocols[] = {
        {"/messages", anthropic_write_error}, {"/messages/*", anthropic_write_error},
        {"/api/*", ollama_write_error},       {"/completion", llama_write_error},
        {"/infill", llama_write_error},       {"/props", llama_write_error},
        {"/slots/*", llama_write_error},      {"/lora-adapters", llama_write_error},
    };
    path = path_within(options, path, (char[EXCHANGE_NAME_BYTES]){0});
    for (size_t i = 0; i < COUNT_OF(protocols); i++) {
        if (path_match(protocols[i].path, path))
            return protocols[i].writer;
    }
    return openai_write_error;
}

/* The page's links are relative, so it cannot be served there. */
static bool is_bare_prefix(const server_options *options, const char *path)
{
    return !options->no_page && path[0] && strcmp(path, options->path_prefix) == 0;
}

static bool is_open(const server_options *options, const char *path)
{
    if (is_bare_prefix(options, path))
        return true;
    path = path_within(options, path, (char[EXCHANGE_NAME_BYTES]){0});
    return path_match("/health", path) || path_match("/", path) || path_match("/web/*", path);
}

static bool is_offered(const exchange *call, const route *row)
{
    if (row->handler == ollama_greet)
        return ollama_is_expected(&call->from);
    return row->handler != page_serve || !call->options->no_page;
}

/* Ollama's routes are not served without "/api": other servers have a /chat and a /generate, whose
 * bodies would be misread. */
static const char *suggest_path(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(routes); i++) {
        const char *own = routes[i].path;
        if (path_match("/api/*", own) && path_match(own + strlen("/api"), path))
            return own;
    }
    return "";
}

static const route *find_route(exchange *call, const char *method, const char *path)
{
    const char *wanted = strcmp(method, "HEAD") == 0 ? "GET" : method;
    char allowed[sizeof call->allowed_methods] = "";
    const char *within = path_within(call->options, path, call->model_in_path);
    for (const route *row = routes; row < routes + COUNT_OF(routes); row++) {
        call->path_tail = path_match(row->path, within);
        if (!call->path_tail || !is_offered(call, row))
            continue;
        if (strcmp(row->method, wanted) == 0)
            return row;
        size_t used = strlen(allowed);
        if (!strstr(allowed, row->method))
            snprintf(allowed + used, sizeof allowed - used, "%s%s", used ? ", " : "", row->method);
    }
    memcpy(call->allowed_methods, allowed, sizeof allowed);
    call->status = allowed[0] ? HTTP_METHOD_NOT_ALLOWED : HTTP_NOT_FOUND;
    const char *advice = allowed[0] ? allowed : suggest_path(within);
    error_fill(&call->error, BATON_ERROR_INVALID, NULL, "there is no route for %.20s %.200s%s%s",
               method, path, advice[0] ? "; use " : "", advice);
    return NULL;
}

/* Ollama reads bytes that are not UTF-8 as U+FFFD, where the others refuse them. */
static bool mend_text(exchange *call, buffer *body)
{
    if (utf8_valid_length(buffer_string(body), body->length) == body->length)
        return true;
    if (!reservation_resize(&call->memory, body->length * (1 + REPLACEMENT_BYTES), &call->error))
        return false;
    buffer mended = {0};
    utf8_append_mended(&mended, body->bytes, body->length);
    mended.failed |= body->failed;
    buffer_free(body);
    *body = mended;
    return true;
}

/* The file is used where it lies, so the exchange takes the body over. */
static bool read_form(exchange *call, buffer *body)
{
    if (body->failed)
        return error_no_memory(&call->error);
    call->form = *body;
    *body = (buffer){0};
    call->kept_bytes = call->form.length;
    return multipart_parse(call->body_type, slice_of(&call->form), &call->body.value, &call->upload,
                           &call->error);
}

static bool read_body(exchange *call, const route *row, buffer *body)
{
    if (row->takes_form)
        return read_form(call, body);
    if (path_match("/api/*", row->path) && !mend_text(call, body))
        return false;
    if (body->failed)
        return error_no_memory(&call->error);
    call->kept_bytes = json_measure(buffer_string(body), body->length);
    if (!reservation_resize(&call->memory, body->length + call->kept_bytes, &call->error) ||
        !json_parse(buffer_string(body), body->length, &call->body.value, &call->error))
        return false;
    buffer_free(body);
    reservation_set(&call->memory, call->kept_bytes);
    if (row->takes_list)
        return field_is(call->body, json_type_array) ||
               error_invalid(&call->error, NULL, "the body must be a JSON array");
    return field_is(call->body, json_type_object)
               ? body_normalize(call)
               : error_invalid(&call->error, NULL, "the body must be a JSON object");
}

static uint64_t beyond_free(uint64_t bytes)
{
    return bytes - MIN(bytes, RESERVATION_FREE_BYTES);
}

static bool run_handler(exchange *call, const route *row, size_t body_bytes)
{
    uint64_t tree_bytes = call->kept_bytes - MIN(call->kept_bytes, body_bytes);
    call->work_bytes = beyond_free(body_bytes - call->upload.length) * WORK_FACTOR +
                       beyond_free(tree_bytes) * JSON_COPIES;
    return reservation_resize(&call->memory, call->kept_bytes + call->work_bytes, &call->error) &&
           row->handler(call) && (!call->out.failed || error_no_memory(&call->error));
}

static bool check_sender(exchange *call, const route *row)
{
    bool may_change = !row->for_admins || call->sender.is_admin;
    if (may_change && (!row->shows_totals || call->sender.sees_totals))
        return true;
    call->status = HTTP_FORBIDDEN;
    return error_invalid(
        &call->error, NULL, "this %s, so it needs a key that the server was given with --admin-key",
        may_change ? "counts the tokens of other keys" : "changes the server for everybody");
}

static bool run_route(exchange *call, const route *row, buffer *body)
{
    if (call->options->no_slots && strcmp(row->path, "/slots") == 0) {
        call->status = HTTP_TURNED_OFF;
        return error_set(&call->error, BATON_ERROR_UNSUPPORTED,
                         "this server was started with --no-slots");
    }
    if (!check_sender(call, row))
        return false;
    if (row->need != NEEDS_NOTHING && !call->models)
        return error_set(&call->error, BATON_ERROR_UNAVAILABLE, "the model is still loading");
    size_t body_bytes = body->length;
    if (row->may_lack_body && body_bytes == 0)
        buffer_append_string(body, "{}");
    if (strcmp(row->method, "POST") == 0 && !read_body(call, row, body))
        return false;
    if (row->may_unload && ollama_asks_to_unload(&call->body)) {
        if (!check_sender(call, &(route){.for_admins = true}) || !model_choose(call, NEEDS_A_NAME))
            return false;
    } else if (row->need < NEEDS_CATALOG) {
        if (!model_choose(call, row->need))
            return false;
        loaded_model_init_request(call->loaded, &call->request);
        call->request.params.tenant = call->sender.tenant;
        call->request.params.monitor = (baton_monitor){exchange_allows, call};
        if (!adapters_choose(call))
            return false;
    }
    return run_handler(call, row, body_bytes);
}

static void answer(exchange *call, const char *method, const char *path, buffer *body)
{
    if (is_bare_prefix(call->options, path)) {
        call->status = HTTP_MOVED;
        call->location = arena_printf(&call->request.memory, "%s/", path);
        return;
    }
    const route *row = find_route(call, method, path);
    const char *own = row ? path + strlen(call->options->path_prefix) : "";
    call->is_unversioned = row && strncmp(own, "/v1/", 4) != 0 && path_match(row->path, own);
    if (row && run_route(call, row, body))
        return;
    /* This is how a wait for a model, or a render, ends when its client leaves. */
    baton_status cause = call->error.status;
    if ((cause == BATON_ERROR_BUSY || cause == BATON_ERROR_UNAVAILABLE) &&
        socket_has_hung_up(call->socket))
        call->status = HTTP_CLIENT_LEFT;
    exchange_refuse(call);
}

const http_router server_routes = {find_error_writer, is_open, answer};
