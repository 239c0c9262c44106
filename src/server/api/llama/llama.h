/* llama-server's own routes for generation. Its text utilities are in admin/text_tools.h. */
#pragma once

#include "server/http/exchange.h"

/* What stands for an image in a prompt that has `multimodal_data`. */
#define LLAMA_MEDIA_MARKER "<__media__>"

route_handler llama_completion;
route_handler llama_infill;
route_handler llama_properties;
route_handler llama_slot_action;
route_handler llama_list_adapters;
route_handler llama_set_adapters;
error_writer llama_write_error;

/* Each reads the exchange's body into its request, prompts and all. */
bool llama_read_completion(exchange *call);
bool llama_read_infill(exchange *call);
bool llama_read_prompts(exchange *call, field prompt);
/* `prompt_string`, and any `multimodal_data`, which only a request's sole prompt may have. */
bool llama_read_prompt_object(chat_request *request, field prompt, bool is_alone);
/* The object that gives a request's sampling and length. */
void llama_write_settings(const char *key, const chat_request *request, buffer *out);
