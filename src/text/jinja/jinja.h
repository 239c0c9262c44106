/* Chat templates: Jinja as transformers runs it, with a record of which rendered bytes came from
 * the request. docs/templates.md describes the language and the limits.
 * A compiled template never changes, so any number of threads may render it at once. */
#pragma once

#include <json.h>
#include <time.h>

#include "base/buffer.h"

typedef struct jinja_template jinja_template;

/* Free with jinja_output_free. */
typedef struct {
    buffer text;        /* Valid UTF-8; may hold NUL. */
    baton_range *plain; /* The bytes that came from the request: ascending, and never touching. */
    size_t plain_count;
    size_t steps; /* The work that it took, in the unit of the step limit; after a failure too. */
} jinja_output;

/* Keeps no pointer into `source`. NULL with BATON_ERROR_MODEL and "line N: cause" if the source
 * is no template. */
jinja_template *jinja_compile(const char *source, size_t length, baton_error *error);
void jinja_free(jinja_template *compiled);
/* Replaces the limit on the steps of each render. Call it before the template is shared. */
void jinja_limit_steps(jinja_template *compiled, size_t steps);

/* Every string and key in a render's variables counts as the request's text, unless this has
 * marked it: do so for bos_token, eos_token and roles that were validated. Marking an array or
 * object covers all that it holds. Returns `json`. The mark is json-c's user data, which
 * json_object_deep_copy refuses to copy. */
json_object *jinja_trust(json_object *json);
/* For a string: trusts only what lies between each byte 0xFF and the next 0xFE. Those bytes are
 * left out. Returns `json`. */
json_object *jinja_trust_spans(json_object *json);
/* For an array or object: each real number in it prints as its JSON spelt it, not as Python would,
 * so that 1.50 and 1e3 survive the trip. Returns `json`. */
json_object *jinja_keep_numbers(json_object *json);

/* Renders with the members of the object `variables`, which is only read. `now` is the time that
 * strftime_now shows; NULL means the present local time. Overwrites `*output`, which is empty
 * after a failure. The error's status tells failures apart:
 *   BATON_ERROR_INVALID  the template called raise_exception, and the message is its own;
 *   BATON_ERROR_MODEL    it failed otherwise or passed a limit: "line N: cause";
 *   BATON_ERROR_MEMORY   the system is out of memory. */
bool jinja_render(const jinja_template *compiled, json_object *variables, const struct tm *now,
                  jinja_output *output, baton_error *error);

typedef bool jinja_wanted(void *context);

/* The same, but it asks `wanted` after each million steps or so, and fails with
 * BATON_ERROR_UNAVAILABLE if the answer is no. */
bool jinja_render_while(jinja_wanted *wanted, void *context, const jinja_template *compiled,
                        json_object *variables, const struct tm *now, jinja_output *output,
                        baton_error *error);
void jinja_output_free(jinja_output *output);
