#include "server/http/connection.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/numeric.h"
#include "base/os/pages.h"
#include "server/http/decompress.h"
#include "server/http/reply_sender.h"
#include "server/http/request_log.h"

enum {
    SEND_BLOCK_BYTES = 16 * 1024,
    LARGE_REQUEST_BYTES = 1 << 20,
    LINGER_MS = 2000,
    EXCESS_FACTOR = 4, /* A chunked body is read to this many times the limit, then dropped. */
};

/* libmicrohttpd can reply only when bytes arrive, so the watchdog sends this itself. */
static const char too_slow[] =
    "HTTP/1.1 408 Request Timeout\r\nContent-Type: application/json\r\nConnection: close\r\n\r\n"
    "{\"error\":{\"message\":\"the request took too long to arrive\","
    "\"type\":\"invalid_request_error\",\"param\":null,\"code\":\"request_timeout\"}}";

/* The page may load and call its own server, and nothing else. */
static const char content_policy[] = "default-src 'self'; img-src 'self' data:; base-uri 'none'; "
                                     "form-action 'none'; frame-ancestors 'none'";

/* An exchange, and its progress on the wire. */
typedef struct {
    exchange call;
    connection_context *context;
    struct MHD_Connection *connection;
    watch *timer;
    request_label label;
    const char *origin; /* A page that may read the reply, or NULL. */
    bool is_preflight;
    decompressor *decoder; /* NULL unless a compressed body is arriving. */
    buffer body;
    uint64_t received_bytes;
    uint64_t decoded_bytes;
    double body_deadline_ms;
    bool refused;     /* For its headers, so its body is left unread. */
    bool dropped;     /* Its body is too large, damaged or found no room, so the rest is read and
                         dropped. */
    bool turned_away; /* There were too many connections, so this one is to be closed. */
    bool answered;
    bool was_large;
    size_t sent_bytes; /* Of `call.out`. */
} transfer;

static int socket_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
}

static watch *timer_of(struct MHD_Connection *connection)
{
    return MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context;
}

static const char *header(const transfer *self, const char *name)
{
    return MHD_lookup_connection_value(self->connection, MHD_HEADER_KIND, name);
}

/* ---- Timers ---- */

static double silence_deadline(const connection_context *context)
{
    return clock_ms() + context->options.client_timeout_s * 1e3;
}

static void await_client(const connection_context *context, watch *timer)
{
    watch_set(timer, silence_deadline(context), NULL);
}

static void await_request(const connection_context *context, watch *timer, double deadline_ms)
{
    watch_set(timer, fmin(deadline_ms, silence_deadline(context)),
              context->secure ? NULL : too_slow);
}

void connection_changed(void *context, struct MHD_Connection *connection, void **timer,
                        enum MHD_ConnectionNotificationCode change)
{
    connection_context *shared = context;
    if (change == MHD_CONNECTION_NOTIFY_STARTED) {
        *timer = watchdog_add(shared->dog, socket_of(connection));
        if (*timer)
            watch_idle(*timer, silence_deadline(shared));
        shared->totals.connections++;
        return;
    }
    shared->totals.connections--;
    if (*timer)
        watchdog_remove(*timer);
}

void *connection_request_began(void *context, const char *url, struct MHD_Connection *connection)
{
    (void)url;
    const connection_context *shared = context;
    watch *timer = timer_of(connection);
    if (timer)
        await_request(shared, timer, clock_ms() + shared->options.header_timeout_s * 1e3);
    return NULL;
}

/* ---- The reply ---- */

static void work_end(transfer *self)
{
    self->was_large |= self->call.memory.counted_bytes >= LARGE_REQUEST_BYTES;
    exchange_end_work(&self->call);
}

static ssize_t send_more(void *state, uint64_t position, char *block, size_t capacity)
{
    (void)position;
    transfer *self = state;
    exchange *call = &self->call;
    if (self->sent_bytes == call->out.length && call->replying) {
        self->sent_bytes = 0;
        buffer_truncate(&call->out, 0);
        watch_suspend(self->timer);
        reply_sender_continue(call);
        if (!call->replying)
            work_end(self);
    }
    await_client(self->context, self->timer);
    size_t length = MIN(capacity, call->out.length - self->sent_bytes);
    if (length > 0) {
        memcpy(block, call->out.bytes + self->sent_bytes, length);
        self->sent_bytes += length;
        return (ssize_t)length;
    }
    /* A whole reply that fails after its 200 is cut off, so that no client takes it as good. */
    bool proper = call->status == HTTP_OK || call->stream_type;
    return proper ? MHD_CONTENT_READER_END_OF_STREAM : MHD_CONTENT_READER_END_WITH_ERROR;
}

static bool add_headers(const transfer *self, struct MHD_Response *response)
{
    const exchange *call = &self->call;
    char retry_after[12] = "";
    if (call->status == HTTP_TOO_MANY_REQUESTS || call->status == HTTP_UNAVAILABLE) {
        baton_engine_status status = {.retry_after_seconds = 1};
        if (call->loaded)
            baton_get_status(call->loaded->model.engine, &status);
        snprintf(retry_after, sizeof retry_after, "%u", status.retry_after_seconds);
    }
    const char *type = call->stream_type ? call->stream_type : call->content_type;
    const char *const headers[][2] = {
        {"Content-Type", type ? type : "application/json"},
        {"Cache-Control", type ? "no-cache" : NULL},
        {"Content-Security-Policy", call->content_type ? content_policy : NULL},
        {"X-Content-Type-Options", "nosniff"},
        {"X-Request-Id", self->label.id.text},
        {"X-Accel-Buffering", call->replying ? "no" : NULL},
        {"Retry-After", retry_after},
        {"Process-Start-Time-Unix", call->counted_since},
        {"Location", call->location},
        {"X-Truncated-Inputs", call->cut_inputs},
        {"Allow", call->allowed_methods},
        {"WWW-Authenticate", call->status == HTTP_UNAUTHORIZED ? "Bearer" : NULL},
        {"Accept-Encoding",
         call->status == HTTP_UNSUPPORTED_MEDIA_TYPE ? DECOMPRESS_CODINGS : NULL},
        {"Connection", self->turned_away ? "close" : NULL},
        {"Vary", "Origin"},
        {"Access-Control-Allow-Origin", self->origin},
        {"Access-Control-Expose-Headers",
         self->origin ? "X-Request-Id, Retry-After, X-Truncated-Inputs" : NULL},
        {"Access-Control-Allow-Methods", self->is_preflight ? "GET, POST" : NULL},
        {"Access-Control-Allow-Headers",
         self->is_preflight ? header(self, "Access-Control-Request-Headers") : NULL},
        {"Access-Control-Allow-Private-Network", self->is_preflight ? "true" : NULL},
        {"Access-Control-Max-Age", self->is_preflight ? "600" : NULL},
    };
    for (size_t i = 0; i < COUNT_OF(headers); i++) {
        const char *value = headers[i][1];
        if (value && value[0] && !MHD_add_response_header(response, headers[i][0], value))
            return false;
    }
    return true;
}

static enum MHD_Result send_reply(transfer *self)
{
    exchange *call = &self->call;
    if (call->status == HTTP_CLIENT_LEFT)
        return MHD_NO;
    uint64_t size = call->replying ? MHD_SIZE_UNKNOWN : call->out.length;
    struct MHD_Response *response =
        MHD_create_response_from_callback(size, SEND_BLOCK_BYTES, send_more, self, NULL);
    if (!response)
        return MHD_NO;
    bool queued = add_headers(self, response) &&
                  MHD_queue_response(self->connection, call->status, response) == MHD_YES;
    MHD_destroy_response(response);
    return queued ? MHD_YES : MHD_NO;
}

/* ---- The request ---- */

static uint64_t body_limit(const transfer *self)
{
    return (uint64_t)self->context->options.max_body_mib << 20;
}

static bool refuse_as(transfer *self, unsigned status)
{
    self->call.status = status;
    return false;
}

static bool check_size(transfer *self, uint64_t bytes)
{
    if (bytes <= body_limit(self))
        return true;
    error_fill(&self->call.error, BATON_ERROR_INVALID, NULL,
               "the body is larger than the limit of %u MiB", self->context->options.max_body_mib);
    return refuse_as(self, HTTP_CONTENT_TOO_LARGE);
}

/* This comes before the body is read, so that a stranger cannot make the server hold one. */
static bool check_headers(transfer *self, const char *method, const char *path)
{
    const access_rules *rules = &self->context->access;
    baton_error *error = &self->call.error;
    const caller *from = &self->call.from;
    if (!access_check_site(rules, from, error))
        return refuse_as(self, HTTP_FORBIDDEN);
    self->origin = from->origin;
    self->is_preflight = from->origin && strcmp(method, "OPTIONS") == 0 &&
                         header(self, "Access-Control-Request-Method");
    if (!self->is_preflight && !self->context->router->is_open(self->call.options, path) &&
        !access_check_key(rules, from, &self->call.sender, error))
        return refuse_as(self, HTTP_UNAUTHORIZED);
    if (!decompressor_open(header(self, "Content-Encoding"), &self->decoder, error))
        return error->status == BATON_ERROR_UNSUPPORTED &&
               refuse_as(self, HTTP_UNSUPPORTED_MEDIA_TYPE);
    /* Room is taken only as bytes arrive, or a few mere headers could take all of it. */
    const char *length = header(self, "Content-Length");
    uint64_t bytes = length ? strtoull(length, NULL, 10) : 0;
    return check_size(self, bytes) && reservation_check(&self->call.memory, bytes, error);
}

static void decoder_drop(transfer *self)
{
    decompressor_free(self->decoder);
    self->decoder = NULL;
}

static bool check_body(transfer *self)
{
    bool whole = check_size(self, self->received_bytes) && !self->dropped &&
                 (!self->decoder || decompressor_finish(self->decoder, &self->call.error));
    decoder_drop(self);
    return whole;
}

static bool check_crowd(transfer *self)
{
    uint32_t most = self->context->options.max_connections;
    self->turned_away = self->context->totals.connections > most;
    return !self->turned_away || error_set(&self->call.error, BATON_ERROR_UNAVAILABLE,
                                           "more than %u connections are open", most);
}

static enum MHD_Result answer(transfer *self, const char *method, const char *path)
{
    connection_context *context = self->context;
    exchange *call = &self->call;
    pthread_mutex_lock(&context->lock);
    context->replies_in_flight++;
    pthread_mutex_unlock(&context->lock);
    self->answered = true;
    call->received_ms = clock_ms();
    call->models = context->models;
    call->starting = &context->starting;
    watch_suspend(self->timer);
    if (self->refused || !check_body(self) || !check_crowd(self))
        exchange_refuse(call);
    else if (self->is_preflight)
        call->status = HTTP_NO_CONTENT;
    else
        context->router->answer(call, method, path, &self->body);
    buffer_free(&self->body);
    await_client(context, self->timer);
    enum MHD_Result queued = send_reply(self);
    if (!call->replying)
        work_end(self);
    return queued;
}

static transfer *transfer_create(connection_context *context, struct MHD_Connection *connection,
                                 const char *method, const char *path)
{
    transfer *self = timer_of(connection) ? malloc(sizeof *self) : NULL;
    if (!self)
        return NULL;
    *self = (transfer){
        .call = {.options = &context->options,
                 .totals = &context->totals,
                 .socket = socket_of(connection),
                 .body_type =
                     MHD_lookup_connection_value(connection, MHD_HEADER_KIND, "Content-Type"),
                 .model_query =
                     MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "model"),
                 .action_query =
                     MHD_lookup_connection_value(connection, MHD_GET_ARGUMENT_KIND, "action"),
                 .slots = context->slots,
                 .body = {.error = &self->call.error},
                 .memory = {.source = &context->totals.request_memory},
                 .write_error = context->router->find_error_writer(&context->options, path),
                 .status = HTTP_OK},
        .context = context,
        .connection = connection,
        .timer = timer_of(connection),
        .body_deadline_ms = clock_ms() + context->options.body_timeout_s * 1e3,
    };
    self->call.from = (caller){.host = header(self, "Host"),
                               .origin = header(self, "Origin"),
                               .agent = header(self, "User-Agent"),
                               .accept = header(self, "Accept"),
                               .authorization = header(self, "Authorization"),
                               .api_key = header(self, "x-api-key"),
                               .azure_key = header(self, "api-key")};
    request_label_init(&self->label, method, path, header(self, "X-Request-Id"));
    log_set_request(self->label.id.text);
    self->refused = !check_headers(self, method, path);
    await_request(context, self->timer, self->body_deadline_ms);
    return self;
}

static bool keep(void *state, const char *bytes, size_t length)
{
    transfer *self = state;
    exchange *call = &self->call;
    self->decoded_bytes += length;
    uint64_t window_bytes = decompressor_bytes(self->decoder, self->decoded_bytes);
    if (!check_size(self, self->decoded_bytes) ||
        !reservation_resize(&call->memory, self->decoded_bytes + window_bytes, &call->error))
        return false;
    buffer_append(&self->body, bytes, length);
    return true;
}

static void gather(transfer *self, const char *bytes, size_t length)
{
    self->received_bytes += length;
    if (self->dropped)
        return;
    self->dropped = !check_size(self, self->received_bytes) ||
                    !(self->decoder ? decompressor_feed(self->decoder, bytes, length, keep, self,
                                                        &self->call.error)
                                    : keep(self, bytes, length));
    if (self->dropped) {
        buffer_free(&self->body);
        decoder_drop(self);
        reservation_set(&self->call.memory, 0);
    }
}

/* Called when the headers have come, for each piece of the body, and once more after it. A reply
 * is only allowed in the first call and the last. */
enum MHD_Result connection_receive(void *context, struct MHD_Connection *connection,
                                   const char *path, const char *method, const char *version,
                                   const char *bytes, size_t *length, void **state)
{
    (void)version;
    transfer *self = *state;
    if (!self) {
        *state = self = transfer_create(context, connection, method, path);
        if (self && self->refused)
            return answer(self, method, path);
        return self ? MHD_YES : MHD_NO;
    }
    if (self->answered)
        return MHD_NO;
    if (*length == 0)
        return answer(self, method, path);
    await_request(context, self->timer, self->body_deadline_ms);
    gather(self, bytes, *length);
    *length = 0;
    return self->received_bytes <= EXCESS_FACTOR * body_limit(self) ? MHD_YES : MHD_NO;
}

/* Closing on unread bytes resets the connection, and a client that is still sending would lose
 * the refusal with it. */
static void linger(int socket)
{
    char ignored[SEND_BLOCK_BYTES];
    struct pollfd client = {.fd = socket, .events = POLLIN};
    double left_ms, deadline_ms = clock_ms() + LINGER_MS;
    while ((left_ms = deadline_ms - clock_ms()) > 0 && poll(&client, 1, (int)left_ms) > 0 &&
           recv(socket, ignored, sizeof ignored, 0) > 0)
        continue;
}

void connection_request_ended(void *context, struct MHD_Connection *connection, void **state,
                              enum MHD_RequestTerminationCode how)
{
    (void)connection;
    connection_context *shared = context;
    transfer *self = *state;
    if (!self)
        return;
    exchange *call = &self->call;
    /* Clients often close as soon as they have read a stream's last event. */
    bool delivered = how == MHD_REQUEST_TERMINATED_COMPLETED_OK ||
                     (!call->replying && self->sent_bytes == call->out.length);
    reply_sender_end(call);
    if (self->answered) {
        unsigned status = call->status == HTTP_OK && !delivered ? HTTP_CLIENT_LEFT : call->status;
        shared->totals.replies[status]++;
        request_log(&self->label, call, status);
        pthread_mutex_lock(&shared->lock);
        if (--shared->replies_in_flight == 0)
            pthread_cond_signal(&shared->all_sent);
        pthread_mutex_unlock(&shared->lock);
    }
    log_set_request(NULL);
    if (self->refused)
        linger(call->socket);
    watch_idle(self->timer, silence_deadline(shared));
    bool was_large = self->was_large ||
                     MAX(self->decoded_bytes, call->memory.counted_bytes) >= LARGE_REQUEST_BYTES;
    buffer_free(&self->body);
    decoder_drop(self);
    exchange_free(call);
    if (was_large)
        pages_trim_heap();
    free(self);
    *state = NULL;
}
