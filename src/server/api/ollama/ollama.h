/* Ollama's protocol. */
#pragma once

#include "chat/conversation.h"
#include "server/http/exchange.h"

route_handler ollama_chat;
route_handler ollama_generate;
route_handler ollama_list_models;
route_handler ollama_list_running;
route_handler ollama_show_model;
route_handler ollama_pull_model;
route_handler ollama_version;
route_handler ollama_greet;
error_writer ollama_write_error;

#define OLLAMA_STREAM "application/x-ndjson"

/* Whether a request for the root wants Ollama's greeting, and not the page. */
bool ollama_is_expected(const caller *from);
/* Whether a request's `template` is the one that /api/show gives, which clients send back. */
bool ollama_is_own_template(const loaded_model *loaded, field template);

/* Whether a body has nothing to answer, and a `keep_alive` of 0. Its handler then needs only the
 * exchange's `entry`. */
bool ollama_asks_to_unload(const field *body);
/* Each reads the exchange's body into its request. A body with nothing to answer asks only that
 * the model be loaded, and leaves the request with no prompt. */
bool ollama_read_chat(exchange *call);
bool ollama_read_tools(const field *body, chat_conversation *conversation);
bool ollama_read_generation(exchange *call);
