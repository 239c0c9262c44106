/* Ollama's templates, which are in Go's text/template, as Jinja that renders the same prompt. So
 * they are probed like any other, and text from a request stays text. docs/templates.md lists what
 * is supported. */
#pragma once

#include "base/buffer.h"

/* With these two variables, and no others, the Jinja renders `.Prompt` and `.Suffix`. */
#define GOTEMPLATE_PREFIX "ollama_prefix"
#define GOTEMPLATE_SUFFIX "ollama_suffix"

/* Whether it has an action with a field such as `.Prompt`. */
bool gotemplate_is_one(const char *source);
/* Appends the Jinja, whose lines are numbered as the source's are. Fails with BATON_ERROR_MODEL
 * and "line N: cause". */
bool gotemplate_translate(const char *source, buffer *jinja, baton_error *error);
