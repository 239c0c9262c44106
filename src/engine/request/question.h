/* The tokens that a decoder which reranks reads around a query and each document. They are those
 * of the whole text: a query's last mark joins the line end after it, and a text's first word the
 * space before it. Owned by the call that submits a request. */
#pragma once

#include "model/builder/description.h"

typedef struct {
    pair_runs frame;
    token_run query;
    const char *document_lead; /* The spaces that go in front of a document that is text. */
    baton_token *owned[4];
} question_tokens;

/* For a model with a question. Free `*out` whether or not this succeeds. */
bool question_encode(const model *source, const baton_embed_params *params, question_tokens *out,
                     baton_error *error);
void question_free(question_tokens *tokens);
