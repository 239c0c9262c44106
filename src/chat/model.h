/* An engine together with its compiled chat templates. It never changes once open, so every
 * connection's thread shares one. */
#pragma once

#include "chat/options.h"
#include "chat/template/template.h"

typedef struct {
    baton_engine *engine; /* Borrowed. */
    const baton_info *info;
    chat_options options; /* The defaults. Replace them with checked ones before sharing it. */
    chat_template plain;
    chat_template with_tools;
    tool_format generic_calls; /* Marked. */
    bool wants_bos;            /* Its tokenizer puts one before a text. */
    arena memory;
} chat_model;

/* A model with no usable template still opens, since raw prompts need none. */
void chat_model_open(chat_model *model, baton_engine *engine);
void chat_model_close(chat_model *model);

/* As baton_tokenize, but a text that starts with BOS gets no second one. */
bool chat_model_tokenize(const chat_model *model, const baton_text *text, baton_token **tokens,
                         size_t *count, baton_error *error);

/* Whether its template has a place for reasoning. */
bool chat_model_thinks(const chat_model *model);
/* The format that it calls tools in: its own, or the generic one. */
const tool_format *chat_model_calls(const chat_model *model);
