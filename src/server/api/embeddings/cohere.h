/* What Cohere's replies have in common. */
#pragma once

#include "server/api/embeddings/batch.h"

/* The members `id` and `meta`. */
void cohere_write_envelope(const embed_batch *batch, buffer *out);
