/* Cohere's /v1/embed and /v2/embed. */
#include "server/api/embeddings/cohere.h"

#include <stdio.h>

#include "base/json_writer.h"
#include "server/api/embeddings/embeddings.h"
#include "server/api/embeddings/vectors.h"
#include "server/http/identifier.h"

#define MAX_TYPES 6

typedef struct {
    const char *names[MAX_TYPES];
    vector_format formats[MAX_TYPES];
    size_t count; /* With none, the vectors are a plain array. */
} embedding_types;

void cohere_write_envelope(const embed_batch *batch, buffer *out)
{
    json_write_string(out, "id", identifier_create("").text);
    json_open_object(out, "meta");
    json_open_object(out, "billed_units");
    json_write_integer(out, "input_tokens", batch->usage.prompt_tokens);
    if (batch->params.query)
        json_write_integer(out, "search_units", 1);
    json_close_object(out);
    if (batch->cut_count > 0) {
        char text[64];
        snprintf(text, sizeof text, "Inputs that were cut: %zu.", batch->cut_count);
        json_open_array(out, "warnings");
        json_write_string(out, NULL, text);
        json_close_array(out);
    }
    json_close_object(out);
}

static bool write_embeddings(const embed_batch *batch, buffer *out)
{
    const embedding_types *types = batch->context;
    size_t count = batch->params.input_count;
    json_open_object(out, NULL);
    json_write_string(out, "response_type",
                      types->count ? "embeddings_by_type" : "embeddings_floats");
    if (types->count == 0) {
        vectors_write(batch, 0, count, PLAIN_FLOATS, "embeddings", out);
    } else {
        json_open_object(out, "embeddings");
        for (size_t i = 0; i < types->count; i++)
            vectors_write(batch, 0, count, types->formats[i], types->names[i], out);
        json_close_object(out);
    }
    field_echo(field_member(&batch->call->body, "texts"), "[]", out);
    cohere_write_envelope(batch, out);
    batch_write_cuts(batch, out);
    json_close_object(out);
    return true;
}

static bool read_types(field list, embedding_types *types)
{
    if (!field_allow(list, json_type_array))
        return false;
    for (size_t i = 0; i < field_length(list); i++) {
        field name = field_item(&list, i);
        vector_format format = PLAIN_FLOATS;
        if (!field_require(name, json_type_string) || !vector_format_read(name, &format))
            return false;
        size_t at = 0;
        while (at < types->count && !field_equals(name, types->names[at]))
            at++;
        types->names[at] = json_object_get_string(name.value);
        types->formats[at] = format;
        types->count += at == types->count;
    }
    return true;
}

/* With "NONE", an input beyond `max_tokens` is refused, as one beyond the context is. */
static bool read_max_tokens(embed_batch *batch)
{
    field limit = field_member(&batch->call->body, "max_tokens");
    return batch_read_limit(limit, batch->params.truncate_to ? &batch->params.truncate_to
                                                             : &batch->params.refuse_above);
}

static bool answer(exchange *call, bool always_by_type)
{
    const field *body = &call->body;
    field images = field_member(body, "images"), inputs = field_member(body, "inputs");
    field texts = field_member(body, "texts");
    if (field_length(images) > 0)
        return field_refuse(images, "is not supported; this model reads only text");
    if (field_length(inputs) > 0 && field_length(texts) > 0)
        return field_refuse(inputs, "cannot go with 'texts'");
    embedding_types *types = arena_alloc(&call->request.memory, 1, sizeof *types);
    if (!types)
        return error_no_memory(&call->error);
    embed_batch *batch = batch_start(call, (batch_defaults){.cuts = true, .norm = NORM_EUCLIDEAN});
    if (!batch || !read_types(field_member(body, "embedding_types"), types))
        return false;
    if (types->count == 0 && always_by_type)
        types->names[types->count++] = "float";
    batch->context = types;
    batch->more_forms = types->count > 0 ? types->count - 1 : 0;
    field list = inputs.value && field_length(texts) == 0 ? inputs : texts;
    return batch_check_pooled(batch) && read_max_tokens(batch) &&
           field_require(list, json_type_array) &&
           batch_read_inputs(batch, list, BATON_MAX_INPUTS) &&
           batch_answer(batch, write_embeddings);
}

bool cohere_embed(exchange *call)
{
    return answer(call, true);
}

bool cohere_or_tei_embed(exchange *call)
{
    const field *body = &call->body;
    bool is_cohere = field_member(body, "texts").value || field_member(body, "images").value;
    return is_cohere ? answer(call, false) : tei_embed(call);
}
