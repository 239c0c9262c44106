/* Finds the messages that a template leaves out, by rendering a conversation with a numbered word
 * in place of each text. */
#pragma once

#include "text/jinja/jinja.h"

/* Fails with BATON_ERROR_INVALID if the text of one of the `messages` in `variables` would be lost.
 * Reasoning and text beside calls do not count, since templates drop those on purpose. A template
 * that fails has lost nothing. `wanted` and `context` are as for jinja_render_while. */
bool omissions_check(jinja_wanted *wanted, void *context, const jinja_template *compiled,
                     json_object *variables, bool as_parts, baton_error *error);
