/* Parts of a reply that several protocols spell alike. */
#pragma once

#include "base/buffer.h"
#include "chat/reply/event.h"
#include "chat/request.h"

/* Opens a server-sent event and its JSON object, both of which name the type. */
void reply_write_event_start(buffer *out, const char *type);
void reply_write_event_end(buffer *out);

/* A TOKEN event as an item of an array: its text, bytes and logprob, and the likeliest others'. */
void reply_write_score(buffer *out, const baton_engine *engine, const chat_event *event,
                       bool with_ids);
/* The same as llama-server spells it for `post_sampling_probs`. */
void reply_write_chance(buffer *out, const baton_engine *engine, const chat_event *event);
/* The member "timings", under llama-server's names where it has them. */
void reply_write_timings(buffer *out, const chat_event *event);
/* The members "timings" and "prompt_progress", where the request wants them of this event. */
void reply_write_measures(buffer *out, const chat_request *request, const chat_event *event);
/* llama-server's members of an error about a prompt that is too long. */
void reply_write_overflow(buffer *out, const chat_request *request);
/* The member "prompt" as llama-server shows it: what the model read, BOS and all. */
void reply_write_prompt(buffer *out, const chat_request *request, const chat_prompt *prompt);
/* The whole reply of OpenAI's routes that count a conversation's tokens. */
void reply_write_input_tokens(buffer *out, const chat_request *request);
/* A call's id, with the prefix that the protocol's own have. */
void reply_write_call_id(buffer *out, const char *key, const char *prefix, const chat_call *call);
/* Nanoseconds since 1970, as RFC 3339 writes them. */
void reply_write_date(buffer *out, const char *key, int64_t date_ns);
