/* Tells a template from a page, a program or a settings file that holds one, by what comes before
 * the first tag. */
#pragma once

#include "chat/formats/marked.h"

/* "a saved web page", for instance; NULL when the text may be a template as it is. */
const char *template_wrapper_name(const char *text);
/* When the whole text is `name = "..."`, in any of Python's quotes, appends the string. */
bool template_wrapper_read_assignment(const char *text, buffer *source);
