/* Reranking. Cohere, Jina, vLLM and llama-server share one shape. TEI's is known by its `texts`,
 * and Voyage's by its `top_k` or `truncation`. */
#include <math.h>
#include <stdlib.h>

#include "base/json_writer.h"
#include "base/numeric.h"
#include "server/api/embeddings/cohere.h"
#include "server/api/embeddings/embeddings.h"

#define MAX_RANK_FIELDS 64
#define MAX_FIELD_BYTES 256

typedef struct {
    baton_input query;
    field documents;
    uint32_t top_count; /* 0 is all. */
    bool returns_documents;
} rerank_request;

/* ---- Replies ---- */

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

/* How a protocol spells the results. */
typedef struct {
    const char *list; /* NULL if they are the whole reply. */
    const char *score;
    const char *text; /* NULL if a document comes back as an object. */
} result_keys;

static void write_document(const embed_batch *batch, size_t index, result_keys keys, buffer *out)
{
    const rerank_request *request = batch->context;
    const baton_input *text = &batch->params.inputs[index];
    field given = field_is(request->documents, json_type_array)
                      ? field_item(&request->documents, index)
                      : request->documents;
    if (keys.text) {
        json_write_bytes(out, keys.text, text->bytes, text->length);
    } else if (field_is(given, json_type_object)) {
        given.key = "document";
        field_echo(given, "null", out);
    } else {
        json_open_object(out, "document");
        json_write_bytes(out, "text", text->bytes, text->length);
        json_close_object(out);
    }
}

static bool write_results(const embed_batch *batch, result_keys keys, buffer *out)
{
    const rerank_request *request = batch->context;
    size_t count = batch->params.input_count;
    ranked *order = arena_alloc(&batch->call->request.memory, count + 1, sizeof *order);
    if (!order)
        return error_no_memory(&batch->call->error);
    for (size_t index = 0; index < count; index++)
        order[index] = (ranked){batch->vectors[index], index};
    qsort(order, count, sizeof *order, compare_ranked);
    json_open_array(out, keys.list);
    for (size_t i = 0; i < count && (request->top_count == 0 || i < request->top_count); i++) {
        json_open_object(out, NULL);
        json_write_integer(out, "index", (int64_t)order[i].index);
        json_write_number(out, keys.score, order[i].score);
        if (request->returns_documents)
            write_document(batch, order[i].index, keys, out);
        if (!keys.list)
            batch_write_cut(batch, order[i].index, out);
        json_close_object(out);
    }
    json_close_array(out);
    return true;
}

static bool write_tei(const embed_batch *batch, buffer *out)
{
    return write_results(batch, (result_keys){NULL, "score", "text"}, out);
}

/* Others send Voyage's fields too, so its list comes beside theirs. */
static bool write_ranking(const embed_batch *batch, buffer *out)
{
    json_object *body = batch->call->body.value;
    bool may_be_voyage = json_object_object_get_ex(body, "top_k", NULL) ||
                         json_object_object_get_ex(body, "truncation", NULL);
    json_open_object(out, NULL);
    json_write_string(out, "object", "list");
    json_write_string(out, "model", exchange_model_name(batch->call));
    if (!write_results(batch, (result_keys){"results", "relevance_score", NULL}, out) ||
        (may_be_voyage &&
         !write_results(batch, (result_keys){"data", "relevance_score", "document"}, out)))
        return false;
    batch_write_usage(batch, out);
    cohere_write_envelope(batch, out);
    batch_write_cuts(batch, out);
    json_close_object(out);
    return true;
}

/* ---- Requests ---- */

static bool check_rank_fields(field names)
{
    if (!field_allow(names, json_type_array))
        return false;
    if (field_length(names) > MAX_RANK_FIELDS)
        return field_refuse(names, "may have %d items", MAX_RANK_FIELDS);
    for (size_t i = 0; i < field_length(names); i++) {
        field at = field_item(&names, i);
        const char *name;
        if (!field_require(at, json_type_string) || !field_name(at, MAX_FIELD_BYTES, &name))
            return false;
        for (size_t earlier = 0; earlier < i; earlier++) {
            if (field_equals(field_item(&names, earlier), name))
                return field_refuse(at, "is there twice");
        }
    }
    return true;
}

/* The values of the named members, a line each. What is no string is its JSON. */
static bool join_rank_fields(embed_batch *batch, field document, field names, baton_input *input)
{
    buffer text = {0};
    size_t found = 0;
    for (size_t i = 0; i < field_length(names); i++) {
        field at = field_member(&document, json_object_get_string(field_item(&names, i).value));
        if (!at.value)
            continue;
        buffer_append_string(&text, found++ ? "\n" : "");
        if (field_is(at, json_type_string))
            buffer_append(&text, json_object_get_string(at.value), field_length(at));
        else
            buffer_append_string(
                &text, json_object_to_json_string_ext(at.value, JSON_C_TO_STRING_NOSLASHESCAPE));
    }
    return found ? batch_keep_text(batch, &text, input)
                 : field_refuse(document, "has none of 'rank_fields'");
}

static bool read_documents(embed_batch *batch, field documents)
{
    field names = field_member(&batch->call->body, "rank_fields");
    bool is_single = field_is(documents, json_type_string);
    if (!check_rank_fields(names) || (!is_single && !field_require(documents, json_type_array)))
        return false;
    size_t count = is_single ? 1 : field_length(documents);
    baton_input *inputs = batch_make_inputs(batch, documents, count, BATON_MAX_INPUTS);
    bool ok = inputs != NULL;
    for (size_t i = 0; ok && i < count; i++) {
        field document = is_single ? documents : field_item(&documents, i);
        ok = field_length(names) > 0 && field_is(document, json_type_object)
                 ? join_rank_fields(batch, document, names, &inputs[i])
                 : batch_read_text(batch, document, &inputs[i]);
    }
    return ok;
}

static bool answer(exchange *call, bool cuts)
{
    const field *body = &call->body;
    rerank_request *request = arena_alloc(&call->request.memory, 1, sizeof *request);
    if (!request)
        return error_no_memory(&call->error);
    bool is_tei = field_member(body, "texts").value && !field_member(body, "documents").value;
    if (is_tei)
        call->write_error = tei_write_error;
    request->documents = field_member(body, is_tei ? "texts" : "documents");
    bool is_raw = false;
    if (!field_bool(field_member(body, "raw_scores"), &is_raw))
        return false;
    batch_defaults defaults = {cuts, is_raw ? NORM_NONE : is_tei ? NORM_EUCLIDEAN : NAN};
    embed_batch *batch = batch_start_ranking(call, defaults, &request->query);
    if (!batch)
        return false;
    batch->context = request;
    return batch_read_text(batch, field_member(body, "query"), &request->query) &&
           read_documents(batch, request->documents) &&
           batch_read_limit(field_member(body, "top_n"), &request->top_count) &&
           batch_read_limit(field_member(body, "top_k"), &request->top_count) &&
           field_bool(field_member(body, "return_text"), &request->returns_documents) &&
           field_bool(field_member(body, "return_documents"), &request->returns_documents) &&
           batch_answer(batch, is_tei ? write_tei : write_ranking);
}

bool rerank_documents(exchange *call)
{
    return answer(call, true);
}

bool llama_reranking(exchange *call)
{
    return answer(call, call->options->embedding.cuts);
}
