/* The HTTP server. One thread calls these, in this order:
 *
 *     server_start    listens at once, answering 503 while the model loads
 *     server_load     loads the first model, and begins to serve
 *     server_stop     drains, closes the models, and frees the server
 *
 * The server's threads inherit the caller's signal mask, so block signals before starting it. */
#pragma once

#include "catalog/model_list.h"
#include "catalog/server_options.h"

typedef struct server server;

/* The strings in `options` must outlive the server. */
server *server_start(const server_options *options, baton_error *error);
/* "http://127.0.0.1:8080", with the port that was really bound, and any prefix. */
const char *server_url(const server *http);
/* For baton_options.on_starting, with the server as the context. */
void server_note_starting(void *http, const baton_topology *topology);
/* `models` must outlive the server, and be settled unless it is one model that stays loaded. */
bool server_load(server *http, const model_list *models, baton_error *error);
/* Refuses new requests, waits up to `grace_s` for running ones, and ends the rest with an error. */
void server_stop(server *http);
