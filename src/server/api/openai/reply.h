/* What chat and completion replies share: the envelope, usage, timings, and the order of a
 * stream's chunks. Each choice gathers what has not been sent yet; a streamed reply sends it
 * after every event, and a whole one sends it once, so the two cannot differ. */
#pragma once

#include "chat/stream.h"
#include "server/api/openai/openai.h"

#define REPLY_SCORE_LISTS 4

typedef struct {
    buffer text;
    buffer reasoning;
    buffer calls;                     /* The items of "tool_calls". */
    size_t call_count;                /* With those that were sent. */
    bool older_calls;                 /* There is one at most, and it is "function_call". */
    bool has_news;                    /* A stream should send a chunk. */
    buffer scores[REPLY_SCORE_LISTS]; /* The items of the JSON arrays under "logprobs". */
    buffer prompt_scores;             /* The items of "prompt_logprobs". */
    const char *finish_reason;        /* NULL until it ends. */
    bool started;                     /* Some of it has been sent. */
    bool has_spoken;                  /* That includes text or a call. */
    size_t echoed_bytes;              /* Completions: how far the scored tokens have come... */
    size_t characters;                /* ...and the next token's offset in the choice's text. */
    char last_character[5];           /* The bytes of the one counted last, and room for another. */
    size_t last_length;
} reply_choice;

typedef struct {
    const char *id_prefix;
    const char *object;
    const char *chunk_object;
    /* Adds all of an event but the answer's text to the choice. True when a stream
     * should send a chunk even though there is no new text. */
    bool (*gather)(const chat_request *request, const chat_event *event, reply_choice *choice);
    /* The members of a choice that hold its text. */
    void (*write_text)(reply_choice *choice, bool streamed, buffer *out);
    const char *score_keys[REPLY_SCORE_LISTS];
    bool has_one_prompt; /* So "prompt_logprobs" stands beside the choices, and not in each. */
} reply_shape;

/* Runs the exchange's request. The result is a handler's. */
bool reply_start(exchange *call, const reply_shape *shape, const openai_options *options);
