/* JSON Schema as a term. Every text that the term matches is a valid value; docs/grammars.md says
 * which valid values it leaves out. */
#pragma once

#include "base/json_reader.h"
#include "text/grammar/tokens/marked.h"

/* `options` holds those of GBNF's @json, and may be NULL. An error names the keyword and its
 * place, and has no field. When the store fails, this is true and the caller finds the fault. */
bool schema_compile(term_store *store, const token_index *index, json_object *source,
                    json_object *options, term *result, baton_error *error);
