/* What a model's files say about making an embedding of its output: sentence-transformers' modules
 * in a folder, or the pooling type in GGUF. Part of the source, in whose memory it lives. */
#pragma once

#include "compute/op.h"

#define MAX_DENSE_MODULES 4

/* The values are baton_pooling's, but for the last; and up to SUMMARY_RANK, GGUF's. */
typedef enum {
    SUMMARY_NONE, /* The files do not say that it is an embedder. */
    SUMMARY_MEAN,
    SUMMARY_FIRST,
    SUMMARY_LAST,
    SUMMARY_RANK,
    SUMMARY_EACH, /* There is none: each token keeps its vector. */
    SUMMARY_MAX,
} summary_kind;

typedef struct {
    const char *name; /* Of its tensors, which have joined the source's. */
    uint32_t width;
    bool has_bias;
    activation_kind activation;
} dense_module;

typedef struct {
    const char *usual; /* Goes before each text unless a request has another, or is NULL. */
    const baton_input_prompt *named;
    size_t named_count;
    bool are_left_out; /* Of the pooling, which baton cannot do. */
} input_prompts;

/* A decoder's score is the logit of the one less that of the other, which may be TOKEN_NONE. */
typedef struct {
    bool are_given;
    baton_token yes;
    baton_token no;
} answer_tokens;

typedef struct {
    summary_kind summary;
    answer_tokens answers;
    dense_module dense[MAX_DENSE_MODULES];
    uint32_t dense_count;
    bool normalises;     /* To unit length. */
    bool squashes;       /* A reranker's score goes through a sigmoid. */
    uint32_t max_tokens; /* 0 when the files set no limit of their own. */
    input_prompts prompts;
} embedding_config;
