/* The routes that embed and rerank. Each file has one protocol, but for rerank.c, whose protocols
 * share their paths. */
#pragma once

#include "server/http/exchange.h"

route_handler openai_embeddings;
/* /embeddings without /v1, which is OpenAI's route to some servers and their own to others. */
route_handler openai_or_llama_embeddings;
route_handler llama_embedding;
route_handler ollama_embed;
route_handler ollama_embeddings;
route_handler cohere_embed;
/* /embed, which is Cohere's first version or TEI's, by its fields. */
route_handler cohere_or_tei_embed;
route_handler tei_embed;
route_handler tei_embed_all;
route_handler tei_info;
route_handler rerank_documents;
/* The same under llama-server's own name, where nothing is cut unasked. */
route_handler llama_reranking;

error_writer tei_write_error;
