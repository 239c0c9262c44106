/* A two-layer llama with seeded weights, written as a GGUF file. Token N is byte N, and the
 * vocabulary is SentencePiece. */
#pragma once

#define TINY_CONTEXT 2048

enum {
    TINY_UNKNOWN = 256,
    TINY_BOS,
    TINY_EOS,
    TINY_CONTROL, /* "<|tool|>" */
    TINY_WORD,    /* " hi" */
    TINY_VOCABULARY,
};

/* `path` is a template for mkstemp, which it completes. The caller removes the file. */
void tiny_model_write(char *path);
