/* The tools as one template must be given them. */
#pragma once

#include "chat/template.h"

/* A new reference to the tools, with all that the template needs in each. */
json_object *tool_view_make(json_object *tools, const template_quirks *quirks, baton_error *error);
