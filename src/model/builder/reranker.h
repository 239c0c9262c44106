/* A decoder that reranks: it is asked whether a document answers a query, and the score is how much
 * likelier it finds "yes" than "no".
 *
 * The question comes from a template that has {query} and then {document} in it: GGUF's own for
 * reranking, a chat template that knows those two roles, or else the family's. */
#pragma once

#include "model/builder/decoder.h"

#define RERANK_USUAL_INSTRUCTION \
    "Given a web search query, retrieve relevant passages that answer the query"

/* The head after a decoder's layers, whose last norm is `norm`. */
void reranker_end_decoder(const decoder *d, row_norm norm);
