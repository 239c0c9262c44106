/* What converters to GGUF lose or mistype, put back where the file leaves no doubt. No state. */
#pragma once

#include "text/tokenizer/description.h"

/* These two give tokens that are typed as normal or unused the kinds that they have in the model.
 * Call them before the vocabulary is sealed, the second only for SentencePiece's merging. */
bool repair_token_kinds(vocabulary *v, const gguf_file *file, baton_error *error);
void repair_symbols(vocabulary *v, const gguf_value *scores);
/* Makes a control token of one that has a role, such as BOS, and is spelt like a tag. */
void repair_role(vocabulary *v, baton_token token);
/* Phi-3's markers swallow the whitespace that follows them, which the format has no way to say. */
void repair_stripping(tokenizer *t, const gguf_file *file);

/* Whether all normal tokens have one score, as when there was only a tokenizer.json to convert. */
bool scores_are_lost(const vocabulary *v, const gguf_value *scores);
/* What stands in for such a score, since SentencePiece numbers tokens in order of merging. */
double score_from_id(const vocabulary *v, baton_token token);
/* Whether a WordPiece vocabulary was trained on text that keeps its case. */
bool vocabulary_is_cased(const vocabulary *v);
