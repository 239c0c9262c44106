/* llama.cpp's filter for code completion, which would rather end a reply than guess. */
#pragma once

#include "sample/shortlist.h"
#include "text/tokenizer/tokenizer.h"

/* The weights are the tokens' chances, to any scale, and are void afterwards. An empty list means
 * that no token is sure enough, and that the reply should end. */
void infill_filter(shortlist *tokens, const tokenizer *words);
