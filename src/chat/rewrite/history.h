/* Changes a conversation into one that its template can take, and loses none of it. How a message
 * is changed never depends on later turns, so the next prompt starts as the last one did. */
#pragma once

#include "chat/formats/marked.h"
#include "chat/template/template.h"

typedef struct {
    const template_quirks *quirks;
    const tool_format *format;
    bool joins_systems; /* The leading ones, even if the template would take several. */
    bool writes_calls;  /* Calls and results become text, in `format`. */
    bool explains;      /* The system message says how to call... */
    json_object *tools; /* ...and lists these, unless NULL. */
} history_plan;

/* A member that is a string, or else nothing. It ends with a NUL. */
slice history_text(json_object *message, const char *key);
/* Or a developer's. */
bool history_is_system(json_object *message);
/* A new array, from the first `count` messages. It shares values with them. */
json_object *history_adapt(json_object *messages, size_t count, const history_plan *plan,
                           baton_error *error);
