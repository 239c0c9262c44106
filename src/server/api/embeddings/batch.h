/* Inputs to embed or rerank, from any protocol. A handler starts a batch with its protocol's
 * defaults, reads the inputs, and says how to write the reply. It lives in the request's arena. */
#pragma once

#include "server/http/exchange.h"

/* llama-server's numbers for how a vector is scaled. Any other is a p-norm. */
enum {
    NORM_NONE = -1,
    NORM_LARGEST = 0,
    NORM_EUCLIDEAN = 2
};

/* What a protocol does unless the request says otherwise. */
typedef struct {
    bool cuts;   /* An input that is too long is cut, rather than refused. */
    double norm; /* For a score, NORM_EUCLIDEAN is a sigmoid. NAN is the model's choice. */
} batch_defaults;

typedef struct embed_batch embed_batch;
typedef bool batch_writer(const embed_batch *batch, buffer *out);

struct embed_batch {
    exchange *call;
    baton_embed_params params;
    double norm;
    bool forbids_cuts;   /* The request said so, and no flag would change that. */
    size_t more_forms;   /* The reply has each vector in so many further ones. */
    const void *context; /* The writer's own. It must last as long as the exchange. */
    size_t image_count;  /* These three are limited over all the inputs. */
    size_t fetched_bytes;
    double fetching_ms;

    /* These are for the writer. */
    size_t dimensions;
    const float *vectors; /* As the engine gave them; see vectors.h. */
    size_t cut_count;     /* Of the inputs. `params.sizes` says which. */
    baton_usage usage;
};

/* ---- options.c ---- */

/* Reads the fields that every route has, under the names that each protocol gives them: cutting,
 * normalising, dimensions and the model's prompts. NULL on failure. */
embed_batch *batch_start(exchange *call, batch_defaults defaults);
/* Likewise for a reranker. `query` is filled in later. */
embed_batch *batch_start_ranking(exchange *call, batch_defaults defaults, const baton_input *query);
/* A limit on tokens, for which 0 and -1 mean none. It only ever lowers `*limit`, where 0 is none.
 */
bool batch_read_limit(field at, uint32_t *limit);
/* Refuses a model that has a vector for each token. */
bool batch_check_pooled(const embed_batch *batch);

/* ---- inputs.c ---- */

/* One input, or an array of at most `most`, which may be empty. An input is a text, as below, or
 * an array of token ids, among which may be strings. */
bool batch_read_inputs(embed_batch *batch, field at, size_t most);
/* Room for `count` inputs, which `list` holds. NULL on failure. */
baton_input *batch_make_inputs(embed_batch *batch, field list, size_t count, size_t most);
/* A string, or an object that holds a text in the way of one of the protocols. */
bool batch_read_text(embed_batch *batch, field at, baton_input *input);
/* A string, or a message's part that holds one. */
bool batch_append_part(field piece, buffer *text);
/* Moves `text` into the request's arena. */
bool batch_keep_text(embed_batch *batch, buffer *text, baton_input *input);

/* ---- images.c ---- */

bool batch_has_images(field at);
bool batch_read_images(embed_batch *batch, field at, baton_input *input);

/* ---- batch.c ---- */

/* Runs the batch as reply_sender_start does, and has the reply written at its end, which may be
 * after the handler has returned. With no inputs it is written at once. */
bool batch_answer(embed_batch *batch, batch_writer *write);
/* The member `truncated`, if any input was cut. */
void batch_write_cuts(const embed_batch *batch, buffer *out);
/* For a reply that is an array: the member `truncated_tokens` of one item, if it was cut. */
void batch_write_cut(const embed_batch *batch, size_t index, buffer *out);
/* OpenAI's member `usage`. */
void batch_write_usage(const embed_batch *batch, buffer *out);
