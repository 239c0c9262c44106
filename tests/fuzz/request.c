/* An input is a line with a method, a path, and perhaps a Host, an Origin and an Authorization; and
 * then a body. The server's own routes answer it, from tiny models, and without a socket. A
 * route that takes a form is told that its boundary is "an-edge".
 *
 * No input may get a 5xx, or a reply that is not well formed. */
#include <stdio.h>

#include "fuzz/support/json_mutator.h"
#include "fuzz/support/running.h"
#include "server/http/access.h"
#include "server/http/reply_sender.h"
#include "server/routes.h"

#define CONTEXT 512
#define SLOTS_AT_START 2

static server_options options;
static access_rules rules;
static model_list offered;
static catalog *models;

void target_open(void)
{
    static const char *const names[] = {"chat-model",      "marker-model", "vision-model",
                                        "embedding-model", "rerank-model", "speech-model"};
    static path_text paths[COUNT_OF(names)];
    server_options_init(&options);
    require(!options.chat.fetches_images);
    options.heartbeat_s = 0;
    options.api_keys = "key";
    options.allowed_origins = "https://*.example";
    require(access_open(&rules, &options, true, NULL));
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        paths[i] = data_path(names[i]);
        listed_model item = {names[i], .options = small_options(paths[i].text)};
        item.options.kv_tokens = 8 * CONTEXT;
        item.options.max_context = CONTEXT;
        item.options.slots = SLOTS_AT_START;
        item.options.image_max_megapixels = 1;
        require(model_list_add(&offered, &item, NULL));
    }
    require(model_list_settle(&offered, 4096, NULL));
    models = catalog_open(&offered, &options, NULL);
    require(models);
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        require(catalog_acquire(catalog_at(models, i), -1, NULL));
        catalog_release(catalog_at(models, i), true);
    }
    json_mutator_open("request");
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t length, size_t capacity, unsigned seed)
{
    return json_mutate(bytes, length, capacity, seed);
}

static bool is_well_formed(const exchange *call)
{
    const char *text = buffer_string(&call->out), *end = text + call->out.length;
    if (!call->stream_type)
        return call->content_type || is_json(text, call->out.length);
    for (const char *line_end; text < end; text = line_end + 1) {
        line_end = memchr(text, '\n', (size_t)(end - text));
        if (!line_end)
            return false;
        text += strncmp(text, "data: ", 6) == 0 ? 6 : 0;
        bool is_framing = text == line_end || strncmp(text, "event: ", 7) == 0 ||
                          strncmp(text, "[DONE]\n", 7) == 0;
        if (!is_framing && !is_json(text, (size_t)(line_end - text)))
            return false;
    }
    return true;
}

static void answer(const char *method, const char *path, buffer *body)
{
    static const http_totals totals;
    exchange call = {.options = &options,
                     .totals = &totals,
                     .models = models,
                     .socket = -1,
                     .body_type = "multipart/form-data; boundary=an-edge",
                     .body.error = &call.error,
                     .write_error = server_routes.find_error_writer(&options, path),
                     .status = HTTP_OK};
    server_routes.answer(&call, method, path, body);
    if (strcmp(method, "POST") != 0) /* Then it is a stream that never ends. */
        reply_sender_end(&call);
    while (call.replying) {
        buffer sent = call.out;
        call.out = (buffer){0};
        reply_sender_continue(&call);
        buffer_append(&sent, buffer_string(&call.out), call.out.length);
        buffer_free(&call.out);
        call.out = sent;
    }
    if (call.status >= HTTP_SERVER_ERROR || !is_well_formed(&call)) {
        fprintf(stderr, "%u: %s\n", call.status, buffer_string(&call.out));
        require(!"the reply is well formed, and no 5xx");
    }
    if (call.loaded)
        baton_set_slots(call.loaded->model.engine, SLOTS_AT_START, NULL);
    exchange_free(&call);
}

void target_run(const char *bytes, size_t length)
{
    const char *line_end = memchr(bytes, '\n', length);
    if (!line_end)
        return;
    char *line = strndup(bytes, (size_t)(line_end - bytes)), *rest = line;
    require(line);
    const char *method = strsep(&rest, " "), *path = strsep(&rest, " ");
    caller from = {.host = strsep(&rest, " ")};
    from.origin = strsep(&rest, " ");
    from.authorization = rest;
    access_check_site(&rules, &from, &(baton_error){0});
    access_check_key(&rules, &from, &(caller_identity){0}, &(baton_error){0});
    buffer body = {0};
    buffer_append(&body, line_end + 1, (size_t)(bytes + length - line_end - 1));
    if (path)
        answer(method, path, &body);
    buffer_free(&body);
    free(line);
}
