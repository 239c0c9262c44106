/* The tools as one template must be given them, so that it does not fail and the model sees each
 * parameter in full. A tool that it shows in full is left as it is. How one is changed depends on
 * that tool alone, so an agent's prompts start alike. */
#pragma once

#include "chat/template/template.h"

/* A new reference, or NULL. `variables` are the template's other inputs. */
json_object *tool_view_make(json_object *tools, const chat_template *template,
                            json_object *variables, baton_monitor monitor, baton_error *error);
