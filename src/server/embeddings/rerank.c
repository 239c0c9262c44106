/* /v1/rerank, as Cohere, Jina and llama-server have it. */
#include "server/embeddings/embeddings.h"

#include <stdlib.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "server/embeddings/batch.h"

typedef struct {
    baton_embed_params params;
    baton_input query;
    int64_t top_n;
    bool return_documents;
} rerank_request;

typedef struct {
    float score;
    size_t index;
} ranked;

/* The highest first, and equal ones in the order given. */
static int compare_ranked(const void *first, const void *second)
{
    const ranked *a = first;
    const ranked *b = second;
    if (a->score != b->score)
        return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

static bool write_ranking(exchange *call, const batch_result *result, const void *context)
{
    const rerank_request *request = context;
    ranked *order = arena_alloc(&call->request.memory, result->count, sizeof *order);
    if (!order)
        return error_no_memory(&call->error);
    for (size_t index = 0; index < result->count; index++)
        order[index] = (ranked){result->vectors[index], index};
    qsort(order, result->count, sizeof *order, compare_ranked);

    buffer *out = &call->out;
    json_open_object(out, NULL);
    json_write_string(out, "object", "list");
    json_write_string(out, "model", call->served->model_name);
    json_open_array(out, "results");
    for (size_t i = 0; i < MIN(result->count, (size_t)request->top_n); i++) {
        const baton_input *document = &request->params.inputs[order[i].index];
        json_open_object(out, NULL);
        json_write_integer(out, "index", (int64_t)order[i].index);
        json_write_number(out, "relevance_score", order[i].score);
        if (request->return_documents) {
            json_open_object(out, "document");
            json_write_bytes(out, "text", document->bytes, document->length);
            json_close_object(out);
        }
        json_close_object(out);
    }
    json_close_array(out);
    batch_write_usage(out, result);
    json_close_object(out);
    return true;
}

/* A string, or an object with one as its `text`. */
static bool read_text(field at, baton_input *input)
{
    field text = field_is(at, json_type_object) ? field_member(&at, "text") : at;
    *input =
        (baton_input){.bytes = json_object_get_string(text.value), .length = field_length(text)};
    return field_require(text, json_type_string);
}

static bool read_documents(exchange *call, baton_embed_params *params)
{
    field documents = field_member(&call->body, "documents");
    if (!field_require(documents, json_type_array))
        return false;
    params->input_count = field_length(documents);
    if (params->input_count == 0 || params->input_count > BATON_MAX_INPUTS)
        return field_refuse(documents, "must have from 1 to %d items", BATON_MAX_INPUTS);
    baton_input *inputs = arena_alloc(&call->request.memory, params->input_count, sizeof *inputs);
    if (!inputs)
        return error_no_memory(&call->error);
    params->inputs = inputs;
    for (size_t i = 0; i < params->input_count; i++)
        if (!read_text(field_item(&documents, i), &inputs[i]))
            return false;
    return true;
}

bool rerank_documents(exchange *call)
{
    const field *body = &call->body;
    rerank_request *request = arena_alloc(&call->request.memory, 1, sizeof *request);
    if (!request)
        return error_no_memory(&call->error);
    request->top_n = INT32_MAX;
    if (!batch_start(call, &request->params))
        return false;
    request->params.query = &request->query;
    return read_text(field_member(body, "query"), &request->query) &&
           read_documents(call, &request->params) &&
           field_integer(field_member(body, "top_n"), 1, INT32_MAX, &request->top_n) &&
           field_bool(field_member(body, "return_documents"), &request->return_documents) &&
           batch_answer(call, &request->params, write_ranking, request);
}
