/* One HTTP request and its reply, as a route's handler sees them. It belongs to its connection's
 * thread. Nothing here knows libmicrohttpd. */
#pragma once

#include "base/slice.h"
#include "catalog/catalog.h"
#include "chat/request.h"
#include "server/http/access.h"
#include "server/http/field.h"
#include "server/http/memory_budget.h"
#include "server/http/topology_notice.h"

enum {
    HTTP_OK = 200,
    HTTP_NO_CONTENT = 204,
    HTTP_MOVED = 307,
    HTTP_BAD_REQUEST = 400,
    HTTP_UNAUTHORIZED = 401,
    HTTP_FORBIDDEN = 403,
    HTTP_NOT_FOUND = 404,
    HTTP_METHOD_NOT_ALLOWED = 405,
    HTTP_CONTENT_TOO_LARGE = 413,
    HTTP_UNSUPPORTED_MEDIA_TYPE = 415,
    HTTP_TOO_MANY_REQUESTS = 429,
    HTTP_CLIENT_LEFT = 499, /* Only ever logged. */
    HTTP_SERVER_ERROR = 500,
    HTTP_TURNED_OFF = 501,
    HTTP_UNAVAILABLE = 503,
    HTTP_STATUS_LIMIT = 600,
};

#define EXCHANGE_NAME_BYTES 256

/* Counts over the whole server. */
typedef struct {
    atomic_uint connections;
    atomic_uint_fast64_t replies[HTTP_STATUS_LIMIT]; /* By status. */
    memory_budget request_memory;
} http_totals;

typedef struct exchange exchange;

/* Appends the exchange's error, as its protocol spells one. */
typedef void error_writer(const exchange *call, buffer *out);

struct exchange {
    const server_options *options;
    const http_totals *totals;
    catalog *models; /* NULL while the first model loads. */
    topology_notice *starting;
    struct slot_store *slots;
    /* On a route that takes a model: the one that was chosen, which the exchange holds. */
    catalog_entry *entry;
    const loaded_model *loaded;
    const listed_adapter *adapter; /* The one that was named as the model, or NULL. */
    baton_adapter_use adapters[BATON_MAX_MIXED_ADAPTERS]; /* For `request`. */
    bool only_looks;
    caller_identity sender;
    int socket;
    double received_ms;
    caller from;
    char model_in_path[EXCHANGE_NAME_BYTES]; /* Azure's deployment, or "". */

    const char *body_type;    /* The Content-Type that came, or NULL. */
    const char *model_query;  /* The URL's "?model=", or NULL. */
    const char *action_query; /* Likewise. */
    bool is_unversioned;      /* Its path lacks /v1, as llama-server's own spelling does. */
    const char *path_tail;    /* What a route's '*' matched. */
    field body;               /* For a POST, its JSON.  Its refusals go to `error`. */
    slice upload;             /* The file of a form, or NULL bytes. It lies in `form`. */
    buffer form;
    reservation memory;   /* For the body, and then for these two. */
    uint64_t kept_bytes;  /* Its JSON, prompts, stops, grammar, images and reply. */
    uint64_t work_bytes;  /* For making its prompts. */
    chat_request request; /* Its arena lasts as long as the exchange. */
    bool has_slot;        /* Its sequence is kept as this slot's; see slot_store.h. */
    uint32_t slot;

    unsigned status;
    baton_error error;
    error_writer *write_error;
    char allowed_methods[32]; /* For a 405. */
    const char *location;     /* For a 307. */
    char cut_inputs[12];      /* For a header: how many inputs to embed were cut, if any were. */
    char counted_since[24];   /* For /metrics: the Unix time at which its counters began. */
    const char *content_type; /* Of a whole reply. NULL is JSON. */
    const char *stream_type;  /* The content type of a streamed reply. NULL for a whole one. */
    buffer out;               /* The body, or the part of it that is ready. */
    struct reply_sender *replying; /* While it is set, there is more to come: see reply_sender.h. */
    char summary[256];             /* For the log. It never holds text from a prompt or a reply. */
    baton_usage usage;             /* For the log, once a generation has completed. */
    bool routine;                  /* A probe, whose success is not worth a log line. */
};

/* What a reply calls its model. */
static inline const char *exchange_model_name(const exchange *call)
{
    return call->adapter ? call->adapter->name : call->entry->name;
}

/* Writes the reply into `out`, or returns false with `error` filled. A handler sets `status` only
 * when the error's own status does not imply it. */
typedef bool route_handler(exchange *call);

/* The monitor of all work for the exchange, which is its context. It counts `more_bytes` as kept,
 * and ends the work when memory is short, the client has left or the server is stopping. */
bool exchange_allows(void *context, uint64_t more_bytes, baton_error *error);
/* Before any work on a reply that will take about this much until it is sent. */
bool exchange_expect_reply(exchange *call, uint64_t bytes);
/* The rest of the reply is in `out`, so only that is counted, and the model is free to go. */
void exchange_end_work(exchange *call);
/* Sets `status` and `summary` from `error`. */
void exchange_note_failure(exchange *call);
/* Replaces the reply with the error. */
void exchange_refuse(exchange *call);
/* End its sender first. */
void exchange_free(exchange *call);
