/* What a connection asks of whoever knows the routes. */
#pragma once

#include "server/http/exchange.h"

typedef struct {
    /* The path alone says which protocol a client speaks, so even a request with no route is
     * refused in words that it can read. */
    error_writer *(*find_error_writer)(const server_options *options, const char *path);
    /* Whether it needs no API key. */
    bool (*is_open)(const server_options *options, const char *path);
    /* Answers a whole request. `path` must outlive the call. */
    void (*answer)(exchange *call, const char *method, const char *path, buffer *body);
} http_router;
