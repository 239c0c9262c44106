/* What a model's generation settings rule out, going by the sequence so far. The model owns it. */
#pragma once

#include "text/tokenizer/tokenizer.h"

/* All zeros rules out nothing. */
typedef struct {
    const token_run *bad_words; /* No token may complete one. None is empty. */
    size_t bad_word_count;
    token_run not_first;      /* These may not open the reply. */
    token_run second;         /* If it has a token, that must follow a sequence of only one. */
    uint32_t least_length;    /* No end token comes before the sequence is this long... */
    uint32_t least_generated; /* ...nor before the reply is. */
    uint32_t unique_ngram;    /* No run of this many tokens comes twice. */
} token_rules;
