/* Prompts that ask a code model for the text between a prefix and a suffix. */
#pragma once

#include "base/slice.h"
#include "chat/request.h"

#define INFILL_MAX_ENDS 16

/* A model's tokens for it, known by their text. Each is -1 when the model has none. */
typedef struct {
    baton_token prefix;
    baton_token suffix;
    baton_token middle;
    baton_token repository;
    baton_token file;
    baton_token ends[INFILL_MAX_ENDS]; /* Tokens after which the middle is over. */
    size_t end_count;
    bool templated; /* Its template is one of Ollama's, and has a place for a suffix. */
} infill_markers;

typedef struct {
    slice name;
    slice text;
} infill_file;

/* Marker text inside any of these stays text. */
typedef struct {
    const infill_file *files; /* Others of the project, as context. */
    size_t file_count;
    slice prefix;
    slice typed; /* It follows the prefix, and is tokenized apart from it. */
    slice suffix;
    const char *field; /* What errors should call the suffix. */
} infill_gap;

/* Reads the whole vocabulary, so keep the result. */
infill_markers infill_find_markers(const chat_model *model);
bool infill_is_supported(const infill_markers *markers);

/* Adds the prompt, and adds the markers' ends to the stops that the request has by now. */
bool infill_add_prompt(chat_request *request, const infill_markers *markers, const infill_gap *gap,
                       baton_error *error);
