/* A model's own markers as text in its history. Templates search an earlier reply for them, and
 * refuse it or drop what comes before. Where a marker is only quoted, it is hidden from that
 * search, and restored in the prompt. */
#pragma once

#include "chat/formats/format.h"
#include "text/jinja/jinja.h"

/* Each changes the first `count` messages, and sets `*hid` if it hides anything. This one also
 * takes apart a reply that holds the whole `frame`, which the template would write again. */
bool quoting_hide_markers(json_object *messages, size_t count, const reasoning_format *frame,
                          bool *hid, baton_error *error);
/* Whatever could be a marker, in any message. */
bool quoting_hide_all(json_object *messages, size_t count, bool *hid, baton_error *error);
void quoting_restore(jinja_output *prompt);
