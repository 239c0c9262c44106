/* Learns what a template can take by rendering small conversations with it. */
#pragma once

#include "chat/template/template.h"

/* Sets the template's quirks and efforts. Returns the format whose parser reads a rendered call
 * back, or NULL. `tools` says whether the template will be given any. */
const tool_format *probe_template(chat_template *template, const char *source, bool tools);
/* Whether a user's words reach the prompt. `inputs` is an object of further variables, and may get
 * more. The error is BATON_ERROR_INVALID if they are left out, and BATON_ERROR_MODEL if the
 * template fails. Its message goes after the template's name. */
bool probe_shows_message(const jinja_template *compiled, json_object *inputs, baton_error *error);
