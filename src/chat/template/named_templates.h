/* Small chat templates that go by the names that llama.cpp gives them. None knows tools. */
#pragma once

#include "base/buffer.h"

/* The Jinja that `text` names, in any letter case and between any blanks. NULL if it is no name. */
const char *named_template_find(const char *text);
/* Appends the names, with commas. */
void named_templates_list(buffer *out);
