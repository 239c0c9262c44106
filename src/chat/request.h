/* What a client wants generated, in no protocol's terms. An adapter fills one in, and
 * chat_stream runs it. A request belongs to one thread. It may point into the JSON that it was
 * read from, which must then outlive it. */
#pragma once

#include "base/arena.h"
#include "chat/model.h"
#include "chat/reply/constraint.h"
#include "chat/reply/line_limits.h"

typedef struct {
    const baton_token *tokens;
    size_t count;
    const char *text; /* What the tokens stand for. */
    size_t text_length;
    const baton_image *images;
    size_t image_count;
} chat_prompt;

typedef struct {
    const chat_model *model;
    arena memory;
    baton_params
        params; /* Its `prompt` is unused, and its monitor sees all the work on text too. */
    chat_prompt *prompts;
    size_t prompt_count;
    size_t prompt_capacity;
    const char *prompt_field; /* What errors about a prompt should call it. */
    bool streamed;
    bool shows_progress; /* A stream says how far its prefill has come... */
    bool shows_timings;  /* ...and each of its pieces has the timings so far. */
    bool echoed;         /* Each choice repeats its prompt. */
    bool shows_stop;     /* A stop string stays at the end of the text. */
    line_limits lines;   /* For replies that are not parsed. */
    chat_reasoning_place reasoning_place;
    chat_reading reading;       /* chat_render sets these two. */
    json_object *tools;         /* What `reading` points into. */
    json_object *output_source; /* What chat_request_settle_output has made. */
} chat_request;

/* No prompts yet, and the model's defaults. */
void chat_request_init(chat_request *request, const chat_model *model);
void chat_request_free(chat_request *request);

/* Each adds one prompt, and copies what it is given. */
bool chat_request_add_text(chat_request *request, const baton_text *text, baton_error *error);
bool chat_request_add_tokens(chat_request *request, const baton_token *tokens, size_t count,
                             baton_error *error);

/* If `output` is free text, it becomes the model's default, which lasts as long as the request. */
bool chat_request_settle_output(chat_request *request, chat_output *output, baton_error *error);
/* Constrains the replies to raw prompts. A conversation has its own `output` instead. */
bool chat_request_constrain(chat_request *request, const chat_output *output, baton_error *error);

/* Sets the grammar for the request's `reading`. */
bool chat_request_demand(chat_request *request, const chat_demands *demands, baton_error *error);

/* Of all the prompts together. */
size_t chat_request_choices(const chat_request *request);
/* Whether a reply is more than text. Stops then bind its answer alone, which the engine cannot
 * tell from the rest. */
bool chat_request_is_parsed(const chat_request *request);
/* What the engine is asked, for the first prompt. */
baton_params chat_request_params(const chat_request *request);
