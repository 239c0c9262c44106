/* Finds out what a template shows of some tools. It renders them with a number put into each
 * property's name, each description and each value of an enumeration, and looks for the numbers. */
#pragma once

#include "chat/template/template.h"

typedef enum {
    TRIAL_FAILS,
    TRIAL_HIDES,
    TRIAL_SHOWS,
} trial_outcome;

typedef struct {
    const jinja_template *compiled;
    json_object *variables;
    baton_monitor monitor;
    int64_t credit; /* Steps left for a request's trials. With none, all is taken as shown. */
    baton_error *error;
    bool failed; /* Memory ran out, or the client left. */
} tool_trial;

/* `variables` are the request's. End it even if it has failed. */
void tool_trial_begin(tool_trial *self, const chat_template *template, json_object *variables,
                      baton_monitor monitor, baton_error *error);
void tool_trial_end(tool_trial *self);

/* `tools` is an array of OpenAI-style tools, which is only read. */
trial_outcome tool_trial_run(tool_trial *self, json_object *tools);
/* The same, but it asks only whether their parameters' own descriptions are shown. */
trial_outcome tool_trial_run_descriptions(tool_trial *self, json_object *tools);

/* Whether a root's keyword tells the model something that its list of parameters does not. */
bool tool_trial_adds_to_root(const char *key, json_object *value);
