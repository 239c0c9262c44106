/* What a generation reports, in no protocol's terms. A choice's events come in this order:
 *
 *     CHOICE_START  (PROGRESS | PROMPT_TOKEN)*  (REASONING | TEXT | call)*  CHOICE_END
 *     call = CALL_START  CALL_ARGUMENTS?  CALL_END
 *
 * with a TOKEN anywhere between them for each token generated, an end token too. Nothing is heard
 * of a call until it is whole, since some clients would mend one that was cut short, and run it. */
#pragma once

#include "baton.h"

typedef enum {
    CHAT_EVENT_CHOICE_START, /* Its prompt has been admitted. */
    CHAT_EVENT_PROGRESS,     /* With `shows_progress`. Of all prompts, though its choice is 0. */
    CHAT_EVENT_PROMPT_TOKEN, /* With `prompt_logprobs`: every token but the first. */
    CHAT_EVENT_TOKEN,        /* A token and its scores. What it says follows in other events. */
    CHAT_EVENT_TEXT,         /* A piece of the answer. */
    CHAT_EVENT_REASONING,
    CHAT_EVENT_CALL_START,
    CHAT_EVENT_CALL_ARGUMENTS, /* A JSON object, or a free-text tool's text if it has any. */
    CHAT_EVENT_CALL_END,
    CHAT_EVENT_CHOICE_END,
    CHAT_EVENT_DONE,   /* The stream ends with this one... */
    CHAT_EVENT_FAILED, /* ...or this. */
} chat_event_kind;

#define CHAT_CALL_ID_LENGTH 9

typedef struct {
    size_t index;                     /* From 0, within its choice. */
    char id[CHAT_CALL_ID_LENGTH + 1]; /* Letters and digits, as Mistral's templates demand. */
    const char *name; /* One of the request's tools. It lasts as the request does. */
    bool free_text;
} chat_call;

/* Fields that baton_event also has mean what they do there. */
typedef struct {
    chat_event_kind kind;
    size_t choice; /* Over the whole request: prompt * choices + the prompt's own choice. */
    bool more;     /* Another event of this choice is ready, so both may be sent as one. */
    /* TEXT, REASONING and CALL_ARGUMENTS: valid UTF-8, and never empty. */
    const char *text;
    size_t text_length;
    chat_call call; /* The three CALL events. */

    baton_logprob token;
    size_t hidden_bytes;
    const baton_logprob *top;
    size_t top_count;
    uint32_t rank;
    bool is_end; /* TOKEN: it is an end token. */

    /* CHOICE_END. */
    baton_finish finish; /* Ending inside a call, which is left out, always counts as LENGTH. */
    bool wants_tools;    /* It made calls, and ended by itself: "tool_calls", or "tool_use". */
    const char *stop;    /* The stop string that ended it, or NULL. */
    size_t stop_length;

    /* DONE; and so far, in any event of a request that shows its progress or its timings. */
    baton_usage usage;         /* Counts and work add up over the prompts; waits are the first's. */
    uint32_t reasoning_tokens; /* Of `usage.generated_tokens`. */
    double decode_rate; /* Tokens a second, leaving out each choice's first: prefill made it. */

    const baton_error *error; /* FAILED. */
} chat_event;
