/* An engine together with its compiled chat templates. It never changes once open, so every
 * connection's thread shares one. */
#pragma once

#include "text/jinja/jinja.h"

typedef struct {
    jinja_template *compiled; /* NULL when it cannot be used; `problem` then says why. */
    baton_error problem;
    bool reads_tools;
} chat_template;

typedef struct {
    baton_engine *engine; /* Borrowed. */
    const baton_info *info;
    chat_template plain;
    chat_template with_tools;
    bool knows_developer_role;
} chat_model;

/* A model with no usable template still opens, since raw prompts need none. */
void chat_model_open(chat_model *model, baton_engine *engine);
void chat_model_close(chat_model *model);
