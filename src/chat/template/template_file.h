/* The ways in which people come by a chat template: in a JSON file, as a JSON string with or
 * without its quotes, in a program's quotes or assignment, or in a fenced block. */
#pragma once

#include "base/buffer.h"

/* Appends the template that `text` holds, which is the text itself if it is in none of those
 * forms. Refuses a template inside anything else. */
bool template_file_unwrap(const char *text, buffer *source, baton_error *error);
