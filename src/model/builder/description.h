/* One description of a model, whichever files it came from.
 *
 * Every shape and number in the tower has been checked, so a backend can trust it. The model owns
 * all that it points to, mapped weights included, and never changes once open. */
#pragma once

#include "base/digest.h"
#include "base/sampling_settings.h"
#include "compute/tower.h"
#include "format/tensor_set.h"
#include "model/builder/speech.h"
#include "model/builder/token_rules.h"
#include "model/source/adapter.h"
#include "model/source/embedding_config.h"
#include "text/tokenizer/tokenizer.h"

/* What a decoder that reranks is asked: these texts in order, with the query and the document. */
typedef struct {
    const char *opening;     /* NULL in any other model. */
    const char *instruction; /* A request may bring its own, unless this is NULL. */
    const char *before_query;
    const char *before_document;
    const char *closing;
} rerank_question;

typedef struct {
    tower tower;
    const mapped_file *files;     /* They hold every weight of the tower, under its name. */
    const adapter_file *adapters; /* As many as the tower says. Their terms are in its weights. */
    const tokenizer *tokenizer;   /* Knows the end tokens of all the files, and the markers. */
    const char *name;             /* "owner/repo" for a path in the Hugging Face cache. */
    const char *family;
    const char *format;
    const char *chat_template; /* NULL when there is none. */
    const char *tool_template; /* The variant for requests with tools, or NULL. */
    baton_sampling sampling;
    sampler_order order; /* It has no steps unless the files give one. */
    uint32_t trained_context;
    /* The ids that have both a token and a logit; only these may be read or sampled. A row of
     * logits, tower.value_widths[tower.result], may be longer. */
    uint32_t vocabulary_size;
    const baton_token *suppressed; /* Its files say never to sample these. */
    size_t suppressed_count;
    token_rules rules;
    uint64_t parameters;
    const char *weight_type; /* The type that holds most of the weights, as they run. */
    bool quantised_on_load;
    baton_purpose purpose;
    bool normalises;       /* What baton_embed_params starts with. */
    input_prompts prompts; /* For texts that are embedded. */
    rerank_question question;
    baton_token decoder_start; /* With FEED_ENCODER_FIRST: the token after the encoder's input. */
    digest texts; /* Of the settings and the tokenizer, where `files` do not hold them. */
    const speech_description *speech; /* NULL unless it transcribes. */
} model;

/* Its head gives logits, from which tokens are sampled. */
static inline bool model_samples(const model *self)
{
    return self->purpose == BATON_PURPOSE_GENERATE || self->purpose == BATON_PURPOSE_TRANSCRIBE;
}

/* It generates text and has no encoder, so a prefix has the same KV whatever follows it. */
static inline bool model_is_decoder(const model *self)
{
    return self->purpose == BATON_PURPOSE_GENERATE && self->tower.feed == FEED_CHUNKS;
}
