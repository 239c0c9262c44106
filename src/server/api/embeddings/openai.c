/* /v1/embeddings, with what Jina, Voyage and vLLM add to it. */
#include "base/json_writer.h"
#include "server/api/common/settings/settings.h"
#include "server/api/embeddings/embeddings.h"
#include "server/api/embeddings/vectors.h"

#define OPENAI_MAX_INPUTS 2048

static bool write_list(const embed_batch *batch, buffer *out)
{
    const vector_format *format = batch->context;
    json_open_object(out, NULL);
    json_write_string(out, "object", "list");
    json_open_array(out, "data");
    for (size_t index = 0; index < batch->params.input_count; index++) {
        json_open_object(out, NULL);
        json_write_string(out, "object", "embedding");
        json_write_integer(out, "index", (int64_t)index);
        vector_write(batch, index, *format, "embedding", out);
        json_close_object(out);
    }
    json_close_array(out);
    json_write_string(out, "model", exchange_model_name(batch->call));
    batch_write_usage(batch, out);
    batch_write_cuts(batch, out);
    json_close_object(out);
    return true;
}

bool openai_embeddings(exchange *call)
{
    const field *body = &call->body;
    field input = field_member(body, "input");
    if (!input.value && field_member(body, "content").value)
        return llama_embedding(call);
    if (field_is(input, json_type_array) && field_length(input) == 0)
        return field_refuse(input, "must be a string, or an array that is not empty");
    vector_format *format = arena_alloc(&call->request.memory, 1, sizeof *format);
    if (!format)
        return error_no_memory(&call->error);
    const embedding_defaults *flags = &call->options->embedding;
    embed_batch *batch = batch_start(call, (batch_defaults){flags->cuts, flags->norm});
    if (!batch)
        return false;
    batch->context = format;
    return batch_check_pooled(batch) &&
           vector_format_read(settings_member(body, "encoding_format"), format) &&
           vector_format_read(settings_member(body, "embedding_type"), format) &&
           vector_format_read(settings_member(body, "output_dtype"), format) &&
           batch_read_inputs(batch, input, OPENAI_MAX_INPUTS) && batch_answer(batch, write_list);
}

/* Only llama-server's reply can hold a vector for each token. */
bool openai_or_llama_embeddings(exchange *call)
{
    bool is_pooled = call->loaded->model.info->pooling != BATON_POOLING_NONE;
    return is_pooled ? openai_embeddings(call) : llama_embedding(call);
}
