/* Reading tokenizer.json. No state. */
#pragma once

#include "base/json_reader.h"
#include "text/tokenizer/description.h"

/* Fills an empty description with all but the BOS and EOS tokens, and seals its vocabulary. */
bool tokenizer_read_json(tokenizer *t, const json_object *root, baton_error *error);
